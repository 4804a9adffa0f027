//! Follows C, C++ and Objective-C through their includes, searching as gcc does. Every arm of a conditional
//! but `#if 0` counts, so the answer contains the compiler's own on any platform.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use super::c_scan::{Include, Unit, scan};
use crate::glob::Rules;
use crate::input_collector::{InputCollector, Site};
use crate::partial_text::{below, dirname, extension, joined};
use crate::pattern::escaped;
use crate::tree::{Entry, ProjectPath, Resolved, Role};

pub use super::c_scan::Header;

/// Headers that the system's own headers include, and that a project's `-I` folder would shadow.
const SYSTEM_HEADERS: &str = "alloca.h assert.h ctype.h endian.h errno.h features.h inttypes.h limits.h locale.h \
    math.h pthread.h sched.h signal.h stdarg.h stddef.h stdint.h stdio.h stdlib.h string.h strings.h sys/cdefs.h \
    sys/select.h sys/types.h time.h unistd.h wchar.h";

pub fn is_source(path: &str) -> bool {
    let known = ["c", "cc", "cpp", "cxx", "c++", "cp", "C", "CPP", "m", "mm", "M", "S", "s", "sx", "cu"];
    known.contains(&extension(path)) || is_header(path)
}

fn is_header(path: &str) -> bool {
    ["h", "hh", "hpp", "hxx", "h++", "H", "inc", "inl", "ipp", "tcc", "def"].contains(&extension(path))
}

/// A compiler's command line. Folders are paths from the root; those of the guest are left out.
#[derive(Default)]
pub struct Compilation {
    /// `-iquote`
    pub quote: Vec<String>,
    /// `-I`
    pub user: Vec<String>,
    /// `-isystem`, then `-idirafter`
    pub system: Vec<String>,
    /// The working directory.
    pub cwd: Vec<String>,
    /// `-include` and `-imacros`
    pub forced: Vec<String>,
    pub defines: Vec<(String, Header)>,
    pub files: Vec<String>,
    /// Code that the script supplies itself.
    pub texts: Vec<String>,
    /// Some code comes from the guest, so it may include anything in the search path.
    pub has_unseen_code: bool,
    pub by_build_tool: bool,
}

/// A file whose includes are being followed.
#[derive(Clone)]
struct Includer {
    site: Site,
    folders: Vec<String>,
    /// Where in the search path `#include_next` starts, unless this is a main file.
    next: Option<usize>,
}

struct Follower<'l, 'a> {
    collector: &'l mut InputCollector<'a>,
    path: Vec<String>,
    first_angled: usize,
    cwd: Vec<String>,
    defines: HashMap<String, Vec<Header>>,
    seen: HashSet<(ProjectPath, String, Option<usize>)>,
    queue: VecDeque<(Includer, Arc<Unit>)>,
    by_macro: Vec<(Includer, Include)>,
    uses_system: bool,
}

pub fn follow(collector: &mut InputCollector, compilation: Compilation) {
    let Compilation {
        quote,
        user,
        system,
        cwd,
        forced,
        defines,
        files,
        texts,
        has_unseen_code,
        by_build_tool,
    } = compilation;
    let site = collector.site.clone();
    let (mut path, system) = (distinct(collector, quote, &[]), distinct(collector, system, &[]));
    let first_angled = path.len();
    path.extend(distinct(collector, user, &system).into_iter().chain(system));
    let mut follower = Follower {
        collector,
        path,
        first_angled,
        cwd: cwd.clone(),
        defines: HashMap::new(),
        seen: HashSet::new(),
        queue: VecDeque::new(),
        by_macro: Vec::new(),
        uses_system: false,
    };
    let command = Includer { site: site.clone(), folders: cwd, next: None };
    let include =
        |name| Include { line: site.line, header: Header::Quoted(name), next: false, is_code: true };
    let unit = Unit { includes: forced.into_iter().map(include).collect(), defines };
    follower.queue.push_back((command.clone(), Arc::new(unit)));
    follower.queue.extend(texts.iter().map(|text| (command.clone(), Arc::new(scan(text)))));
    for file in &files {
        if let Some(found) = follower.file(file) {
            follower.open(file, &found, None, "compiles");
        }
    }
    if has_unseen_code {
        follower.widen(&[], "**/*", "code that is not in the project is compiled against this folder");
    }
    follower.drain();
    follower.shadowed_system_headers(&command);
    if !by_build_tool {
        follower.macro_includes();
    }
    collector.site = site;
}

/// Follows files whose command line is not known. Their folder is taken already, so nothing is widened.
pub fn follow_quietly(collector: &mut InputCollector, files: Vec<String>) {
    follow(collector, Compilation { files, by_build_tool: true, ..Compilation::default() });
}

/// Each folder once. gcc drops an `-I` that is a system folder too.
fn distinct(collector: &mut InputCollector, folders: Vec<String>, except: &[String]) -> Vec<String> {
    let real = |folder: &String| collector.probe(folder).map(|found| found.path);
    let mut seen: HashSet<_> = except.iter().filter_map(real).collect();
    folders.into_iter().filter(|folder| real(folder).is_some_and(|path| seen.insert(path))).collect()
}

impl Follower<'_, '_> {
    fn file(&mut self, relative: &str) -> Option<Resolved> {
        self.collector.look(relative).filter(|found| matches!(found.entry, Some(Entry::File { .. })))
    }

    fn open(&mut self, spelt: &str, found: &Resolved, next: Option<usize>, verb: &'static str) {
        self.collector.take(found, Role::Data, verb);
        // Includes are relative to the name that a file was opened by, even if that is a link.
        let folder =
            self.collector.probe(dirname(spelt)).map_or(".".into(), |folder| String::from(folder.path));
        if !self.seen.insert((found.path.clone(), folder.clone(), next)) {
            return;
        }
        let tree = self.collector.tree;
        let Some(unit) =
            self.collector.checked(tree.derive(&found.path, || super::scan(tree, &found.path, scan)))
        else {
            return;
        };
        let outer = self.collector.enter(found.path.as_str(), verb, found.path.as_str());
        let site = std::mem::replace(&mut self.collector.site, outer);
        self.queue.push_back((Includer { site, folders: vec![folder], next }, unit));
    }

    fn drain(&mut self) {
        while let Some((includer, unit)) = self.queue.pop_front() {
            for (name, header) in &unit.defines {
                let known = self.defines.entry(name.clone()).or_default();
                if !known.contains(header) {
                    known.push(header.clone());
                }
            }
            for include in &unit.includes {
                self.include(&includer, include);
            }
        }
    }

    fn go_to(&mut self, includer: &Includer, include: &Include) {
        self.collector.site = includer.site.clone();
        // Code in a here-document has the line of its command.
        if includer.next.is_some() || includer.site.line == 1 {
            self.collector.site.line = include.line;
        }
    }

    fn include(&mut self, includer: &Includer, include: &Include) {
        self.go_to(includer, include);
        let (name, own_folder, start) = match (&include.header, includer.next.filter(|_| include.next)) {
            (Header::Macro(_), _) => return self.by_macro.push((includer.clone(), include.clone())),
            (Header::Quoted(name) | Header::Angled(name), Some(next)) => (name, false, next),
            (Header::Quoted(name), None) => (name, true, 0),
            (Header::Angled(name), None) => (name, false, self.first_angled),
        };
        let own = includer.folders.iter().filter(|_| own_folder).map(|folder| (folder, 0));
        let searched = self.path.iter().zip(1..).skip(start);
        // The assembler looks in the working directory.
        let last = self.cwd.iter().filter(|_| !include.is_code).map(|folder| (folder, 0));
        let candidates: Vec<(String, usize)> = match below(name, &self.collector.request.mount) {
            Some(inside) => vec![(inside.into(), 0)],
            None if name.starts_with('/') => return,
            None => {
                own.chain(searched).chain(last).map(|(folder, next)| (joined(folder, name), next)).collect()
            }
        };
        for (spelt, next) in &candidates {
            match self.file(spelt) {
                Some(found) if include.is_code => return self.open(spelt, &found, Some(*next), "includes"),
                Some(found) => return self.collector.take(&found, Role::Data, "looks for"),
                None => {}
            }
        }
        self.uses_system = true;
        let paths = candidates.iter().filter(|_| own_folder).filter_map(|(spelt, _)| ProjectPath::new(spelt));
        if let Some(other) = paths.into_iter().find_map(|path| self.collector.tree.other_case(&path)) {
            let message = format!("`{name}` is not found, but `{other}` differs only in letter case");
            self.collector.warn(message, "spell them alike, since case matters in the guest");
        }
    }

    fn shadowed_system_headers(&mut self, command: &Includer) {
        if self.uses_system && self.path.len() > self.first_angled {
            let mut command = command.clone();
            self.collector.site = command.site.clone();
            self.collector.begin_guess("a standard header's name", "the system's headers include it too");
            command.site = self.collector.site.clone();
            for name in SYSTEM_HEADERS.split(' ') {
                let header = Header::Angled(name.into());
                self.include(
                    &command,
                    &Include { line: command.site.line, header, next: false, is_code: true },
                );
            }
            self.drain();
        }
    }

    /// A header may define the macro that an earlier one used, so this repeats until nothing is new.
    fn macro_includes(&mut self) {
        let mut tried = HashSet::new();
        let mut widened = 0;
        loop {
            let before = tried.len();
            for (index, (includer, include)) in self.by_macro.clone().into_iter().enumerate() {
                for header in self.meanings(&include.header).unwrap_or_default() {
                    if tried.insert((index, format!("{header:?}"))) {
                        self.include(&includer, &Include { header, ..include.clone() });
                    }
                }
            }
            self.drain();
            if tried.len() > before {
                continue;
            }
            let open = self.by_macro[widened..].to_vec();
            if open.is_empty() {
                return;
            }
            widened += open.len();
            for (includer, include) in open {
                if let (Header::Macro(name), None) = (&include.header, self.meanings(&include.header)) {
                    self.go_to(&includer, &include);
                    let because = format!("cannot tell which file `#include {name}` names");
                    let hint = "if it is not a header beside this file or under an `-I`, add it to the step's `inputs`";
                    self.collector.unsure(because.clone(), hint);
                    self.widen(&includer.folders, "*", &because);
                }
            }
            self.drain();
        }
    }

    /// The headers that a macro may name, if all of its definitions can be read.
    fn meanings(&self, header: &Header) -> Option<Vec<Header>> {
        let (mut pending, mut seen, mut found) = (vec![header], HashSet::new(), Vec::new());
        while let Some(header) = pending.pop() {
            match header {
                Header::Macro(name) if seen.insert(name) => pending.extend(self.defines.get(name)?),
                Header::Macro(_) => {}
                named => found.push(named.clone()),
            }
        }
        Some(found)
    }

    /// Takes the headers that `glob` matches in `folders`, and all those under the search path.
    fn widen(&mut self, folders: &[String], glob: &str, because: &str) {
        let own = folders.iter().map(|folder| joined(&escaped(folder), glob));
        let globs: Vec<String> =
            own.chain(self.path.iter().map(|folder| joined(&escaped(folder), "**/*"))).collect();
        for glob in globs {
            let outer = self.collector.begin_guess(&format!("{}.h", glob.trim_start_matches("./")), because);
            for found in self.collector.glob(&glob, Rules::WIDE) {
                if is_header(&found.spelt) && matches!(found.found.entry, Some(Entry::File { .. })) {
                    self.open(&found.spelt, &found.found, Some(0), "may include");
                }
            }
            self.collector.site.widened = outer;
        }
    }
}

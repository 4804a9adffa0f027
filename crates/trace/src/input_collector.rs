//! The growing answer. Every input passes through here, so this is where exclusions, limits and reasons
//! are applied. The first error sticks and ends the trace.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap, HashSet};

use smol_str::SmolStr;
use tmpl_base::error::{Error, Place, Result};

use crate::request::Exclusions;
use crate::tree::{Entry, Omission, ProjectPath, Resolved, Role, Tree};
use crate::warnings::Causes;
use crate::{Chain, Input, Request, RuledOut, Trace, Widened};

const MAX_FILES: usize = 100_000;
const MAX_BYTES: u64 = 8 << 30;

pub const DECLARE: &str = "put `# tmpl: input GLOB` or `# tmpl: ignore` on the line above";

/// The line being traced, and the way to it.
#[derive(Clone)]
pub struct Site {
    pub chain: Chain,
    pub file: SmolStr,
    pub line: u32,
    /// Under `# tmpl: ignore`: nothing is taken or said.
    pub muted: bool,
    /// Under a directive that answers for what cannot be known.
    pub settled: bool,
    /// Set while following a guess.
    pub widened: Option<Widened>,
    /// Set while exploring code that never runs: the line that decided so.
    pub ruled_out: Option<Place>,
}

impl Site {
    fn at(Place { file, line }: &Place) -> Self {
        let (chain, file) = (Chain::default(), file.into());
        Self { chain, file, line: *line, muted: false, settled: false, widened: None, ruled_out: None }
    }

    pub fn place(&self) -> Place {
        Place::new(self.file.as_str(), self.line)
    }
}

pub struct InputCollector<'a> {
    pub tree: &'a Tree,
    pub request: &'a Request,
    pub site: Site,
    pub ruled_out: BTreeMap<ProjectPath, RuledOut>,
    trace: Trace,
    exclude: Exclusions,
    /// Folders taken with all that is in them, and whether only as a guess.
    whole: HashMap<ProjectPath, bool>,
    pub causes: Causes,
    /// How many names globs have gone through, for whoever counts the work.
    pub listed: usize,
    files: usize,
    bytes: u64,
    error: OnceCell<Error>,
}

impl<'a> InputCollector<'a> {
    pub fn new(tree: &'a Tree, request: &'a Request) -> Result<Self> {
        Ok(Self {
            tree,
            request,
            site: Site::at(&request.origin),
            ruled_out: BTreeMap::new(),
            trace: Trace::default(),
            exclude: Exclusions::new(&request.exclude).map_err(|error| error.at(&request.origin))?,
            whole: HashMap::new(),
            causes: Causes::default(),
            listed: 0,
            files: 0,
            bytes: 0,
            error: OnceCell::new(),
        })
    }

    pub fn finish(mut self) -> Result<Trace> {
        if let Some(error) = self.error.into_inner() {
            return Err(error);
        }
        self.trace.warnings = self.causes.into_warnings();
        self.trace.left_out.retain(|path, _| !self.trace.inputs.contains_key(path));
        // Shipping a file makes the folders above it, so those need no entry of their own.
        let mut implied = HashSet::from([ProjectPath::root()]);
        for path in self.trace.inputs.keys() {
            path.ancestors().skip(1).all(|folder| implied.insert(folder));
        }
        self.trace.inputs.retain(|path, _| !implied.contains(path));
        Ok(self.trace)
    }

    pub fn return_to_origin(&mut self) {
        self.site = Site::at(&self.request.origin);
    }

    pub fn halted(&self) -> bool {
        self.error.get().is_some()
    }

    /// Whether what is traced here counts for nothing.
    pub fn is_quiet(&self) -> bool {
        self.site.muted || self.site.ruled_out.is_some()
    }

    pub fn fail(&self, error: Error) {
        if !self.is_quiet() {
            self.error.get_or_init(|| error.at(&self.site.place()));
        }
    }

    pub fn checked<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.fail(error)).ok()
    }

    pub fn excluded(&self, path: &ProjectPath) -> bool {
        self.exclude.cover(path)
    }

    /// Where a path from the root leads in the guest, to which an excluded file is absent.
    pub fn look(&mut self, relative: &str) -> Option<Resolved> {
        if !self.request.exclude.is_empty()
            && let Some(path) = ProjectPath::new(relative).filter(|path| self.excluded(path))
        {
            return Some(Resolved { path, entry: None, through: Vec::new() });
        }
        let found = self.tree.resolve_text(relative);
        let mut found = self.checked(found.or_else(|error| self.mask(relative).map(Some).ok_or(error)))??;
        found.entry.take_if(|_| self.excluded(&found.path));
        Some(found)
    }

    /// A link to `/dev/null`, as masks a systemd unit, is the same everywhere, and so stands for itself.
    fn mask(&self, relative: &str) -> Option<Resolved> {
        let (folder, name) = relative.rsplit_once('/').unwrap_or(("", relative));
        let Resolved { path, mut through, .. } = self.tree.resolve_text(folder).ok()??;
        let path = path.join(name)?;
        let entry = self.tree.entry(&path).ok()?;
        through.push(path.clone());
        (entry == Some(Entry::Link { target: "/dev/null".into() })).then_some(Resolved {
            path,
            entry,
            through,
        })
    }

    /// As [`InputCollector::look`], for what a glob or a walk from `named` has reached. A link does not name its target,
    /// so one to an ignored file dangles, as it does in a fresh clone.
    pub fn look_unnamed(&mut self, relative: &str, named: &ProjectPath) -> Option<Resolved> {
        let mut found = self.look(relative)?;
        if found.entry.is_some() && !found.through.is_empty() {
            let named = if found.path.below(named).is_some() { named.clone() } else { ProjectPath::root() };
            found.entry.take_if(|_| self.leaves_out(&found.path, &named));
        }
        Some(found)
    }

    /// As [`InputCollector::look`], but for a guess: only what exists is returned. The one error is a path in a
    /// submodule that is not checked out, since nobody can tell whether that exists.
    pub fn probe(&self, relative: &str) -> Option<Resolved> {
        let Ok(found) = self.tree.resolve_text(relative) else {
            let path = ProjectPath::new(relative).filter(|path| !self.excluded(path))?;
            self.fail(self.tree.unfetched(&path).ok()??);
            return None;
        };
        let found = found?;
        (found.entry.is_some() && !self.excluded(&found.path)).then_some(found)
    }

    /// Whether a glob or a walk from the folder `named` passes over `path`, which is then noted.
    pub fn leaves_out(&mut self, path: &ProjectPath, named: &ProjectPath) -> bool {
        let Some(omissions) = self.checked(self.tree.left_out(path, named)) else { return true };
        let any = !omissions.is_empty();
        self.note_left_out(omissions);
        any
    }

    /// Whether `path` is private and so no guess may take it, which is then noted.
    pub fn withholds(&mut self, path: &ProjectPath) -> bool {
        let withheld = self.is_private(path) && self.role(path).is_none();
        self.note_left_out(withheld.then(|| (path.clone(), Omission::Private)));
        withheld
    }

    pub fn is_private(&self, path: &ProjectPath) -> bool {
        self.checked(self.tree.private_mode(path)).flatten().is_some()
    }

    fn note_left_out(&mut self, omissions: impl IntoIterator<Item = (ProjectPath, Omission)>) {
        if !self.is_quiet() {
            self.trace.left_out.extend(omissions);
        }
    }

    /// All below `folder` that is not left out.
    pub fn walk(&mut self, folder: &ProjectPath) -> Option<Vec<(ProjectPath, Entry)>> {
        let (tree, guess) = (self.tree, self.site.widened.is_some());
        // A private file that git ignores is noted as ignored.
        let mut skip = |path: &ProjectPath| {
            let is_guessed = || {
                Ok::<_, Error>(
                    guess && tree.private_mode(path)?.is_some() && tree.left_out(path, folder)?.is_empty(),
                )
            };
            Ok(self.excluded(path) || (is_guessed()? && self.withholds(path)))
        };
        let walk = tree.walk(folder, &mut skip);
        let walk = self.checked(walk)?;
        self.note_left_out(walk.left_out);
        Some(walk.entries)
    }

    pub fn role(&self, path: &ProjectPath) -> Option<Role> {
        self.trace.inputs.get(path).map(|input| input.role)
    }

    pub fn has_whole(&self, path: &ProjectPath) -> bool {
        path.ancestors().any(|folder| self.whole.contains_key(&folder))
    }

    pub fn add_script(&mut self, path: ProjectPath) {
        self.trace.scripts.push(path);
    }

    pub fn read_variable(&mut self, name: &str) {
        if self.request.env.contains_key(name) && !self.trace.variables_read.contains(name) {
            self.trace.variables_read.insert(name.into());
        }
    }

    /// Notes the names of the environment that occur in text which some program may interpret.
    pub fn mention_variables(&mut self, text: &[u8]) {
        let in_name =
            |byte: Option<&u8>| byte.is_some_and(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
        for name in self.request.env.keys().filter(|name| name.len() <= text.len()) {
            let alone =
                |at: usize| !in_name(text.get(at.wrapping_sub(1))) && !in_name(text.get(at + name.len()));
            let Some(&first) = name.as_bytes().first() else { continue };
            if memchr::memchr_iter(first, text).any(|at| text[at..].starts_with(name.as_bytes()) && alone(at))
            {
                self.read_variable(name);
            }
        }
    }

    /// Takes a file, or a folder without its contents, and the links that lead there.
    pub fn take(&mut self, found: &Resolved, role: Role, verb: &'static str) {
        for step in &found.through {
            self.record(step, Role::Data, |site| {
                site.chain.then(site.place(), "goes through", step.as_str())
            });
        }
        if let Some(entry) = &found.entry {
            let role = if *entry == Entry::Folder { Role::Data } else { role };
            self.record(&found.path, role, |site| site.chain.then(site.place(), verb, found.path.as_str()));
        }
    }

    /// Takes a file, or a folder with all that is in it.
    pub fn take_whole(&mut self, found: &Resolved, verb: &'static str) {
        let (mut pending, mut seen) = (vec![found.clone()], HashSet::new());
        while let Some(found) = pending.pop() {
            self.take(&found, Role::Data, verb);
            let guess = self.site.widened.is_some();
            let done = self.whole.get(&found.path).is_some_and(|&was_guess| guess || !was_guess);
            let skip = found.entry != Some(Entry::Folder) || done || self.site.muted || self.halted();
            if skip || (guess && self.withholds(&found.path)) || !seen.insert(found.path.clone()) {
                continue;
            }
            if !self.is_quiet() {
                self.whole.insert(found.path.clone(), guess);
            }
            let Some(entries) = self.walk(&found.path) else { return };
            let chain = self.site.chain.then(self.site.place(), verb, format!("the folder {}", found.path));
            for (path, entry) in entries {
                self.record(&path, Role::Data, |_| chain.clone());
                match entry {
                    // An overlay for the guest's root holds such links on purpose.
                    Entry::Link { target } if crate::partial_text::is_system_path(&target) => {}
                    Entry::Link { target } if target.starts_with('/') => self.unsure(
                        format!(
                            "the link `{path}` leaves the project, so `{target}` will be the guest's file"
                        ),
                        "make it a relative link; if that is meant, `exclude` it, and make it with `ln -s` in a step",
                    ),
                    Entry::Link { .. } => pending.extend(self.look_unnamed(path.as_str(), &found.path)),
                    _ => {}
                }
            }
        }
    }

    /// Marks all that `work` takes as a guess made at the current line.
    pub fn guessing(&mut self, pattern: &str, because: &str, work: impl FnOnce(&mut Self)) {
        let outer = self.begin_guess(pattern, because);
        work(self);
        self.site.widened = outer;
    }

    /// Returns what to put back in `site.widened` when the guess is over.
    pub fn begin_guess(&mut self, pattern: &str, because: &str) -> Option<Widened> {
        self.site.widened.replace(Widened {
            place: self.site.place(),
            pattern: pattern.into(),
            because: because.into(),
        })
    }

    /// The last resort.
    pub fn take_everything(&mut self, because: &str, hint: &str) {
        self.unsure(format!("{because}, so the whole project is an input"), hint);
        if let Some(root) = self.look(".").filter(|_| !self.site.settled && self.site.ruled_out.is_none()) {
            self.guessing("**", because, |collector| collector.take_whole(&root, "may read"));
        }
    }

    /// Moves into another file, and returns the site to come back to.
    pub fn enter(&mut self, file: &str, verb: &'static str, object: &str) -> Site {
        let chain = self.site.chain.then(self.site.place(), verb, object);
        let inner = Site { chain, file: file.into(), line: 1, settled: false, ..self.site.clone() };
        std::mem::replace(&mut self.site, inner)
    }

    fn record(&mut self, path: &ProjectPath, role: Role, chain: impl FnOnce(&Site) -> Chain) {
        if self.site.muted || (self.site.widened.is_some() && self.withholds(path)) {
            return;
        }
        if role == Role::Data && !self.is_quiet() && self.is_private(path) {
            self.trace.private.insert(path.clone());
        }
        let site = &self.site;
        if let Some(by) = &site.ruled_out {
            self.ruled_out
                .entry(path.clone())
                .or_insert_with(|| RuledOut { by: by.clone(), chain: chain(site) });
            return;
        }
        if let Some(input) = self.trace.inputs.get_mut(path) {
            let surer = input.widened.is_some() && site.widened.is_none();
            if surer || (role > input.role && input.widened.is_some() == site.widened.is_some()) {
                (input.chain, input.widened) = (chain(site), site.widened.clone());
            }
            input.role = input.role.max(role);
            return;
        }
        self.trace
            .inputs
            .insert(path.clone(), Input { role, chain: chain(site), widened: site.widened.clone() });
        if self.tree.entry(path).is_ok_and(|entry| entry != Some(Entry::Folder)) {
            self.files += 1;
            self.bytes += self.tree.size(path).unwrap_or(0);
        }
        if self.files > MAX_FILES || self.bytes > MAX_BYTES {
            let limit = if self.files > MAX_FILES { "100,000 files" } else { "8 GiB" };
            let error = Error::usage(format!("with `{path}`, the inputs pass the limit of {limit}"));
            self.fail(error.hint("name less, or drop what is not needed with the step's `exclude`"));
        }
    }
}

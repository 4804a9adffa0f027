//! Guesses what a program in another language opens: the project files that its strings name.

use std::collections::HashMap;

use crate::embedded_paths::mentions;
use crate::glob::Rules;
use crate::input_collector::{InputCollector, Site};
use crate::partial_text::{GAPS, HOLE, as_glob, extension, gaps_to_wildcards, has_gap, joined};
use crate::tree::{Entry, Resolved};
use crate::word_list::WordList;

/// The functions, in any of the languages, that start a command, list a folder, and go through a tree.
static RUNNERS: WordList = WordList::new(
    "system popen Popen run call check_call check_output getoutput getstatusoutput exec execSync \
    execFile execFileSync spawn spawnSync execv execvp qx shell_exec passthru execute capture2 capture3 sh",
);
static LISTERS: WordList = WordList::new(
    "listdir scandir iterdir iter_modules glob iglob globSync readdir readdirSync opendir \
    opendirSync Dir children each_child",
);
static WALKERS: WordList = WordList::new("walk rglob walk_packages recursive finddepth");
static COMMANDS: WordList =
    WordList::new("bash sh sudo cd cp cat install mv rsync tar sed patch source  python3");
/// What stands for the program's own file or folder.
static OWN_PLACE: WordList =
    WordList::new("__file__ __path__ __dirname __dir__ __DIR__ __FILE__ FindBin Bin RealBin meta");

/// The strings of one statement, and what it does with them.
pub struct Literals {
    pub line: u32,
    pub texts: Vec<String>,
    /// The statement builds or lists a path, so a string in it may well name a folder.
    pub about_paths: bool,
    pub runs: bool,
    opens: bool,
    lists: Listing,
    joins: bool,
    names_own_place: bool,
    names_cwd: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Listing {
    #[default]
    None,
    Folder,
    Tree,
}

/// What a program may start.
pub enum Started {
    Command(String),
    Script(Resolved),
}

/// A program's statements as they are scanned. A variable passes on what is done with it to the statement
/// that sets it.
#[derive(Default)]
pub struct Statements<'t>(Vec<(Literals, Option<&'t str>, Vec<&'t str>)>);

impl<'t> Statements<'t> {
    /// `names` are the words outside the strings, and `assigned` is the variable that the statement sets.
    pub fn push(
        &mut self,
        line: u32,
        texts: Vec<&str>,
        names: Vec<&'t str>,
        assigned: Option<&'t str>,
    ) -> &mut Literals {
        let uses = |list: &WordList| names.iter().any(|name| list.contains(name));
        let has = |list: &str| list.split(' ').any(|word| names.contains(&word));
        let lists = match () {
            () if uses(&WALKERS) => Listing::Tree,
            () if uses(&LISTERS) => Listing::Folder,
            () => Listing::None,
        };
        let (runs, opens, names_own_place) =
            (uses(&RUNNERS), has("open readFileSync require read"), uses(&OWN_PLACE));
        let (joins, names_cwd) = (has("join joinpath resolve"), has("getcwd cwd pwd"));
        let about_paths = lists != Listing::None || names_own_place || (runs && has("cwd chdir"));
        let texts =
            texts.into_iter().filter(|text| (1..4096).contains(&text.len())).map(Into::into).collect();
        &mut self
            .0
            .push_mut((
                Literals { line, texts, about_paths, runs, opens, lists, joins, names_own_place, names_cwd },
                assigned,
                names,
            ))
            .0
    }

    pub fn finish(mut self) -> Vec<Literals> {
        let mut uses: HashMap<&str, (bool, bool, Listing)> = HashMap::new();
        for (own, assigned, names) in self.0.iter_mut().rev() {
            if let Some(&(about_paths, runs, lists)) = assigned.and_then(|name| uses.get(name)) {
                own.about_paths |= about_paths;
                own.runs |= runs;
                own.lists = own.lists.max(lists);
            }
            let lists =
                if own.texts.iter().any(|text| may_name_folder(text)) { Listing::None } else { own.lists };
            for name in names.iter().filter(|_| own.about_paths || own.runs) {
                let so_far = uses.entry(name).or_default();
                *so_far = (so_far.0 || own.about_paths, so_far.1 || own.runs, so_far.2.max(lists));
            }
        }
        let all = self.0.into_iter().map(|(literals, ..)| literals);
        all.filter(|literals| !literals.texts.is_empty() || literals.runs || literals.lists != Listing::None)
            .collect()
    }
}

fn is_name(text: &str) -> bool {
    text.contains(char::is_alphanumeric)
}

/// In a statement that lists a folder, whether a string may say which. The others filter the names.
fn may_name_folder(text: &str) -> bool {
    let is_usual = matches!(text, "fs" | "node:fs" | "path" | "utf8" | "utf-8");
    is_name(text) && !is_usual && !text.contains('*') && (text.contains('/') || !text.contains('.'))
}

/// The text with a gap for each `{name}`, `${name}`, `#{name}` and `%s`, and for `$name` if `sigils`.
fn with_gaps(text: &str, sigils: bool) -> String {
    let (mut out, mut rest) = (String::new(), text);
    while let Some(c) = rest.chars().next() {
        let name_length =
            |text: &str| text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len());
        let placeholder = match rest.as_bytes() {
            [b'{', ..] | [b'#', b'{', ..] => rest.find('}').map(|end| end + 1),
            [b'$', b'{', ..] if sigils => rest.find('}').map(|end| end + 1),
            [b'$', ..] if sigils => Some(1 + name_length(&rest[1..])).filter(|&length| length > 1),
            [b'%', b's' | b'd', ..] => Some(2),
            _ => None,
        };
        out.push(if placeholder.is_some() { HOLE } else { c });
        rest = &rest[placeholder.unwrap_or(c.len_utf8())..];
    }
    out
}

impl Literals {
    /// The shell commands that the statement may start: each string of several words, or all strings as one.
    /// If the program `starts_any`, a string that reads like a command may reach it through a function of its own.
    pub fn commands(&self, site: &Site, sigils: bool, starts_any: bool) -> Vec<(Site, Started)> {
        let is_command = |text: &str| {
            text.trim_start()
                .split_once(' ')
                .is_some_and(|(first, _)| first.starts_with("./") || COMMANDS.contains(first))
        };
        let texts = self
            .texts
            .iter()
            .filter(|text| self.runs || (starts_any && text.contains(['/', '.']) && is_command(text)))
            .map(|text| with_gaps(text, sigils).replace("\\n", "\n"));
        let (mut commands, words): (Vec<String>, Vec<String>) = texts.partition(|text| text.contains(' '));
        let words: Vec<String> = words.iter().map(|word| format!("'{}'", word.replace('\'', ""))).collect();
        commands.extend((!words.is_empty()).then(|| words.join(" ")));
        commands.into_iter().map(|command| (site.clone(), Started::Command(command))).collect()
    }

    /// Takes what the statement's globs and computed names may be, and the folder that it lists. The first of
    /// `folders` is the program's own. Returns the files.
    pub fn take_matches(
        &self,
        collector: &mut InputCollector,
        folders: &[String],
        cwd: &[String],
    ) -> Vec<Resolved> {
        let own = &folders[..folders.len().min(1)];
        let depth = if self.lists == Listing::Tree { "**/" } else { "" };
        let mut globs = Vec::new();
        for (at, text) in
            self.texts.iter().enumerate().filter(|(_, text)| !text.contains(char::is_whitespace))
        {
            // In `open(name + ".ini")` the string is only the end of a name.
            let is_ending = self.opens
                && text.strip_prefix('.').is_some_and(|kind| kind == extension(text) && is_name(kind));
            let is_ending = is_ending && resolve(collector, text, folders, &[""]).is_empty();
            let text = if is_ending { format!("{HOLE}{text}") } else { with_gaps(text, true) };
            let text = text.trim_start_matches(GAPS).strip_prefix('/').unwrap_or(&text);
            let is_glob = has_gap(text) || text.contains(['*', '?', '[']);
            let is_telling = (text.contains('/') && is_name(text))
                || ((self.about_paths || self.opens) && is_name(extension(text)));
            if is_glob && is_telling && text.len() < 256 && !text.contains(['(', '\\', ':']) {
                // In `join("conf", "*.ini")` the folder is taken whole.
                let has_folder =
                    at > 0 && !resolve(collector, &self.texts[at - 1], folders, &[""]).is_empty();
                let bases =
                    if text.starts_with(char::is_alphanumeric) { folders } else { &[own, cwd].concat() };
                let glob = format!("{depth}{}", gaps_to_wildcards(text));
                globs.extend(bases.iter().filter(|_| !has_folder).map(|base| joined(&as_glob(base), &glob)));
            }
        }
        let says_which = |text: &String| {
            may_name_folder(text) && (self.joins || !resolve(collector, text, folders, &[""]).is_empty())
        };
        if self.lists != Listing::None && globs.is_empty() && !self.texts.iter().any(says_which) {
            let is_here = self.names_cwd
                || self.texts.iter().any(|text| matches!(text.as_str(), "." | "./" | "*" | "**/*"));
            let listed = if self.names_own_place { own } else { &cwd[..if is_here { cwd.len() } else { 0 }] };
            globs.extend(listed.iter().map(|folder| joined(&as_glob(folder), &format!("{depth}*"))));
        }
        let mut files = Vec::new();
        for glob in globs {
            collector.guessing(
                glob.trim_start_matches("./"),
                "the program lists a folder or computes a name",
                |collector| {
                    for found in collector.glob(&glob, Rules { dots: false, ..Rules::WIDE }) {
                        if found.found.entry != Some(Entry::Folder) {
                            collector.take_whole(&found.found, "may open");
                            files.push(found.found);
                        }
                    }
                },
            );
        }
        files
    }

    /// What the strings name from any of `folders`, alone or joined as in `join("conf", "a.ini")`.
    pub fn named(&self, collector: &InputCollector, folders: &[String], endings: &[&str]) -> Vec<Resolved> {
        let mut found = Vec::new();
        let mut at = 0;
        while at < self.texts.len() {
            let runs = (1..=if self.about_paths { 5 } else { 1 })
                .rev()
                .filter_map(|length| self.texts.get(at..at + length));
            let named = runs.map(|run| (run.len(), resolve(collector, &run.join("/"), folders, endings)));
            let (length, named) =
                named.into_iter().find(|(_, named)| !named.is_empty()).unwrap_or((1, Vec::new()));
            found.extend(named);
            at += length;
        }
        found
    }

    /// Whether a folder that the strings name is likely to be read.
    pub fn names_folders(&self) -> bool {
        self.about_paths || self.texts.iter().any(|text| text.ends_with('/'))
    }

    /// Takes what the strings name by the project's absolute path.
    pub fn take_mentions(&self, collector: &mut InputCollector) {
        for text in &self.texts {
            for name in mentions(text, &collector.request.mount, |name| collector.probe(name).is_some()) {
                if has_gap(&name) {
                    let glob = as_glob(&name);
                    collector.guessing(&glob, "a string names it in part", |collector| {
                        for found in collector.glob(&glob, Rules::WIDE) {
                            collector.take_whole(&found.found, "names");
                        }
                    });
                } else if let Some(found) = collector.probe(&name).filter(|found| !found.path.is_root()) {
                    collector.take_whole(&found, "names");
                }
            }
        }
    }
}

fn resolve(collector: &InputCollector, text: &str, folders: &[String], endings: &[&str]) -> Vec<Resolved> {
    // What comes before a placeholder, as in `f"{here}/a.ini"`, is taken to be one of the folders.
    let text = text.rsplit_once('}').map_or(text, |(_, rest)| rest);
    let text = text.strip_prefix('$').and_then(|rest| rest.split_once('/')).map_or(text, |(_, rest)| rest);
    let text = text.trim_start_matches("%s").trim_start_matches('/');
    if text.len() > 255 || text.contains(['\n', '\0']) || !text.contains(|c: char| c.is_alphanumeric()) {
        return Vec::new();
    }
    let spellings =
        folders.iter().flat_map(|folder| endings.iter().map(move |ending| joined(folder, text) + ending));
    spellings.filter_map(|spelt| collector.probe(&spelt)).collect()
}

/// Takes one guess. A folder counts only if it is not the program's own or one above it.
pub fn take_guess(collector: &mut InputCollector, found: &Resolved, about_paths: bool) -> bool {
    let own = crate::partial_text::below(&collector.site.file, found.path.as_str()).is_some()
        || found.path.is_root();
    let likely = !own && (about_paths || found.entry != Some(Entry::Folder));
    if likely {
        let because = "a string names it, so the program may open it";
        collector.guessing(found.path.as_str(), because, |collector| collector.take_whole(found, "names"));
    }
    likely
}

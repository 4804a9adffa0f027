//! Guesses what a program in another language opens: the project files that its strings name.

use crate::embedded_paths::mentions;
use crate::glob::Rules;
use crate::input_collector::InputCollector;
use crate::partial_text::{as_glob, has_gap, joined};
use crate::tree::{Entry, Resolved};

/// The strings of one statement.
pub struct Literals {
    pub line: u32,
    pub texts: Vec<String>,
    /// The statement builds or lists a path, so a string in it may well name a folder.
    pub about_paths: bool,
}

impl Literals {
    pub fn new<'t>(line: u32, texts: impl Iterator<Item = &'t str>, about_paths: bool) -> Option<Self> {
        let texts: Vec<String> =
            texts.filter(|text| (1..4096).contains(&text.len())).map(Into::into).collect();
        (!texts.is_empty()).then_some(Self { line, texts, about_paths })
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

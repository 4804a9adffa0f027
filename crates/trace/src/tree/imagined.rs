//! The project with some empty files added, to ask the tracer whether it would notice them.

use std::collections::BTreeMap;

use super::{Entry, ProjectPath, Tree};

impl Tree {
    /// `files` must be absent. The folders above them are added too, where those are.
    pub fn imagining<'a>(&self, files: impl IntoIterator<Item = &'a ProjectPath>) -> Self {
        let mut imagined = BTreeMap::new();
        for file in files {
            imagined.entry(file.clone()).or_insert(Entry::File { executable: true });
            let is_absent = |folder: &ProjectPath| matches!(self.entry(folder), Ok(None));
            imagined.extend(file.ancestors().skip(1).take_while(is_absent).map(|it| (it, Entry::Folder)));
        }
        Self { imagined, git: self.git.clone(), own: self.own.clone(), ..Self::new(self.root.clone()) }
    }

    /// Whether anything has asked this tree for the names in `folder`.
    pub fn has_listed(&self, folder: &ProjectPath) -> bool {
        self.listings.peek(folder).is_some()
    }

    pub(super) fn imagined_in(&self, folder: &ProjectPath) -> impl Iterator<Item = String> {
        let inside = self.imagined.keys().filter(|path| path.parent().as_ref() == Some(folder));
        inside.map(|path| path.name().to_owned())
    }
}

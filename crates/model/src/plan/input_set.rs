//! A job's inputs as they are hashed and as they reach the guest: no times or owners, and of a mode only
//! whether it is executable or private.

use std::collections::BTreeMap;

use tmpl_base::error::{Error, Result};
use tmpl_trace::Trace;
use tmpl_trace::tree::{Content, Entry, ProjectPath, Role, Tree};

use super::Section;

pub const MAX_FILES: usize = 100_000;
const MAX_BYTES: u64 = 8 << 30;

#[derive(Clone, Debug, Default)]
pub struct InputSet {
    pub items: BTreeMap<ProjectPath, Item>,
    /// The items that only their owner may read, each with its mode.
    pub private: BTreeMap<ProjectPath, u32>,
}

#[derive(Clone, Debug)]
pub enum Item {
    File { content: Content, executable: bool },
    Folder,
    Link { target: String },
}

impl InputSet {
    pub fn of(tree: &Tree, trace: &Trace) -> Result<Self> {
        let mut input_set = Self::default();
        for (path, input) in &trace.inputs {
            input_set.add(tree, path, input.role)?;
        }
        // A map that is filled in order is left half empty.
        input_set.items = input_set.items.into_iter().collect();
        trace.private.iter().try_for_each(|path| input_set.keep_private(tree, path))?;
        Ok(input_set)
    }

    pub fn add(&mut self, tree: &Tree, path: &ProjectPath, role: Role) -> Result<()> {
        let item = match tree.entry(path)?.ok_or_else(|| tree.missing(path))? {
            Entry::File { executable } => {
                Item::File { content: tree.content(path, role)?, executable: executable || role == Role::Run }
            }
            Entry::Folder => Item::Folder,
            Entry::Link { target } => Item::Link { target },
        };
        self.items.insert(path.clone(), item);
        Ok(())
    }

    /// Gives `path` and the folders above it their own modes, where they are private.
    pub fn keep_private(&mut self, tree: &Tree, path: &ProjectPath) -> Result<()> {
        for path in path.ancestors() {
            let Some(mode) = tree.private_mode(&path)? else { break };
            let runs = matches!(
                self.items.entry(path.clone()).or_insert(Item::Folder),
                Item::File { executable: true, .. }
            );
            self.private.insert(path, if runs { mode | 0o100 } else { mode });
        }
        Ok(())
    }

    /// The user has given the files `mode`. If it lets others read them, it opens their folders too.
    pub(super) fn yield_to(&mut self, mode: u32) {
        self.private.retain(|path, _| mode & 0o044 == 0 && matches!(self.items[path], Item::Folder));
    }

    pub fn mode(&self, path: &ProjectPath) -> u32 {
        self.private.get(path).copied().unwrap_or(match self.items.get(path) {
            Some(Item::File { executable: false, .. }) => 0o644,
            _ => 0o755,
        })
    }

    pub fn files(&self) -> impl Iterator<Item = (&ProjectPath, &Content)> {
        self.items.iter().filter_map(|(path, item)| match item {
            Item::File { content, .. } => Some((path, content)),
            _ => None,
        })
    }

    /// Whether anything is shipped inside `folder`.
    pub fn fills(&self, folder: &ProjectPath) -> bool {
        let prefix = format!("{folder}/");
        let from = (std::ops::Bound::Included(prefix.as_str()), std::ops::Bound::Unbounded);
        self.items.range::<str, _>(from).next().is_some_and(|(path, _)| path.as_str().starts_with(&prefix))
    }

    pub(super) fn describe(&self, section: &mut Section) {
        for (path, item) in &self.items {
            let value = match item {
                Item::File { content, .. } if self.private.contains_key(path) => {
                    format!("private {:o} {}", self.mode(path), content.digest)
                }
                Item::Folder if self.private.contains_key(path) => "private folder".to_owned(),
                Item::File { content, executable: false } => format!("file {}", content.digest),
                Item::File { content, executable: true } => format!("executable {}", content.digest),
                Item::Folder if path.is_root() || self.fills(path) => continue,
                Item::Folder => "folder".to_owned(),
                Item::Link { target } => format!("link {target}"),
            };
            section.set(format!("input:{path}"), value);
        }
    }
}

pub(super) fn check_limits<'a>(shipments: impl Iterator<Item = &'a InputSet>) -> Result<()> {
    let sizes: BTreeMap<_, _> = shipments.flat_map(InputSet::files).map(|(p, c)| (p, c.size)).collect();
    if sizes.len() > MAX_FILES || sizes.values().sum::<u64>() > MAX_BYTES {
        return Err(Error::usage("this template's inputs pass the limit of 100,000 files and 8 GiB")
            .hint("narrow them with `exclude`, or fetch large files with a `download` step"));
    }
    Ok(())
}

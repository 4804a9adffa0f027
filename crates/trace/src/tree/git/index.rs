//! What a checkout's index holds, as `git ls-files` tells it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde::{Deserialize, Serialize};
use tmpl_base::error::{Error, Result};

use super::config::Config;
use crate::git::{Git, records};

/// Files whose only use is to make git keep their folder.
pub const PLACEHOLDERS: [&str; 3] = [".gitkeep", ".keep", ".gitignore"];

/// `unwatched` is skip-worktree or assume-unchanged: git calls the path clean whatever is on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tracked {
    No,
    /// `executable` is present where git does not go by the disk's bit.
    File {
        executable: Option<bool>,
        unwatched: bool,
    },
    /// `as_file`: the checkout has a file with the target in it.
    Link {
        as_file: bool,
        unwatched: bool,
    },
    /// `unwatched`: something below it is that, or is a submodule.
    Folder {
        only_placeholders: bool,
        unwatched: bool,
    },
    Submodule,
}

impl Tracked {
    /// Whether a fresh clone has it even if this disk does not.
    pub fn may_be_unfetched(self) -> bool {
        match self {
            Self::No => false,
            Self::File { unwatched, .. } | Self::Link { unwatched, .. } | Self::Folder { unwatched, .. } => {
                unwatched
            }
            Self::Submodule => true,
        }
    }
}

/// Sorted by their names, which are relative to the top of the checkout.
pub struct Index(Vec<(Box<[u8]>, Tracked)>);

impl Index {
    /// Only what is in `folder`, which is empty for the top.
    pub fn read(git: &Git, config: &Config, folder: &[u8]) -> Result<Self> {
        let only = [&b":(literal)"[..], if folder.is_empty() { b"." } else { folder }].concat();
        let words = [&b"ls-files"[..], b"-z", b"--stage", b"-v", b"--", &only];
        let listed = git.run(words.map(OsStr::from_bytes))?;
        let [modes, links] = ["core.filemode", "core.symlinks"].map(|key| config.flag(key).unwrap_or(true));
        // `TAG MODE ID STAGE`, a tab and the name.
        let row = |record: &[u8]| {
            let (facts, name) = record.split_at(memchr::memchr(b'\t', record)?);
            let unwatched = facts.first().is_some_and(|tag| tag.is_ascii_lowercase() || *tag == b'S');
            let tracked = match facts.get(2..8)? {
                b"160000" => Tracked::Submodule,
                b"120000" => Tracked::Link { as_file: !links, unwatched },
                mode => {
                    Tracked::File { executable: (unwatched || !modes).then(|| mode == b"100755"), unwatched }
                }
            };
            Some((name[1..].into(), tracked))
        };
        let rows = records(&listed).map(row).collect::<Option<_>>();
        rows.map(Self).ok_or_else(|| Error::failed("cannot read what `git ls-files` printed"))
    }

    pub fn tracked(&self, name: &[u8]) -> Tracked {
        if let Ok(at) = self.0.binary_search_by(|(other, _)| (**other).cmp(name)) {
            return self.0[at].1;
        }
        if self.below(name).next().is_none() {
            return Tracked::No;
        }
        let is_placeholder = |rest: &[u8]| {
            let name = rest.rsplit(|&byte| byte == b'/').next();
            PLACEHOLDERS.iter().any(|placeholder| name == Some(placeholder.as_bytes()))
        };
        Tracked::Folder {
            only_placeholders: self.below(name).all(|(rest, _)| is_placeholder(rest)),
            unwatched: self.below(name).any(|(_, tracked)| tracked.may_be_unfetched()),
        }
    }

    /// The names in `folder` that may be absent from the disk.
    pub fn unfetched_in(&self, folder: &[u8]) -> BTreeSet<String> {
        let paths = self.below(folder).filter(|(_, tracked)| tracked.may_be_unfetched());
        let names = paths.filter_map(|(rest, _)| rest.split(|&byte| byte == b'/').next());
        names.map(|name| String::from_utf8_lossy(name).into_owned()).collect()
    }

    /// Each with the rest of its name.
    fn below(&self, folder: &[u8]) -> impl Iterator<Item = (&[u8], Tracked)> {
        let prefix = if folder.is_empty() { Vec::new() } else { [folder, b"/"].concat() };
        let rows = self.0[self.0.partition_point(|(name, _)| **name < *prefix)..].iter();
        rows.map_while(move |(name, tracked)| Some((name.strip_prefix(&*prefix)?, *tracked)))
    }
}

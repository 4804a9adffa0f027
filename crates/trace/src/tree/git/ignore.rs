//! Asks git whether its rules ignore a path, in a checkout or in a folder that only has `.gitignore` files.

use std::fs;
use std::path::{Path, PathBuf};

use tmpl_base::error::{Context, Result, with_cleanup};

use super::batch::Session;
use super::cache_invalidation::Sources;
use super::checkout::name_in;
use super::config::Config;
use crate::git::{CANNOT_WRITE, Git};

const CHECK: [&str; 5] = ["check-ignore", "--stdin", "-z", "--verbose", "--non-matching"];
/// The source, its line, the pattern and the path.
const FIELDS: usize = 4;

pub enum Ignore {
    Checkout {
        git: Git,
        reads_index: bool,
        session: Session,
    },
    /// `around` is a checkout that ignores all of `root`. Of its rules only the user's global ones count.
    Folder {
        root: PathBuf,
        around: Option<Git>,
        session: Session,
    },
}

impl Ignore {
    pub fn covers(&self, path: &Path, sources: &Sources) -> Result<bool> {
        let top = match self {
            Self::Checkout { git, .. } => git.folder(),
            Self::Folder { root, .. } => root,
        };
        let mut ruled = false;
        for above in path.ancestors().skip(1).take_while(|above| above.starts_with(top)) {
            ruled |= sources.watch(&above.join(".gitignore"))?;
        }
        let name = name_in(top, path);
        let fields = match self {
            Self::Checkout { git, reads_index, session } => {
                let flags = if *reads_index { &[][..] } else { &["--no-index"] };
                session.ask(|| git.batch(&[&CHECK, flags].concat()), name, FIELDS)?
            }
            Self::Folder { around: None, .. } if !ruled => return Ok(false),
            Self::Folder { root, around, session } => {
                // Git needs a repository only until it has started.
                let mut scratch = None;
                let start = || {
                    let made =
                        tempfile::Builder::new().prefix("tmpl-git-").tempdir().context(|| CANNOT_WRITE)?;
                    let git =
                        with_empty_repository(root, around.as_ref(), scratch.insert(made).path(), sources)?;
                    git.batch(&[&CHECK[..], &["--no-index"]].concat())
                };
                let fields = session.ask(start, name, FIELDS);
                let removed = scratch.map_or(Ok(()), tempfile::TempDir::close);
                with_cleanup(fields, removed.context(|| "cannot remove the temporary folder"))?
            }
        };
        Ok(fields[2].first().is_some_and(|&first| first != b'!'))
    }

    pub fn rest(&self) {
        let (Self::Checkout { session, .. } | Self::Folder { session, .. }) = self;
        session.end();
    }
}

fn with_empty_repository(
    root: &Path,
    around: Option<&Git>,
    scratch: &Path,
    sources: &Sources,
) -> Result<Git> {
    let make = || {
        ["objects", "refs"].iter().try_for_each(|name| fs::create_dir(scratch.join(name)))?;
        fs::write(scratch.join("HEAD"), "ref: refs/heads/main\n")
    };
    make().context(|| CANNOT_WRITE)?;
    let git = Git::in_folder(root, &format!("{} has a .gitignore", root.display()))?;
    let git = git.with("GIT_DIR", scratch).with("GIT_WORK_TREE", root);
    let Some(home) = around.and_then(|around| around.variable("HOME")) else {
        return Ok(git.configured(&["core.excludesFile=/dev/null", "core.ignoreCase=false"]));
    };
    let git = git.with("HOME", home);
    Config::read(&git, sources)?;
    Ok(git)
}

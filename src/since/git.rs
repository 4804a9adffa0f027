//! Asks git what differs between a commit and the working tree. The repository is only read.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::error::{Context, Error, Result};
use crate::tree::Past;

const ABSENT: &str = "000000";
const SUBMODULE: &str = "160000";

pub struct Checkout {
    pub top: PathBuf,
}

impl Checkout {
    pub fn around(folder: &Path) -> Result<Self> {
        let top = run(git(folder).args(["rev-parse", "--show-toplevel"]))?;
        let top = Path::new(OsStr::from_bytes(top.strip_suffix(b"\n").unwrap_or(&top)));
        Ok(Self { top: top.canonicalize().context(|| format!("cannot find {}", top.display()))? })
    }

    /// The id of the commit that `revision` names. `REV...` is the last one that HEAD shares with REV.
    pub fn commit(&self, revision: &str) -> Result<String> {
        let named = revision.strip_suffix("...HEAD").or(revision.strip_suffix("..."));
        let name = format!("{}^{{commit}}", named.unwrap_or(revision));
        let id = self.ask(&["rev-parse", "--quiet", "--verify", "--end-of-options", &name]);
        let id = id.ok_or_else(|| self.lacks(&format!("commit `{}`", named.unwrap_or(revision))))?;
        let Some(named) = named else { return Ok(id) };
        self.ask(&["merge-base", &id, "HEAD"])
            .ok_or_else(|| self.lacks(&format!("commit that HEAD shares with `{named}`")))
    }

    /// The branch that others are merged into.
    pub fn main_branch(&self) -> Option<String> {
        let remote = self.ask(&["symbolic-ref", "--quiet", "refs/remotes/origin/HEAD"]);
        let exists =
            |name: &&str| self.ask(&["show-ref", "--verify", &format!("refs/heads/{name}")]).is_some();
        (remote.as_deref().and_then(|name| name.strip_prefix("refs/remotes/origin/")))
            .or_else(|| ["main", "master"].into_iter().find(exists))
            .map(String::from)
            .or_else(|| self.ask(&["branch", "--show-current"]).filter(|name| !name.is_empty()))
    }

    /// Adds to `past` what has changed since `commit`. Files that git ignores count as unchanged.
    pub fn rewind(&self, commit: &str, past: &mut Past) -> Result<()> {
        let whole = ["--no-renames", "--no-abbrev", "--no-relative", "--ignore-submodules=none"];
        let diff = run(git(&self.top).args(["diff", "--raw", "-z"]).args(whole).args([commit, "--"]))?;
        let untracked = run(git(&self.top).args(["ls-files", "-z", "--others", "--exclude-standard"]))?;
        let mut changed: Vec<_> = names(&untracked).map(|name| self.path(name)).collect();
        let (mut entries, mut submodules) = (Vec::new(), Vec::new());
        let mut records = names(&diff);
        while let Some((facts, name)) = records.next().zip(records.next()) {
            let facts = String::from_utf8_lossy(facts);
            let [mode, _, id, ..] = facts.trim_start_matches(':').split(' ').collect::<Vec<_>>()[..] else {
                return Err(Error::failed(format!("cannot read git's answer `{facts}`")));
            };
            if mode != ABSENT {
                entries.extend([format!("{mode} {id}\t").as_bytes(), name, b"\0"].concat());
            }
            if mode == SUBMODULE && self.path(name).join(".git").exists() {
                submodules.push((Self { top: self.path(name) }, id.to_owned()));
            }
            changed.push(self.path(name));
        }

        let above: HashSet<_> = changed.iter().flat_map(|path| path.ancestors().skip(1)).collect();
        let folders = run(git(&self.top).args(["ls-tree", "-z", "-d", "-r", "--name-only", commit]))?;
        let folders = names(&folders).map(|name| self.path(name)).chain([self.top.clone()]);
        for folder in folders.filter(|folder| above.contains(&**folder)) {
            fs::create_dir_all(past.mirrored(&folder)).context(|| "cannot write in the temporary folder")?;
        }
        past.touched.extend(above.into_iter().map(Path::to_owned));
        past.touched.extend(changed);
        self.restore(&entries, &past.mirrored(&self.top))?;
        submodules.iter().try_for_each(|(submodule, id)| submodule.rewind(&submodule.commit(id)?, past))
    }

    /// Writes index entries as files, with the line ends that a checkout would give them.
    fn restore(&self, entries: &[u8], folder: &Path) -> Result<()> {
        let doing = || "cannot write in the temporary folder";
        let (scratch, mut list) = (tempfile::tempdir().context(doing)?, tempfile::tempfile().context(doing)?);
        list.write_all(entries).and_then(|()| list.rewind()).context(doing)?;
        let apart = || {
            let mut git = git(&self.top);
            git.env("GIT_INDEX_FILE", scratch.path().join("index")).env("GIT_LFS_SKIP_SMUDGE", "1");
            git.args(["-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false"]);
            git
        };
        run(apart().args(["update-index", "-z", "--index-info"]).stdin(list))?;
        run(apart().args(["checkout-index", "--all", "--force", "--prefix"]).arg(folder.join(""))).map(drop)
    }

    fn path(&self, name: &[u8]) -> PathBuf {
        self.top.join(OsStr::from_bytes(name.strip_suffix(b"/").unwrap_or(name)))
    }

    /// One line from git, if it has an answer.
    fn ask(&self, words: &[&str]) -> Option<String> {
        Some(String::from_utf8_lossy(&run(git(&self.top).args(words)).ok()?).trim().to_owned())
    }

    fn lacks(&self, what: &str) -> Error {
        let error = Error::usage(format!("{} has no {what}", self.top.display()));
        error.hint(match self.ask(&["rev-parse", "--is-shallow-repository"]).as_deref() {
            Some("true") => {
                "this clone is shallow: run `git fetch --unshallow`, or in CI set `fetch-depth: 0` (GitHub) \
                 or `GIT_DEPTH: 0` (GitLab)"
            }
            _ => "give a branch, a tag or a commit, such as origin/main; `git fetch` may bring it",
        })
    }
}

fn git(folder: &Path) -> Command {
    let mut git = Command::new("git");
    git.current_dir(folder).env("GIT_OPTIONAL_LOCKS", "0");
    // Git sets these for its hooks, and they would be wrong in a submodule or another folder.
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX"] {
        git.env_remove(name);
    }
    git
}

fn run(git: &mut Command) -> Result<Vec<u8>> {
    let output =
        git.output().map_err(|error| Error::usage(format!("cannot run git: {error}")).hint("install it"))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let error = said.lines().fold(Error::usage("git cannot tell the project's history"), Error::detail);
    Err(error.hint("`--since` needs a checkout; without it, `status` compares with what is published"))
}

fn names(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|name| !name.is_empty())
}

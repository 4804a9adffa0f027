//! Asks git what differs between a commit and the working tree. The repository is only read.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tmpl_base::error::{Context, Error, Result, with_cleanup};
use tmpl_trace::git::{CANNOT_WRITE, CONVERSIONS, Git, has_repository, records};
use tmpl_trace::tree::Past;

const ABSENT: &str = "000000";
const SUBMODULE: &str = "160000";
const ATTRIBUTES: &str = ".gitattributes";

pub struct Checkout {
    pub top: PathBuf,
    git: Git,
}

/// `MODE ID` of each file, by its name.
type Files = BTreeMap<Vec<u8>, String>;

impl Checkout {
    pub fn around(folder: &Path) -> Result<Self> {
        let git = Git::checkout_around(folder)?.ok_or_else(|| {
            Error::usage(format!("{} is in no git checkout", folder.display()))
                .hint("`--since` needs a checkout; without it, `status` compares with what is published")
        })?;
        Ok(Self { top: git.folder().to_owned(), git })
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
        let diff = self.git.run([&["diff", "--raw", "-z"][..], &whole, &[commit, "--"]].concat())?;
        let untracked = self.git.run(["ls-files", "-z", "--others", "--exclude-standard"])?;
        let mut changed: Vec<_> = records(&untracked).map(|name| self.path(name)).collect();
        let (mut files, mut submodules) = (Files::new(), Vec::new());
        let mut fields = records(&diff);
        while let Some((facts, name)) = fields.next().zip(fields.next()) {
            let facts = String::from_utf8_lossy(facts);
            let [mode, _, id, ..] = facts.trim_start_matches(':').split(' ').collect::<Vec<_>>()[..] else {
                return Err(Error::failed(format!("cannot read git's answer `{facts}`")));
            };
            if mode != ABSENT {
                files.insert(name.to_vec(), format!("{mode} {id}"));
            }
            if mode == SUBMODULE && has_repository(&self.path(name)) {
                submodules.push((Self::around(&self.path(name))?, id.to_owned()));
            }
            changed.push(self.path(name));
        }
        let mut git = self.git.clone();
        if changed.iter().any(|path| path.ends_with(ATTRIBUTES)) {
            // With the mirror as its work tree, git goes by the attributes of that time.
            let repository = git.run(["rev-parse", "--absolute-git-dir"])?;
            let repository = OsStr::from_bytes(repository.strip_suffix(b"\n").unwrap_or(&repository));
            git = git.with("GIT_DIR", repository).with("GIT_WORK_TREE", past.mirrored(&self.top));
            let converted = self.converted_otherwise(commit)?;
            changed.extend(converted.keys().map(|name| self.path(name)));
            files.extend(converted);
        }

        let above: HashSet<_> = changed.iter().flat_map(|path| path.ancestors().skip(1)).collect();
        let folders = self.git.run(["ls-tree", "-z", "-d", "-r", "--name-only", commit])?;
        let folders = records(&folders).map(|name| self.path(name)).chain([self.top.clone()]);
        for folder in folders.filter(|folder| above.contains(&**folder)) {
            fs::create_dir_all(past.mirrored(&folder)).context(|| CANNOT_WRITE)?;
        }
        past.touched.extend(above.into_iter().map(Path::to_owned));
        past.touched.extend(changed);
        let words = ["checkout-index", "--all", "--force", "--prefix"].map(PathBuf::from);
        let words = words.into_iter().chain([past.mirrored(&self.top).join("")]);
        with_index_of(git, &files, |git| {
            git.like_a_fresh_clone().with("GIT_LFS_SKIP_SMUDGE", "1").run(words)
        })?;
        submodules.iter().try_for_each(|(submodule, id)| submodule.rewind(&submodule.commit(id)?, past))
    }

    /// The commit's attributes files, and its files that those convert otherwise than today's do.
    fn converted_otherwise(&self, commit: &str) -> Result<Files> {
        let listed = self.git.run(["ls-tree", "-z", "-r", commit])?;
        let file = |record: &[u8]| {
            let (facts, name) = record.split_at(memchr::memchr(b'\t', record)?);
            let (mode, id) = str::from_utf8(facts).ok()?.split_once(" blob ")?;
            Some((name[1..].to_vec(), format!("{mode} {id}")))
        };
        let (rules, mut files): (Files, Files) =
            records(&listed).filter_map(file).partition(|(name, _)| self.path(name).ends_with(ATTRIBUTES));
        let names: Vec<_> = files.keys().collect();
        let check = |git: &Git, flags: &[&str]| {
            git.feed([&["check-attr", "--stdin", "-z"], flags, &CONVERSIONS].concat(), &names)
        };
        let now = check(&self.git, &[])?;
        let then = with_index_of(self.git.clone(), &rules, |git| check(&git, &["--cached"]))?;
        // Each attribute of each file has three fields: the file, the attribute and its value.
        let [now, then] = [&now, &then].map(|answer| answer.split(|&byte| byte == 0).collect::<Vec<_>>());
        let pairs = now.chunks_exact(3).zip(then.chunks_exact(3));
        let differing: HashSet<_> = pairs.filter(|(now, then)| now != then).map(|(now, _)| now[0]).collect();
        files.retain(|name, _| differing.contains(&**name));
        files.extend(rules);
        Ok(files)
    }

    fn path(&self, name: &[u8]) -> PathBuf {
        self.top.join(OsStr::from_bytes(name.strip_suffix(b"/").unwrap_or(name)))
    }

    /// One line from git, if it has an answer.
    fn ask(&self, words: &[&str]) -> Option<String> {
        self.git.ask(words).ok().flatten()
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

/// Does `work` with an index that holds just `files`.
fn with_index_of<T>(git: Git, files: &Files, work: impl FnOnce(Git) -> Result<T>) -> Result<T> {
    let scratch = tempfile::tempdir().context(|| CANNOT_WRITE)?;
    let git = git.with_index(&scratch.path().join("index"));
    let entries: Vec<_> =
        files.iter().map(|(name, facts)| [facts.as_bytes(), b"\t", name].concat()).collect();
    let done = git.feed(["update-index", "-z", "--index-info"], &entries).and_then(|_| work(git));
    with_cleanup(done, scratch.close().context(|| "cannot remove the temporary folder"))
}

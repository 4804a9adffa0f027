//! Refuses what a checkout has only a stand-in for: a file outside a sparse checkout, a submodule that is not
//! checked out, an LFS pointer. The tree shows each as a fresh clone would, so only reading it is an error.

use tmpl_base::error::{Error, Result};

use super::git::{Filter, RepoRootPosition, Tracked, quoted};
use super::{Entry, ProjectPath, Tree};

/// Git LFS takes no longer file for a pointer.
pub(super) const POINTER_LIMIT: u64 = 1024;

impl Tree {
    /// The error that reading `path` would give, if that is because this checkout lacks it.
    pub fn unfetched(&self, path: &ProjectPath) -> Result<Option<Error>> {
        let Some(parent) = path.parent() else { return Ok(None) };
        if let Some(submodule) = self.absent_submodule(&parent)? {
            return self.submodule_error(&submodule).map(Some);
        }
        if matches!(self.tracked(path)?, Tracked::Link { unwatched: true, .. }) {
            return Ok(self.stat(path).err());
        }
        match self.stat(path)? {
            Some(stat) if stat.entry == Entry::Folder => match self.absent_submodule(path)? {
                Some(submodule) => self.submodule_error(&submodule).map(Some),
                None => Ok(None),
            },
            Some(stat) if stat.absent => self.absence_error(path).map(Some),
            _ => Ok(None),
        }
    }

    /// Whether `path` is a file with a pointer in place of its content.
    pub fn is_lfs_pointer(&self, path: &ProjectPath) -> Result<bool> {
        let small = matches!(self.entry(path)?, Some(Entry::File { .. })) && self.size(path)? < POINTER_LIMIT;
        Ok(small && self.pointer_error(path, &self.prefix(path, POINTER_LIMIT)?)?.is_some())
    }

    /// The submodule at or above `folder` that is not checked out.
    pub(super) fn absent_submodule(&self, folder: &ProjectPath) -> Result<Option<ProjectPath>> {
        let Some(parent) = folder.parent() else { return Ok(None) };
        self.absent_submodules.get(folder, || {
            if let Some(outer) = self.absent_submodule(&parent)? {
                return Ok(Some(outer));
            }
            let absent = self.tracked(folder)? == Tracked::Submodule
                && self.git.top(folder)? != RepoRootPosition::Here { written: true };
            Ok(absent.then(|| folder.clone()))
        })
    }

    pub(super) fn submodule_error(&self, submodule: &ProjectPath) -> Result<Error> {
        // Without `--force`, git leaves a submodule alone whose HEAD is already right.
        let force = if self.git.top(submodule)? == (RepoRootPosition::Here { written: false }) {
            " --force"
        } else {
            ""
        };
        let error = Error::usage(format!("the submodule `{submodule}` is not checked out"));
        self.with_command(error, submodule, |name| {
            format!("git submodule update --init --recursive{force} -- {name}")
        })
    }

    /// An archive of a repository has an empty folder for each submodule.
    pub(super) fn check_archived_submodule(&self, empty: &ProjectPath) -> Result<()> {
        let list = ProjectPath::root().child(".gitmodules");
        if self.git.top(empty)? != RepoRootPosition::Nowhere
            || !matches!(self.entry(&list)?, Some(Entry::File { .. }))
        {
            return Ok(());
        }
        let names_it = |line: &str| {
            line.split_once('=').is_some_and(|(key, path)| {
                key.trim() == "path" && path.trim().trim_matches('"') == empty.as_str()
            })
        };
        if !String::from_utf8_lossy(&self.read(&list)?).lines().any(names_it) {
            return Ok(());
        }
        Err(Error::usage(format!("the submodule `{empty}` is not checked out"))
            .hint("this folder is no checkout: get one with `git clone --recurse-submodules`"))
    }

    pub(super) fn absence_error(&self, path: &ProjectPath) -> Result<Error> {
        let error = Error::usage(format!("git tracks `{path}`, but it is not checked out"));
        let Some(checkout) = self.git.checkout_of(path)? else { return Ok(error) };
        let command = checkout.how_to_fetch(&self.git.host(path)?);
        let all = if checkout.is_sparse() { ", or `git sparse-checkout disable` for everything" } else { "" };
        Ok(error.hint(format!("run `{command}` in {}{all}", checkout.top().display())))
    }

    /// `bytes` are the whole file's.
    pub(super) fn pointer_error(&self, file: &ProjectPath, bytes: &[u8]) -> Result<Option<Error>> {
        if !is_pointer(bytes) || self.is_restored(file) || self.git.attributes(file)?.filter == Filter::Unset
        {
            return Ok(None);
        }
        let error = Error::usage(format!("`{file}` is a Git LFS pointer, not the file that it stands for"));
        let Some(_) = self.git.checkout_of(file)? else {
            return Ok(Some(
                error.hint("this folder is no checkout: clone the repository, and run `git lfs pull`"),
            ));
        };
        let error = self.with_command(error, file, |_| "git lfs install --local && git lfs pull".into())?;
        Ok(Some(match self.git.attributes(file)?.filter {
            Filter::Lfs => error,
            _ => error.hint("if the pointer itself is meant, give it `-filter` in .gitattributes"),
        }))
    }

    /// `command` is given the path's name in its checkout.
    fn with_command(
        &self,
        error: Error,
        path: &ProjectPath,
        command: impl Fn(&str) -> String,
    ) -> Result<Error> {
        let Some(checkout) = self.git.checkout_of(path)? else { return Ok(error) };
        let name = quoted(&String::from_utf8_lossy(checkout.name(&self.git.host(path)?)));
        Ok(error.hint(format!("run `{}` in {}", command(&name), checkout.top().display())))
    }
}

fn is_pointer(bytes: &[u8]) -> bool {
    if bytes.len() as u64 >= POINTER_LIMIT || !bytes.starts_with(b"version https://") {
        return false;
    }
    let text = String::from_utf8_lossy(bytes);
    let has = |start: &str| text.lines().any(|line| line.starts_with(start));
    ["git-lfs", "hawser"]
        .iter()
        .any(|name| text.starts_with(&format!("version https://{name}.github.com/spec/v1")))
        && has("oid sha256:")
        && has("size ")
}

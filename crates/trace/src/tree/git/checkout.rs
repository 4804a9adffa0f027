//! One checkout, and the questions that git answers about it. Paths are absolute and hold no link.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tmpl_base::error::{Context, Error, Result, with_cleanup};

use super::batch::Session;
use super::cache_invalidation::Sources;
use super::config::Config;
use super::ignore::Ignore;
use super::index::{Index, Tracked};
use crate::git::{CANNOT_WRITE, CONVERSIONS, Git};

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Filter {
    #[default]
    Unspecified,
    /// `-filter`
    Unset,
    Lfs,
    Other,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Attributes {
    pub filter: Filter,
    /// A checkout may write other bytes than the blob's.
    pub converts: bool,
}

pub struct Checkout {
    git: Git,
    config: Config,
    pub index: Index,
    pub ignore: Ignore,
    attributes: Session,
    index_file: PathBuf,
    objects: PathBuf,
}

impl Checkout {
    /// Only what is in `folder` will be asked about.
    pub fn open(git: Git, folder: &Path, sources: &Sources) -> Result<Self> {
        let git = git.with("GIT_NO_LAZY_FETCH", "1");
        let own =
            ["index", "objects", "HEAD", "config", "config.worktree", "info/exclude", "info/attributes"];
        let said =
            git.run(["rev-parse"].into_iter().chain(own.iter().flat_map(|name| ["--git-path", name])))?;
        let lines = said.strip_suffix(b"\n").unwrap_or(&said).split(|&byte| byte == b'\n');
        let paths: Vec<_> = lines.map(|line| git.folder().join(OsStr::from_bytes(line))).collect();
        if paths.len() != own.len() {
            return Err(Error::usage(format!(
                "the repository of {} has a line break in its path",
                folder.display()
            ))
            .hint("rename that folder"));
        }
        let above = folder.ancestors().take_while(|above| above.starts_with(git.folder()));
        let rules =
            above.flat_map(|above| [".git", ".gitignore", ".gitattributes"].map(|name| above.join(name)));
        paths.iter().cloned().chain(rules).try_for_each(|path| sources.watch(&path).map(drop))?;

        let config = Config::read(&git, sources)?;
        let index = Index::read(&git, &config, name_in(git.folder(), folder))?;
        // Only there may a rule file that bears on the disk be in the index alone.
        let patterned = config.flag("core.sparsecheckout") == Some(true)
            && config.flag("core.sparsecheckoutcone") != Some(true);
        let (index_file, objects) = (paths[0].clone(), paths[1].clone());
        let ignore =
            Ignore::Checkout { git: git.clone(), reads_index: patterned, session: Session::default() };
        Ok(Self { git, config, index, ignore, attributes: Session::default(), index_file, objects })
    }

    pub fn top(&self) -> &Path {
        self.git.folder()
    }

    pub fn name<'a>(&self, path: &'a Path) -> &'a [u8] {
        name_in(self.top(), path)
    }

    pub fn tracked(&self, path: &Path) -> Tracked {
        self.index.tracked(self.name(path))
    }

    /// A submodule's update that broke off leaves a repository that has never written its files.
    pub fn has_index(&self) -> bool {
        self.index_file.exists()
    }

    pub fn attributes(&self, path: &Path) -> Result<Attributes> {
        let start = || self.git.batch(&[&["check-attr", "--stdin", "-z"][..], &CONVERSIONS].concat());
        let fields = self.attributes.ask(start, self.name(path), 3 * CONVERSIONS.len())?;
        let mut found = Attributes::default();
        for answer in fields.chunks(3) {
            match (&*answer[1], &*answer[2]) {
                (b"filter", b"unset") => found.filter = Filter::Unset,
                (_, b"unspecified" | b"unset") => {}
                (b"filter", b"lfs") => found.filter = Filter::Lfs,
                (b"filter", _) => found = Attributes { filter: Filter::Other, converts: true },
                (b"eol", b"crlf") | (b"ident" | b"working-tree-encoding", _) => found.converts = true,
                _ => {}
            }
        }
        Ok(found)
    }

    /// What a fresh clone would have at these tracked paths, were they committed now. Git adds them to a copy
    /// of the index, with objects that are kept apart, and checks them out again.
    pub fn round_trip(&self, paths: &[PathBuf]) -> Result<Vec<Vec<u8>>> {
        let scratch = tempfile::Builder::new().prefix("tmpl-git-").tempdir().context(|| CANNOT_WRITE)?;
        let [index, objects, files] = ["index", "objects", "files/"].map(|name| scratch.path().join(name));
        let prepare = || {
            // Git compares the files' times with the index's own.
            let written = self.index_file.metadata()?.modified()?;
            fs::copy(&self.index_file, &index)?;
            File::open(&index)?.set_modified(written)?;
            fs::create_dir_all(objects.join("info"))?;
            fs::write(objects.join("info/alternates"), self.objects.as_os_str().as_bytes())
        };
        let work = || {
            prepare().context(|| "cannot copy git's index to the temporary folder")?;
            let git = self.git.clone().with_index(&index).with("GIT_OBJECT_DIRECTORY", &objects);
            let git = git.configured(&["core.safecrlf=false", "core.looseCompression=0"]);
            let names: Vec<_> = paths.iter().map(|path| self.name(path)).collect();
            let (unwatched, watched): (Vec<&[u8]>, Vec<_>) =
                names.iter().partition(|name| self.index.tracked(name).may_be_unfetched());
            for (flags, names) in [(&[][..], watched), (&["--no-skip-worktree"], unwatched)] {
                if !names.is_empty() {
                    git.feed([&["update-index"], flags, &["-z", "--stdin"]].concat(), &names)?;
                }
            }
            let words = ["checkout-index", "--prefix"].map(OsStr::new).into_iter().chain([files.as_os_str()]);
            git.like_a_fresh_clone().feed(words.chain(["-z", "--stdin"].map(OsStr::new)), &names)?;
            let read = |name: &&[u8]| {
                let doing = || format!("cannot read git's copy of `{}`", String::from_utf8_lossy(name));
                fs::read(files.join(OsStr::from_bytes(name))).context(doing)
            };
            names.iter().map(read).collect()
        };
        with_cleanup(work(), scratch.close().context(|| "cannot remove the temporary folder"))
    }

    pub fn is_sparse(&self) -> bool {
        self.config.flag("core.sparsecheckout") == Some(true)
    }

    /// The command that brings an unwatched path, which is absent, to the disk.
    pub fn how_to_fetch(&self, path: &Path) -> String {
        let name = String::from_utf8_lossy(self.name(path));
        if !self.is_sparse() {
            let name = quoted(&name);
            let clear = |flag| format!("git update-index --no-{flag} -- {name}");
            return format!(
                "{} && {} && git checkout -- {name}",
                clear("skip-worktree"),
                clear("assume-unchanged")
            );
        }
        let wanted = match self.config.flag("core.sparsecheckoutcone") {
            Some(true) => name.rsplit_once('/').map_or(&*name, |(folder, _)| folder).to_owned(),
            _ => format!("/{name}"),
        };
        format!("git sparse-checkout add {}", quoted(&wanted))
    }

    pub fn rest(&self) {
        self.ignore.rest();
        self.attributes.end();
    }
}

pub fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}

pub fn name_in<'a>(top: &Path, path: &'a Path) -> &'a [u8] {
    path.strip_prefix(top).unwrap_or(path).as_os_str().as_bytes()
}

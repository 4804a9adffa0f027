//! Puts in the guest what a job was not given: first a name, and its bytes only once the job looks at it.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use rustix::fs::{
    AtFlags, CWD, Dir, Gid, Mode, OFlags, ResolveFlags, Stat, Timespec, Timestamps, Uid, chownat, fchmod,
    fstat, futimens, mkdirat, openat, openat2, readlinkat, statat, symlinkat, utimensat,
};
use rustix::io::Errno;
use tmpl_model::reads::Placeholder;
use tmpl_trace::tree::ProjectPath;

/// The time of a file that has no bytes yet. A job never sees it, and any write replaces it.
const EMPTY: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

pub struct Placeholders {
    /// With no link in it.
    pub mount: PathBuf,
    /// That folder itself, even once something is mounted on it.
    root: OwnedFd,
    /// What the job's inputs have.
    owner: (Uid, Gid),
    time: Timespec,
    device: u64,
}

impl Placeholders {
    pub fn new(mount: &str, seconds: u64) -> io::Result<Self> {
        let mount = std::fs::canonicalize(mount)?;
        let root = openat2(
            CWD,
            &mount,
            OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
            ResolveFlags::NO_SYMLINKS,
        )?;
        let found = fstat(&root)?;
        let owner = (Uid::from_raw_unchecked(found.st_uid), Gid::from_raw_unchecked(found.st_gid));
        Ok(Self {
            mount,
            root,
            owner,
            time: Timespec { tv_sec: seconds as i64, tv_nsec: 0 },
            device: found.st_dev,
        })
    }

    /// Leaves alone whatever is there, and the time of `folder`.
    pub fn make(&self, folder: &ProjectPath, entries: &[(ProjectPath, Placeholder)]) -> io::Result<()> {
        let Some((folder, before)) = self.open(folder)? else { return Ok(()) };
        for (path, placeholder) in entries {
            let name = path.name();
            let made = match placeholder {
                Placeholder::Given => continue,
                Placeholder::File { mode } => {
                    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                    openat(&folder, name, flags, Mode::from_raw_mode(*mode)).map(|_| EMPTY)
                }
                Placeholder::Folder => mkdirat(&folder, name, Mode::from_raw_mode(0o755)).map(|()| self.time),
                Placeholder::Link { target } => symlinkat(target, &folder, name).map(|()| self.time),
            };
            let time = match made {
                Err(Errno::EXIST | Errno::NOENT) => continue,
                made => made?,
            };
            if !self.owner.0.is_root() || !self.owner.1.is_root() {
                chownat(&folder, name, Some(self.owner.0), Some(self.owner.1), AtFlags::SYMLINK_NOFOLLOW)?;
            }
            utimensat(&folder, name, &both(time), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Ok(futimens(&folder, &both(modified(&before)))?)
    }

    pub fn is_empty(&self, path: &ProjectPath) -> bool {
        let found = statat(&self.root, path.as_str(), AtFlags::SYMLINK_NOFOLLOW);
        found.is_ok_and(|found| found.st_size == 0 && modified(&found) == EMPTY)
    }

    pub fn fill(&self, path: &ProjectPath, mode: u32, bytes: &mut impl Read) -> io::Result<()> {
        let Some((folder, _)) = self.open(&path.parent().unwrap_or_else(ProjectPath::root))? else {
            return Ok(());
        };
        let flags = OFlags::WRONLY | OFlags::TRUNC | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut file = File::from(openat(&folder, path.name(), flags, Mode::empty())?);
        io::copy(bytes, &mut file)?;
        fchmod(&file, Mode::from_raw_mode(mode))?;
        Ok(futimens(&file, &both(self.time))?)
    }

    pub fn metadata(&self, path: &ProjectPath) -> io::Result<Metadata> {
        File::from(self.open_as(path, OFlags::PATH | OFlags::NOFOLLOW)?).metadata()
    }

    pub fn open_file(&self, path: &ProjectPath) -> io::Result<File> {
        Ok(self.open_as(path, OFlags::RDONLY)?.into())
    }

    pub fn target(&self, link: &ProjectPath) -> io::Result<Vec<u8>> {
        Ok(readlinkat(&self.root, link.as_str(), Vec::new())?.into_bytes())
    }

    /// Less what the job has made under a name that is not UTF-8.
    pub fn children(&self, folder: &ProjectPath) -> io::Result<Vec<ProjectPath>> {
        let mut children = Vec::new();
        for entry in Dir::new(self.open_as(folder, OFlags::DIRECTORY)?)? {
            let entry = entry?;
            let name = entry.file_name().to_str().ok().filter(|name| !matches!(*name, "." | ".."));
            children.extend(name.map(|name| folder.child(name)));
        }
        Ok(children)
    }

    /// A link of the job's could lead to one of this process's descriptors.
    fn open_as(&self, path: &ProjectPath, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        openat2(&self.root, path.as_str(), flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
    }

    /// `None` if the job has removed or replaced it, or a cache covers it.
    fn open(&self, folder: &ProjectPath) -> io::Result<Option<(OwnedFd, Stat)>> {
        match self.open_as(folder, OFlags::DIRECTORY) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            opened => {
                let opened = opened?;
                let found = fstat(&opened)?;
                Ok((found.st_dev == self.device).then_some((opened, found)))
            }
        }
    }
}

fn modified(found: &Stat) -> Timespec {
    Timespec { tv_sec: found.st_mtime, tv_nsec: found.st_mtime_nsec as _ }
}

fn both(time: Timespec) -> Timestamps {
    Timestamps { last_access: time, last_modification: time }
}

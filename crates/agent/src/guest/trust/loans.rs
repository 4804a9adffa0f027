//! Bytes that are put in the guest's files for a while. Whatever the job makes of those files meanwhile stays, and no
//! time of modification moves.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use memchr::memmem;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::{FailureContext, Reply};

/// Seconds and nanoseconds, by the file system's own clock.
pub type Time = (i64, i64);

pub struct Loans {
    lent: Vec<Loan>,
    links: Vec<PathBuf>,
    made_folders: Vec<PathBuf>,
    /// Absent if the guest has no inotify to spare.
    events: Option<OwnedFd>,
    /// When the first was made.
    pub since: Time,
}

struct Loan {
    path: PathBuf,
    bytes: Vec<u8>,
    is_new_file: bool,
}

impl Loans {
    pub fn new() -> Self {
        Self {
            lent: Vec::new(),
            links: Vec::new(),
            made_folders: Vec::new(),
            events: None,
            since: (i64::MAX, 0),
        }
    }

    pub fn append(&mut self, path: &Path, text: &str) -> Reply<()> {
        let append = || {
            let ends_line = fs::read(path)?.last().is_none_or(|&last| last == b'\n');
            let bytes = [if ends_line { "" } else { "\n" }, text].concat().into_bytes();
            keeping_time(path, || File::options().append(true).open(path)?.write_all(&bytes)).map(|()| bytes)
        };
        let bytes = append().doing(|| cannot_lend(path))?;
        self.note(Loan { path: path.into(), bytes, is_new_file: false })
    }

    /// A file that is there already is the guest's own choice, and stands.
    pub fn create(&mut self, path: &Path, bytes: &[u8], mode: u32) -> Reply<()> {
        let mut missing: Vec<_> =
            path.ancestors().take_while(|it| fs::symlink_metadata(it).is_err()).collect();
        // So does a file or a dangling link where a folder is needed.
        let Some(parent) = missing.last().and_then(|top| top.parent()).filter(|it| it.is_dir()) else {
            return Ok(());
        };
        missing.reverse();
        let make = |made: &Path, mode| fs::set_permissions(made, Permissions::from_mode(mode));
        let folders = &missing[..missing.len() - 1];
        let create = || {
            folders
                .iter()
                .try_for_each(|folder| fs::create_dir(folder).and_then(|()| make(folder, 0o755)))?;
            fs::write(path, bytes).and_then(|()| make(path, mode))
        };
        keeping_time(parent, create).doing(|| cannot_lend(path))?;
        self.made_folders.extend(folders.iter().map(PathBuf::from));
        self.note(Loan { path: path.into(), bytes: bytes.into(), is_new_file: true })
    }

    /// Does nothing unless `target` has been lent and `path` is free, in a folder that is there.
    pub fn link(&mut self, path: &Path, target: &Path) -> Reply<()> {
        let is_free = self.lent.iter().any(|loan| loan.path == target) && fs::symlink_metadata(path).is_err();
        if let Some(folder) = path.parent().filter(|folder| is_free && folder.is_dir()) {
            keeping_time(folder, || symlink(target, path)).doing(|| cannot_lend(path))?;
            self.links.push(path.into());
        }
        Ok(())
    }

    fn note(&mut self, loan: Loan) -> Reply<()> {
        self.since = self.since.min(changed_at(&fs::metadata(&loan.path).doing(|| cannot_lend(&loan.path))?));
        self.lent.push(loan);
        Ok(())
    }

    /// From now on, notices any use of the files that have been lent so far.
    pub fn watch(&mut self) {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        let watches = |events: &OwnedFd, loan: &Loan| {
            inotify::add_watch(events, &loan.path, WatchFlags::ALL_EVENTS).is_ok()
        };
        self.events = events.filter(|events| self.lent.iter().all(|loan| watches(events, loan)));
    }

    pub fn were_touched(&self) -> bool {
        self.events.as_ref().is_none_or(|events| rustix::io::ioctl_fionread(events) != Ok(0))
    }

    /// Returns the folders that were made for them, each before those in it.
    pub fn take_back(self) -> Reply<Vec<PathBuf>> {
        for Loan { path, bytes, is_new_file } in &self.lent {
            let take_back = || match fs::symlink_metadata(path) {
                Ok(found) if found.is_file() => cut_out(path, &fs::read(path)?, bytes, *is_new_file),
                Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                    Err(error)
                }
                _ => Ok(()),
            };
            take_back()
                .doing(|| format!("cannot remove the gateway's certificate from {}", path.display()))?;
        }
        for link in self.links.iter().filter(|link| link.is_symlink()) {
            remove(link).doing(|| format!("cannot remove {}", link.display()))?;
        }
        Ok(self.made_folders)
    }
}

/// Writes `content` back without `unwanted`. If nothing is left of a file that `may_go`, it goes.
pub fn cut_out(path: &Path, content: &[u8], unwanted: &[u8], may_go: bool) -> io::Result<()> {
    let (mut kept, mut from) = (Vec::new(), 0);
    for at in memmem::find_iter(content, unwanted) {
        kept.extend(&content[from..at]);
        from = at + unwanted.len();
    }
    kept.extend(&content[from..]);
    match kept.len() {
        length if length == content.len() => Ok(()),
        0 if may_go => remove(path),
        _ => keeping_time(path, || fs::write(path, kept)),
    }
}

pub fn remove(path: &Path) -> io::Result<()> {
    keeping_time(path.parent().unwrap_or(path), || fs::remove_file(path))
}

pub fn remove_empty<'a>(folders: impl DoubleEndedIterator<Item = &'a PathBuf>) -> Reply<()> {
    for folder in folders
        .rev()
        .filter(|it| !it.is_symlink() && fs::read_dir(it).is_ok_and(|mut it| it.next().is_none()))
    {
        keeping_time(folder.parent().unwrap_or(folder), || fs::remove_dir(folder))
            .doing(|| format!("cannot remove {}", folder.display()))?;
    }
    Ok(())
}

pub fn keeping_time(path: &Path, change: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let modified = fs::metadata(path)?.modified()?;
    change()?;
    File::open(path)?.set_modified(modified)
}

pub fn changed_at(file: &Metadata) -> Time {
    (file.ctime(), file.ctime_nsec())
}

fn cannot_lend(path: &Path) -> String {
    format!("cannot write {}, by which the guest would trust the gateway", path.display())
}

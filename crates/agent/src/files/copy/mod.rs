//! Places a tree as `cp -R` does, all of it or nothing. What is new gets its source's mode less the umask, and
//! what was there keeps its mode, its owner and its other names.

mod destination;
mod existing;

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{
    DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown, lchown, symlink,
};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, futimens, utimensat};

use super::staging::Staging;
use super::{Entry, Kind, Receiver, Side, as_path, if_present, split};
use crate::{Failure, FailureContext, Reply};
use destination::{find_top, folder_of};
use existing::Refusal;

pub use destination::follow;

struct Copier {
    side: Side,
    owner: Option<(u32, u32)>,
    /// Where the top of the tree goes.
    top: PathBuf,
    /// On the host, no link in the tree may lead out of this: the guest may have sent it in an earlier copy.
    fence: Option<PathBuf>,
    staging: Staging,
    folders: HashMap<Vec<u8>, Place>,
    /// Where the files wait that go into folders which were there, for a hard link to find them.
    staged: HashMap<Vec<u8>, PathBuf>,
    /// Each with where it will be. They get their modes last, since one that is read-only could not be filled.
    new_folders: Vec<(PathBuf, Entry)>,
    /// Read-only folders that are writable for now, with their modes.
    unlocked: Vec<(PathBuf, u32)>,
}

#[derive(Clone)]
struct Place {
    now: PathBuf,
    /// Where it will be, if it is in what this copy has made.
    later: Option<PathBuf>,
}

/// A `destination` that is a folder receives the tree under `name`. `owner` gets what is new.
pub fn copy(
    records: &mut Receiver<impl Read>,
    (destination, name): (&Path, &[u8]),
    side: Side,
    owner: Option<(u32, u32)>,
) -> Reply<()> {
    // Were the top a link, a later copy to the same place would be written wherever the guest had pointed that.
    let is_top =
        |entry: &Entry| entry.name.is_empty() && matches!(entry.kind, Kind::Folder | Kind::File { .. });
    let first = records.next_entry()?.filter(is_top);
    let first = first.ok_or_else(|| Failure::new("the copy has no top"))?;
    let (top, folder) = find_top(destination, name, matches!(first.kind, Kind::Folder), side)?;
    let mut copier = Copier {
        side,
        owner,
        top,
        fence: (side == Side::Host).then_some(folder),
        staging: Staging::new(side),
        folders: HashMap::new(),
        staged: HashMap::new(),
        new_folders: Vec::new(),
        unlocked: Vec::new(),
    };
    let copied = copier.receive(first, records).and_then(|()| copier.commit());
    match (copied, copier.staging.discard().and(copier.lock_again())) {
        (Err(failure), Err(cleanup)) => {
            Err(failure.hint(format!("clean-up failed too: {}", cleanup.message)))
        }
        (copied, cleaned) => copied.and(cleaned),
    }
}

impl Copier {
    fn receive(&mut self, first: Entry, records: &mut Receiver<impl Read>) -> Reply<()> {
        let mut next = Some(first);
        while let Some(entry) = next {
            if self.can_make(&entry.kind) {
                self.add(&entry, records)?;
            } else {
                records.warn(format!("{} is a special file, and was left out", self.show(&entry.name)));
            }
            // A tar may list its top too.
            next = records.next_entry()?;
            while next.as_ref().is_some_and(|entry| entry.name.is_empty()) {
                next = records.next_entry()?;
            }
        }
        Ok(())
    }

    fn can_make(&self, kind: &Kind) -> bool {
        match kind {
            Kind::Fifo | Kind::Socket => cfg!(target_os = "linux"),
            kind => !matches!(kind, Kind::Device { .. }),
        }
    }

    fn show(&self, name: &[u8]) -> String {
        self.side.show(&self.top.join(as_path(name)).components().collect::<PathBuf>())
    }

    fn add(&mut self, entry: &Entry, stored: &mut impl Read) -> Reply<()> {
        if matches!(entry.kind, Kind::Folder) && self.folders.contains_key(&entry.name) {
            return Ok(());
        }
        let Place { now: path, later } = self.place_of(entry)?;
        let added = match later {
            Some(later) => self.add_to_new(entry, path, later, stored),
            None => match if_present(path.symlink_metadata()) {
                Ok(Some(old)) => self.add_over(entry, &path, old, stored),
                Ok(None) => self.stage(entry, &path, stored),
                Err(error) => Err(error),
            },
        };
        let doing = || format!("cannot write {}", self.show(&entry.name));
        added.or_else(|error| match error.downcast::<Refusal>() {
            Ok(Refusal(why, hint)) => Err(Failure::usage(format!("{}: {why}", doing())).hint(hint)),
            Err(error) => Err(error).doing(doing),
        })
    }

    fn place_of(&mut self, entry: &Entry) -> Reply<Place> {
        if entry.name.is_empty() {
            return Ok(Place { now: self.top.clone(), later: None });
        }
        let (folder, last) = split(&entry.name);
        if !self.folders.contains_key(b"".as_slice()) {
            return Err(Failure::new("the copy has an entry below a file"));
        }
        // A tar need not list its folders.
        let ends = (1..=folder.len()).filter(|&end| folder.get(end).is_none_or(|&byte| byte == b'/'));
        for end in ends.take(if self.folders.contains_key(folder) { 0 } else { usize::MAX }) {
            let implied =
                Entry { name: folder[..end].to_vec(), kind: Kind::Folder, mode: 0o777, ..entry.clone() };
            self.add(&implied, &mut io::empty())?;
        }
        let Place { now, later } = &self.folders[folder];
        Ok(Place { now: now.join(as_path(last)), later: later.as_ref().map(|path| path.join(as_path(last))) })
    }

    /// Inside a folder that this copy has made. A tar may have a name twice, and then the later one counts.
    fn add_to_new(
        &mut self,
        entry: &Entry,
        path: PathBuf,
        later: PathBuf,
        stored: &mut impl Read,
    ) -> io::Result<()> {
        let original = self.original_of(entry)?;
        let file = match make(entry, &original, &path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                fs::remove_file(&path).and_then(|()| make(entry, &original, &path))
            }
            made => made,
        }?;
        self.furnish(entry, file, path, later, stored)
    }

    /// Beside `target`, which it will replace.
    fn stage(&mut self, entry: &Entry, target: &Path, stored: &mut impl Read) -> io::Result<()> {
        let original = self.original_of(entry)?;
        let (path, file) =
            self.staging.add(folder_of(target), target, |path| make(entry, &original, path))?;
        self.staged.insert(entry.name.clone(), path.clone());
        self.furnish(entry, file, path, target.to_owned(), stored)
    }

    /// Gives what has just been made its bytes, its owner and its time.
    fn furnish(
        &mut self,
        entry: &Entry,
        file: Option<File>,
        path: PathBuf,
        later: PathBuf,
        stored: &mut impl Read,
    ) -> io::Result<()> {
        if let Some(file) = file {
            entry.fill(&file, stored)?;
            self.owner.map_or(Ok(()), |(uid, gid)| fchown(&file, Some(uid), Some(gid)))?;
            return Ok(futimens(&file, &entry.times())?);
        } else if matches!(entry.kind, Kind::HardLink(_)) {
            return Ok(());
        }
        self.owner.map_or(Ok(()), |(uid, gid)| lchown(&path, Some(uid), Some(gid)))?;
        if matches!(entry.kind, Kind::Folder) {
            self.new_folders.push((later.clone(), entry.clone()));
            self.folders.insert(entry.name.clone(), Place { now: path, later: Some(later) });
            return Ok(());
        }
        Ok(utimensat(CWD, &path, &entry.times(), AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// What a hard link is another name of. That must be of this copy's making.
    fn original_of(&self, entry: &Entry) -> io::Result<PathBuf> {
        let Kind::HardLink(name) = &entry.kind else { return Ok(PathBuf::new()) };
        let (folder, last) = split(name);
        let in_new = self.folders.get(folder).filter(|folder| folder.later.is_some());
        let found = self.staged.get(name).cloned().or(in_new.map(|folder| folder.now.join(as_path(last))));
        found.ok_or_else(|| io::Error::other("it is a hard link to no earlier file"))
    }

    fn commit(&mut self) -> Reply<()> {
        self.staging.commit()?;
        for (path, entry) in self.new_folders.iter().rev() {
            let finish = || -> io::Result<()> {
                let (now, unwanted) = (path.symlink_metadata()?, 0o700 & !entry.mode);
                if now.is_dir() && unwanted != 0 {
                    fs::set_permissions(path, Permissions::from_mode(now.mode() & !unwanted))?;
                }
                Ok(utimensat(CWD, path, &entry.times(), AtFlags::SYMLINK_NOFOLLOW)?)
            };
            // Whoever waited for it may have taken it away already.
            if_present(finish()).doing(|| format!("cannot write {}", self.side.show(path)))?;
        }
        Ok(())
    }
}

/// Never follows a link at `path`. Returns the file to fill, if it is one.
fn make(entry: &Entry, original: &Path, path: &Path) -> io::Result<Option<File>> {
    let mode = entry.mode & 0o777;
    match &entry.kind {
        Kind::File { .. } => {
            return File::options().write(true).create_new(true).mode(mode).open(path).map(Some);
        }
        Kind::Folder => DirBuilder::new().mode(entry.mode & 0o1777 | 0o700).create(path),
        Kind::Symlink(target) => symlink(as_path(target), path),
        Kind::HardLink(_) => hard_link(original, path),
        #[cfg(target_os = "linux")]
        kind @ (Kind::Fifo | Kind::Socket) => super::unpack::make_node(path, kind, mode),
        _ => Err(ErrorKind::Unsupported.into()),
    }
    .map(|()| None)
}

/// A current gVisor gives the file to whoever makes another name for it.
fn hard_link(original: &Path, path: &Path) -> io::Result<()> {
    let owner = |path: &Path| path.symlink_metadata().map(|file| (file.uid(), file.gid()));
    let (uid, gid) = owner(original)?;
    fs::hard_link(original, path)?;
    if owner(path)? == (uid, gid) { Ok(()) } else { lchown(path, Some(uid), Some(gid)) }
}

//! Places a tree as `cp -R` does, all of it or nothing. What is new gets its source's mode less the umask, and
//! what was there keeps its mode, its owner and its other names.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::fs::{fchown, lchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, access, futimens, utimensat};

use super::staging::Staging;
use super::{Entry, Kind, Receiver, Side, as_path, if_present, pour, split};
use crate::agent::{Doing, Failure, Reply};

/// As the kernel's.
const MAX_HOPS: usize = 40;
const REMOVE_LINK: &str = "remove that link, or copy to another folder";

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
    let first = records.next_entry()?.filter(|entry| entry.name.is_empty());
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

/// Where the top goes, and the real path of the folder that the user named or that it goes into.
fn find_top(destination: &Path, name: &[u8], is_folder: bool, side: Side) -> Reply<(PathBuf, PathBuf)> {
    let refuse = |error: io::Error| {
        Failure::usage(format!("cannot write {}: {error}", side.show(destination)))
            .hint("name a place in a folder that exists")
    };
    if destination.is_dir() {
        let real = destination.canonicalize().map_err(refuse)?;
        return Ok((if name.is_empty() { real.clone() } else { destination.join(as_path(name)) }, real));
    }
    let text = destination.as_os_str().as_bytes();
    if text.ends_with(b"/.") || (text.ends_with(b"/") && !is_folder) {
        return Err(refuse(fs::metadata(destination).err().unwrap_or(ErrorKind::NotADirectory.into())));
    }
    let top: PathBuf = destination.components().collect();
    let folder = folder_of(&top).join(".").canonicalize().map_err(refuse)?;
    Ok((top, folder))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Where a link leads, even if nothing is there yet. `None` for a descriptor, whose file must stay the one
/// that its holder has open.
pub fn follow(path: &Path) -> Option<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_HOPS {
        let Ok(folder) = path.parent()?.canonicalize() else { break };
        if folder.starts_with("/proc") || folder == Path::new("/dev/fd") {
            return None;
        }
        let Ok(target) = fs::read_link(&path) else { break };
        path = folder.join(target);
    }
    Some(path)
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
            next = records.next_entry()?;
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
        added.map_err(|error| match error.downcast::<Refusal>() {
            Ok(Refusal(why, hint)) => {
                Failure::usage(format!("cannot write {}: {why}", self.show(&entry.name))).hint(hint)
            }
            Err(error) => {
                Err::<(), _>(error).doing(|| format!("cannot write {}", self.show(&entry.name))).unwrap_err()
            }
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

    fn add_over(
        &mut self,
        entry: &Entry,
        path: &Path,
        old: Metadata,
        stored: &mut impl Read,
    ) -> io::Result<()> {
        let is_folder = matches!(entry.kind, Kind::Folder);
        if !is_folder && !matches!(entry.kind, Kind::File { .. }) {
            let kind = old.file_type();
            return match &entry.kind {
                Kind::Fifo if kind.is_fifo() => Ok(()),
                Kind::Socket if kind.is_socket() => Ok(()),
                _ if kind.is_file() || kind.is_symlink() => self.stage(entry, path, stored),
                _ => Err(in_the_way(&old)),
            };
        }
        // The user named a single file, and may well mean the link.
        let is_named = entry.name.is_empty() && !is_folder;
        let (real, old) = match old.is_symlink() {
            true if is_folder => return Err(in_the_way(&old)),
            true if is_named => (follow(path), if_present(fs::metadata(path))?.ok_or_else(leads_nowhere)?),
            true => self.through(path).and_then(|real| Ok((Some(real.clone()), fs::metadata(real)?)))?,
            false if is_named => (follow(path), old),
            false => (Some(path.to_owned()), old),
        };
        match real {
            _ if old.is_dir() != is_folder => Err(in_the_way(&old)),
            Some(real) if is_folder => self.enter(entry, real, &old),
            Some(real) if old.is_file() => self.rewrite(entry, &real, &old, stored),
            _ => {
                let mut out = File::options();
                out.write(true).append(old.is_file()).custom_flags(libc::O_NOCTTY);
                stream(entry, stored, &mut out.open(path)?)
            }
        }
    }

    /// Where a link in the tree leads.
    fn through(&self, link: &Path) -> io::Result<PathBuf> {
        match if_present(link.canonicalize())? {
            None => Err(leads_nowhere()),
            Some(real) if self.fence.as_ref().is_some_and(|fence| !real.starts_with(fence)) => {
                Err(io::Error::other(Refusal("a link leads out of the folder", REMOVE_LINK)))
            }
            Some(real) => Ok(real),
        }
    }

    /// A folder that is there already. If it is read-only as its source is, an earlier copy made it so.
    fn enter(&mut self, entry: &Entry, path: PathBuf, old: &Metadata) -> io::Result<()> {
        if is_locked_like(entry, &path, old) {
            fs::set_permissions(&path, Permissions::from_mode(old.mode() | 0o700))?;
            self.unlocked.push((path.clone(), old.mode()));
        }
        self.folders.insert(entry.name.clone(), Place { now: path, later: None });
        Ok(())
    }

    /// New bytes for a file that is there already.
    fn rewrite(
        &mut self,
        entry: &Entry,
        path: &Path,
        old: &Metadata,
        stored: &mut impl Read,
    ) -> io::Result<()> {
        if !is_locked_like(entry, path, old) {
            access(path, Access::WRITE_OK)?;
        }
        let private = |path: &Path| File::options().write(true).create_new(true).mode(0o600).open(path);
        let (staged, file) = match self.staging.add(folder_of(path), path, private) {
            Err(error) if error.kind() != ErrorKind::StorageFull => {
                let elsewhere = self.staging.add(&std::env::temp_dir(), path, private).map_err(|_| error)?;
                self.staging.keep_inode();
                elsewhere
            }
            beside => beside.inspect(|(_, file)| {
                if !stands_in(file, path, old) {
                    self.staging.keep_inode();
                }
            })?,
        };
        self.staged.insert(entry.name.clone(), staged);
        entry.fill(&file, stored)?;
        Ok(futimens(&file, &entry.times())?)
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

    fn lock_again(&self) -> Reply<()> {
        self.unlocked.iter().rev().try_for_each(|(path, mode)| {
            fs::set_permissions(path, Permissions::from_mode(*mode))
                .doing(|| format!("cannot make {} read-only again", self.side.show(path)))
        })
    }
}

/// Why `cp` would not go on either, and the next move.
#[derive(Debug)]
struct Refusal(&'static str, &'static str);

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for Refusal {}

fn leads_nowhere() -> io::Error {
    io::Error::other(Refusal("it is a link that leads nowhere", REMOVE_LINK))
}

fn in_the_way(old: &Metadata) -> io::Error {
    let why = match old.file_type() {
        kind if kind.is_dir() => "it is a folder, and the source is not",
        kind if kind.is_file() => "it is a file, and the source is a folder",
        kind if kind.is_symlink() => "it is a link, and the source is a folder",
        _ => "it is a special file, and would have to be replaced",
    };
    io::Error::other(Refusal(why, "remove it, or name another destination"))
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
        Kind::HardLink(_) => fs::hard_link(original, path),
        #[cfg(target_os = "linux")]
        kind @ (Kind::Fifo | Kind::Socket) => super::exact::make_node(path, kind, mode),
        _ => Err(ErrorKind::Unsupported.into()),
    }
    .map(|()| None)
}

/// Into a pipe or a device, which needs zeros for the holes.
fn stream(entry: &Entry, stored: &mut impl Read, out: &mut File) -> io::Result<()> {
    let Kind::File { size, parts: Some(parts) } = &entry.kind else { return pour(stored, out).map(drop) };
    let mut at = 0;
    for part in parts.iter().chain([&(*size..*size)]) {
        pour(&mut io::repeat(0).take(part.start - at).chain(stored.take(part.end - part.start)), out)?;
        at = part.end;
    }
    Ok(())
}

fn is_locked_like(entry: &Entry, path: &Path, old: &Metadata) -> bool {
    (entry.mode | old.mode()) & 0o200 == 0
        && old.uid() == rustix::process::geteuid().as_raw()
        && access(path, Access::WRITE_OK) == Err(rustix::io::Errno::ACCESS)
}

/// Gives a draft the access of the file `old`, and returns whether nothing but its bytes then differs.
fn stands_in(draft: &File, path: &Path, old: &Metadata) -> bool {
    // Such as an ACL. Capabilities and setuid bits go with the old bytes.
    let kept = |list: &[u8]| {
        list.split(|&byte| byte == 0).any(|name| !name.is_empty() && !name.starts_with(b"security."))
    };
    let mut list = [0; 1024];
    let mut has_attributes = |listed: &dyn Fn(&mut [u8]) -> rustix::io::Result<usize>| match listed(&mut list)
    {
        Ok(length) => kept(&list[..length]),
        Err(error) => error == rustix::io::Errno::RANGE,
    };
    old.nlink() == 1
        && !has_attributes(&|list| rustix::fs::listxattr(path, list))
        && !has_attributes(&|list| rustix::fs::flistxattr(draft, list))
        && fchown(draft, Some(old.uid()), Some(old.gid())).is_ok()
        && draft.set_permissions(Permissions::from_mode(old.mode() & 0o777)).is_ok()
}

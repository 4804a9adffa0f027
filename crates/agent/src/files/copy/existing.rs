//! What a copy does with whatever has the name already.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access, futimens};

use super::destination::{folder_of, follow};
use super::{Copier, Place};
use crate::files::{Entry, Kind, if_present, pour};
use crate::{FailureContext, Reply};

const REMOVE_LINK: &str = "remove that link, or copy to another folder";

impl Copier {
    pub(super) fn add_over(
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

    pub(super) fn lock_again(&self) -> Reply<()> {
        self.unlocked.iter().rev().try_for_each(|(path, mode)| {
            fs::set_permissions(path, Permissions::from_mode(*mode))
                .doing(|| format!("cannot make {} read-only again", self.side.show(path)))
        })
    }
}

/// Why `cp` would not go on either, and the next move.
#[derive(Debug)]
pub struct Refusal(pub &'static str, pub &'static str);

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

//! What a copy has received waits under other names, so that one which fails leaves its destination as it was.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::{Side, holes, if_present, pour};
use crate::{FailureContext, Reply};

const PREFIX: &str = ".tmpl-cp-";

pub struct Staging {
    side: Side,
    items: Vec<Staged>,
}

struct Staged {
    temporary: PathBuf,
    target: PathBuf,
    /// For a file that no other could stand in for, such as one with two names.
    in_place: bool,
}

/// A copy that reads what another is writing passes these over.
pub fn is_staged(name: &OsStr) -> bool {
    let number = name.to_str().and_then(|name| name.strip_prefix(PREFIX));
    number.is_some_and(|number| number.len() == 16 && u64::from_str_radix(number, 16).is_ok())
}

impl Staging {
    pub fn new(side: Side) -> Self {
        Self { side, items: Vec::new() }
    }

    /// Has `make` create something in `folder` that is to become `target`.
    pub fn add<T>(
        &mut self,
        folder: &Path,
        target: &Path,
        make: impl FnOnce(&Path) -> io::Result<T>,
    ) -> io::Result<(PathBuf, T)> {
        let temporary = folder.join(format!("{PREFIX}{:016x}", RandomState::new().hash_one(target)));
        let made = make(&temporary)?;
        self.items.push(Staged { temporary: temporary.clone(), target: target.to_owned(), in_place: false });
        Ok((temporary, made))
    }

    /// The last one is to be written into its target, and not to replace it.
    pub fn keep_inode(&mut self) {
        self.items.last_mut().into_iter().for_each(|item| item.in_place = true);
    }

    /// What can run out of space comes first, and before that the space is reserved.
    pub fn commit(&mut self) -> Reply<()> {
        type Pass = fn(&Staged) -> io::Result<()>;
        let passes: [(bool, Pass); 3] =
            [(true, Staged::reserve), (true, Staged::overwrite), (false, Staged::rename)];
        for (in_place, pass) in passes {
            for item in self.items.iter().filter(|item| item.in_place == in_place) {
                pass(item).doing(|| format!("cannot write {}", self.side.show(&item.target)))?;
            }
        }
        self.items.clear();
        Ok(())
    }

    pub fn discard(&mut self) -> Reply<()> {
        let removed = self.items.drain(..).map(|Staged { temporary: path, .. }| {
            let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
            if_present(if is_folder { fs::remove_dir_all(&path) } else { fs::remove_file(&path) })
                .doing(|| format!("cannot remove {}", self.side.show(&path)))
        });
        // One that cannot be removed must not keep the others.
        Vec::from_iter(removed).into_iter().try_for_each(|one| one.map(drop))
    }
}

impl Staged {
    fn open_target(&self) -> io::Result<File> {
        File::options().write(true).custom_flags(libc::O_NOFOLLOW).open(&self.target)
    }

    fn reserve(&self) -> io::Result<()> {
        let (target, new) = (self.open_target()?, fs::metadata(&self.temporary)?);
        if new.len() == 0 || holes::may_have_holes(&new) { Ok(()) } else { allocate(&target, new.len()) }
    }

    fn overwrite(&self) -> io::Result<()> {
        let (mut source, mut target) = (File::open(&self.temporary)?, self.open_target()?);
        let new = source.metadata()?;
        if holes::may_have_holes(&new) {
            target.set_len(0)?;
            for part in holes::data_parts(&source, new.len())? {
                source.seek(SeekFrom::Start(part.start)).and(target.seek(SeekFrom::Start(part.start)))?;
                pour(&mut io::Read::take(&source, part.end - part.start), &mut target)?;
            }
        } else {
            pour(&mut source, &mut target)?;
        }
        target.set_len(new.len())?;
        // Only its owner may, and `cp` would not.
        _ = target.set_modified(new.modified()?);
        fs::remove_file(&self.temporary)
    }

    fn rename(&self) -> io::Result<()> {
        match merge(&self.temporary, &self.target) {
            // It is a mount, as Docker's /etc/hosts is.
            Err(error)
                if error.kind() == ErrorKind::ResourceBusy
                    && self.temporary.symlink_metadata()?.is_file() =>
            {
                self.reserve().and_then(|()| self.overwrite())
            }
            renamed => renamed,
        }
    }
}

/// Where the file system can.
#[cfg(target_os = "linux")]
fn allocate(file: &File, size: u64) -> io::Result<()> {
    match rustix::fs::fallocate(file, rustix::fs::FallocateFlags::KEEP_SIZE, 0, size) {
        Err(error @ (rustix::io::Errno::NOSPC | rustix::io::Errno::DQUOT)) => Err(error.into()),
        _ => Ok(()),
    }
}

#[cfg(not(target_os = "linux"))]
fn allocate(_: &File, _: u64) -> io::Result<()> {
    Ok(())
}

/// Another copy may have made the same folder meanwhile.
fn merge(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if matches!(error.kind(), ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists) => {
            for child in fs::read_dir(from)?.collect::<io::Result<Vec<_>>>()? {
                merge(&child.path(), &to.join(child.file_name()))?;
            }
            fs::remove_dir(from)
        }
        renamed => renamed,
    }
}

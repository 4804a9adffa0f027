//! A file that the user named for a result. It gets the result only once that is whole, and in all else is
//! left as `>` would leave it: with its mode, owner and links, or if it is new, by the umask.

mod unnamed;

use std::fs::{self, File, Metadata};
use std::io::{self, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use tmpl_agent::files::follow;
use tmpl_archive::read_file;
use tmpl_base::error::{Error, Result};
use tmpl_base::fs::inherit_access;
use tmpl_base::home::Home;

use unnamed::Unnamed;

/// Never more readable than the result will be.
pub enum Draft {
    /// Takes the file's place.
    Beside(Unnamed),
    /// For a file that no other could stand in for, such as one with two names or an ACL.
    Over(File, File),
    /// For a pipe, a device or an open descriptor.
    Into(File, Box<dyn Write + Send>),
}

pub fn is_stdout(path: &Path) -> bool {
    ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"].iter().any(|name| path == Path::new(name))
}

impl Draft {
    pub fn for_stdout(home: &Home) -> Result<Self> {
        Ok(Self::Into(home.spool()?, Box::new(io::stdout())))
    }

    /// A new file gets `mode`, less the umask.
    pub fn of(path: &Path, mode: u32, home: &Home) -> Result<Self> {
        let unwritable = |error: io::Error| {
            Error::usage(format!("cannot write {}: {}", path.display(), error.kind()))
                .hint("name a file in a folder that exists, and that you can write to")
        };
        let old = tmpl_base::fs::if_present(fs::metadata(path)).map_err(unwritable)?;
        let Some(real) = follow(path).filter(|_| old.as_ref().is_none_or(Metadata::is_file)) else {
            let is_file = old.is_some_and(|old| old.is_file());
            let out = File::options().write(true).append(is_file).open(path).map_err(unwritable)?;
            return Ok(Self::Into(home.spool()?, Box::new(out)));
        };
        let beside = |mode| Unnamed::new(&real, mode);
        let Some(old) = old else { return Ok(Self::Beside(beside(mode).map_err(unwritable)?)) };
        match beside(0o600).ok().filter(|draft| stands_in(&draft.file, &real, &old)) {
            Some(draft) => Ok(Self::Beside(draft)),
            None => {
                Ok(Self::Over(home.spool()?, File::options().write(true).open(real).map_err(unwritable)?))
            }
        }
    }

    pub fn file(&self) -> &File {
        match self {
            Self::Beside(draft) => &draft.file,
            Self::Over(file, _) | Self::Into(file, _) => file,
        }
    }

    /// Returns the size.
    pub fn deliver(self) -> io::Result<u64> {
        let bytes = self.file().metadata()?.len();
        match self {
            Self::Beside(draft) => draft.persist()?,
            Self::Over(file, out) => out.set_len(0).and_then(|()| read_file(file)?.write_to(&out))?,
            Self::Into(mut file, mut out) => {
                file.rewind()?;
                io::copy(&mut file, &mut out).and_then(|_| out.flush())?;
            }
        }
        Ok(bytes)
    }
}

/// Gives a draft the access of the file `old`, and returns whether the same people can then reach both.
fn stands_in(draft: &File, path: &Path, old: &Metadata) -> bool {
    const ACL: &str = "system.posix_acl_access";
    let place = |file: &Metadata| (file.dev(), file.uid(), file.gid());
    old.nlink() == 1
        && rustix::fs::getxattr(path, ACL, &mut [0_u8; 0][..]).is_err()
        && rustix::fs::fgetxattr(draft, ACL, &mut [0_u8; 0][..]).is_err()
        && inherit_access(draft, old).is_ok()
        && draft.metadata().is_ok_and(|new| place(&new) == place(old))
}

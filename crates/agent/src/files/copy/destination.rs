//! What the path that the user named stands for.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::files::{Side, as_path};
use crate::{Failure, Reply};

/// As the kernel's.
const MAX_HOPS: usize = 40;

/// Where the top goes, and the real path of the folder that the user named or that it goes into.
pub fn find_top(destination: &Path, name: &[u8], is_folder: bool, side: Side) -> Reply<(PathBuf, PathBuf)> {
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

pub fn folder_of(path: &Path) -> &Path {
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

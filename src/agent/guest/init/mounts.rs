//! What the daemon has mounted, and the account of a user who writes to a mount under the host's ids.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::Path;

use walkdir::{DirEntry, WalkDir};

use super::walk::unless_gone;
use crate::agent::container::{Mounts, Move, Target};
use crate::agent::{Doing, Reply};

pub fn locate(targets: &[String]) -> Reply<Mounts> {
    let locate = |target: &String| {
        let found = fs::canonicalize(target).and_then(|path| {
            Ok(Target { owner: path.metadata()?.uid(), path: path.into_os_string().into_vec() })
        });
        found.doing(|| format!("cannot find the mount {target} in the guest"))
    };
    let table = fs::read("/proc/self/mountinfo").doing(|| "cannot list the guest's mounts")?;
    Ok(Mounts { targets: targets.iter().map(locate).collect::<Reply<_>>()?, table })
}

pub fn move_account(order: &Move) -> Reply<()> {
    if let Some(text) = &order.passwd {
        fs::write("/etc/passwd", text).doing(|| "cannot write the guest's /etc/passwd")?;
    }
    if let Some(line) = &order.group {
        let file = File::options().append(true).create(true).open("/etc/group");
        file.and_then(|mut file| writeln!(file, "{line}")).doing(|| "cannot write the guest's /etc/group")?;
    }
    // What root has outside its home is the system's.
    let Some(top) = (if order.uid == 0 { order.home.as_deref() } else { Some("/") }) else { return Ok(()) };
    let is_free =
        |entry: &DirEntry| !order.mounted.iter().any(|it| it == entry.path().as_os_str().as_bytes());
    for entry in WalkDir::new(top).follow_root_links(false).into_iter().filter_entry(is_free) {
        match entry {
            Ok(entry) => unless_gone(give(&entry, order), "change the owner of", entry.path())?,
            Err(error) => {
                let path = error.path().unwrap_or(top.as_ref()).to_owned();
                unless_gone(error.into_io_error().map_or(Ok(()), Err), "read", &path)?;
            }
        }
    }
    Ok(())
}

fn give(entry: &DirEntry, order: &Move) -> io::Result<()> {
    let (path, (uid, gid)) = (entry.path(), order.ids);
    // A changed file is copied up whole, so outside the home only folders change.
    if !entry.file_type().is_dir()
        && !order.home.as_ref().is_some_and(|home| path.starts_with(Path::new(home)))
    {
        return Ok(());
    }
    let found = path.symlink_metadata()?;
    if found.uid() != order.uid {
        Ok(())
    } else if !order.by_group {
        lchown(path, Some(uid), Some(gid))
    } else if found.is_symlink() || found.mode() & 0o4000 != 0 {
        Ok(())
    } else {
        lchown(path, None, Some(gid))?;
        // That may have cleared the setgid bit.
        let mode = path.metadata()?.mode();
        fs::set_permissions(path, Permissions::from_mode(mode | (mode & 0o700) >> 3))
    }
}

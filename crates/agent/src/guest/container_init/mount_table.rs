//! What the daemon has mounted, and the account of a user who writes to a mount under the host's ids.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::Path;

use super::scan_file_system::{unless_gone, unreadable};
use crate::container_protocol::{Mounts, Move, Target};
use crate::files::walk;
use crate::{FailureContext, Reply};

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
    let visit = |path: &Path, is_folder: bool| {
        let is_free = !order.mounted.iter().any(|mount| mount == path.as_os_str().as_bytes());
        // A changed file is copied up whole, so outside the home only folders change.
        if is_free && (is_folder || order.home.as_ref().is_some_and(|home| path.starts_with(home))) {
            unless_gone(give(path, order), "change the owner of", path)?;
        }
        Ok(is_free)
    };
    let top = Path::new(top);
    visit(top, true)?;
    if top.is_symlink() { Ok(()) } else { walk(top, unreadable, |path, kind| visit(path, kind.is_dir())) }
}

fn give(path: &Path, order: &Move) -> io::Result<()> {
    let (uid, gid) = order.ids;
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

//! Host folders in the guest: caches, and what the user mounts.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use rustix::fs::{CWD, FileType, fstat};
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use rustix::process::{Signal, WaitOptions, kill_process, waitpid};
use tmpl_agent::guest;
use tmpl_base::error::{Context, Result};

use crate::local::cgroup;
use crate::local::protocol::{Bind, Sharing};

/// A copy of the mounts at `path` that can be attached after the pivot.
pub fn detached(path: &Path) -> io::Result<OwnedFd> {
    let flags =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    Ok(open_tree(CWD, path, flags)?)
}

pub fn attach(tree: OwnedFd, bind: &Bind) -> Result<()> {
    let doing = || format!("cannot mount {}", bind.target);
    let target = Path::new(&bind.target);
    let source = fstat(&tree).context(doing)?;
    make_place(target, FileType::from_raw_mode(source.st_mode).is_dir()).context(doing)?;
    let covered = fs::metadata(target).context(doing)?;

    let read_only = matches!(bind.sharing, Sharing::Mount { writable: false, .. });
    let flags = libc::MOUNT_ATTR_NOSUID
        | libc::MOUNT_ATTR_NODEV
        | if read_only { libc::MOUNT_ATTR_RDONLY } else { 0 };
    tmpl_sys::restrict(tree.as_fd(), flags, None).context(doing)?;
    if let Sharing::Mount { lend_to: Some(user), writable } = &bind.sharing {
        let user = guest::look_up(user)?;
        if (source.st_uid, source.st_gid) != (user.uid, user.gid) {
            let lent = swapping((source.st_uid, user.uid), (source.st_gid, user.gid)).and_then(|namespace| {
                tmpl_sys::restrict(tree.as_fd(), libc::MOUNT_ATTR_IDMAP, Some(namespace.as_fd()))
            });
            // Reading needs no more than the files' own modes allow.
            if *writable {
                lent.context(|| format!("cannot let {} write to {}", user.name, bind.target)).map_err(
                    |error| error.hint("its file system cannot map owners; run as its owner, with `--user`"),
                )?;
            }
        }
    }
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
    move_mount(tree, "", CWD, target, flags).context(doing)?;
    if matches!(bind.sharing, Sharing::Cache) {
        // Some tools refuse a cache that is not their user's, and a step of any user may name it.
        chown(target, Some(covered.uid()), Some(covered.gid())).context(doing)?;
        fs::set_permissions(target, Permissions::from_mode(0o1777)).context(doing)?;
    }
    Ok(())
}

/// Each new entry belongs to the owner of its parent, so that `~/.cache` does not become root's.
fn make_place(path: &Path, folder: bool) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.exists()) else {
        return Ok(());
    };
    make_place(parent, true)?;
    let above = fs::metadata(parent)?;
    if folder { fs::create_dir(path) } else { File::create(path).map(drop) }?;
    chown(path, Some(above.uid()), Some(above.gid()))
}

/// A user namespace in which two uids, and two gids, have changed places.
fn swapping(uids: (u32, u32), gids: (u32, u32)) -> io::Result<File> {
    user_namespace("/proc", &swap(uids), &swap(gids))
}

/// `proc` is where the machine's own /proc is mounted.
pub fn user_namespace(proc: &str, uid_map: &str, gid_map: &str) -> io::Result<File> {
    let child = tmpl_sys::idle_in_user_namespace()?;
    let entry = |name: &str| format!("{proc}/{}/{name}", child.as_raw_pid());
    let namespace = cgroup::write(entry("uid_map").as_ref(), uid_map)
        .and_then(|()| cgroup::write(entry("gid_map").as_ref(), gid_map))
        .and_then(|()| File::open(entry("ns/user")));
    kill_process(child, Signal::KILL)?;
    waitpid(Some(child), WaitOptions::empty())?;
    namespace
}

fn swap((a, b): (u32, u32)) -> String {
    let (low, high, end) = (u64::from(a.min(b)), u64::from(a.max(b)), u64::from(u32::MAX));
    let ranges = match high - low {
        0 => vec![(0, 0, end)],
        gap => vec![
            (0, 0, low),
            (low, high, 1),
            (low + 1, low + 1, gap - 1),
            (high, low, 1),
            (high + 1, high + 1, end - high - 1),
        ],
    };
    ranges
        .iter()
        .filter(|(.., count)| *count > 0)
        .map(|(from, to, count)| format!("{from} {to} {count}\n"))
        .collect()
}

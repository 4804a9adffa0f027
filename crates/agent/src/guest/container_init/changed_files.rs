//! Lists what a step has changed. The daemon's API tells of no extended attribute, hole or socket.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Timespec, Timestamps, utimensat};

use super::scan_file_system::{describe, examine, file_type, unless_gone, unreadable, walk};
use crate::container_protocol::Change;
use crate::files::as_path;
use crate::protocol::reply;
use crate::{Failure, Reply};

/// A time that no file is likely to have had.
const UNLIKELY: Timespec = Timespec { tv_sec: 917_067_367, tv_nsec: 0 };

/// Leaves only folders there, and what is mounted.
pub fn clear_run() -> Reply<()> {
    let run = Path::new("/run");
    if !run.is_dir() {
        return Ok(());
    }
    walk(run, |path, stat| match file_type(stat) {
        FileType::Directory => Ok(()),
        _ => match fs::remove_file(path) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => Ok(()),
            removed => unless_gone(removed, "remove", path),
        },
    })?;
    // It would say that systemd is running.
    let marker = Path::new("/run/systemd/system");
    if marker.is_dir() { unless_gone(fs::remove_dir_all(marker), "remove", marker) } else { Ok(()) }
}

/// Sends each change, and then `None` or a failure. A commit would show again what a socket replaced, so those are removed.
pub fn send(since: (i64, u32), stream: impl Write) -> io::Result<()> {
    let (root, mut out) = (Path::new("/"), BufWriter::with_capacity(1 << 16, stream));
    let walked = walk(root, |path, stat| {
        let ctime = (stat.stx_ctime.tv_sec, stat.stx_ctime.tv_nsec);
        // Some file systems keep whole seconds.
        if ctime < since && ctime != (since.0, 0) {
            return Ok(());
        } else if file_type(stat) == FileType::Socket {
            return unless_gone(remove_unnoticed(path), "remove", path);
        }
        let entry = describe(root, path, stat).map_err(|error| unreadable(path, error))?;
        let change = Change { entry, allocated: stat.stx_blocks * 512, ctime };
        reply(&mut out, Ok(Some(change))).map_err(Failure::of_connection)
    });
    reply(&mut out, walked.map(|()| None::<Change>)).and_then(|()| out.flush())
}

/// Its folder keeps its time.
fn remove_unnoticed(path: &Path) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let time = examine(folder)?.stx_mtime;
    fs::remove_file(path)?;
    set_time(folder, Timespec { tv_sec: time.tv_sec, tv_nsec: time.tv_nsec.into() })
}

pub fn touch(names: &[Vec<u8>]) -> Reply<()> {
    let mut paths = names.iter().map(|name| Path::new("/").join(as_path(name)));
    paths.try_for_each(|path| unless_gone(set_time(&path, UNLIKELY), "touch", &path))
}

fn set_time(path: &Path, time: Timespec) -> io::Result<()> {
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

//! The process that covers a job's project folder with the watched file system, and serves it. It is outside the
//! machine, so that neither can be left waiting for the other when one is killed.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::thread;

use fuser::{Config, SessionACL};
use rustix::fs::CWD;
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, UnmountFlags, mount, mount_change, move_mount, unmount,
};
use rustix::process::{chdir, umask};
use rustix::thread::{ThreadNameSpaceType, move_into_thread_name_spaces};
use serde::{Deserialize, Serialize};
use tmpl_base::error::{Context, Error, Result};

use super::FUSE;
use super::file_system::FileSystem;
use super::placeholders::Placeholders;
use super::session::Session;
use crate::local::channel::Channel;
use crate::local::helper::reply;
use crate::local::init::binds::detached;

/// With the init's pidfd, and the socket for the session's questions. It is answered once the mount is there. An empty
/// message then takes it away, and is answered too.
#[derive(Serialize, Deserialize)]
pub struct Order {
    /// A new one, for the overlay's own folders.
    pub folder: PathBuf,
    /// In the guest.
    pub mount: String,
    pub time: u64,
    pub has_user_namespace: bool,
    pub user_xattr: bool,
}

pub fn serve(control: &Channel, order: &Order, files: Vec<OwnedFd>) -> io::Result<()> {
    let Ok([init, questions]) = <[_; 2]>::try_from(files) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let covered = match cover(order, init.as_fd(), Channel(questions.into())) {
        Ok(covered) => covered,
        Err(error) => return reply(control, Err::<(), _>(error)),
    };
    reply(control, Ok(()))?;
    if control.receive::<()>()?.is_none() {
        return Ok(());
    }
    reply(control, uncover(&covered).context(|| format!("cannot unmount {}", order.mount)))?;
    // What the job left running may still be in there.
    control.receive::<()>().map(drop)
}

/// Leaves this thread among the guest's mounts, and returns the path of the new one.
fn cover(order: &Order, init: BorrowedFd, questions: Channel) -> Result<PathBuf> {
    let enter = |kind| move_into_thread_name_spaces(init, kind);
    let doing = || "cannot enter the machine";
    umask(rustix::fs::Mode::from_raw_mode(0o022));
    if order.has_user_namespace {
        enter(ThreadNameSpaceType::USER).context(doing)?;
    }
    tmpl_sys::leave_mount_namespace().context(doing)?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).context(doing)?;
    let own = File::open("/proc/self/ns/mnt").context(doing)?;
    enter(ThreadNameSpaceType::MOUNT).context(doing)?;
    let guest =
        Placeholders::new(&order.mount, order.time).context(|| format!("cannot open {}", order.mount))?;
    rustix::thread::move_into_link_name_space(own.as_fd(), None).context(doing)?;

    let target = guest.mount.clone();
    make_folders(&order.folder, &guest).context(|| format!("cannot make {}", order.folder.display()))?;
    serve_lower(Session::new(questions, guest)).context(|| "cannot mount a FUSE file system")?;
    let redirects = if order.user_xattr { "userxattr" } else { "redirect_dir=off" };
    let options =
        format!("lowerdir=lower,upperdir=upper,workdir=work,volatile,index=off,metacopy=off,{redirects}");
    let overlay = || -> io::Result<_> {
        mount("overlay", "work", "overlay", MountFlags::NODEV, CString::new(options)?.as_c_str())?;
        detached(Path::new("work"))
    };
    let overlay = overlay().context(|| "cannot mount an overlay on FUSE")?;
    // The serving thread stays behind, where the host's /proc is.
    tmpl_sys::leave_mount_namespace().context(doing)?;
    enter(ThreadNameSpaceType::MOUNT).context(doing)?;
    move_mount(overlay, "", CWD, &target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
        .map_err(|error| Error::failed(format!("cannot mount on {}: {error}", order.mount)))?;
    Ok(target)
}

/// Also makes `folder` the working one, since overlayfs cuts long options and takes commas apart.
fn make_folders(folder: &Path, guest: &Placeholders) -> io::Result<()> {
    fs::create_dir(folder)?;
    chdir(folder)?;
    ["lower", "upper", "work"].into_iter().try_for_each(fs::create_dir)?;
    // The overlay's top is this folder.
    let top = guest.metadata(&tmpl_trace::tree::ProjectPath::root())?;
    chown("upper", Some(top.uid()), Some(top.gid()))?;
    fs::set_permissions("upper", top.permissions())?;
    File::open("upper")?.set_modified(top.modified()?)
}

fn serve_lower(session: Session) -> io::Result<()> {
    let device = File::options().read(true).write(true).open(FUSE)?;
    let options = format!("fd={},rootmode=40000,user_id=0,group_id=0,allow_other", device.as_raw_fd());
    mount(
        "tmpl",
        "lower",
        "fuse",
        MountFlags::NODEV | MountFlags::RDONLY,
        CString::new(options)?.as_c_str(),
    )?;
    let served =
        fuser::Session::from_fd(FileSystem::new(session), device.into(), SessionACL::All, Config::default())?;
    // If it fails, the device is closed, and so the job's next look at the project fails.
    thread::Builder::new().spawn(move || served.run()).map(drop)
}

/// What was beneath goes too: `rm` may be about to remove the folder, which it has seen empty.
fn uncover(target: &Path) -> io::Result<()> {
    unmount(target, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)?;
    for entry in fs::read_dir(target)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            fs::remove_dir_all(entry.path())
        } else {
            fs::remove_file(entry.path())
        }?;
    }
    Ok(())
}

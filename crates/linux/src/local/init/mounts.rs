//! The guest's file system. Until the pivot only fixed top-level names are touched, since a guest's
//! link would lead into the host; everything else is mounted from inside.

use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, mknodat};
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, UnmountFlags, mount, mount_bind, mount_bind_recursive,
    mount_change, mount_remount, move_mount, unmount,
};
use rustix::process::{chdir, pivot_root};
use tmpl_agent::guest;
use tmpl_base::error::{Context, Result};
use tmpl_base::fs::if_present;

use super::binds::{self, detached};
use super::persist_run_folders::{self, RunFolders};
use super::tmpfs_sizes::Tmpfs;
use super::{cgroupfs, net};
use crate::local::protocol::Layout;
use crate::local::unpack_layer;

pub(super) const SAFE: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
/// Through these, root without capabilities could still change the host.
const READ_ONLY: [&str; 7] =
    ["proc/sys", "proc/sysrq-trigger", "proc/irq", "proc/bus", "proc/fs", "proc/acpi", "proc/scsi"];
/// These tell of the host's memory and keys.
const HIDDEN: [&str; 3] = ["proc/kcore", "proc/keys", "proc/timer_list"];
/// What covers `/etc/resolv.conf`.
const RESOLVER: &str = "/dev/.resolv.conf";

/// Mounts what does not depend on the machine's network, and makes it the working folder.
pub fn lay_out(layout: &Layout, rootfs: Option<File>) -> Result<RunFolders> {
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount_change("/", private).context(|| "cannot make the machine's mounts private")?;
    // The overlay covers its own working folder, which saves making one.
    let root = layout.folder.join("work");
    overlay(layout, &root).context(|| "cannot mount the layers").map_err(|error| {
        error
            .hint("TMPL_HOME must be on a local disk such as ext4, xfs or btrfs; in a container, on a volume")
    })?;
    if let Some(tar) = rootfs {
        unpack_layer::files(&tar, &root)?;
    }
    chdir(&root).context(|| "cannot enter the layers")?;
    system_folders(layout).context(|| "cannot mount /proc, /dev and /tmp")?;
    let run = RunFolders::mount(Path::new("run"), SAFE, layout.memory_bytes)?;
    if layout.has_start {
        persist_run_folders::start_log_on_disk(Path::new("run"), &layout.folder)?;
    }
    Ok(run)
}

/// Mounts the rest, and leaves the host's files behind.
pub fn enter(layout: &Layout, joined: &[bool], proxy_url: Option<&str>) -> Result<()> {
    sysfs().context(|| "cannot mount /sys")?;
    cgroupfs::show(layout, joined).context(|| "cannot mount /sys/fs/cgroup")?;
    let mut binds = Vec::new();
    for bind in &layout.binds {
        binds.push((
            detached(&bind.source).context(|| format!("cannot open {}", bind.source.display()))?,
            bind,
        ));
    }
    pivot().context(|| "cannot leave the host's file system")?;
    names(layout.resolv_conf.as_deref())
        .context(|| "cannot give the guest /etc/hosts and /etc/resolv.conf")?;
    // Before the binds, one of which may cover /etc with a folder of the user's.
    proxy_url.map_or(Ok(()), net::write_proxy_settings)?;
    for (tree, bind) in binds {
        binds::attach(tree, bind)?;
    }
    if let Some(user) = &layout.stand_in {
        // Root's ids without its capabilities would be locked out of that user's home.
        let home = guest::look_up(user)?.home;
        let opened = fs::metadata(&home)
            .and_then(|old| fs::set_permissions(&home, Permissions::from_mode(old.mode() | 0o070)));
        if_present(opened).context(|| format!("cannot open {home} to its group"))?;
    }
    if layout.read_only {
        let flags = MountFlags::BIND | MountFlags::RDONLY | MountFlags::NODEV;
        mount_remount("/", flags, "").context(|| "cannot make the root read-only")?;
    }
    Ok(())
}

fn overlay(layout: &Layout, root: &Path) -> io::Result<()> {
    // The kernel cuts the options at a page without a word, so each folder is named by its descriptor.
    let open = |path: &Path| {
        rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
    };
    let lowers = layout.lowers.iter().map(|path| open(path)).collect::<Result<Vec<_>, _>>()?;
    let (upper, work) = (open(&layout.folder.join("fs"))?, open(&layout.folder.join("work"))?);
    let lower_numbers: Vec<_> = lowers.iter().map(|fd| fd.as_raw_fd().to_string()).collect();
    // `volatile` spares every fsync; the store is flushed once, before a build is kept.
    // `redirect_dir` lets dpkg rename a lower folder, but the kernel refuses it with `userxattr`.
    let options = format!(
        "lowerdir={},upperdir={},workdir={},volatile,index=off,metacopy=off,{}",
        lower_numbers.join(":"),
        upper.as_raw_fd(),
        work.as_raw_fd(),
        if layout.user_xattr { "userxattr" } else { "redirect_dir=on" },
    );
    chdir("/proc/self/fd")?;
    Ok(mount("overlay", root, "overlay", MountFlags::NODEV, CString::new(options)?.as_c_str())?)
}

/// The working folder is the guest's root.
fn system_folders(layout: &Layout) -> io::Result<()> {
    for name in ["proc", "sys", "dev", "run", "tmp"] {
        if !fs::symlink_metadata(name).is_ok_and(|found| found.is_dir()) {
            if_present(fs::remove_file(name))?;
            fs::create_dir(name)?;
        }
    }
    devices(layout)?;
    // On disk, so that a large download does not count as memory.
    mount_bind(layout.folder.join("tmp"), "tmp")?;

    mount("proc", "proc", "proc", SAFE | MountFlags::NOEXEC, None)?;
    for path in READ_ONLY {
        if if_present(mount_bind(path, path).map_err(Into::into))?.is_some() {
            make_read_only(path)?;
        }
    }
    for path in HIDDEN {
        if_present(mount_bind("dev/null", path).map_err(Into::into))?;
    }
    Ok(())
}

fn sysfs() -> io::Result<()> {
    // In a container that hides parts of its /sys, the kernel mounts no new one.
    if mount("sysfs", "sys", "sysfs", SAFE | MountFlags::NOEXEC | MountFlags::RDONLY, None).is_err() {
        mount_bind_recursive("/sys", "sys")?;
        // The host's cgroups are covered in any case, but Java would find them first in the mount table.
        _ = unmount("sys/fs/cgroup", UnmountFlags::DETACH);
        make_read_only("sys")?;
    }
    if_present(mount("tmpfs", "sys/firmware", "tmpfs", SAFE | MountFlags::RDONLY, None).map_err(Into::into))
        .map(drop)
}

fn devices(layout: &Layout) -> io::Result<()> {
    mount("tmpfs", "dev", "tmpfs", MountFlags::NOSUID, &*Tmpfs::Dev.options(layout.memory_bytes))?;
    for name in DEVICES.into_iter().chain(layout.kvm.then_some("kvm")) {
        let (host, guest) = (format!("/dev/{name}"), format!("dev/{name}"));
        // A node of its own where possible, so that a chmod in the guest stays there.
        if mknodat(CWD, &guest, FileType::CharacterDevice, Mode::empty(), fs::metadata(&host)?.rdev()).is_ok()
        {
            fs::set_permissions(&guest, Permissions::from_mode(0o666))?;
        } else {
            File::create(&guest)?;
            mount_bind(&host, &guest)?;
        }
    }
    fs::create_dir("dev/pts")?;
    mount("devpts", "dev/pts", "devpts", MountFlags::NOSUID, c"newinstance,ptmxmode=666,mode=620,gid=5")?;
    fs::create_dir("dev/shm")?;
    mount("tmpfs", "dev/shm", "tmpfs", SAFE, &*Tmpfs::Shm.options(layout.memory_bytes))?;
    symlink("pts/ptmx", "dev/ptmx")?;
    symlink("/proc/self/fd", "dev/fd")?;
    let streams = ["stdin", "stdout", "stderr"].into_iter().enumerate();
    streams
        .into_iter()
        .try_for_each(|(fd, name)| symlink(format!("/proc/self/fd/{fd}"), format!("dev/{name}")))
}

fn pivot() -> rustix::io::Result<()> {
    pivot_root(".", ".")?;
    unmount(".", UnmountFlags::DETACH)?;
    chdir("/")
}

/// `/etc/hosts` is the guest's own, so that a step can edit it. The resolver is the host's, and never kept.
pub fn names(resolv_conf: Option<&str>) -> io::Result<()> {
    let absent = |path| fs::symlink_metadata(path).is_err();
    if absent("/etc/hosts") {
        fs::create_dir_all("/etc")?;
        fs::write("/etc/hosts", "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n")?;
    }
    if absent("/etc/resolv.conf") {
        File::create("/etc/resolv.conf")?;
    }
    if let Some(text) = resolv_conf {
        fs::write(RESOLVER, text)?;
        // This covers a link itself, such as systemd's, rather than its missing target.
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
        move_mount(detached(Path::new(RESOLVER))?, "", CWD, "/etc/resolv.conf", flags)?;
    }
    Ok(())
}

/// Whether the guest has changed the `lent` text of its `/etc/resolv.conf`.
pub fn has_changed_resolver(lent: Option<&str>) -> Result<bool> {
    let now = || fs::read("/etc/resolv.conf").context(|| "cannot read the guest's /etc/resolv.conf");
    lent.map_or(Ok(false), |lent| Ok(now()? != lent.as_bytes()))
}

/// With all the mounts below it.
pub(super) fn make_read_only(path: &str) -> io::Result<()> {
    let mount = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    tmpl_sys::restrict(mount.as_fd(), libc::MOUNT_ATTR_RDONLY, None)
}

//! Mounts the guest's disks, moves into its root, and has its init started.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, PermissionsExt, chroot, symlink};
use std::path::Path;
use std::time::SystemTime;

use rustix::mount::{MountFlags, mount_move, mount_remount};
use rustix::process::chdir;
use tmpl_agent::guest::{Agent, truncate_start_log};
use tmpl_base::error::{Context, Result};
use tmpl_base::fs::if_present;
use tmpl_linux::local::shared::{RunFolders, Tmpfs, start_log_on_disk};
use tmpl_model::guest::{LENT, LENT_ENV};

use super::{await_some, load_modules, mount_new, network};
use crate::qemu::guest_protocol::Boot;

pub const SYSTEMD: &str = "/sbin/init";
/// What the agent tells the first process.
pub const START_INIT: [u8; 1] = *b"i";
const STAY: [u8; 1] = *b"-";

const BOOTED: &str = "/run/tmpl-booted";
const UNITS: &str = "/run/systemd/system";
const UNIT: &str = "tmpl-booted.service";

pub struct Mounted {
    pub since: SystemTime,
    /// The file systems that a layer keeps.
    pub kept: Vec<&'static str>,
    pub has_init: bool,
    pub run: RunFolders,
    /// What it is lent as `/etc/resolv.conf`.
    pub resolver: Option<String>,
}

pub fn boot(boot: &Boot, agent: &Agent) -> Result<Mounted> {
    let since = SystemTime::now();
    load_modules("/late")?;
    let partition = |number| if number == 0 { "/dev/vda".to_owned() } else { format!("/dev/vda{number}") };
    // `discard` takes what is removed out of the layer too.
    let disk = |device: &str, folder| {
        await_some(device, || Path::new(device).exists().then_some(()));
        mount_new(device, folder, "ext4", c"discard,noinit_itable")
    };
    let root = partition(boot.partitions.root);
    disk(&root, "/root")?;
    enter().context(|| "cannot enter the guest's root")?;
    let system = rustix::system::sysinfo();
    let memory_bytes = system.totalram * u64::from(system.mem_unit);
    system_folders(memory_bytes)?;
    let mut run = RunFolders::mount(Path::new("/run"), MountFlags::empty(), memory_bytes)?;
    // Only a step has a scratch disk, and no step runs `start`.
    if !boot.work_folder {
        start_log_on_disk(Path::new("/run"), &run.on_disk())?;
        truncate_start_log::keep_bounded().context(|| "cannot start a thread")?;
    }
    name_device(&root).context(|| "cannot name the guest's disk")?;
    boot.partitions.boot.map_or(Ok(()), |number| disk(&partition(number), "/boot"))?;

    let others = boot.work_folder.then_some("/tmp").into_iter().zip(['b']);
    for (folder, letter) in others.chain(boot.caches.iter().map(String::as_str).zip('c'..='z')) {
        disk(&format!("/dev/vd{letter}"), folder)?;
        if_present(fs::remove_dir(Path::new(folder).join("lost+found")))
            .and_then(|_| fs::set_permissions(folder, Permissions::from_mode(0o1777)))
            .context(|| format!("cannot prepare {folder}"))?;
    }
    network::loopback()?;
    let connected = boot.network.then(|| network::connect(&boot.resolver_settings));
    let resolver =
        connected.or_else(|| boot.is_intercepted.then(|| network::intercept(agent))).transpose()?;
    run.note_start()?;

    let has_init = boot.init && [SYSTEMD, "/lib/systemd/systemd"].iter().all(|path| Path::new(path).exists());
    if has_init {
        prepare_init().context(|| "cannot prepare for systemd")?;
    }
    if has_init && boot.holds_start {
        hold_start().context(|| "cannot prepare for systemd")?;
    }
    eprintln!(
        "tmpl: the root is {root}; {}",
        if has_init { "starting systemd" } else { "no init is started" }
    );
    let mut first_process = io::stdout();
    let told = first_process.write_all(if has_init { &START_INIT } else { &STAY });
    told.and_then(|()| first_process.flush()).context(|| "cannot reach the first process")?;
    if has_init {
        await_some("multi-user.target", || Path::new(BOOTED).exists().then_some(()));
    }
    Ok(Mounted {
        since,
        kept: boot.partitions.boot.map(|_| "/boot").into_iter().chain(["/"]).collect(),
        has_init,
        run,
        resolver,
    })
}

/// Over the old root and not just inside it, or the kernel would refuse user namespaces.
fn enter() -> io::Result<()> {
    chdir("/root")?;
    mount_move(".", "/")?;
    chroot(".")
}

fn system_folders(memory_bytes: u64) -> Result<()> {
    mount_new("proc", "/proc", "proc", c"")?;
    mount_new("sysfs", "/sys", "sysfs", c"")?;
    mount_new("devtmpfs", "/dev", "devtmpfs", c"mode=755")?;
    mount_new("devpts", "/dev/pts", "devpts", c"ptmxmode=666,mode=620,gid=5")?;
    mount_new("tmpfs", "/dev/shm", "tmpfs", &Tmpfs::Shm.options(memory_bytes))?;
    let rest = || -> io::Result<()> {
        // The kernel has one devtmpfs, and a mount of it may ignore its options.
        mount_remount("/dev", MountFlags::empty(), Tmpfs::Dev.options(memory_bytes))?;
        fs::create_dir_all("/run")?;
        if !Path::new("/tmp").exists() {
            fs::create_dir("/tmp")?;
            fs::set_permissions("/tmp", Permissions::from_mode(0o1777))?;
        }
        for (name, target) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
            symlink(format!("/proc/self/fd{target}"), format!("/dev/{name}"))?;
        }
        // A name that every /etc/hosts resolves, so that sudo does not wait for a lookup.
        Ok(rustix::system::sethostname(b"localhost")?)
    };
    rest().context(|| "cannot prepare /dev, /run and /tmp")
}

/// As udev would. Without this link, `update-grub` in a step would name the root by a device that
/// another host does not have.
fn name_device(device: &str) -> io::Result<()> {
    let mut uuid = [0; 16];
    File::open(device)?.read_exact_at(&mut uuid, 1024 + 104)?;
    let parts = [&uuid[..4], &uuid[4..6], &uuid[6..8], &uuid[8..10], &uuid[10..]].map(hex::encode);
    fs::create_dir_all("/dev/disk/by-uuid")?;
    symlink(device, format!("/dev/disk/by-uuid/{}", parts.join("-")))
}

/// systemd then skips the unit while it boots, and tmpl starts it once it serves the fork's network.
fn hold_start() -> io::Result<()> {
    let (folder, env) = (format!("{UNITS}/tmpl-start.service.d"), format!("{LENT}/{LENT_ENV}"));
    fs::create_dir_all(&folder)?;
    fs::write(
        format!("{folder}/hold.conf"),
        format!("[Unit]\nConditionPathExists={env}\n[Service]\nEnvironmentFile={env}\n"),
    )
}

/// A unit that says when the system is up, since asking systemd again and again would slow it down.
fn prepare_init() -> io::Result<()> {
    let wants = format!("{UNITS}/multi-user.target.wants");
    fs::create_dir_all(&wants)?;
    let unit =
        format!("[Unit]\nAfter=multi-user.target\n[Service]\nType=oneshot\nExecStart=/bin/touch {BOOTED}\n");
    fs::write(format!("{UNITS}/{UNIT}"), unit)?;
    symlink(format!("../{UNIT}"), format!("{wants}/{UNIT}"))
}

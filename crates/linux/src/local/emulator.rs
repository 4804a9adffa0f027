//! Guests of the other architecture, whose programs run under QEMU's user-mode emulator.
//!
//! Each such guest has a `binfmt_misc` table of its own. The host's may be empty, and Debian's entries there
//! ignore the setuid bit, so `sudo` would fail. To change those would let any user of the host become root.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, openat};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde::{Deserialize, Serialize};
use tmpl_agent::Reply;
use tmpl_backend::{Obstacle, Requirements};
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::target::Arch;

use super::channel::Channel;
use super::helper::{Helper, reply};
use super::host;
use super::init::binds::{detached, user_namespace};
use super::protocol::Role;

/// In the receipt.
pub const RUNTIME: &str = "namespaces-emulated";
/// Roughly what emulation costs a step that starts many programs.
pub const SLOWDOWN: u32 = 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct Emulator {
    program: PathBuf,
    arch: Arch,
}

/// The table's entry lasts as long as this does.
pub struct Registration {
    _table: OwnedFd,
    /// The table's user namespace, unless that is the init's own.
    namespace: Option<File>,
}

/// As QEMU names it, and its number in an ELF header.
fn cpu(arch: Arch) -> (&'static str, u8) {
    match arch {
        Arch::Amd64 => ("x86_64", 62),
        Arch::Arm64 => ("aarch64", 183),
    }
}

pub fn obstacle(need: &Requirements, arch: Arch) -> Option<Obstacle> {
    if need.kvm && arch != Arch::HOST {
        return Some(Obstacle {
            problem: format!("it needs KVM, which an emulated {arch} guest cannot use"),
            remedy: format!("build it on an {arch} machine"),
        });
    }
    Emulator::find(arch).err()
}

impl Emulator {
    /// `None` where the machine runs `arch` by itself.
    pub fn find(arch: Arch) -> Result<Option<Self>, Obstacle> {
        if arch == Arch::HOST {
            return Ok(None);
        }
        let problem = format!("this machine is {}, and cannot run {arch}", Arch::HOST);
        if !host::kernel_is_at_least([6, 7]) {
            return Err(Obstacle {
                problem: format!("{problem}: emulation needs Linux 6.7, and this is {}", host::kernel()),
                remedy: format!("build it on an {arch} machine, or under a newer kernel"),
            });
        }
        let names = ["-static", ""].map(|end| format!("qemu-{}{end}", cpu(arch).0));
        let mut found = names.iter().filter_map(|name| fs::canonicalize(which::which(name).ok()?).ok());
        match found.find(|program| is_static(program)) {
            Some(program) => Ok(Some(Self { program, arch })),
            None => Err(Obstacle {
                problem: format!("{problem} without {}", names[0]),
                remedy: format!("install the package qemu-user-static, or build it on an {arch} machine"),
            }),
        }
    }

    /// For an init that has not left the host's files yet, and works in the guest's root.
    pub fn register(&self, has_user_namespace: bool) -> Result<Registration> {
        let registered = match has_user_namespace {
            true => self.open().and_then(|program| self.table(&program)).map(|table| (table, None)),
            false => self.table_in_new_namespace().map(|(table, namespace)| (table, Some(namespace))),
        };
        let (_table, namespace) = registered.map_err(|error| {
            error.hint(format!(
                "emulation needs user namespaces and the kernel's binfmt_misc; or build on an {} machine",
                self.arch
            ))
        })?;
        Ok(Registration { _table, namespace })
    }

    /// A table belongs to a user namespace, so root's guest gets one too, in which every id stays as it is.
    fn table_in_new_namespace(&self) -> Result<(OwnedFd, File)> {
        let doing = || "cannot make a user namespace for the emulator";
        let unchanged = |name: &str| {
            let map = fs::read_to_string(format!("proc/self/{name}")).context(doing)?;
            let ranges =
                map.lines().filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
                    [first, _, count] => Some(format!("{first} {first} {count}\n")),
                    _ => None,
                });
            Ok::<String, Error>(ranges.collect())
        };
        let namespace =
            user_namespace("proc", &unchanged("uid_map")?, &unchanged("gid_map")?).context(doing)?;
        // To mount the table takes a mount namespace of the new user namespace, and the init must keep its own.
        let helper = Helper::start(0, None)?;
        helper.channel.send(&Role::Emulator(self.clone()), &[namespace.as_fd()]).context(doing)?;
        let (answer, mut files) =
            helper.channel.receive::<Reply<()>>().context(doing)?.unwrap_or((Ok(()), vec![]));
        answer?;
        Ok((
            files.pop().ok_or(io::ErrorKind::UnexpectedEof).map_err(io::Error::from).context(doing)?,
            namespace,
        ))
    }

    /// The helper's part of that.
    pub fn serve(&self, channel: &Channel, namespace: &[OwnedFd]) -> io::Result<()> {
        let table = self.open().and_then(|program| {
            namespace
                .iter()
                .try_for_each(join)
                .and_then(|()| tmpl_sys::leave_mount_namespace())
                .context(|| "cannot enter the emulator's user namespace")?;
            self.table(&program)
        });
        match table {
            Ok(table) => channel.send(&Reply::Ok(()), &[table.as_fd()]),
            Err(error) => reply(channel, Err::<(), _>(error)),
        }
    }

    /// A guest reaches the emulator's file through /proc, so that runs from a read-only mount.
    fn open(&self) -> Result<OwnedFd> {
        let doing = || format!("cannot open {}", self.program.display());
        let program = detached(&self.program).context(doing)?;
        tmpl_sys::restrict(program.as_fd(), libc::MOUNT_ATTR_RDONLY, None).context(doing)?;
        Ok(program)
    }

    fn table(&self, program: &OwnedFd) -> Result<OwnedFd> {
        // A 64-bit little-endian program of type 2 or 3 for that processor, with any ABI.
        let magic =
            format!(r"\x7fELF\x02\x01\x01{}\x02\x00\x{:02x}\x00", r"\x00".repeat(9), cpu(self.arch).1);
        let mask = format!(r"{}{}\xfe\xff\xff\xff", r"\xff".repeat(7), r"\x00".repeat(9));
        // P keeps argv[0], O and C honour the program's mode and setuid bit, and F opens the emulator now.
        let entry = format!(":tmpl:M::{magic}:{mask}:/proc/self/fd/{}:POCF", program.as_raw_fd());
        let register = || -> io::Result<_> {
            let context = fsopen("binfmt_misc", FsOpenFlags::FSOPEN_CLOEXEC)?;
            fsconfig_create(&context)?;
            let table = fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?;
            File::from(openat(&table, "register", OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?)
                .write_all(entry.as_bytes())?;
            Ok(table)
        };
        register().context(|| format!("cannot register {} for the guest", self.program.display()))
    }
}

impl Registration {
    /// Once the init has mounted all that it will, since it gives up its rights over the mounts.
    pub fn enter(&self) -> Result<()> {
        self.namespace.iter().try_for_each(join).context(|| "cannot enter the emulator's user namespace")
    }
}

fn join(namespace: impl AsFd) -> io::Result<()> {
    Ok(move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::User))?)
}

/// Whether an ELF file names no loader. The guest has none for the host's architecture.
fn is_static(program: &Path) -> bool {
    const PT_INTERP: [u8; 4] = 3_u32.to_le_bytes();
    let mut start = [0; 4096];
    if File::open(program).and_then(|mut file| file.read_exact(&mut start)).is_err() {
        return false;
    }
    let number = |at: usize| usize::from(u16::from_le_bytes([start[at], start[at + 1]]));
    let (offset, size, count) = (number(32), number(54), number(56));
    let kind = |index: usize| start.get(offset + index * size..)?.get(..4);
    start.starts_with(b"\x7fELF") && (0..count).all(|index| kind(index).is_some_and(|kind| kind != PT_INTERP))
}

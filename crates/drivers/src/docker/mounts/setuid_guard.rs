//! Keeps a fork with a writable mount from leaving setuid and setgid programs on the host.
//!
//! A seccomp profile would replace the daemon's, and gVisor ignores it. So the agent adds a filter to every command.

use std::io;

use bollard::models::HostConfig;
use bollard::query_parameters::UploadToContainerOptions;
use tar::EntryType;
use tmpl_agent::protocol::Instruction;
use tmpl_base::error::{Context, Result};

use crate::docker::archive_api::header;
use crate::docker::machine::Container;

/// A read-only volume, which the guest's root cannot change.
pub const FOLDER: &str = "/.tmpl";
/// A script that runs at the container's end.
pub const HAND_BACK: &str = "/.tmpl/hand-back";

const SETUID: u32 = 0o4000;
const SETGID: u32 = 0o2000;

/// The system calls that take a file's mode, each as its number and the position of that argument.
struct Abi {
    audit_arch: u32,
    /// chmod, fchmod, fchmodat, fchmodat2, creat, mknod and mknodat.
    chmods: &'static [(u32, u32)],
    /// open and openat, whose mode follows their flags and counts only if those make a file.
    opens: &'static [(u32, u32)],
}

/// x86-64, i386, arm64 and arm.
#[rustfmt::skip]
const ABIS: [Abi; 4] = [
    Abi { audit_arch: 0xc000_003e, chmods: &[(90, 1), (91, 1), (268, 2), (452, 2), (85, 1), (133, 1), (259, 2)], opens: &[(2, 2), (257, 3)] },
    Abi { audit_arch: 0x4000_0003, chmods: &[(15, 1), (94, 1), (306, 2), (452, 2), (8, 1), (14, 1), (297, 2)], opens: &[(5, 2), (295, 3)] },
    Abi { audit_arch: 0xc000_00b7, chmods: &[(52, 1), (53, 2), (452, 2), (33, 2)], opens: &[(56, 3)] },
    Abi { audit_arch: 0x4000_0028, chmods: &[(15, 1), (94, 1), (333, 2), (452, 2), (8, 1), (14, 1), (324, 2)], opens: &[(5, 2), (322, 3)] },
];
/// io_uring_setup and openat2, whose modes are in memory. Programs fall back when they are absent.
const OPAQUE_CALLS: [u32; 2] = [425, 437];
/// `O_CREAT` and `O_TMPFILE`.
const CREATES: u32 = 0o100 | 0o2000_0000;
const X32_BIT: u32 = 0x4000_0000;

const LOAD: u16 = 0x20;
const AND: u16 = 0x54;
const IF_EQUAL: u16 = 0x15;
const IF_ANY_BIT: u16 = 0x45;
const ALLOW: Instruction = (0x06, 0, 0, 0x7fff_0000);
const EPERM: Instruction = (0x06, 0, 0, 0x5_0000 | 1);
const ENOSYS: Instruction = (0x06, 0, 0, 0x5_0000 | 38);

impl Container {
    /// A script that hands files back goes into the volume of `probe`, which the container then shares.
    pub(super) async fn install_guard(
        &self,
        probe: &str,
        hand_back: Option<&str>,
        host: &mut HostConfig,
    ) -> Result<()> {
        host.cap_drop.get_or_insert_default().extend(["SETFCAP", "FSETID"].map(String::from));
        let (engine, Some(script)) = (&self.daemon.engine, hand_back) else { return Ok(()) };
        let pack = || -> io::Result<_> {
            let (mut tar, mut header) =
                (tar::Builder::new(Vec::new()), header(EntryType::Regular, 0o555, script.len() as u64));
            // It also marks when the fork began, and BusyBox's `find` compares whole seconds.
            header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs().saturating_sub(1));
            tar.append_data(&mut header, &HAND_BACK[FOLDER.len() + 1..], script.as_bytes())?;
            tar.into_inner()
        };
        let tar = bollard::body_full(pack().context(|| "cannot pack the guard of a mount")?.into());
        let options = UploadToContainerOptions { path: FOLDER.into(), ..Default::default() };
        let sent = engine.api.upload_to_container(probe, Some(options), tar).await;
        sent.map_err(engine.cannot("install the guard of a mount"))?;
        host.volumes_from = Some(vec![format!("{probe}:ro")]);
        Ok(())
    }
}

/// A command that is not confined may make setgid folders, as PostgreSQL does under `start`.
pub fn filter(confined: bool) -> Vec<Instruction> {
    let bits = if confined { SETUID | SETGID } else { SETUID };
    // Offsets in `struct seccomp_data`.
    let (number, arch) = ((LOAD, 0, 0, 0), (LOAD, 0, 0, 4));
    let argument = |position: u32| (LOAD, 0, 0, 16 + 8 * position);
    let when = |value: u32, then: &[Instruction]| [&[(IF_EQUAL, 0, then.len() as u8, value)], then].concat();
    let judge = |mode: u32| [argument(mode), (IF_ANY_BIT, 0, 1, bits), EPERM, ALLOW];

    let mut filter = vec![arch];
    for Abi { audit_arch, chmods, opens } in ABIS {
        let mut calls = vec![number, (AND, 0, 0, !X32_BIT)];
        calls.extend(chmods.iter().flat_map(|&(call, mode)| when(call, &judge(mode))));
        for &(call, mode) in opens {
            let unless_plain = [argument(mode - 1), (IF_ANY_BIT, 1, 0, CREATES), ALLOW];
            calls.extend(when(call, &[&unless_plain[..], &judge(mode)].concat()));
        }
        calls.extend(OPAQUE_CALLS.iter().flat_map(|&call| when(call, &[ENOSYS])));
        calls.push(ALLOW);
        filter.extend(when(audit_arch, &calls));
    }
    filter.push(ENOSYS);
    filter
}

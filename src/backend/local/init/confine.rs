//! What a machine gives up for good. The init does so itself, and all that it starts inherits it.

use std::collections::BTreeMap;
use std::io;

use rustix::process::{DumpableBehavior, Resource, Rlimit, getrlimit, set_dumpable_behavior, setrlimit};
use rustix::thread::{
    CapabilitySet, CapabilitySets, CpuSet, capability_is_in_bounding_set,
    remove_capability_from_bounding_set, sched_getaffinity, sched_getcpu, sched_setaffinity,
    set_capabilities,
};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use crate::backend::local::protocol::Layout;
use crate::backend::local::sys;
use crate::error::{Context, Result};

/// What package managers and sudo need. None of these reaches beyond the guest's own files and processes.
const KEPT: [CapabilitySet; 12] = [
    CapabilitySet::AUDIT_WRITE,
    CapabilitySet::CHOWN,
    CapabilitySet::DAC_OVERRIDE,
    CapabilitySet::FOWNER,
    CapabilitySet::FSETID,
    CapabilitySet::KILL,
    CapabilitySet::NET_BIND_SERVICE,
    CapabilitySet::SETFCAP,
    CapabilitySet::SETGID,
    CapabilitySet::SETPCAP,
    CapabilitySet::SETUID,
    CapabilitySet::SYS_CHROOT,
];

/// Calls that reach what is not namespaced, or that open large parts of the kernel to attack.
#[rustfmt::skip]
const REFUSED: [i64; 34] = {
    use libc::*;
    [
        SYS_add_key, SYS_keyctl, SYS_request_key, SYS_bpf, SYS_perf_event_open, SYS_userfaultfd,
        SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register, SYS_open_by_handle_at, SYS_setns,
        SYS_mount, SYS_umount2, SYS_pivot_root, SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_fspick,
        SYS_move_mount, SYS_open_tree, SYS_mount_setattr, SYS_init_module, SYS_finit_module,
        SYS_delete_module, SYS_kexec_load, SYS_kexec_file_load, SYS_reboot, SYS_swapon, SYS_swapoff,
        SYS_acct, SYS_syslog, SYS_quotactl, SYS_settimeofday, SYS_clock_settime,
    ]
};

pub fn this_process(layout: &Layout) -> Result<()> {
    resources(layout).context(|| "cannot set the machine's limits")?;
    let filter = filter().context(|| "cannot compile the seccomp filter")?;
    sys::install_filter(&filter).context(|| "cannot install the seccomp filter")?;
    // On the host's network, a raw socket would see the host's traffic.
    let raw = layout.own_network.then_some(CapabilitySet::NET_RAW);
    let kept = KEPT.into_iter().chain(raw).collect();
    drop_privileges(kept).context(|| "cannot drop capabilities")
}

fn drop_privileges(kept: CapabilitySet) -> io::Result<()> {
    bound_capabilities(kept)?;
    let kept = kept & rustix::thread::capabilities(None)?.permitted;
    set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?;
    // The guest's root must not read the init's memory or files, which hold secrets and host locks.
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// No later program can gain a capability outside `kept`.
pub fn bound_capabilities(kept: CapabilitySet) -> io::Result<()> {
    for capability in
        (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit)).filter(|c| !kept.contains(*c))
    {
        // Asking is far cheaper than removing, which copies the credentials.
        match capability_is_in_bounding_set(capability) {
            Ok(true) => remove_capability_from_bounding_set(capability)?,
            Ok(false) => {}
            // Past the last one that this kernel has.
            Err(rustix::io::Errno::INVAL) => break,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn resources(layout: &Layout) -> io::Result<()> {
    if let Some(cores) = layout.cores {
        // A quota alone would leave `nproc` at the host's count. Starting here spreads machines out.
        let allowed = sched_getaffinity(None)?;
        let from_here = (0..CpuSet::MAX_CPU).map(|offset| (sched_getcpu() + offset) % CpuSet::MAX_CPU);
        let mut chosen = CpuSet::new();
        from_here.filter(|&cpu| allowed.is_set(cpu)).take(cores as usize).for_each(|cpu| chosen.set(cpu));
        sched_setaffinity(None, &chosen)?;
    }
    if let Some(processes) = layout.processes_per_user {
        let most = getrlimit(Resource::Nproc).maximum.unwrap_or(u64::MAX).min(processes.into());
        setrlimit(Resource::Nproc, Rlimit { current: Some(most), maximum: Some(most) })?;
    }
    Ok(())
}

fn filter() -> Result<BpfProgram, BackendError> {
    let when = |argument, test, value| {
        SeccompRule::new(vec![SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, value)?])
    };
    // A user namespace would give back every capability, and with them most of the kernel.
    let new_user = libc::CLONE_NEWUSER as u64;
    let new_user = when(0, SeccompCmpOp::MaskedEq(new_user), new_user)?;
    let mut refused: BTreeMap<_, _> = REFUSED.map(|call| (call, Vec::new())).into();
    refused.insert(libc::SYS_clone, vec![new_user.clone()]);
    refused.insert(libc::SYS_unshare, vec![new_user]);
    // vsock has no namespaces, and leads to the hypervisor.
    refused.insert(libc::SYS_socket, vec![when(0, SeccompCmpOp::Eq, libc::AF_VSOCK as u64)?]);
    let (refusal, arch) = (SeccompAction::Errno(libc::EPERM as u32), std::env::consts::ARCH.try_into()?);
    let program: BpfProgram = SeccompFilter::new(refused, SeccompAction::Allow, refusal, arch)?.try_into()?;
    Ok(absent_calls().into_iter().chain(program).collect())
}

/// Answers that these calls do not exist. seccompiler has one answer to a filter and cannot compare a call's
/// number, and a second filter would slow every start.
fn absent_calls() -> [sock_filter; 4] {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let instruction = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    [
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0),
        // clone3 hides its flags in memory. Told that there is none, the C library falls back to clone.
        instruction(BPF_JMP | BPF_JEQ, libc::SYS_clone3 as u32, 1, 0),
        // The x32 ABI has the same calls under other numbers.
        instruction(BPF_JMP | BPF_JGE, 0x4000_0000, 0, 1),
        instruction(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0, 0),
    ]
}

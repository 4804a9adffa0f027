//! What a machine gives up for good. The init does so itself, and all that it starts inherits it.

use std::collections::BTreeMap;
use std::io;

use rustix::process::{DumpableBehavior, Resource, Rlimit, getrlimit, set_dumpable_behavior, setrlimit};
use rustix::thread::{
    CapabilitySet, CapabilitySets, CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity,
    set_capabilities,
};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};
use tmpl_agent::guest::bound_capabilities;
use tmpl_agent::protocol::Instruction;
use tmpl_base::error::{Context, Result};

use crate::local::protocol::Layout;
use crate::local::watch::listener::Watch;

/// What package managers and sudo need. None of these reaches beyond the guest's own files, processes and network.
const KEPT: [CapabilitySet; 13] = [
    CapabilitySet::AUDIT_WRITE,
    CapabilitySet::CHOWN,
    CapabilitySet::DAC_OVERRIDE,
    CapabilitySet::FOWNER,
    CapabilitySet::FSETID,
    CapabilitySet::KILL,
    CapabilitySet::NET_BIND_SERVICE,
    CapabilitySet::NET_RAW,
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

/// An init that `measures` its processes keeps for itself the right to read their memory maps.
pub fn this_process(layout: &Layout, measures: bool) -> Result<Option<Watch>> {
    resources(layout).context(|| "cannot set the machine's limits")?;
    let filter = filter().context(|| "cannot compile the seccomp filter")?;
    // Unlike seccompiler's own call, this does not set `no_new_privs`, which would break sudo.
    tmpl_sys::install_filter(&filter).context(|| "cannot install the seccomp filter")?;
    // Capabilities are each thread's own.
    let confine_watch = || this_thread(CapabilitySet::SYS_PTRACE);
    let watch = layout.watch.map(|method| Watch::install(method, confine_watch)).transpose()?;
    let own = if measures { CapabilitySet::SYS_PTRACE } else { CapabilitySet::empty() };
    this_thread(own).context(|| "cannot drop capabilities")?;
    Ok(watch)
}

/// Leaves this PID namespace so many ids. It must be one with a `pid_max` of its own.
pub fn process_ids(count: u32) -> Result<()> {
    // Once the ids have wrapped around, the kernel gives out none below this.
    const RESERVED: u32 = 300;
    std::fs::write("/proc/sys/kernel/pid_max", (RESERVED + count).to_string())
        .context(|| "cannot limit the machine's processes")?;
    // A kernel that lacks this lets the guest have the reserved ones too, once.
    _ = std::fs::write("/proc/sys/kernel/ns_last_pid", RESERVED.to_string());
    Ok(())
}

/// Leaves it what the guest has, and `own`, which nothing that it starts can have.
pub fn this_thread(own: CapabilitySet) -> io::Result<()> {
    let kept: CapabilitySet = KEPT.into_iter().collect();
    bound_capabilities(kept)?;
    let kept = (kept | own) & rustix::thread::capabilities(None)?.permitted;
    set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?;
    // The guest's root must not read the init's memory or files, which hold secrets and host locks.
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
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

fn filter() -> Result<Vec<Instruction>, BackendError> {
    // A user namespace would give back every capability, and with them most of the kernel.
    let new_user = SeccompRule::new(vec![has_bit(0, libc::CLONE_NEWUSER as u32)?])?;
    let mut refused: BTreeMap<_, _> = REFUSED.map(|call| (call, Vec::new())).into();
    refused.insert(libc::SYS_clone, vec![new_user.clone()]);
    refused.insert(libc::SYS_unshare, vec![new_user]);
    // vsock has no namespaces, and leads to the hypervisor. XDP and that option would pass the filter on the
    // guest's interface.
    let family = |family| SeccompRule::new(vec![is(0, family)?]);
    refused.insert(libc::SYS_socket, vec![family(libc::AF_VSOCK)?, family(libc::AF_XDP)?]);
    let bypass = SeccompRule::new(vec![is(1, libc::SOL_PACKET)?, is(2, libc::PACKET_QDISC_BYPASS)?])?;
    refused.insert(libc::SYS_setsockopt, vec![bypass]);
    // clone3 hides its flags in memory. Told that there is none, the C library falls back to clone.
    compile(refused, libc::SYS_clone3)
}

/// Refuses every call that would give a file one of these mode bits. `mkdir` ignores them by itself.
pub fn mode_filter(bits: u32) -> Result<Vec<Instruction>, BackendError> {
    const SYS_FCHMODAT2: i64 = 452;
    /// Each call, the position of its mode, and that of its flags if the mode counts only with some.
    const CALLS: &[(i64, u8, Option<u8>)] = &[
        (libc::SYS_fchmod, 1, None),
        (libc::SYS_fchmodat, 2, None),
        (SYS_FCHMODAT2, 2, None),
        (libc::SYS_mknodat, 2, None),
        (libc::SYS_openat, 3, Some(2)),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_chmod, 1, None),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_creat, 1, None),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_mknod, 1, None),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_open, 2, Some(1)),
    ];
    let mut refused: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &(call, mode, flags) in CALLS {
        let rules = refused.entry(call).or_default();
        for bit in [libc::S_ISUID, libc::S_ISGID].into_iter().filter(|bit| bits & bit != 0) {
            let Some(flags) = flags else {
                rules.push(SeccompRule::new(vec![has_bit(mode, bit)?])?);
                continue;
            };
            for creates in [libc::O_CREAT, libc::O_TMPFILE & !libc::O_DIRECTORY] {
                rules.push(SeccompRule::new(vec![has_bit(mode, bit)?, has_bit(flags, creates as u32)?])?);
            }
        }
    }
    // openat2 hides its mode in memory, and its callers fall back to openat.
    compile(refused, libc::SYS_openat2)
}

fn is(argument: u8, value: i32) -> Result<SeccompCondition, BackendError> {
    SeccompCondition::new(argument, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, value as u64)
}

fn has_bit(argument: u8, bit: u32) -> Result<SeccompCondition, BackendError> {
    SeccompCondition::new(argument, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(bit.into()), bit.into())
}

fn compile(refused: BTreeMap<i64, Vec<SeccompRule>>, absent: i64) -> Result<Vec<Instruction>, BackendError> {
    let (refusal, arch) = (SeccompAction::Errno(libc::EPERM as u32), std::env::consts::ARCH.try_into()?);
    let program: BpfProgram = SeccompFilter::new(refused, SeccompAction::Allow, refusal, arch)?.try_into()?;
    Ok(absent_calls(absent).into_iter().chain(program).map(|it| (it.code, it.jt, it.jf, it.k)).collect())
}

/// Answers that `call` does not exist. seccompiler has one answer to a filter and cannot compare a call's
/// number, and a second filter would slow every start.
fn absent_calls(call: i64) -> [sock_filter; 4] {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let instruction = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    [
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0),
        instruction(BPF_JMP | BPF_JEQ, call as u32, 1, 0),
        // The x32 ABI has the same calls under other numbers.
        instruction(BPF_JMP | BPF_JGE, 0x4000_0000, 0, 1),
        instruction(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0, 0),
    ]
}

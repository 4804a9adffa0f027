//! The system calls that name a file, and what each does to it.

use std::collections::BTreeMap;
use std::io;

use libc::*;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use tmpl_agent::protocol::Instruction;
use tmpl_backend::WatchMethod;
use tmpl_model::reads::Access::{self, Examines, Lists, Reads, Replaces, Runs};
use tmpl_sys::PausedCall;

use super::guard;

/// These have one number on every architecture, and none yet in `libc`.
const FCHMODAT2: i64 = 452;
const XATTR_AT: std::ops::RangeInclusive<i64> = 463..=466;
const FILE_ATTR: std::ops::RangeInclusive<i64> = 468..=469;
const MAX_NUMBER: i64 = 511;

#[derive(Clone, Copy)]
pub struct Operand {
    /// Where a relative path starts: a descriptor, or `AT_FDCWD`.
    pub start: i32,
    /// The path's address. Without one, the descriptor itself is meant.
    pub path: Option<u64>,
    pub effect: Effect,
    /// Whether a link at the end is followed.
    pub follows: bool,
    /// The call fails on a file, and so sees nothing of one.
    pub wants_folder: bool,
    /// `start` counts as the root too.
    pub is_rooted: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Plain(Access),
    /// It is opened for writing, with what it holds.
    Updates,
    /// It gets another name, under which all that is in it could be read unseen.
    Moves,
}

pub fn operands(call: &PausedCall) -> io::Result<[Option<Operand>; 2]> {
    let mut args = call.args;
    if call.number == SYS_openat2 {
        // `struct open_how`: flags, mode and resolve.
        let mut how = [0; 24];
        call.read(args[2], &mut how)?;
        [args[2], _, args[3]] = [0, 8, 16].map(|at| u64::from_ne_bytes(std::array::from_fn(|i| how[at + i])));
    }
    Ok(decode(call.number, args))
}

#[expect(non_upper_case_globals, reason = "they are the C library's names")]
fn decode(number: i64, args: [u64; 6]) -> [Option<Operand>; 2] {
    let named = |start, position: usize, effect, follows| {
        Some(Operand {
            start,
            path: Some(args[position]),
            effect,
            follows,
            wants_folder: false,
            is_rooted: false,
        })
    };
    let plain = |position, access, follows| named(AT_FDCWD, position, Effect::Plain(access), follows);
    let at = |position: usize, access, follows| {
        named(args[position] as i32, position + 1, Effect::Plain(access), follows)
    };
    let has = |position: usize, flag: i32| args[position] as i32 & flag != 0;
    let follows = |flags| !has(flags, AT_SYMLINK_NOFOLLOW);
    let open = |start, position: usize| {
        let flags = position + 1;
        let is_new = has(flags, O_CREAT) && has(flags, O_EXCL);
        let effect = match () {
            () if is_new || has(flags, O_TRUNC) => Effect::Plain(Replaces),
            () if has(flags, O_ACCMODE | O_CREAT) => Effect::Updates,
            () => Effect::Plain(Reads),
        };
        let operand = named(start, position, effect, !is_new && !has(flags, O_NOFOLLOW));
        operand.map(|it| Operand { wants_folder: has(flags, O_DIRECTORY), ..it })
    };
    // A private folder is a temporary one with a random name. Any other is used with whatever it already holds.
    let mkdir = |mode: usize| if args[mode] == 0o700 { Replaces } else { Examines };
    let list = at(0, Lists, true).map(|it| Operand { path: None, ..it });
    let first = match number {
        SYS_openat => open(args[0] as i32, 1),
        SYS_openat2 => {
            open(args[0] as i32, 1).map(|it| Operand { is_rooted: args[3] & RESOLVE_IN_ROOT != 0, ..it })
        }
        SYS_getdents64 => list,
        SYS_execve => plain(0, Runs, true),
        SYS_execveat => at(0, Runs, follows(4)),
        SYS_chdir | SYS_chroot | SYS_statfs => plain(0, Examines, true),
        SYS_getxattr | SYS_setxattr | SYS_listxattr | SYS_removexattr => plain(0, Examines, true),
        SYS_lgetxattr | SYS_lsetxattr | SYS_llistxattr | SYS_lremovexattr => plain(0, Examines, false),
        SYS_inotify_add_watch => plain(1, Examines, true),
        SYS_faccessat | SYS_fchmodat => at(0, Examines, true),
        SYS_newfstatat | SYS_faccessat2 | SYS_utimensat | FCHMODAT2 => at(0, Examines, follows(3)),
        SYS_statx => at(0, Examines, follows(2)),
        SYS_fchownat => at(0, Examines, follows(4)),
        _ if XATTR_AT.contains(&number) => at(0, Examines, follows(2)),
        _ if FILE_ATTR.contains(&number) => at(0, Examines, follows(4)),
        SYS_readlinkat => at(0, Examines, false),
        SYS_name_to_handle_at => at(0, Examines, has(4, AT_SYMLINK_FOLLOW)),
        SYS_truncate => named(AT_FDCWD, 0, Effect::Updates, true),
        SYS_mkdirat => at(0, mkdir(2), false),
        SYS_mknodat => at(0, Replaces, false),
        SYS_symlinkat => at(1, Replaces, false),
        // Whether a folder can be removed tells whether it is empty.
        SYS_unlinkat => at(0, if has(2, AT_REMOVEDIR) { Lists } else { Replaces }, false),
        SYS_linkat => {
            return [
                named(args[0] as i32, 1, Effect::Updates, has(4, AT_SYMLINK_FOLLOW)),
                at(2, Replaces, false),
            ];
        }
        RENAMEAT | SYS_renameat2 => {
            let swaps = number == SYS_renameat2 && has(4, RENAME_EXCHANGE as i32);
            let to = if swaps { Effect::Moves } else { Effect::Plain(Replaces) };
            return [named(args[0] as i32, 1, Effect::Moves, false), named(args[2] as i32, 3, to, false)];
        }
        #[cfg(target_arch = "x86_64")]
        _ => match number {
            SYS_open => open(AT_FDCWD, 0),
            SYS_creat => plain(0, Replaces, true),
            SYS_getdents => list,
            SYS_stat | SYS_access | SYS_chmod | SYS_chown | SYS_utime | SYS_utimes => {
                plain(0, Examines, true)
            }
            SYS_lstat | SYS_readlink | SYS_lchown => plain(0, Examines, false),
            SYS_futimesat => at(0, Examines, true),
            SYS_mkdir => plain(0, mkdir(1), false),
            SYS_mknod | SYS_unlink => plain(0, Replaces, false),
            SYS_symlink => plain(1, Replaces, false),
            SYS_rmdir => plain(0, Lists, false),
            SYS_link => return [named(AT_FDCWD, 0, Effect::Updates, false), plain(1, Replaces, false)],
            SYS_rename => return [named(AT_FDCWD, 0, Effect::Moves, false), plain(1, Replaces, false)],
            _ => None,
        },
        #[cfg(not(target_arch = "x86_64"))]
        _ => None,
    };
    [first, None]
}

/// `libc` lacks it for arm64.
const RENAMEAT: i64 = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

/// Pauses the calls that this method must see, and those that set what is done on SIGCHLD.
pub fn filter(method: WatchMethod) -> Result<Vec<Instruction>, BackendError> {
    let compare = |argument, op, value: i32| {
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, op, u64::from(value as u32))
    };
    let numbers = (0..=MAX_NUMBER).filter(|&number| match (method, decode(number, [0; 6])) {
        (WatchMethod::Calls, [first, _]) => first.is_some(),
        (WatchMethod::Mount, operands) => guard::concerns(number, operands),
    });
    let mut paused: BTreeMap<_, _> = numbers.map(|number| (number, Vec::new())).collect();
    let (number, conditions) = match method {
        // Some versions of glibc make every `fstat` such a call, with an empty path.
        WatchMethod::Calls => (
            SYS_newfstatat,
            vec![compare(3, SeccompCmpOp::Ne, AT_EMPTY_PATH)?, compare(0, SeccompCmpOp::Eq, AT_FDCWD)?],
        ),
        WatchMethod::Mount => (SYS_unlinkat, vec![compare(2, SeccompCmpOp::Eq, AT_REMOVEDIR)?]),
    };
    let rules = conditions.into_iter().map(|condition| SeccompRule::new(vec![condition]));
    paused.insert(number, rules.collect::<Result<_, _>>()?);
    paused.insert(SYS_rt_sigaction, vec![SeccompRule::new(vec![compare(0, SeccompCmpOp::Eq, SIGCHLD)?])?]);

    // seccompiler has no action for a listener, so one for a tracer stands in.
    let arch = std::env::consts::ARCH.try_into()?;
    let program: BpfProgram =
        SeccompFilter::new(paused, SeccompAction::Allow, SeccompAction::Trace(0), arch)?.try_into()?;
    let action = |k| if k == SECCOMP_RET_TRACE { SECCOMP_RET_USER_NOTIF } else { k };
    Ok(program.into_iter().map(|it| (it.code, it.jt, it.jf, action(it.k))).collect())
}

/// Until the listener has taken a paused call, a signal fails it with EINTR, unless the handler has `SA_RESTART`.
/// dash sets its handler for SIGCHLD without, and would take an interrupted `stat` for a missing file.
pub fn restart_after_sigchld(call: &PausedCall) -> io::Result<()> {
    // The kernel's `struct sigaction` begins with the handler and the flags.
    let (action, mut flags) = (call.args[1], [0; 8]);
    if action == 0 {
        return Ok(());
    }
    let address = action.wrapping_add(8);
    call.read(address, &mut flags)?;
    let (old, restart) = (u64::from_ne_bytes(flags), SA_RESTART as u64);
    if old & restart == 0 { call.write(address, &(old | restart).to_ne_bytes()) } else { Ok(()) }
}

//! What the watch finds out about the process whose call is paused.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStringExt;

use tmpl_model::reads::Program;
use tmpl_sys::PausedCall;

const MAX_YIELDS: usize = 10_000;
const PAGE: u64 = 4096;
/// Most paths are shorter, and a copy costs by its length.
const FIRST_READ: u64 = 256;

/// The path at `address`. `None` if the kernel will refuse it too.
pub fn path(call: &PausedCall, address: u64) -> io::Result<Option<Vec<u8>>> {
    let mut path = Vec::new();
    while path.len() < libc::PATH_MAX as usize {
        let (known, from) = (path.len(), address.wrapping_add(path.len() as u64));
        // The next page may not be there.
        let wanted = (PAGE - from % PAGE).min(if known == 0 { FIRST_READ } else { PAGE });
        path.resize(known + wanted as usize, 0);
        call.read(from, &mut path[known..])?;
        if let Some(end) = path[known..].iter().position(|&byte| byte == 0) {
            path.truncate(known + end);
            return Ok(Some(path));
        }
    }
    Ok(None)
}

/// The path of what a descriptor, or `AT_FDCWD`, refers to. `None` if it has none, as a pipe.
pub fn start(call: &PausedCall, descriptor: i32) -> io::Result<Option<Vec<u8>>> {
    let path = link(call, &self::descriptor(descriptor))?;
    Ok((path.starts_with(b"/") && !path.ends_with(b" (deleted)")).then_some(path))
}

/// Its name in a process's folder of `/proc`.
pub fn descriptor(number: i32) -> String {
    if number == libc::AT_FDCWD { "cwd".to_owned() } else { format!("fd/{number}") }
}

/// The call in which a thread waits for a file system. `None` if it is in none, as after a page fault.
pub fn blocked_call(thread: i32) -> Option<PausedCall> {
    for _ in 0..MAX_YIELDS {
        let line = fs::read_to_string(format!("/proc/{thread}/syscall")).ok()?;
        // It has sent its request, and is not yet asleep.
        if line.starts_with("running") {
            std::thread::yield_now();
            continue;
        }
        let mut words = line.split_whitespace();
        let number = words.next()?.parse().ok().filter(|&number| number >= 0)?;
        let args = words.map_while(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()).take(6);
        return Some(PausedCall::unanswerable(thread, number, Vec::from_iter(args).try_into().ok()?));
    }
    None
}

pub fn link(call: &PausedCall, name: &str) -> io::Result<Vec<u8>> {
    Ok(fs::read_link(format!("/proc/{}/{name}", call.thread))?.into_os_string().into_vec())
}

/// What the kernel calls it: the name of the file that was run.
pub fn name(thread: i32) -> String {
    let name = fs::read(format!("/proc/{thread}/comm")).unwrap_or_default();
    String::from_utf8_lossy(name.trim_ascii_end()).into_owned()
}

pub fn program(thread: i32) -> Program {
    // For a script this is its interpreter, and for an applet that BusyBox's shell runs by itself, the shell.
    let arguments = fs::read(format!("/proc/{thread}/cmdline")).unwrap_or_default();
    let first = arguments.split(|&byte| byte == 0).next().unwrap_or_default();
    let first = first.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    match (name(thread).as_str(), first.strip_prefix(b"-").unwrap_or(first)) {
        ("rm", _) => Program::Remover,
        ("find" | "run-parts", _) => Program::Finder,
        (_, b"sh" | b"bash" | b"dash" | b"ash") => Program::Shell,
        (_, first) if first.starts_with(b"python") => Program::Python,
        _ => Program::Other,
    }
}

//! The memory limit of a machine that has no cgroup for it: the init measures, and kills as the kernel would.
//!
//! A resource limit would not do. It holds for each process alone, and counts address space that a JVM or a
//! browser reserves and never uses.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tmpl_agent::guest::read_plain;

/// In the machine's folder, and in the form of a cgroup's file of that name.
pub const EVENTS: &str = "memory.events";
/// About the fastest that a guest can fill memory. The next look is due before it could pass its limit.
const BYTES_PER_SECOND: f64 = 8e9;
const PAUSE: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(1));
const TMPFS: [&str; 3] = ["/dev", "/dev/shm", "/run"];

pub struct Monitor {
    limit: u64,
    events: File,
    kills: u64,
    due: Instant,
}

/// What a process has, in bytes.
struct Usage {
    pid: Pid,
    /// Its own in /proc, or that of a thread if the first has ended.
    folder: PathBuf,
    private: u64,
    shared: u64,
}

impl Monitor {
    pub fn new(limit: u64, folder: &Path) -> io::Result<Self> {
        let events = File::create(folder.join(EVENTS))?;
        Ok(Self { limit, events, kills: 0, due: Instant::now() + pause_for(limit) })
    }

    /// Measures if that is due, and returns the time until it next is.
    pub fn enforce(&mut self) -> Duration {
        let now = Instant::now();
        if now >= self.due {
            // This is cheap, but counts a page once for each process that shares it.
            let rough = processes("status", ["RssAnon:", "VmSwap:", "RssShmem:"]);
            let files = tmpfs_bytes() + memfd_bytes(&rough) + system_v_bytes();
            let mut used = total(&rough, files);
            if used > self.limit {
                let exact = processes("smaps_rollup", ["Pss_Anon:", "SwapPss:", "Pss_Shmem:"]);
                used = total(&exact, files);
                let largest = exact.iter().max_by_key(|process| process.private + process.shared);
                largest.filter(|_| used > self.limit).inspect(|process| self.kill(process.pid));
            }
            // Measuring must not take more than a fifth of a core.
            let pause = pause_for(self.limit.saturating_sub(used)).max(now.elapsed() * 4);
            self.due = Instant::now() + pause.min(PAUSE.1);
        }
        self.due.saturating_duration_since(Instant::now())
    }

    fn kill(&mut self, pid: Pid) {
        // This fails only if the process has just ended.
        if kill_process(pid, Signal::KILL).is_ok() {
            self.kills += 1;
            // On a full disk the limit holds all the same, and only the reason for the kill goes untold.
            _ = self.events.write_all_at(format!("oom_kill {}\n", self.kills).as_bytes(), 0);
        }
    }
}

fn pause_for(headroom: u64) -> Duration {
    Duration::from_secs_f64(headroom as f64 / BYTES_PER_SECOND).clamp(PAUSE.0, PAUSE.1)
}

/// Files in memory may be mapped as well, and must not count twice.
fn total(processes: &[Usage], files: u64) -> u64 {
    let sum = |part: fn(&Usage) -> u64| processes.iter().map(part).sum::<u64>();
    sum(|process| process.private) + sum(|process| process.shared).max(files)
}

fn tmpfs_bytes() -> u64 {
    let systems = TMPFS.into_iter().filter_map(|path| rustix::fs::statfs(path).ok());
    let in_memory = systems.filter(|system| system.f_type == libc::TMPFS_MAGIC);
    in_memory.map(|system| (system.f_blocks - system.f_bfree) * system.f_bsize as u64).sum()
}

fn memfd_bytes(processes: &[Usage]) -> u64 {
    let open = processes.iter().flat_map(|process| entries(&process.folder.join("fd")));
    let memfds =
        open.filter(|fd| fs::read_link(fd).is_ok_and(|to| to.to_string_lossy().starts_with("/memfd:")));
    let sizes = memfds.filter_map(|fd| fd.metadata().ok()).map(|file| (file.ino(), file.blocks() * 512));
    sizes.collect::<BTreeMap<_, _>>().values().sum()
}

/// A segment's last two columns are its bytes in memory and in swap.
fn system_v_bytes() -> u64 {
    let segments = read_plain("/proc/sysvipc/shm");
    let columns = segments.lines().flat_map(|line| line.split_whitespace().rev().take(2));
    columns.filter_map(|bytes| bytes.parse::<u64>().ok()).sum()
}

/// Reads these fields in each process's `file`. The init is left out, and so is a process that has ended.
fn processes(file: &str, [anonymous, swapped, shared]: [&str; 3]) -> Vec<Usage> {
    let read = |pid, folder: PathBuf| {
        let text = read_plain(folder.join(file).to_str()?);
        let bytes = |field: &str| {
            let value = text.lines().find_map(|line| line.strip_prefix(field))?;
            value.split_whitespace().next()?.parse::<u64>().ok().map(|kib| kib << 10)
        };
        let private = bytes(anonymous)? + bytes(swapped).unwrap_or(0);
        Some(Usage { pid, folder, private, shared: bytes(shared)? })
    };
    let usage = |folder: PathBuf| {
        let pid = Pid::from_raw(folder.file_name()?.to_str()?.parse().ok()?).filter(|pid| !pid.is_init())?;
        let threads = folder.join("task");
        read(pid, folder).or_else(|| entries(&threads).find_map(|thread| read(pid, thread)))
    };
    entries("/proc".as_ref()).filter_map(usage).collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

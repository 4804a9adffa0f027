//! Finds a command's orphans where there are no subreapers, as on older versions of gVisor.
//!
//! Each command gets a soft `RLIMIT_RSS` of its own, which nothing enforces and every descendant inherits.

use std::hash::{BuildHasher, RandomState};
use std::{fs, io};

use rustix::process::{Gid, Pid, Resource, Rlimit, Uid, getgid, getrlimit, getuid, setrlimit};
use rustix::thread::{set_thread_res_gid, set_thread_res_uid};

#[derive(Clone, Copy)]
pub struct Mark(u64);

impl Mark {
    /// Random, since a guest may have several agents, and too large to be any program's own limit.
    pub fn new() -> Self {
        Self(1 << 62 | RandomState::new().hash_one(()) >> 2)
    }

    pub fn put_on_self(self) -> io::Result<()> {
        Ok(setrlimit(Resource::Rss, Rlimit { current: Some(self.0), ..getrlimit(Resource::Rss) })?)
    }

    pub fn is_on(self, pid: Pid) -> bool {
        let Ok(status) = fs::read(format!("/proc/{}/status", pid.as_raw_pid())) else { return false };
        let status = String::from_utf8_lossy(&status);
        let id = |key| {
            status
                .lines()
                .rev()
                .find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
        };
        let (Some(uid), Some(gid)) = (id("Uid:"), id("Gid:")) else { return false };
        // Only a caller with the same real ids may ask. The effective ones stay, and with them the capabilities.
        let set_real =
            |uid, gid| set_thread_res_gid(gid, None, None).and(set_thread_res_uid(uid, None, None));
        let own = (getuid(), getgid());
        let limit =
            set_real(Uid::from_raw(uid), Gid::from_raw(gid)).map(|()| tmpl_sys::rss_limit(pid.as_raw_pid()));
        set_real(own.0, own.1).is_ok() && limit == Ok(Some(self.0))
    }
}

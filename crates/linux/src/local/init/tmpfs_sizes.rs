//! The sizes of a guest's file systems in memory. No kill frees what they hold, so even when all are full they must
//! leave room for its processes.

use std::ffi::CString;

#[derive(Clone, Copy)]
pub enum Tmpfs {
    Dev,
    Run,
    Shm,
}

/// An empty file takes a KiB of the kernel's memory, and nothing of the size.
const BYTES_PER_FILE: u64 = 16 << 10;

impl Tmpfs {
    /// For a guest with this much memory.
    pub fn options(self, memory_bytes: u64) -> CString {
        let (mode, bytes) = match self {
            Self::Dev => ("755", memory_bytes / 16),
            Self::Run => ("755", memory_bytes / 5),
            Self::Shm => ("1777", memory_bytes / 2),
        };
        let options = format!("mode={mode},size={bytes},nr_inodes={}", bytes / BYTES_PER_FILE);
        CString::new(options).unwrap_or_default()
    }
}

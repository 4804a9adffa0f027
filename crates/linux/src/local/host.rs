//! What this machine can give a guest.

use tmpl_backend::{Obstacle, Requirements};
use tmpl_base::target::Size;

pub fn memory_bytes() -> u64 {
    let info = rustix::system::sysinfo();
    info.totalram.saturating_mul(info.mem_unit.into())
}

pub fn cores() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}

pub fn kernel() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

pub fn kernel_is_at_least(wanted: [u32; 2]) -> bool {
    let numbers = kernel().split(['.', '-']).take(2).map(str::parse).collect::<Result<Vec<u32>, _>>();
    numbers.is_ok_and(|version| version[..] >= wanted[..])
}

/// Before Linux 6.14 there is one `pid_max`, and to set it in a guest would set the host's.
pub fn has_pid_max_per_namespace() -> bool {
    kernel_is_at_least([6, 14])
        && rustix::fs::access("/proc/sys/kernel/pid_max", rustix::fs::Access::WRITE_OK).is_ok()
}

pub fn obstacles(need: &Requirements) -> Vec<Obstacle> {
    let mut found = Vec::new();
    let mut add = |problem: String, remedy: &str| found.push(Obstacle { problem, remedy: remedy.into() });
    if let Some(least) = need.min_size {
        // The kernel keeps some memory for itself, so a machine that is sold with 8 GiB shows less.
        let size = Size::new(cores(), ((memory_bytes() / 10 * 11) >> 30) as u32);
        if !size.holds(least) {
            add(
                format!("it needs {least}, and this machine is {size}"),
                "use a larger machine or another backend",
            );
        }
    }
    if need.kvm {
        found.extend(crate::kvm::prove().err());
    }
    found
}

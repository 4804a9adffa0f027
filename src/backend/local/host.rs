//! What this machine can give a guest.

use crate::backend::{Need, Obstacle};
use crate::target::{Arch, Size};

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

pub fn obstacles(need: &Need, arch: Arch) -> Vec<Obstacle> {
    let mut found = Vec::new();
    let mut add = |problem: String, remedy: &str| found.push(Obstacle { problem, remedy: remedy.into() });
    if arch != Arch::HOST {
        add(format!("this machine is {}, and cannot run {arch}", Arch::HOST), "build it on such a machine");
    }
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
        let flags = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        if Arch::HOST == Arch::Amd64 && !flags.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm")) {
            add("it needs KVM, and this processor offers none".into(), "enable nested virtualisation");
        } else if let Err(error) = std::fs::File::options().read(true).write(true).open("/dev/kvm") {
            add(format!("it needs /dev/kvm: {error}"), "load the kvm module and join the kvm group");
        }
    }
    found
}

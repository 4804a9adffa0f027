//! Whether KVM can run a guest on this machine, shown by running one. In some virtual machines
//! `/dev/kvm` opens and answers, and yet every guest hangs.

use std::sync::OnceLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use kvm_ioctls::{Error, Kvm, VcpuExit, VcpuFd, VmFd};
use tmpl_backend::Obstacle;

/// A working KVM needs milliseconds. The rest is for a loaded machine.
const DEADLINE: Duration = Duration::from_secs(3);
const NESTED: &str = "enable virtualisation in the firmware, or nested virtualisation if this is a VM";

/// The guest adds 40 and 2 and stores the sum just past its one page of memory, which ends its run.
#[cfg(target_arch = "x86_64")]
const PROGRAM: &[u8] = &[
    0xb0, 40, // mov al, 40
    0x04, 2, // add al, 2
    0x88, 0x04, 0x25, 0x00, 0x10, 0x00, 0x00, // mov [0x1000], al
];
#[cfg(target_arch = "aarch64")]
const PROGRAM: &[u8] = &[
    0x00, 0x05, 0x80, 0x52, // mov w0, #40
    0x00, 0x08, 0x00, 0x11, // add w0, w0, #2
    0x21, 0x00, 0xa0, 0xd2, // mov x1, #0x10000
    0x20, 0x00, 0x00, 0x39, // strb w0, [x1]
];

/// Asks once a run. The problem reads as what stands in a template's way: "it needs KVM, and …".
pub fn prove() -> Result<(), Obstacle> {
    static VERDICT: OnceLock<Result<(), Obstacle>> = OnceLock::new();
    let prove = || {
        check_processor(&std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default())?;
        run_in_time(PROGRAM, DEADLINE)
    };
    VERDICT.get_or_init(prove).clone()
}

fn obstacle(fact: &str, remedy: &str) -> Obstacle {
    Obstacle { problem: format!("it needs KVM, and {fact}"), remedy: remedy.to_owned() }
}

/// A KVM without these, such as PVM, runs the test guest but hangs on an ordinary kernel.
fn check_processor(cpuinfo: &str) -> Result<(), Obstacle> {
    // Only x86 has this line.
    match cpuinfo.lines().find(|line| line.starts_with("flags")) {
        Some(flags) if !flags.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm")) => {
            Err(obstacle("this processor offers neither vmx nor svm", NESTED))
        }
        _ => Ok(()),
    }
}

fn cannot_open(error: Error) -> Obstacle {
    let remedy = match error.errno() {
        libc::EACCES | libc::EPERM => "join the group that owns it, usually `kvm`, and log in again",
        _ => "load the kvm_intel or kvm_amd module; in a container, pass the device in",
    };
    obstacle(&format!("/dev/kvm cannot be opened: {error}"), remedy)
}

fn run_in_time(program: &'static [u8], deadline: Duration) -> Result<(), Obstacle> {
    let kvm = Kvm::new().map_err(cannot_open)?;
    let (sender, receiver) = mpsc::channel();
    let guest = thread::spawn(move || _ = sender.send(run(&kvm, program)));
    match receiver.recv_timeout(deadline) {
        Ok(Ok(true)) => Ok(()),
        Ok(Ok(false)) => Err(obstacle("a test guest computed nonsense", NESTED)),
        Ok(Err(error)) => Err(obstacle(
            &format!("a test guest could not be run: {error}"),
            "stop any other hypervisor that holds the processor, and see the kernel's log",
        )),
        Err(_) => {
            // Left alone, it would spin for as long as tmpl runs. A signal that comes before the
            // thread has entered the guest is lost, so more are sent.
            for _ in 0..100 {
                tmpl_sys::interrupt_thread(&guest);
                if receiver.recv_timeout(Duration::from_millis(20)) != Err(RecvTimeoutError::Timeout) {
                    break;
                }
            }
            Err(obstacle("/dev/kvm opens here but a test guest hangs", NESTED))
        }
    }
}

/// Whether the guest stored the right sum.
fn run(kvm: &Kvm, program: &[u8]) -> Result<bool, Error> {
    let vm = kvm.create_vm()?;
    let mut cpu = processor(kvm, &vm, program)?;
    Ok(matches!(cpu.run()?, VcpuExit::MmioWrite(_, [42])))
}

/// In 64-bit mode with paging: KVM can emulate real mode in software, which would prove nothing.
#[cfg(target_arch = "x86_64")]
fn processor(kvm: &Kvm, vm: &VmFd, program: &[u8]) -> Result<VcpuFd, Error> {
    // The page is its own page table at every level, and maps the first two pages to themselves.
    let table = [0x0003_u64, 0x1003].map(u64::to_le_bytes).concat();
    tmpl_sys::give_page(vm, &[&table, program].concat())?;
    let cpu = vm.create_vcpu(0)?;
    cpu.set_cpuid2(&kvm.get_supported_cpuid(kvm_bindings::KVM_MAX_CPUID_ENTRIES)?)?;
    let mut state = cpu.get_sregs()?;
    // Paging and protection; physical address extension; long mode enabled and active.
    (state.cr0, state.cr3, state.cr4, state.efer) = (0x8000_0011, 0, 0x20, 0x500);
    (state.cs.base, state.cs.selector, state.cs.l, state.cs.db) = (0, 8, 1, 0);
    cpu.set_sregs(&state)?;
    cpu.set_regs(&kvm_bindings::kvm_regs { rip: table.len() as u64, rflags: 2, ..Default::default() })?;
    Ok(cpu)
}

#[cfg(target_arch = "aarch64")]
fn processor(_: &Kvm, vm: &VmFd, program: &[u8]) -> Result<VcpuFd, Error> {
    tmpl_sys::give_page(vm, program)?;
    let cpu = vm.create_vcpu(0)?;
    let mut model = kvm_bindings::kvm_vcpu_init::default();
    vm.get_preferred_target(&mut model)?;
    cpu.vcpu_init(&model)?;
    Ok(cpu)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_processor_is_refused_only_if_it_lists_flags_and_lacks_these() {
        assert!(check_processor("processor\t: 0\nflags\t\t: fpu vmx sse\n").is_ok());
        assert!(check_processor("flags\t\t: fpu svm\n").is_ok());
        assert!(check_processor("Features\t: fp asimd\n").is_ok());
        let refusal = check_processor("flags\t\t: fpu svm_lock hypervisor\n").unwrap_err();
        assert!(refusal.problem.contains("neither vmx nor svm"));
    }

    #[test]
    fn a_device_that_does_not_open_is_refused_with_the_remedy_for_its_cause() {
        for (errno, remedy) in [(libc::EACCES, "join the group"), (libc::ENOENT, "load the kvm_intel")] {
            let refusal = cannot_open(Error::new(errno));
            assert!(refusal.problem.contains("cannot be opened"), "{refusal:?}");
            assert!(refusal.remedy.contains(remedy), "{refusal:?}");
        }
    }

    #[test]
    #[ignore = "needs KVM; run by scripts/test-daemons"]
    fn a_guest_that_never_ends_is_refused() {
        let spin: &[u8] = if cfg!(target_arch = "x86_64") { &[0xeb, 0xfe] } else { &[0, 0, 0, 0x14] };
        let problem = run_in_time(spin, Duration::from_millis(200)).unwrap_err().problem;
        assert!(problem.contains("a test guest hangs"), "{problem}");
    }

    #[test]
    #[ignore = "needs KVM; run by scripts/test-daemons"]
    fn the_guest_computes_its_sum() {
        run_in_time(PROGRAM, Duration::from_secs(60)).unwrap();
    }
}

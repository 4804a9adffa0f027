//! A machine's hardware, as QEMU's arguments. Paths are relative to the machine's folder.

use serde_json::{Value, json};

use super::guest_protocol::PORT;
use super::host;
use super::process::CONSOLE;

pub const INITRAMFS: &str = "initramfs";
/// The guest's memory, when that is a file.
pub const RAM: &str = "ram";

const KERNEL_OPTIONS: [&str; 9] = [
    "console=ttyS0 quiet systemd.show_status=1",
    // With `-no-reboot`, a panic ends QEMU.
    "panic=-1",
    // On a busy host the timer seems broken.
    "no_timer_check",
    "cryptomgr.notests i8042.nokbd i8042.noaux",
    "LD_LIBRARY_PATH=/lib",
    // The agent sets up the network, and nothing is to wait for a cloud.
    "net.ifnames=0",
    "cloud-init=disabled",
    "systemd.mask=systemd-networkd-wait-online.service",
    "systemd.mask=serial-getty@ttyS0.service",
];

/// An emulator does not speculate, and is slow to clear memory.
const EMULATED_OPTIONS: &str = " mitigations=off init_on_alloc=0 transparent_hugepage=madvise";

#[derive(Clone, Copy, PartialEq)]
pub enum Memory {
    Private,
    /// Written through to `RAM`.
    ToSave,
    /// Starts as `RAM`, which stays as it is. Guests share the pages that they do not change.
    Restored,
}

pub struct Hardware {
    pub cores: u32,
    pub mebibytes: u64,
    pub memory: Memory,
    pub kernel: String,
    /// The root, the scratch disk and the caches, as QEMU's block nodes.
    pub disks: Vec<Value>,
    pub network: bool,
}

impl Hardware {
    pub fn arguments(&self) -> Vec<String> {
        let Self { cores, mebibytes, memory, kernel, disks, network } = self;
        let emulated = host::emulation().is_some();
        // x86-64-v2 and no more: newer instructions are the slowest to emulate.
        let (accelerator, processor) = if emulated { ("tcg", "Westmere,+rdrand") } else { ("kvm", "host") };
        let ram = match memory {
            Memory::Private => "memory-backend-ram".to_owned(),
            Memory::ToSave => format!("memory-backend-file,mem-path={RAM},share=on"),
            Memory::Restored => format!("memory-backend-file,mem-path={RAM},share=off"),
        };
        let fixed = format!(
            "-nodefaults -no-user-config -display none -no-reboot \
             -sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny \
             -machine q35,memory-backend=ram,sata=off,smbus=off,smm=off,vmport=off -accel {accelerator} \
             -cpu {processor} -smp {cores} -m {mebibytes}M -object {ram},id=ram,size={mebibytes}M \
             -serial file:{CONSOLE} -chardev socket,id=monitor,fd=1 -qmp chardev:monitor \
             -chardev socket,id=agent,fd=0 -device virtio-serial-pci,max_ports=2 \
             -device virtserialport,chardev=agent,name={PORT} -kernel {kernel}"
        );
        let mut arguments: Vec<_> = fixed.split_whitespace().map(String::from).collect();
        let mut add = |option: &str, value: &str| arguments.extend([option, value].map(String::from));
        add("-append", &(KERNEL_OPTIONS.join(" ") + if emulated { EMULATED_OPTIONS } else { "" }));
        if *memory == Memory::Restored {
            add("-incoming", "defer");
        } else {
            add("-initrd", INITRAMFS);
        }
        // The card is there even if it leads nowhere, so that one snapshot serves both kinds of fork.
        if *network {
            add("-netdev", "user,id=net,ipv6=off");
        }
        add("-device", &format!("virtio-net-pci,romfile={}", if *network { ",netdev=net" } else { "" }));
        for (index, disk) in disks.iter().enumerate() {
            let mut disk = disk.clone();
            (disk["node-name"], disk["discard"]) = (json!(format!("disk{index}")), json!("unmap"));
            add("-blockdev", &disk.to_string());
            add("-device", &format!("virtio-blk-pci,drive=disk{index},werror=stop,rerror=stop"));
        }
        arguments
    }
}

//! The scripts that the `qemu` backend runs in its guests.

use super::Script;
use crate::pin::Bootstrap;

pub const CLOUD: Script = Script { name: "qemu/cloud.sh", text: include_str!("cloud.sh") };
pub const EXPORT: Script = Script { name: "qemu/export.sh", text: include_str!("export.sh") };
pub const MACHINE: Script = Script { name: "qemu/machine.sh", text: include_str!("machine.sh") };

/// What a bootstrapped base has beside its kernel, so that it boots here and, once exported, anywhere.
const PACKAGES: [&str; 15] = [
    "systemd",
    "systemd-sysv",
    "systemd-resolved",
    "udev",
    "dbus",
    "e2fsprogs",
    "iproute2",
    "netbase",
    "initramfs-tools",
    "zstd",
    "grub-pc-bin",
    "grub2-common",
    "cloud-init",
    "cloud-guest-utils",
    "qemu-guest-agent",
];

/// Those, and the distribution's kernel for virtual machines.
pub fn packages(archive: &Bootstrap) -> Vec<&'static str> {
    let kernel =
        if archive.distribution == "ubuntu" { "linux-image-virtual" } else { "linux-image-cloud-amd64" };
    PACKAGES.into_iter().chain([kernel]).collect()
}

//! The least that makes an executable of some machine code.

use crate::target::Arch;

/// Where an executable is loaded, and the length of its headers, which its data follows.
const ADDRESS: u64 = 0x40_0000;
const HEADERS: u64 = 64 + 56;

/// As a format for a shell's `printf`.
pub fn for_printf(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("\\{byte:03o}")).collect()
}

/// A static ELF file: its header, one segment's header, the data, and the code for `arch`.
pub fn executable(arch: Arch, data: &[u8], amd64: &[&[u8]], arm64: &[u32]) -> Vec<u8> {
    let (machine, code): (u16, Vec<u8>) = match arch {
        Arch::Amd64 => (62, amd64.concat()),
        Arch::Arm64 => (183, arm64.iter().flat_map(|word| word.to_le_bytes()).collect()),
    };
    let entry = HEADERS + data.len() as u64;
    let length = entry + code.len() as u64;
    let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    // An executable, its processor, and the format's version.
    file.extend([2, machine, 1, 0].map(u16::to_le_bytes).concat());
    // The entry point, and where the segments and sections are listed.
    file.extend([ADDRESS + entry, 64, 0].map(u64::to_le_bytes).concat());
    // No flags, the two headers' sizes, one segment, and no sections.
    file.extend([0, 0, 64, 56, 1, 0, 0, 0].map(u16::to_le_bytes).concat());
    // The segment is loaded to be read and run, and is the whole file.
    file.extend([1, 5].map(u32::to_le_bytes).concat());
    file.extend([0, ADDRESS, ADDRESS, length, length, 0x1_0000].map(u64::to_le_bytes).concat());
    [&file, data, &code].concat()
}

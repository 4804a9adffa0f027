//! A tiny program that gives up every privilege for good, and then runs its arguments.
//!
//! Docker drops privileges only for a whole container, but a fork's `start` needs them and the user's
//! command must not have them. No tool that does this is in every base, and a Mac cannot link one for
//! Linux, so it is spelt out here. Both versions do this, and exit with 126 if they cannot:
//!
//! ```c
//! prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
//! for (int cap = 63; cap >= 0; cap--) prctl(PR_CAPBSET_DROP, cap); // only root can, and only root must
//! capset(&(struct header){VERSION_3, 0}, (struct data[2]){0});
//! execve(argv[1], argv + 1, envp);
//! ```

pub mod guard;

use crate::target::Arch;

/// Where a machine's init writes it.
pub const PATH: &str = "/run/.tmpl-confine";
/// Where an executable is loaded, and the length of its headers, which its data follows.
const ADDRESS: u64 = 0x40_0000;
const HEADERS: u64 = 64 + 56;

#[rustfmt::skip]
const AMD64: &[&[u8]] = &[
    &[0xb8, 157, 0, 0, 0],           //       mov  eax, SYS_prctl
    &[0xbf, 38, 0, 0, 0],            //       mov  edi, PR_SET_NO_NEW_PRIVS
    &[0xbe, 1, 0, 0, 0],             //       mov  esi, 1
    &[0x31, 0xd2],                   //       xor  edx, edx
    &[0x45, 0x31, 0xd2],             //       xor  r10d, r10d
    &[0x45, 0x31, 0xc0],             //       xor  r8d, r8d
    &[0x0f, 0x05],                   //       syscall
    &[0x85, 0xc0],                   //       test eax, eax
    &[0x75, 73],                     //       jnz  fail
    &[0xbe, 63, 0, 0, 0],            //       mov  esi, 63
    &[0xb8, 157, 0, 0, 0],           // next: mov  eax, SYS_prctl
    &[0xbf, 24, 0, 0, 0],            //       mov  edi, PR_CAPBSET_DROP
    &[0x0f, 0x05],                   //       syscall
    &[0xff, 0xce],                   //       dec  esi
    &[0x79, 0xf0],                   //       jns  next
    &[0x6a, 0, 0x6a, 0, 0x6a, 0],    //       push 0, three times
    &[0x48, 0x89, 0xe6],             //       mov  rsi, rsp
    &[0x68, 0x22, 0x05, 0x08, 0x20], //       push VERSION_3
    &[0x48, 0x89, 0xe7],             //       mov  rdi, rsp
    &[0xb8, 126, 0, 0, 0],           //       mov  eax, SYS_capset
    &[0x0f, 0x05],                   //       syscall
    &[0x85, 0xc0],                   //       test eax, eax
    &[0x75, 24],                     //       jnz  fail
    &[0x48, 0x8b, 0x44, 0x24, 32],   //       mov  rax, [rsp + 32]      argc
    &[0x48, 0x8d, 0x74, 0x24, 48],   //       lea  rsi, [rsp + 48]      argv + 1
    &[0x48, 0x8b, 0x3e],             //       mov  rdi, [rsi]
    &[0x48, 0x8d, 0x14, 0xc6],       //       lea  rdx, [rsi + rax * 8] envp
    &[0xb8, 59, 0, 0, 0],            //       mov  eax, SYS_execve
    &[0x0f, 0x05],                   //       syscall
    &[0xbf, 126, 0, 0, 0],           // fail: mov  edi, 126
    &[0xb8, 231, 0, 0, 0],           //       mov  eax, SYS_exit_group
    &[0x0f, 0x05],                   //       syscall
];

#[rustfmt::skip]
const ARM64: &[u32] = &[
    0xd280_04c0, //       mov  x0, PR_SET_NO_NEW_PRIVS
    0xd280_0021, //       mov  x1, 1
    0xd280_0002, //       mov  x2, 0
    0xd280_0003, //       mov  x3, 0
    0xd280_0004, //       mov  x4, 0
    0xd280_14e8, //       mov  x8, SYS_prctl
    0xd400_0001, //       svc  0
    0xb500_02a0, //       cbnz x0, fail
    0xd280_07e1, //       mov  x1, 63
    0xd280_0300, // next: mov  x0, PR_CAPBSET_DROP
    0xd400_0001, //       svc  0
    0xf100_0421, //       subs x1, x1, 1
    0x54ff_ffa5, //       b.pl next
    0xd280_a445, //       mov  x5, VERSION_3 & 0xffff
    0xf2a4_0105, //       movk x5, VERSION_3 >> 16, lsl 16
    0xa9bf_7fff, //       stp  xzr, xzr, [sp, -16]!
    0xa9bf_7fe5, //       stp  x5, xzr, [sp, -16]!
    0x9100_03e0, //       mov  x0, sp
    0x9100_23e1, //       add  x1, sp, 8
    0xd280_0b68, //       mov  x8, SYS_capset
    0xd400_0001, //       svc  0
    0xb500_00e0, //       cbnz x0, fail
    0xf940_13e5, //       ldr  x5, [sp, 32]        argc
    0x9100_c3e1, //       add  x1, sp, 48          argv + 1
    0xf940_0020, //       ldr  x0, [x1]
    0x8b05_0c22, //       add  x2, x1, x5, lsl 3   envp
    0xd280_1ba8, //       mov  x8, SYS_execve
    0xd400_0001, //       svc  0
    0xd280_0fc0, // fail: mov  x0, 126
    0xd280_0bc8, //       mov  x8, SYS_exit_group
    0xd400_0001, //       svc  0
];

/// The executable, as a format for a shell's `printf`.
pub fn printable(arch: Arch) -> String {
    for_printf(&program(arch))
}

pub fn for_printf(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("\\{byte:03o}")).collect()
}

fn program(arch: Arch) -> Vec<u8> {
    executable(arch, &[], AMD64, ARM64)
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

//! Keeps frames that are addressed to a loopback from reaching pasta.
//!
//! Any user can send one, by binding a socket to the interface as `curl --interface` does, and the pasta of
//! Debian 12 delivers it to the host's loopback. No route can stop that, so this is `tc filter … egress bpf`.

use std::io;
use std::os::fd::OwnedFd;

use libc::{BPF_ABS, BPF_B, BPF_H, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};

use tmpl_agent::guest::netlink::{attribute, create};

// From linux/pkt_sched.h and linux/pkt_cls.h.
const TC_H_CLSACT: u32 = 0xffff_fff1;
const CLSACT_HANDLE: u32 = 0xffff_0000;
const CLSACT_EGRESS: u32 = 0xffff_fff3;
const TCA_BPF_OPS_LEN: u16 = 4;
const TCA_BPF_OPS: u16 = 5;
const TCA_BPF_FLAGS: u16 = 8;
const TCA_BPF_FLAG_ACT_DIRECT: u32 = 1;
const TC_ACT_OK: u32 = 0;
const TC_ACT_SHOT: u32 = 2;

/// Operation, jump if true, jump if false, operand.
const PROGRAM: [(u32, u8, u8, u32); 10] = [
    (BPF_LD | BPF_H | BPF_ABS, 0, 0, 12),
    (BPF_JMP | BPF_JEQ, 0, 3, libc::ETH_P_IP as u32),
    // The destination's first byte: 127.0.0.0/8 and 0.0.0.0/8.
    (BPF_LD | BPF_B | BPF_ABS, 0, 0, 14 + 16),
    (BPF_JMP | BPF_JEQ, 5, 0, 127),
    (BPF_JMP | BPF_JEQ, 4, 3, 0),
    (BPF_JMP | BPF_JEQ, 0, 2, libc::ETH_P_IPV6 as u32),
    // Its first word: `::`, `::1` and every IPv4-mapped address.
    (BPF_LD | BPF_W | BPF_ABS, 0, 0, 14 + 24),
    (BPF_JMP | BPF_JEQ, 1, 0, 0),
    (BPF_RET, 0, 0, TC_ACT_OK),
    (BPF_RET, 0, 0, TC_ACT_SHOT),
];

/// `netlink` is a routing socket of the guest's namespace.
pub fn install(netlink: &OwnedFd, interface: u32) -> io::Result<()> {
    let tcmsg = |handle, parent, info| [0, interface, handle, parent, info].map(u32::to_ne_bytes).concat();
    let qdisc = [tcmsg(CLSACT_HANDLE, TC_H_CLSACT, 0), attribute(libc::TCA_KIND, b"clsact\0")];
    create(netlink, libc::RTM_NEWQDISC, &qdisc.concat())?;

    let code = PROGRAM.map(|(operation, yes, no, operand)| {
        [&(operation as u16).to_ne_bytes()[..], &[yes, no], &operand.to_ne_bytes()].concat()
    });
    let options = [
        attribute(TCA_BPF_OPS_LEN, &(PROGRAM.len() as u16).to_ne_bytes()),
        attribute(TCA_BPF_OPS, &code.concat()),
        attribute(TCA_BPF_FLAGS, &TCA_BPF_FLAG_ACT_DIRECT.to_ne_bytes()),
    ];
    let every_protocol = (libc::ETH_P_ALL as u16).to_be().into();
    let filter = [
        tcmsg(0, CLSACT_EGRESS, every_protocol),
        attribute(libc::TCA_KIND, b"bpf\0"),
        attribute(libc::TCA_OPTIONS, &options.concat()),
    ];
    create(netlink, libc::RTM_NEWTFILTER, &filter.concat())
}

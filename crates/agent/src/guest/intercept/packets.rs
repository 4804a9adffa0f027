//! The few IPv4 packets that the interceptor reads and writes, and the socket filters that pick them out.

use std::net::{Ipv4Addr, SocketAddrV4};

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_IND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_LDX, BPF_MSH, BPF_RET,
    BPF_W,
};

use crate::gateway_protocol::{GUEST, Transport};
use crate::protocol::Instruction;

/// More than any SYN or DNS question.
pub const MAX_BYTES: usize = 2048;
/// A time to live that no program picks, which marks a SYN as sent again.
const SENT_AGAIN: u8 = 251;
const TTL_AT: usize = 8;
const UDP_HEADER: usize = 8;

pub struct Packet<'a> {
    pub from: SocketAddrV4,
    pub to: SocketAddrV4,
    header: &'a [u8],
    segment: &'a [u8],
}

impl<'a> Packet<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, segment) = bytes.split_at_checked(usize::from(bytes.first()? & 0xf) * 4)?;
        let end = |address: usize, port: usize| {
            let address = Ipv4Addr::from(*header.get(address..)?.first_chunk::<4>()?);
            Some(SocketAddrV4::new(address, u16::from_be_bytes(*segment.get(port..)?.first_chunk()?)))
        };
        Some(Self { from: end(12, 0)?, to: end(16, 2)?, header, segment })
    }

    pub fn datagram(&self) -> &[u8] {
        self.segment.get(UDP_HEADER..).unwrap_or_default()
    }

    /// The kernel fills in the IP header's length and checksum, and UDP may go without one.
    pub fn datagram_in_reply(&self, payload: &[u8]) -> Vec<u8> {
        let header = [0x45, 0, 0, 0, 0, 0, 0, 0, 64, libc::IPPROTO_UDP as u8, 0, 0];
        let udp =
            [self.to.port(), self.from.port(), (UDP_HEADER + payload.len()) as u16, 0].map(u16::to_be_bytes);
        [&header[..], &self.to.ip().octets(), &self.from.ip().octets(), udp.as_flattened(), payload].concat()
    }

    /// With the TCP checksum that the loopback had left out.
    pub fn sent_again(&self) -> Option<Vec<u8>> {
        let (mut header, mut segment) = (self.header.to_vec(), self.segment.to_vec());
        header[TTL_AT] = SENT_AGAIN;
        segment.get_mut(16..18)?.fill(0);
        let words = header[12..20].chunks(2).chain(segment.chunks(2));
        let words = words.map(|word| u32::from(word[0]) << 8 | u32::from(word.get(1).copied().unwrap_or(0)));
        let sum = words.sum::<u32>() + libc::IPPROTO_TCP as u32 + segment.len() as u32;
        let sum = (sum & 0xffff) + (sum >> 16);
        segment[16..18].copy_from_slice(&(!((sum + (sum >> 16)) as u16)).to_be_bytes());
        Some([header, segment].concat())
    }
}

/// Passes what is for neither the loopback nor the guest, and of TCP only a client's own SYN.
pub fn outbound_filter(transport: Transport) -> Vec<Instruction> {
    const SYN: u32 = 0x02;
    const ACK: u32 = 0x10;
    let mut program = [
        drop_if(statement(BPF_LD | BPF_B | BPF_ABS, 16), 127, true),
        drop_if(statement(BPF_LD | BPF_W | BPF_ABS, 16), GUEST.to_bits(), true),
    ]
    .concat();
    if transport == Transport::Tcp {
        program.extend(drop_if(statement(BPF_LD | BPF_B | BPF_ABS, TTL_AT as u32), SENT_AGAIN.into(), true));
        program.extend([statement(BPF_LDX | BPF_B | BPF_MSH, 0), statement(BPF_LD | BPF_B | BPF_IND, 13)]);
        program.extend(drop_if(statement(BPF_ALU | BPF_AND, SYN | ACK), SYN, false));
    }
    program.push(statement(BPF_RET, MAX_BYTES as u32));
    program
}

/// For a TCP socket, whose filter sees a packet from its TCP header on.
pub fn source_port_filter(port: u16) -> Vec<Instruction> {
    let others = drop_if(statement(BPF_LD | BPF_H | BPF_ABS, 0), port.into(), false);
    [&others[..], &[statement(BPF_RET, u32::MAX)]].concat()
}

fn statement(code: u32, constant: u32) -> Instruction {
    (code as u16, 0, 0, constant)
}

fn drop_if(load: Instruction, value: u32, is_equal: bool) -> [Instruction; 3] {
    [load, ((BPF_JMP | BPF_JEQ) as u16, (!is_equal).into(), is_equal.into(), value), statement(BPF_RET, 0)]
}

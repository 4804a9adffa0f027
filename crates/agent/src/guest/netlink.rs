//! Requests on a routing socket of a guest's namespace.

use std::io;
use std::os::fd::OwnedFd;

use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{SendFlags, sendto};

pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// Fails if it exists.
pub fn create(netlink: &OwnedFd, kind: u16, body: &[u8]) -> io::Result<()> {
    request(netlink, kind, libc::NLM_F_CREATE | libc::NLM_F_EXCL, body)
}

pub fn replace(netlink: &OwnedFd, kind: u16, body: &[u8]) -> io::Result<()> {
    request(netlink, kind, libc::NLM_F_CREATE | libc::NLM_F_REPLACE, body)
}

pub fn delete(netlink: &OwnedFd, kind: u16, body: &[u8]) -> io::Result<()> {
    request(netlink, kind, 0, body)
}

fn request(netlink: &OwnedFd, kind: u16, flags: i32, body: &[u8]) -> io::Result<()> {
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | flags) as u16;
    let mut message = (16 + body.len() as u32).to_ne_bytes().to_vec();
    message.extend([kind, flags, 0, 0, 0, 0].into_iter().flat_map(u16::to_ne_bytes));
    message.extend(body);
    // With an address the kernel goes by the sender's privileges, and not by those of the init that made the socket.
    sendto(netlink, &message, SendFlags::empty(), &SocketAddrNetlink::new(0, 0))?;
    let mut acknowledgement = [[0; 4]; 5];
    rustix::io::read(netlink, acknowledgement.as_flattened_mut())?;
    match -i32::from_ne_bytes(acknowledgement[4]) {
        0 => Ok(()),
        number => Err(io::Error::from_raw_os_error(number)),
    }
}

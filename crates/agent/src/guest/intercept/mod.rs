//! Catches every connection that a guest with no network tries to make, whatever the program, the address or the port.
//!
//! The default route leads to the loopback, where the kernel drops what is not for the guest without an answer. A raw
//! socket sees each SYN there. The interceptor then listens at that very address for a moment, and sends the SYN again.
//! So the data passes through the kernel's own TCP, the guest's ports stay free for its own servers, and it takes no
//! device, module or firewall: `/dev/net/tun` is often closed, and a guest's kernel may lack netfilter.

mod names;
mod packets;

use std::collections::HashSet;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, mpsc};
use std::time::Duration;
use std::{io, thread};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::sockopt::{Timeout, set_socket_recv_buffer_size, set_socket_reuseaddr, set_socket_timeout};
use rustix::net::{
    AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType, bind, ipproto, listen, netdevice,
    recv, sendto, socket_with,
};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use tmpl_sys::{attach_socket_filter, set_socket_option};

use super::netlink::{self, attribute};
use crate::Reply;
use crate::gateway_protocol::{GUEST, Outbound, Transport};
use crate::mux::locked;
use crate::protocol::reply;
use names::Names;
use packets::Packet;

/// What the interceptor's own thread needs for as long as it runs.
pub const CAPABILITIES: CapabilitySet = CapabilitySet::NET_ADMIN.union(CapabilitySet::NET_RAW);
/// On the loopback a handshake takes microseconds, unless its client has gone.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_REPORTED: usize = 1000;
pub(super) const DNS_PORT: u16 = 53;
/// Leaves repair mode without probing the peer's window.
const TCP_REPAIR_OFF: i32 = -1;

type Caught = (Outbound, Option<TcpStream>);

pub struct Interceptor {
    caught: Mutex<mpsc::Receiver<Caught>>,
    again: mpsc::Sender<Caught>,
}

struct Sniffer {
    sockets: [(Transport, OwnedFd); 3],
    injector: OwnedFd,
    names: Names,
    reported: HashSet<Outbound>,
}

impl Interceptor {
    /// Its thread calls `confine` first, which must leave it `CAPABILITIES`.
    pub fn start(confine: impl FnOnce() -> io::Result<()> + Send + 'static) -> io::Result<Self> {
        route_to_loopback()?;
        let (mut sniffer, (again, caught), (tell, confined)) =
            (Sniffer::open()?, mpsc::channel(), mpsc::channel());
        let catch = again.clone();
        thread::Builder::new().spawn(move || {
            tmpl_sys::block_signals();
            tell.send(confine()).map_err(io::Error::other)?;
            sniffer.run(&catch)
        })?;
        confined.recv().map_err(io::Error::other)??;
        Ok(Self { caught: Mutex::new(caught), again })
    }

    /// Waits for the next. Only TCP comes with a stream.
    pub fn next(&self) -> io::Result<Caught> {
        locked(&self.caught).recv().map_err(io::Error::other)
    }

    pub(super) fn hand_over(&self, stream: &UnixStream) -> io::Result<()> {
        let (outbound, connection) = self.next()?;
        if reply(stream, Reply::Ok(&outbound)).is_err() {
            // That caller has gone, and another may have taken its place.
            return self.again.send((outbound, connection)).map_err(io::Error::other);
        }
        connection.map_or(Ok(()), |connection| super::splice(stream, &connection))
    }
}

/// For every other thread of a container's agent, and so for the guest's commands.
pub(super) fn give_up_net_admin() -> io::Result<()> {
    let mut own = rustix::thread::capabilities(None)?;
    if own.permitted.contains(CapabilitySet::NET_ADMIN) {
        remove_capability_from_bounding_set(CapabilitySet::NET_ADMIN)?;
        for set in [&mut own.effective, &mut own.permitted, &mut own.inheritable] {
            set.remove(CapabilitySet::NET_ADMIN);
        }
        rustix::thread::set_capabilities(None, own)?;
    }
    Ok(())
}

fn route_to_loopback() -> io::Result<()> {
    let (socket, [address, route]) = address_and_route()?;
    netlink::replace(&socket, libc::RTM_NEWADDR, &address)?;
    netlink::replace(&socket, libc::RTM_NEWROUTE, &route)
}

/// For a namespace that outlasts its interceptor. The kernel removes the route with the address that it names.
pub(super) fn remove_route() -> io::Result<()> {
    let (socket, [address, _]) = address_and_route()?;
    match netlink::delete(&socket, libc::RTM_DELADDR, &address) {
        // The job has done so.
        Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => Ok(()),
        deleted => deleted,
    }
}

/// A routing socket, and what it is told of each.
fn address_and_route() -> io::Result<(OwnedFd, [Vec<u8>; 2])> {
    const IPV4: u8 = libc::AF_INET as u8;
    let socket = socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    let (loopback, guest) = (netdevice::name_to_index(&socket, "lo")?.to_ne_bytes(), GUEST.octets());
    let address =
        [&[IPV4, 32, 0, libc::RT_SCOPE_UNIVERSE], &loopback[..], &attribute(libc::IFA_LOCAL, &guest)];
    let (table, scope) = (libc::RT_TABLE_MAIN, libc::RT_SCOPE_LINK);
    let header = [IPV4, 0, 0, 0, table, libc::RTPROT_STATIC, scope, libc::RTN_UNICAST, 0, 0, 0, 0];
    let route = [&header[..], &attribute(libc::RTA_OIF, &loopback), &attribute(libc::RTA_PREFSRC, &guest)];
    Ok((socket, [address.concat(), route.concat()]))
}

fn raw_socket(protocol: Protocol) -> io::Result<OwnedFd> {
    Ok(socket_with(AddressFamily::INET, SocketType::RAW, SocketFlags::CLOEXEC, Some(protocol))?)
}

impl Sniffer {
    fn open() -> io::Result<Self> {
        let open = |transport, protocol| {
            let socket = raw_socket(protocol)?;
            attach_socket_filter(socket.as_fd(), &packets::outbound_filter(transport))?;
            // A program may open hundreds of connections at once, and one that is lost here waits a second.
            set_socket_recv_buffer_size(&socket, 4 << 20)?;
            io::Result::Ok((transport, socket))
        };
        Ok(Self {
            sockets: [
                open(Transport::Tcp, ipproto::TCP)?,
                open(Transport::Udp, ipproto::UDP)?,
                open(Transport::Icmp, ipproto::ICMP)?,
            ],
            injector: raw_socket(ipproto::RAW)?,
            names: Names::default(),
            reported: HashSet::new(),
        })
    }

    fn run(&mut self, catch: &mpsc::Sender<Caught>) -> io::Result<()> {
        let mut buffer = [0; packets::MAX_BYTES];
        loop {
            let mut polled = self.sockets.each_ref().map(|(_, socket)| PollFd::new(socket, PollFlags::IN));
            retry_on_intr(|| poll(&mut polled, None))?;
            for index in 0..self.sockets.len() {
                let (transport, socket) = &self.sockets[index];
                let (transport, received) = (*transport, recv(socket, &mut buffer, RecvFlags::DONTWAIT));
                let packet = received.ok().and_then(|(length, _)| Packet::parse(&buffer[..length]));
                // The guest may have run out of descriptors, and its client then tries again.
                if let Some(Ok(Some(caught))) = packet.map(|packet| self.take(transport, &packet)) {
                    catch.send(caught).map_err(io::Error::other)?;
                }
            }
        }
    }

    fn take(&mut self, transport: Transport, packet: &Packet) -> io::Result<Option<Caught>> {
        let (address, port) =
            (*packet.to.ip(), if transport == Transport::Icmp { 0 } else { packet.to.port() });
        // The guest has given itself that address.
        if UdpSocket::bind((address, 0)).is_ok() {
            return Ok(None);
        }
        let outbound = Outbound { host: self.names.of(address), port, transport };
        match transport {
            Transport::Tcp => Ok(Some((outbound, Some(self.accept(packet)?)))),
            Transport::Udp if port == DNS_PORT => {
                let answer = self.names.answer(packet.datagram()).ok_or(io::ErrorKind::InvalidData)?;
                self.inject(&packet.datagram_in_reply(&answer), *packet.from.ip()).map(|()| None)
            }
            _ => {
                let is_new = self.reported.len() < MAX_REPORTED && self.reported.insert(outbound.clone());
                Ok(is_new.then_some((outbound, None)))
            }
        }
    }

    fn accept(&self, syn: &Packet) -> io::Result<TcpStream> {
        let socket = socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        set_socket_reuseaddr(&socket, true)?;
        set_socket_option(socket.as_fd(), libc::SOL_IP, libc::IP_TRANSPARENT, 1)?;
        // Any other client's handshake would be cut off when this listener closes.
        attach_socket_filter(socket.as_fd(), &packets::source_port_filter(syn.from.port()))?;
        set_socket_timeout(&socket, Timeout::Recv, Some(HANDSHAKE_TIMEOUT))?;
        // A server of the guest's has that port on all addresses. Only a socket in repair mode can be bound beside it.
        let is_shared = bind(&socket, &syn.to).map(|()| false).or_else(|error| match error {
            Errno::ADDRINUSE => set_socket_option(socket.as_fd(), libc::SOL_TCP, libc::TCP_REPAIR, 1)
                .and_then(|()| Ok(bind(&socket, &syn.to).map(|()| true)?)),
            other => Err(other.into()),
        })?;
        listen(&socket, 1)?;
        self.inject(&syn.sent_again().ok_or(io::ErrorKind::InvalidData)?, *syn.to.ip())?;
        let (stream, _) = TcpListener::from(socket).accept()?;
        if is_shared {
            set_socket_option(stream.as_fd(), libc::SOL_TCP, libc::TCP_REPAIR, TCP_REPAIR_OFF)?;
            set_socket_reuseaddr(&stream, true)?;
        }
        stream.set_read_timeout(None).map(|()| stream)
    }

    fn inject(&self, packet: &[u8], to: Ipv4Addr) -> io::Result<()> {
        Ok(sendto(&self.injector, packet, SendFlags::empty(), &SocketAddrV4::new(to, 0)).map(drop)?)
    }
}

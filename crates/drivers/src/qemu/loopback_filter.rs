//! Keeps a guest off the host's loopback. QEMU's user-mode network leads there by several addresses and has
//! no option against it, and a guest's root can undo any rule inside. So the supervisor sees each frame first.

use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use rustix::io::{FdFlags, fcntl_setfd};
use tmpl_agent::mux::locked;
use tmpl_fetch::net::dns::{self, ResolvConf};

/// QEMU passes what is sent here to the host's loopback.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
/// And this to the host's resolver, which is often on the loopback too.
pub const RESOLVER: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 3);

const ETHERNET: usize = 14;
const IPV4: [u8; 2] = [8, 0];
const ARP: [u8; 2] = [8, 6];
const ICMP: u8 = 1;
const TCP: u8 = 6;
const UDP: u8 = 17;
const DNS: u16 = 53;
const DHCP: u16 = 67;
/// How many frames may wait for QEMU.
const QUEUE: usize = 1024;

pub struct Firewall {
    sent: UnixStream,
    to_network: UnixStream,
    to_guest: UnixStream,
    /// The apt proxy's port. Its socket is held, so that no other server can get that port.
    proxy: Mutex<Option<(u16, TcpListener)>>,
}

impl Firewall {
    /// Puts it between the guest and the netdev `net`. Also returns QEMU's ends, to drop once that has started.
    pub fn attach(qemu: &mut Command) -> io::Result<(Self, Vec<UnixStream>)> {
        let mut theirs = Vec::new();
        let mut connect = |name: &str| {
            let (ours, other) = UnixStream::pair()?;
            fcntl_setfd(&other, FdFlags::empty())?;
            qemu.args(["-chardev", &format!("socket,id={name},fd={}", other.as_raw_fd())]);
            theirs.push(other);
            io::Result::Ok(ours)
        };
        let (sent, to_network, to_guest) = (connect("sent")?, connect("passed")?, connect("refused")?);
        qemu.args(["-object", "filter-redirector,id=out,netdev=net,queue=rx,outdev=sent,indev=passed"]);
        qemu.args(["-object", "filter-redirector,id=back,netdev=net,queue=tx,indev=refused"]);
        Ok((Self { sent, to_network, to_guest, proxy: Mutex::default() }, theirs))
    }

    /// Opens this one port of the loopback, in place of the last.
    pub fn admit(&self, listener: TcpListener) -> io::Result<()> {
        *locked(&self.proxy) = Some((listener.local_addr()?.port(), listener));
        Ok(())
    }

    /// Returns only with an error, as when QEMU has ended.
    pub fn serve(&self) -> io::Result<()> {
        let (to_network, to_guest) =
            (queue(self.to_network.try_clone()?)?, queue(self.to_guest.try_clone()?)?);
        let to_relay = relay(&to_guest)?;
        let mut sent = BufReader::with_capacity(1 << 16, &self.sent);
        loop {
            let mut length = [0; 4];
            sent.read_exact(&mut length)?;
            let mut frame = vec![0; u32::from_be_bytes(length) as usize];
            sent.read_exact(&mut frame)?;
            let proxy = locked(&self.proxy).as_ref().map(|(port, _)| *port);
            // QEMU reads nothing while it waits to write, so a full queue drops frames, as a router's does.
            if may_pass(&frame, proxy) {
                let is_question =
                    packet::<28>(&frame).is_some_and(|it| it[9] == UDP && it[16..20] == RESOLVER.octets());
                _ = to_relay.as_ref().filter(|_| is_question).unwrap_or(&to_network).try_send(frame);
            } else if let Some(refusal) = refusal(&frame) {
                _ = to_guest.try_send(refusal);
            }
        }
    }
}

fn queue(mut qemu: UnixStream) -> io::Result<mpsc::SyncSender<Vec<u8>>> {
    let (sender, frames) = mpsc::sync_channel::<Vec<u8>>(QUEUE);
    let mut write =
        move |frame: Vec<u8>| qemu.write_all(&[&(frame.len() as u32).to_be_bytes()[..], &frame].concat());
    thread::Builder::new().spawn(move || frames.into_iter().try_for_each(&mut write))?;
    Ok(sender)
}

/// Answers the guest's name look-ups where QEMU cannot: it asks only a listed server, and only over IPv4.
fn relay(to_guest: &mpsc::SyncSender<Vec<u8>>) -> io::Result<Option<mpsc::SyncSender<Vec<u8>>>> {
    let host = ResolvConf::of_host();
    if host.listed.first().is_some_and(|(server, _)| server.is_ipv4()) {
        return Ok(None);
    }
    let (sender, frames) = mpsc::sync_channel::<Vec<u8>>(QUEUE);
    let shared = Arc::new((host, Mutex::new(frames)));
    for _ in 0..dns::AT_ONCE {
        let (shared, to_guest) = (shared.clone(), to_guest.clone());
        thread::Builder::new().spawn(move || {
            let (host, frames) = &*shared;
            let answers =
                std::iter::from_fn(|| locked(frames).recv().ok()).filter_map(|it| answer(host, &it));
            answers.for_each(|frame| _ = to_guest.try_send(frame));
        })?;
    }
    Ok(Some(sender))
}

fn answer(host: &ResolvConf, frame: &[u8]) -> Option<Vec<u8>> {
    let packet = packet::<28>(frame)?;
    let datagram = frame[ETHERNET + 20..].get(..u16::from_be_bytes([packet[24], packet[25]]).into())?;
    let answer = host.ask(datagram.get(8..)?)?;
    let length = u16::try_from(8 + answer.len()).ok()?.to_be_bytes();
    // UDP over IPv4 may go without a checksum.
    reply(frame, RESOLVER, UDP, &[&packet[22..24], &packet[20..22], &length, &[0, 0], &answer].concat())
}

/// The start of a frame's IPv4 packet. A header without options has 20 bytes, and the next 8 hold any ports.
fn packet<const BYTES: usize>(frame: &[u8]) -> Option<&[u8; BYTES]> {
    frame.get(ETHERNET - 2..)?.strip_prefix(&IPV4)?.first_chunk()
}

fn may_pass(frame: &[u8], proxy: Option<u16>) -> bool {
    let Some(header) = packet::<20>(frame) else { return frame.get(ETHERNET - 2..ETHERNET) == Some(&ARP) };
    let to = Ipv4Addr::new(header[16], header[17], header[18], header[19]);
    // Linux delivers 0.0.0.0, multicast and broadcast to the host itself.
    if !matches!(to.octets(), [0 | 127 | 224.., ..] | [10, 0, 2, _]) {
        return true;
    }
    let Some(packet) = packet::<28>(frame) else { return false };
    // With options, or in a fragment, the port would be elsewhere.
    let plain = packet[0] == 0x45 && u16::from_be_bytes([packet[6], packet[7]]) & 0x3fff == 0;
    plain
        && match (to, packet[9], u16::from_be_bytes([packet[22], packet[23]])) {
            (RESOLVER, TCP | UDP, DNS) => true,
            // QEMU answers these itself.
            (GATEWAY, ICMP, _) | (GATEWAY | Ipv4Addr::BROADCAST, UDP, DHCP) => true,
            (GATEWAY, TCP, port) => Some(port) == proxy,
            _ => false,
        }
}

/// ICMP's "port unreachable", so that the guest's program fails at once.
fn refusal(frame: &[u8]) -> Option<Vec<u8>> {
    let packet = packet::<28>(frame).filter(|packet| matches!(packet[9], TCP | UDP) && packet[16] < 224)?;
    let icmp = with_checksum([&[3, 3, 0, 0, 0, 0, 0, 0][..], packet].concat(), 2);
    reply(frame, GATEWAY, ICMP, &icmp)
}

fn reply(frame: &[u8], from: Ipv4Addr, protocol: u8, body: &[u8]) -> Option<Vec<u8>> {
    let [high, low] = u16::try_from(20 + body.len()).ok()?.to_be_bytes();
    let fixed = [0x45, 0, high, low, 0, 0, 0, 0, 64, protocol, 0, 0];
    let header = with_checksum([&fixed[..], &from.octets(), &packet::<20>(frame)?[12..16]].concat(), 10);
    Some([&frame[6..12], &frame[..6], &IPV4, &header, body].concat())
}

fn with_checksum(mut bytes: Vec<u8>, at: usize) -> Vec<u8> {
    let words = bytes.as_chunks().0.iter().map(|&word| u32::from(u16::from_be_bytes(word)));
    let sum = !((words.sum::<u32>() % 0xffff) as u16);
    bytes[at..at + 2].copy_from_slice(&sum.to_be_bytes());
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(to: &str, protocol: u8, port: u16) -> Vec<u8> {
        let header = [0x45, 0, 0, 28, 0, 0, 0x40, 0, 64, protocol, 0, 0, 10, 0, 2, 15];
        let to = to.parse::<Ipv4Addr>().unwrap().octets();
        [&[0; 12][..], &IPV4, &header, &to, &[9, 9], &port.to_be_bytes(), &[0; 4]].concat()
    }

    #[test]
    fn of_the_hosts_own_addresses_only_dns_dhcp_and_the_proxy_pass() {
        let passes = |to, protocol, port| may_pass(&frame(to, protocol, port), Some(3142));
        for to in [
            "10.0.2.2",
            "10.0.2.3",
            "10.0.2.4",
            "10.0.2.255",
            "127.0.0.1",
            "127.9.9.9",
            "0.0.0.0",
            "224.0.0.1",
            "255.255.255.255",
        ] {
            for (protocol, port) in [(TCP, 80), (UDP, 80), (UDP, 3142), (TCP, DHCP)] {
                assert!(!passes(to, protocol, port), "{to} {protocol} {port}");
            }
            assert_eq!(passes(to, UDP, DNS), to == "10.0.2.3");
            assert_eq!(passes(to, TCP, 3142), to == "10.0.2.2");
        }
        assert!(
            passes("255.255.255.255", UDP, DHCP)
                && passes("192.0.2.1", TCP, 80)
                && passes("10.0.3.2", UDP, 80)
        );
    }

    #[test]
    fn a_port_that_cannot_be_read_does_not_pass() {
        let dns = frame("10.0.2.3", UDP, DNS);
        // Options, a first and a later fragment, and IPv6's and a VLAN's first byte.
        for (at, byte) in [(14, 0x46), (20, 0x20), (21, 1), (12, 0x86), (12, 0x81)] {
            let mut changed = dns.clone();
            changed[at] = byte;
            assert!(!may_pass(&changed, None), "{at}");
        }
        assert!(
            (0..dns.len()).all(|length| !may_pass(&dns[..length], None) && refusal(&dns[..length]).is_none())
        );
    }
}

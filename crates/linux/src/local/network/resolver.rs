//! How a guest under pasta reaches the host's name servers.
//!
//! pasta hides the host's loopback and gives the guest the host's own address, so a server on either needs a
//! stand-in. pasta forwards to one only if it can read it from `/etc/resolv.conf`, and never from IPv4 to IPv6.
//! tmpl relays the rest. That takes port 53 of one address in the guest, which is why it does not relay all.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::{io, thread};

use rustix::net::netdevice::name_to_index;
use rustix::net::{bind, listen};
use tmpl_agent::guest::netlink::{attribute, create};
use tmpl_backend::outbound_dialer::is_loopback;
use tmpl_base::error::{Context, Result};
use tmpl_fetch::net::dns::{AT_ONCE, MAX_MESSAGE, PORT, ResolvConf};
use tmpl_fetch::net::egress::is_own;

use super::outbound_dialer;
use crate::local::protocol::SocketKind;

/// Stands in the guest for a name server that it cannot reach by itself.
pub const STAND_IN: Ipv4Addr = Ipv4Addr::new(169, 254, 1, 1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DnsRoute {
    Direct,
    ThroughPasta,
    Relayed,
}

pub struct Resolver {
    /// To the host's first name server.
    pub way: DnsRoute,
    /// The guest's `/etc/resolv.conf`.
    pub text: String,
}

impl Resolver {
    /// Read anew for each machine, since the host may have changed networks.
    pub fn of_host() -> Self {
        let ResolvConf { listed, settings } = ResolvConf::of_host();
        let way = match listed.first() {
            Some((server, _)) if is_in_reach(server) => DnsRoute::Direct,
            Some((SocketAddr::V4(server), line))
                if *line == format!("nameserver {}", server.ip())
                    && !server.ip().is_unspecified()
                    // An older pasta forwards no TCP.
                    && !settings.contains("use-vc") =>
            {
                DnsRoute::ThroughPasta
            }
            _ => DnsRoute::Relayed,
        };
        let stand_in = (way != DnsRoute::Direct).then_some(STAND_IN.into());
        let direct = listed.iter().map(|(server, _)| *server).filter(is_in_reach).map(|server| server.ip());
        let servers = stand_in.into_iter().chain(direct).map(|address| format!("nameserver {address}\n"));
        Self { way, text: servers.chain([settings]).collect() }
    }
}

/// pasta has no IPv6 without a default route for it, and a link's own addresses need the host's interface.
fn is_in_reach(server: &SocketAddr) -> bool {
    server.is_ipv4() && !is_loopback(server.ip()) && is_own(server.ip()).is_ok_and(|own| !own)
}

/// The relay's two sockets, at the stand-in's address in the machine in `folder`.
pub async fn open_relay(folder: &Path) -> Result<Vec<OwnedFd>> {
    let netlink = outbound_dialer::socket(folder, SocketKind::Netlink).await?;
    let udp = outbound_dialer::socket(folder, SocketKind::Udp4).await?;
    let tcp = outbound_dialer::socket(folder, SocketKind::Tcp4).await?;
    let open = || {
        let loopback = name_to_index(&netlink, "lo")?.to_ne_bytes();
        let header = [libc::AF_INET as u8, 32, 0, libc::RT_SCOPE_HOST];
        let address = attribute(libc::IFA_LOCAL, &STAND_IN.octets());
        create(&netlink, libc::RTM_NEWADDR, &[&header[..], &loopback, &address].concat())?;
        [&udp, &tcp].into_iter().try_for_each(|socket| bind(socket, &SocketAddr::from((STAND_IN, PORT))))?;
        io::Result::Ok(listen(&tcp, 64)?)
    };
    open().context(|| "cannot relay the guest's name look-ups")?;
    Ok(vec![udp, tcp])
}

/// In a helper: serves those sockets for as long as it lives. A look-up that fails is the guest's to report.
pub fn relay([udp, tcp]: [OwnedFd; 2]) -> io::Result<()> {
    static HOST: LazyLock<ResolvConf> = LazyLock::new(ResolvConf::of_host);
    let (udp, tcp) = (Arc::new(UdpSocket::from(udp)), Arc::new(TcpListener::from(tcp)));
    for _ in 0..AT_ONCE {
        let (udp, tcp) = (udp.clone(), tcp.clone());
        thread::Builder::new().spawn(move || {
            let mut question = vec![0; MAX_MESSAGE];
            while let Ok((length, client)) = udp.recv_from(&mut question) {
                drop(HOST.ask(&question[..length]).map(|answer| udp.send_to(&answer, client)));
            }
        })?;
        thread::Builder::new()
            .spawn(move || tcp.incoming().flatten().for_each(|client| drop(HOST.converse(&client))))?;
    }
    Ok(())
}

//! The guest's network, set up without any program of its own. QEMU's addresses are always the same.

use std::io;

use rustix::net::{AddressFamily, SocketType, netdevice, socket};
use tmpl_agent::gateway_protocol::resolv_conf;
use tmpl_agent::guest::Agent;
use tmpl_agent::guest::intercept::Interceptor;
use tmpl_agent::guest::netlink::{self, attribute};
use tmpl_base::error::{Context, Result};
use tmpl_linux::local::shared::names;

use crate::qemu::loopback_filter::{GATEWAY, RESOLVER};

const ADDRESS: [u8; 4] = [10, 0, 2, 15];
const IPV4: u8 = libc::AF_INET as u8;

pub fn loopback() -> Result<()> {
    raise("lo").map(drop).context(|| "cannot set up the guest's loopback")
}

/// Returns the text of `/etc/resolv.conf`.
pub fn connect(settings: &str) -> Result<String> {
    let resolver = format!("nameserver {RESOLVER}\n{settings}");
    let connect = || {
        let card = raise("eth0")?.to_ne_bytes();
        ask(libc::RTM_NEWADDR, &[&[IPV4, 24, 0, 0], &card, &attribute(libc::IFA_LOCAL, &ADDRESS)])?;
        let route =
            [IPV4, 0, 0, 0, libc::RT_TABLE_MAIN, libc::RTPROT_STATIC, 0, libc::RTN_UNICAST, 0, 0, 0, 0];
        ask(libc::RTM_NEWROUTE, &[&route, &attribute(libc::RTA_GATEWAY, &GATEWAY.octets())])?;
        names(Some(&resolver))
    };
    connect().context(|| "cannot set up the guest's network").map(|()| resolver)
}

/// In place of `connect`.
pub fn intercept(agent: &Agent) -> Result<String> {
    let resolver = resolv_conf();
    let started = Interceptor::start(|| Ok(())).map(|interceptor| _ = agent.interceptor.set(interceptor));
    started
        .and_then(|()| names(Some(&resolver)))
        .context(|| "cannot lead the guest's connections to the gateway")?;
    Ok(resolver)
}

/// Returns the interface's number.
fn raise(name: &str) -> io::Result<u32> {
    let index = netdevice::name_to_index(socket(AddressFamily::INET, SocketType::DGRAM, None)?, name)?;
    let up = (libc::IFF_UP as u32).to_ne_bytes();
    ask(libc::RTM_SETLINK, &[&[0; 4], &index.to_ne_bytes(), &up, &up]).map(|()| index)
}

fn ask(kind: u16, parts: &[&[u8]]) -> io::Result<()> {
    netlink::replace(&socket(AddressFamily::NETLINK, SocketType::RAW, None)?, kind, &parts.concat())
}

//! A machine's own network: a namespace with nothing but loopback, until pasta or tmpl's proxy is added.
//!
//! Making one takes about as long as mounting the guest's files, so where it may, tmpl does it meanwhile.

pub mod loopback_filter;
pub mod outbound_dialer;
pub mod proxy;
pub mod resolver;

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsFd;
use std::path::Path;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::cgroup;

const OF_THIS_THREAD: &str = "/proc/thread-self/ns/net";

/// Moves this thread to a new network.
pub fn enter_new() -> io::Result<()> {
    tmpl_sys::leave_network()?;
    tmpl_sys::raise_loopback(UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?.as_fd())?;
    // A convenience that a host with a read-only /proc/sys goes without: any user may ping, and use port 80.
    _ = cgroup::write(Path::new("/proc/sys/net/ipv4/ping_group_range"), "0 65535");
    _ = cgroup::write(Path::new("/proc/sys/net/ipv4/ip_unprivileged_port_start"), "0");
    Ok(())
}

pub fn join(network: impl AsFd) -> io::Result<()> {
    Ok(move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?)
}

/// The network namespace that tmpl runs in, if tmpl may return to it. It can then make a machine's namespace while
/// the init loads. Without this, `tmpl run app -- true` takes 6% longer.
pub struct HostNetwork(File);

impl HostNetwork {
    pub fn find() -> Option<Self> {
        File::open(OF_THIS_THREAD).ok().filter(|own| join(own).is_ok()).map(Self)
    }

    /// Makes a network for another process to `join`.
    pub fn make_another(&self) -> io::Result<File> {
        let made = enter_new().and_then(|()| File::open(OF_THIS_THREAD));
        join(&self.0).and(made)
    }
}

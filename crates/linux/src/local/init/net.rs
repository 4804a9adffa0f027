//! The init's part in a machine's network: its sockets, its names, and the settings for tmpl's proxy.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use tmpl_agent::guest::read_plain;
use tmpl_base::error::{Context, Result};
use tmpl_base::fs::if_present;

use crate::local::network::proxy::variables;
use crate::local::protocol::SocketKind;

/// For apt, sudo and login shells. apt's sorts first, so that the guest's own settings and the pin outweigh it.
const PROXY_SETTINGS: [&str; 3] =
    ["/etc/apt/apt.conf.d/00tmpl-proxy", "/etc/sudoers.d/tmpl-proxy", "/etc/profile.d/tmpl-proxy.sh"];

pub fn listen() -> Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context(|| "cannot listen on the machine's loopback")
}

pub fn socket(kind: SocketKind) -> Result<OwnedFd> {
    let (family, kind) = match kind {
        SocketKind::Tcp4 => (AddressFamily::INET, SocketType::STREAM),
        SocketKind::Tcp6 => (AddressFamily::INET6, SocketType::STREAM),
        SocketKind::Udp4 => (AddressFamily::INET, SocketType::DGRAM),
        SocketKind::Netlink => (AddressFamily::NETLINK, SocketType::RAW),
    };
    socket_with(family, kind, SocketFlags::CLOEXEC, None).context(|| "cannot make a socket in the machine")
}

/// In the guest's /etc/hosts.
pub fn look_up(name: &str) -> Vec<IpAddr> {
    let address = |line: &str| {
        let mut words = line.split('#').next()?.split_whitespace();
        let address: IpAddr = words.next()?.parse().ok()?;
        words.any(|word| word.eq_ignore_ascii_case(name)).then_some(address.to_canonical())
    };
    read_plain("/etc/hosts").lines().filter_map(address).collect()
}

/// How often a program has found no route, to a name server or to anything else.
pub fn unrouted() -> u64 {
    let (v4, v6) = (read_plain("/proc/net/snmp"), read_plain("/proc/net/snmp6"));
    let mut rows = v4.lines().map(str::split_whitespace);
    let v4 = rows.next().zip(rows.next()).into_iter().flat_map(|(names, counts)| names.zip(counts));
    let v6 = v6.lines().filter_map(|line| line.split_once(char::is_whitespace));
    let counts = v4.chain(v6).filter(|(name, _)| name.ends_with("OutNoRoutes"));
    counts.filter_map(|(_, count)| count.trim().parse::<u64>().ok()).sum()
}

/// Carries the proxy across `sudo`, `su -` and `env -i apt-get`, which drop its variables.
pub fn write_proxy_settings(url: &str) -> Result<()> {
    let names: Vec<_> = variables(url).map(|(name, _)| name).collect();
    let texts = [
        (0o644, format!("Acquire::http::Proxy \"{url}\";\nAcquire::https::Proxy \"{url}\";\n")),
        (0o440, format!("Defaults env_keep += \"{}\"\n", names.join(" "))),
        (
            0o644,
            variables(url).map(|(name, value)| format!("export {name}=\"${{{name}:-{value}}}\"\n")).collect(),
        ),
    ];
    for (path, (mode, text)) in PROXY_SETTINGS.into_iter().zip(texts) {
        let file = File::options().write(true).create_new(true).mode(mode).open(path);
        // A guest that lacks the folder lacks the program.
        unless_no_folder(file.and_then(|mut file| file.write_all(text.as_bytes())))
            .context(|| format!("cannot write {path} in the guest"))?;
    }
    Ok(())
}

pub fn remove_proxy_settings() -> Result<()> {
    PROXY_SETTINGS.into_iter().try_for_each(|path| {
        unless_no_folder(fs::remove_file(path)).context(|| format!("cannot remove {path} from the guest"))
    })
}

fn unless_no_folder(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => Ok(()),
        other => if_present(other).map(drop),
    }
}

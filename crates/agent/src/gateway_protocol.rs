//! What tmpl and the agent say about a guest whose only way out is the gateway.

use std::net::Ipv4Addr;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

/// These are of a range that RFC 2544 keeps off the internet. No packet to them leaves the guest.
pub const GUEST: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
/// Stands for the guest's name server, and for apt's proxy.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 2);

/// The name of the gateway's certificate authority, and the hash of that name by which OpenSSL looks for it.
pub const AUTHORITY_NAME: &str = "tmpl gateway";
pub const AUTHORITY_NAME_HASH: &str = "5469ff57";

/// Debian, Fedora, SUSE, and Alpine and macOS.
pub const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// Where a program of the guest's tried to go.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Outbound {
    /// The name that it looked up, or else the address.
    pub host: String,
    pub port: u16,
    pub transport: Transport,
}

/// Only TCP is carried. The others are reported once for each destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Transport {
    Tcp,
    Udp,
    Icmp,
}

/// A certificate authority for the guest to trust during one job.
#[derive(Clone, Serialize, Deserialize)]
pub struct Trust {
    pub der: Vec<u8>,
    /// Those that are to name the system's bundle, also after `sudo` and `su -`.
    pub variables: Vec<String>,
    /// The files that the job's own variables name instead.
    pub own_bundles: Vec<String>,
    /// The job's `JAVA_HOME` and the folders of its `PATH`.
    pub java_hints: Vec<String>,
    /// One more place for a keystore of Java's.
    pub keystore: Option<String>,
    pub apt_settings: String,
    pub uv_settings: Option<String>,
    /// Folders that no layer will hold.
    pub transient: Vec<String>,
}

/// For a guest that no connection leads from to tmpl.
#[derive(Serialize, Deserialize)]
pub struct Relay {
    pub trust: Trust,
    /// The file of the network namespace whose connections are caught.
    pub namespace: String,
    /// In Python. It serves those connections.
    pub program: String,
}

pub fn resolv_conf() -> String {
    format!("nameserver {GATEWAY}\n")
}

pub fn pem(der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}

//! The host's name servers, and asking them for a guest whose own network does not lead there.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::time::Duration;

pub const PORT: u16 = 53;
pub const MAX_MESSAGE: usize = u16::MAX as usize;
/// How many of a guest's questions may be under way at once.
pub const AT_ONCE: usize = 8;
/// For each server. A guest's resolver waits 5 s for us.
const TIMEOUT: Duration = Duration::from_secs(4);
/// glibc and musl ignore any more.
const MAX_SERVERS: usize = 3;

/// `/etc/resolv.conf`, as the C library reads it.
pub struct ResolvConf {
    /// Each with its line.
    pub listed: Vec<(SocketAddr, String)>,
    /// The lines that say anything else, such as `search`.
    pub settings: String,
}

impl ResolvConf {
    pub fn of_host() -> Self {
        let bytes = std::fs::read("/etc/resolv.conf").unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.split('\n').filter(|line| line.starts_with(|c: char| c.is_ascii_alphabetic()));
        let (servers, settings): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with("nameserver"));
        let listed = servers.into_iter().filter_map(|line| Some((server_in(line)?, line.to_owned())));
        Self {
            listed: listed.take(MAX_SERVERS).collect(),
            settings: settings.iter().map(|line| format!("{line}\n")).collect(),
        }
    }

    /// With none listed, the host asks itself.
    fn servers(&self) -> impl Iterator<Item = SocketAddr> {
        let own = self.listed.is_empty().then_some((Ipv4Addr::LOCALHOST, PORT).into());
        self.listed.iter().map(|(server, _)| *server).chain(own)
    }

    /// The first answer that a server gives over UDP.
    pub fn ask(&self, question: &[u8]) -> Option<Vec<u8>> {
        let ask = |server: SocketAddr| {
            let any: IpAddr =
                if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
            let socket = UdpSocket::bind((any, 0))?;
            socket.set_read_timeout(Some(TIMEOUT))?;
            socket.connect(server)?;
            socket.send(question)?;
            let mut answer = vec![0; MAX_MESSAGE];
            let length = socket.recv(&mut answer)?;
            answer.truncate(length);
            io::Result::Ok(answer)
        };
        self.servers().find_map(|server| ask(server).ok())
    }

    /// Answers a client over TCP, which it turns to for long answers, until it leaves or falls silent.
    pub fn converse(&self, client: &TcpStream) -> io::Result<()> {
        let server = self.servers().find_map(|server| TcpStream::connect_timeout(&server, TIMEOUT).ok());
        let server = server.ok_or(io::ErrorKind::ConnectionRefused)?;
        for stream in [client, &server] {
            stream.set_read_timeout(Some(TIMEOUT)).and(stream.set_write_timeout(Some(TIMEOUT)))?;
        }
        loop {
            pass_message(client, &server)?;
            pass_message(&server, client)?;
        }
    }
}

fn server_in(line: &str) -> Option<SocketAddr> {
    let rest = line.strip_prefix("nameserver")?.strip_prefix([' ', '\t'])?;
    let word = rest.trim_start().split([' ', '\t', '\r', '#', ';']).next()?;
    word.split('%').next()?.parse::<IpAddr>().ok()?;
    // This also finds the interface of `fe80::1%eth0`.
    (word, PORT).to_socket_addrs().ok()?.next()
}

fn pass_message(mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
    let mut message = vec![0; 2];
    from.read_exact(&mut message)?;
    message.resize(2 + usize::from(u16::from_be_bytes([message[0], message[1]])), 0);
    from.read_exact(&mut message[2..])?;
    to.write_all(&message)
}

//! Tells from a client's first bytes what it speaks, and which server it asks for.

use std::io::{self, Cursor};

use rustls::server::Acceptor;
use tmpl_backend::outbound_dialer::Duplex;
use tokio::io::AsyncReadExt;

/// More than any ClientHello or request line.
const MAX_BYTES: usize = 16 << 10;

#[derive(Debug, PartialEq, Eq)]
pub enum Opening {
    /// With its server name (SNI), if it has one.
    Tls(Option<String>),
    /// It begins as TLS or HTTP does, and may hide a name.
    Unreadable,
    Http,
    /// An HTTP request that asks to become one, with its `Host`.
    WebSocket(String),
    Other,
}

/// Also returns the stream, with nothing taken from it. Fails if the client has nothing to say.
pub async fn read(mut stream: impl Duplex + 'static) -> io::Result<(Opening, Box<dyn Duplex>)> {
    let mut start = Vec::with_capacity(2048);
    let opening = loop {
        match (stream.read_buf(&mut start).await?, start.len()) {
            (0, 0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            (0, _) => break Opening::Other,
            (_, length) => match classify(&start) {
                Some(opening) => break opening,
                None if length >= MAX_BYTES => break Opening::Unreadable,
                None => {}
            },
        }
    };
    let (reader, writer) = tokio::io::split(stream);
    Ok((opening, Box::new(tokio::io::join(Cursor::new(start).chain(reader), writer))))
}

/// `None` while more bytes are needed.
fn classify(start: &[u8]) -> Option<Opening> {
    match start {
        [0x16] => None,
        [0x16, 3, ..] => client_hello(start),
        _ if *start.iter().find(|byte| !byte.is_ascii_uppercase())? != b' ' => Some(Opening::Other),
        _ => request(&String::from_utf8_lossy(start).to_ascii_lowercase()),
    }
}

fn client_hello(mut start: &[u8]) -> Option<Opening> {
    let mut acceptor = Acceptor::default();
    while !start.is_empty() {
        match (acceptor.read_tls(&mut start), acceptor.accept()) {
            (_, Ok(Some(hello))) => {
                return Some(Opening::Tls(hello.client_hello().server_name().map(str::to_owned)));
            }
            (Ok(1..), Ok(None)) => {}
            _ => return Some(Opening::Unreadable),
        }
    }
    None
}

fn request(start: &str) -> Option<Opening> {
    let (line, headers) = start.split_once('\n')?;
    if ![" http/1.0", " http/1.1"].iter().any(|version| line.trim_end().ends_with(version)) {
        return Some(Opening::Other);
    }
    let header = |name| headers.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    Some(match (header("upgrade:"), header("host:")) {
        (Some("websocket"), Some(host)) => Opening::WebSocket(host.split(':').next().unwrap_or(host).into()),
        _ => Opening::Http,
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_server_name_is_read_however_the_hello_is_cut() {
        let config = Arc::new(crate::net::tls::config(None).unwrap());
        let mut client = rustls::ClientConnection::new(config, "a.example".try_into().unwrap()).unwrap();
        let mut hello = Vec::new();
        client.write_tls(&mut hello).unwrap();
        let in_small_records: Vec<_> = hello[5..]
            .chunks(7)
            .flat_map(|part| [&[0x16, 3, 1, 0, part.len() as u8], part].concat())
            .collect();
        for bytes in [hello, in_small_records] {
            assert!((1..bytes.len()).all(|end| classify(&bytes[..end]).is_none()));
            assert_eq!(classify(&bytes), Some(Opening::Tls(Some("a.example".into()))));
        }
        assert_eq!(classify(&[0x16, 3, 1, 0, 5, 1, 0, 0, 1, 0]), Some(Opening::Unreadable));
    }

    #[test]
    fn only_a_whole_request_line_is_http() {
        assert_eq!([&b"GE"[..], b"GET / HTTP/1"].map(classify), [None, None]);
        assert_eq!(classify(b"GET / HTTP/1.1\r\n"), Some(Opening::Http));
        let upgrade = b"GET / HTTP/1.1\r\nHost: a.example:81\r\nUpgrade: WebSocket\r\n\r\n";
        assert_eq!(classify(upgrade), Some(Opening::WebSocket("a.example".into())));
        for other in [&b"SSH-2.0"[..], b"PRI * HTTP/2.0\r\n", b"GET key\r\n", b"\0\0\0\x08"] {
            assert_eq!(classify(other), Some(Opening::Other));
        }
    }
}

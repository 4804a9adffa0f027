//! Connections to and through the proxy that the host's variables name, and TLS on top of any connection.

use std::io;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use tmpl_backend::dialer::{Destination, Duplex};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::egress::connect_any;
use super::proxies::Proxy;

pub async fn to_proxy(proxy: &Proxy) -> io::Result<Box<dyn Duplex>> {
    let Proxy { variable, at, .. } = proxy;
    let connect = async {
        let stream = connect_any(at.resolve().await?, TcpStream::connect).await?;
        if at.tls { secure(stream, at).await } else { Ok(stream) }
    };
    connect
        .await
        .map_err(|error| io::Error::other(format!("the host's proxy in {variable} does not answer: {error}")))
}

pub async fn through(proxy: &Proxy, to: &Destination) -> io::Result<Box<dyn Duplex>> {
    let mut stream = to_proxy(proxy).await?;
    let credentials =
        proxy.authorization().map(|value| format!("Proxy-Authorization: {value}\r\n")).unwrap_or_default();
    stream.write_all(format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n{credentials}\r\n").as_bytes()).await?;
    stream.flush().await?;

    // Byte by byte, because what follows the header belongs to the caller.
    let mut header = Vec::new();
    while !header.ends_with(b"\r\n\r\n") && header.len() < 1 << 16 {
        header.push(stream.read_u8().await?);
    }
    match String::from_utf8_lossy(&header).split_whitespace().nth(1).unwrap_or_default() {
        status if status.starts_with('2') => Ok(stream),
        status => Err(io::Error::other(format!("the proxy in {} answered {status}", proxy.variable))),
    }
}

/// Trusts what the host trusts.
pub async fn secure(stream: Box<dyn Duplex>, to: &Destination) -> io::Result<Box<dyn Duplex>> {
    let connector = TlsConnector::from(Arc::new(super::tls::config().map_err(io::Error::other)?));
    let name = ServerName::try_from(to.host.clone()).map_err(io::Error::other)?;
    Ok(Box::new(tokio::time::timeout(super::CONNECT_TIMEOUT, connector.connect(name, stream)).await??))
}

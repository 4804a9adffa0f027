//! A raw connection to an HTTPS server, through the host's proxy where the variables name one.

use std::io;

use hyper::Uri;
use hyper::http::uri::Authority;
use hyper_util::client::proxy::matcher::Matcher;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub async fn tunnel(to: &Authority) -> io::Result<TcpStream> {
    tokio::time::timeout(super::CONNECT_TIMEOUT, connect(to)).await?
}

async fn connect(to: &Authority) -> io::Result<TcpStream> {
    let address = format!("{}:{}", to.host(), to.port_u16().unwrap_or(443));
    let uri: Uri = format!("https://{address}").parse().map_err(io::Error::other)?;
    let Some(proxy) = Matcher::from_env().intercept(&uri) else {
        return TcpStream::connect(address).await;
    };
    let (Some("http"), Some(host)) = (proxy.uri().scheme_str(), proxy.uri().host()) else {
        return Err(io::Error::other("apt's https sources need an https_proxy that starts with http://"));
    };
    let mut stream = TcpStream::connect(format!("{host}:{}", proxy.uri().port_u16().unwrap_or(80))).await?;
    let credentials = proxy.basic_auth().and_then(|value| value.to_str().ok());
    let credentials =
        credentials.map(|value| format!("Proxy-Authorization: {value}\r\n")).unwrap_or_default();
    let request = format!("CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n{credentials}\r\n");
    stream.write_all(request.as_bytes()).await?;

    // Byte by byte, because what follows the header belongs to the caller.
    let mut header = Vec::new();
    while !header.ends_with(b"\r\n\r\n") && header.len() < 1 << 16 {
        header.push(stream.read_u8().await?);
    }
    match String::from_utf8_lossy(&header).split_whitespace().nth(1).unwrap_or_default() {
        "200" => Ok(stream),
        status => Err(io::Error::other(format!("the proxy in https_proxy answered {status}"))),
    }
}

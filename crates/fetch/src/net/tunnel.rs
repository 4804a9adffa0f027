//! Connections to and through the proxy that the host's variables name, and TLS on top of any connection.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Empty;
use hyper::Request;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tmpl_backend::outbound_dialer::{Destination, Duplex};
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
    open(to_proxy(proxy).await?, proxy.variable, proxy.authorization(), to).await
}

/// hyper-util's `Tunnel` would hide the proxy's status, and drop what the server sends along with the answer.
async fn open(
    stream: Box<dyn Duplex>,
    variable: &str,
    authorization: Option<String>,
    to: &Destination,
) -> io::Result<Box<dyn Duplex>> {
    let request = Request::connect(to.to_string()).header(HOST, to.to_string());
    let request = authorization.into_iter().fold(request, |it, value| it.header(PROXY_AUTHORIZATION, value));
    let request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;

    let mut client = hyper::client::conn::http1::Builder::new();
    client.title_case_headers(true).ignore_invalid_headers_in_responses(true);
    let (mut sender, connection) = client.handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    // It ends with the upgrade, or when the request is dropped.
    tokio::spawn(connection.with_upgrades());
    let response = sender.send_request(request).await.map_err(io::Error::other)?;
    let status = response.status().as_u16();
    let upgraded = hyper::upgrade::on(response).await.ok().filter(|_| (200..300).contains(&status));
    let tunnel =
        upgraded.ok_or_else(|| io::Error::other(format!("the proxy in {variable} answered {status}")))?;
    Ok(Box::new(TokioIo::new(tunnel)))
}

/// Trusts what the host trusts.
pub async fn secure(stream: Box<dyn Duplex>, to: &Destination) -> io::Result<Box<dyn Duplex>> {
    let connector = TlsConnector::from(Arc::new(super::tls::config(None).map_err(io::Error::other)?));
    let name = ServerName::try_from(to.host.clone()).map_err(io::Error::other)?;
    Ok(Box::new(tokio::time::timeout(super::CONNECT_TIMEOUT, connector.connect(name, stream)).await??))
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    /// What the proxy is asked, and what comes through the tunnel after it has given `answer`.
    async fn exchange(answer: &str) -> (String, io::Result<String>) {
        let (ours, mut theirs) = tokio::io::duplex(1 << 16);
        let proxy = async move {
            let mut request = String::new();
            while !request.ends_with("\r\n\r\n") {
                request.push(theirs.read_u8().await.unwrap().into());
            }
            theirs.write_all(answer.as_bytes()).await.unwrap();
            request
        };
        let client = async {
            let (to, mut received) = (Destination::of("https://[2001:db8::1]:22")?, String::new());
            let mut tunnel = open(Box::new(ours), "https_proxy", Some("Basic eDp5".into()), &to).await?;
            tunnel.read_to_string(&mut received).await.map(|_| received)
        };
        tokio::join!(proxy, client)
    }

    #[tokio::test]
    async fn a_server_that_speaks_first_is_heard() {
        for answer in ["HTTP/1.0 200 OK", "HTTP/1.1 202 OK\r\nodd", "HTTP/1.1 200 OK\r\nContent-Length: 3"] {
            let (request, received) = exchange(&format!("{answer}\r\n\r\nSSH-2.0")).await;
            let expected = "CONNECT [2001:db8::1]:22 HTTP/1.1\r\nHost: [2001:db8::1]:22\r\n\
                            Proxy-Authorization: Basic eDp5\r\n\r\n";
            assert_eq!((&*request, &*received.unwrap()), (expected, "SSH-2.0"), "{answer}");
        }
    }

    #[tokio::test]
    async fn a_refusal_names_the_variable_and_the_status() {
        let (_, received) = exchange("HTTP/1.1 403 Forbidden\r\nContent-Length: 9\r\n\r\ncut").await;
        assert_eq!(received.unwrap_err().to_string(), "the proxy in https_proxy answered 403");
    }
}

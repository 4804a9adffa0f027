//! What the proxies for guests share: the conversation with a client, and the passing on of its requests.
//!
//! A redirect is passed back and never followed, so its target is judged like any other request.

use std::io;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderMap, HeaderName};
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode, Version};
use hyper_util::rt::TokioIo;
use tmpl_backend::outbound_dialer::{Destination, Duplex};
use tokio_util::sync::CancellationToken;

use super::egress::Egress;
use super::tunnel;

pub type Response = hyper::Response<UnsyncBoxBody<Bytes, io::Error>>;

/// Those that concern one hop only.
const NOT_PASSED: [HeaderName; 9] = [
    header::CONNECTION,
    header::EXPECT,
    header::PROXY_AUTHENTICATE,
    header::PROXY_AUTHORIZATION,
    header::TE,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
];

/// Answers a client until it leaves, and hangs up after an error. A connection that breaks is the client's to report.
pub async fn converse<F: Future<Output = io::Result<Response>>>(
    client: impl Duplex + 'static,
    answer: impl Fn(Request<Incoming>) -> F,
) {
    let mut server = hyper::server::conn::http1::Builder::new();
    // BusyBox's wget closes its half as soon as it has asked.
    server.half_close(true).preserve_header_case(true);
    drop(server.serve_connection(TokioIo::new(client), service_fn(answer)).with_upgrades().await);
}

pub fn bytes(content: Vec<u8>) -> Response {
    Response::new(Full::from(content).map_err(|never| match never {}).boxed_unsync())
}

/// apt and wget print the reason, so it ends up in the step's output.
pub fn refusal(status: StatusCode, reason: &str) -> Response {
    // apt takes an error without a body for a broken connection.
    let mut response = bytes(format!("{reason}\n").into());
    *response.status_mut() = status;
    if let Ok(reason) = ReasonPhrase::try_from(reason.to_owned()) {
        response.extensions_mut().insert(reason);
    }
    response
}

/// The answer to a request that could not be passed on.
pub fn failure(error: &io::Error) -> Response {
    let status = match error.kind() {
        io::ErrorKind::InvalidInput => StatusCode::BAD_REQUEST,
        io::ErrorKind::PermissionDenied => StatusCode::FORBIDDEN,
        // Not a 5xx, after which apt 2.6 may wait for ever for a retry that it never makes.
        _ => StatusCode::FAILED_DEPENDENCY,
    };
    refusal(status, &format!("tmpl: {error}"))
}

/// The address that a request asks a proxy for. That of a `CONNECT` is taken to be `https`.
pub fn target<B>(request: &Request<B>) -> String {
    let uri = request.uri();
    if request.method() == Method::CONNECT { format!("https://{uri}") } else { uri.to_string() }
}

/// The connection that it opens ends with `stop` at the latest.
pub async fn pass_on(
    egress: &Egress,
    request: Request<Incoming>,
    stop: &CancellationToken,
) -> io::Result<Response> {
    let to = Destination::of(&target(&request))?;
    let passed = match *request.method() {
        Method::CONNECT => egress.connect(&to).await.map(|server| {
            tokio::spawn(stop.clone().run_until_cancelled_owned(splice(request, server)));
            bytes(Vec::new())
        }),
        _ => forward(egress, &to, request, stop).await,
    };
    passed.map_err(|error| {
        let own = to.is_loopback() && error.kind() != io::ErrorKind::PermissionDenied;
        let aside = if own { "; a guest's loopback is its own, and not the host's" } else { "" };
        io::Error::new(error.kind(), format!("no connection to {to}: {error}{aside}"))
    })
}

async fn forward(
    egress: &Egress,
    to: &Destination,
    mut request: Request<Incoming>,
    stop: &CancellationToken,
) -> io::Result<Response> {
    // The server is named as it was judged, so that no later reader can take it for another.
    let authority = to.to_string();
    let authority = authority.strip_suffix(if to.tls { ":443" } else { ":80" }).unwrap_or(&authority);
    let mut uri = request.uri().path().to_owned();
    uri.extend(request.uri().query().map(|query| format!("?{query}")));
    let headers = request.headers_mut();
    drop_hop_headers(headers);
    headers.insert(header::HOST, authority.parse().map_err(io::Error::other)?);
    let server = if to.tls {
        tunnel::secure(egress.connect(to).await?, to).await?
    } else if let Some(proxy) = egress.upstream_for(to).await? {
        uri = format!("http://{authority}{uri}");
        if let Some(value) = proxy.authorization() {
            headers.insert(header::PROXY_AUTHORIZATION, value.parse().map_err(io::Error::other)?);
        }
        tunnel::to_proxy(proxy).await?
    } else {
        egress.dial(to).await?
    };
    *request.uri_mut() = uri.parse().map_err(io::Error::other)?;
    *request.version_mut() = Version::HTTP_11;

    let mut client = hyper::client::conn::http1::Builder::new();
    client.preserve_header_case(true).title_case_headers(true);
    let (mut sender, connection) = client.handshake(TokioIo::new(server)).await.map_err(io::Error::other)?;
    tokio::spawn(stop.clone().run_until_cancelled_owned(connection));
    let mut response = sender.send_request(request).await.map_err(io::Error::other)?;
    drop_hop_headers(response.headers_mut());
    *response.version_mut() = Version::HTTP_11;
    Ok(response.map(|body| body.map_err(io::Error::other).boxed_unsync()))
}

/// Joins the client of a `CONNECT` request to `server`. A break is the client's to report.
async fn splice(request: Request<Incoming>, mut server: Box<dyn Duplex>) {
    const BUFFER: usize = 1 << 16;
    if let Ok(client) = hyper::upgrade::on(request).await {
        let mut client = TokioIo::new(client);
        drop(tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER, BUFFER).await);
    }
}

pub(crate) fn drop_hop_headers(headers: &mut HeaderMap) {
    NOT_PASSED.iter().for_each(|name| drop(headers.remove(name)));
}

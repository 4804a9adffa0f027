//! The proxy's answers, and the passing on of requests that the pin does not cover.

use std::io;
use std::path::Path;

use bytes::Bytes;
use futures_util::TryStreamExt;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderMap, HeaderName};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio_util::io::ReaderStream;

use crate::error::{Context, Result};
use crate::net::{Downloads, Fault};

pub type Response = hyper::Response<UnsyncBoxBody<Bytes, io::Error>>;

/// Those that concern one hop only.
const NOT_PASSED: [HeaderName; 7] = [
    header::CONNECTION,
    header::HOST,
    header::PROXY_AUTHENTICATE,
    header::PROXY_AUTHORIZATION,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
    HeaderName::from_static("keep-alive"),
];

pub fn bytes(content: Vec<u8>) -> Response {
    Response::new(Full::from(content).map_err(|never| match never {}).boxed_unsync())
}

/// apt prints the reason, so it ends up in the step's output.
pub fn refusal(status: StatusCode, reason: &str) -> Response {
    // apt takes an error without a body for a broken connection.
    let mut response = bytes(format!("{reason}\n").into());
    *response.status_mut() = status;
    if let Ok(reason) = ReasonPhrase::try_from(reason.to_owned()) {
        response.extensions_mut().insert(reason);
    }
    response
}

pub async fn file(path: &Path) -> Result<Response> {
    let doing = || format!("cannot read {}", path.display());
    let file = tokio::fs::File::open(path).await.context(doing)?;
    let length = file.metadata().await.context(doing)?.len();
    let chunks = ReaderStream::with_capacity(file, 1 << 18).map_ok(Frame::data);
    let mut response = Response::new(StreamBody::new(chunks).boxed_unsync());
    response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
    Ok(response)
}

pub async fn forward(downloads: &Downloads, request: Request<Incoming>) -> Result<Response, Fault> {
    let onward = downloads.client().await?.get(request.uri().to_string());
    let answer = onward.headers(passed(request.headers())).send().await?;
    let (status, headers) = (answer.status(), passed(answer.headers()));
    let chunks = answer.bytes_stream().map_ok(Frame::data).map_err(io::Error::other);
    let mut response = Response::new(StreamBody::new(chunks).boxed_unsync());
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    Ok(response)
}

/// Joins the client of a `CONNECT` request to `server`. A break is the client's to report.
pub async fn splice(request: Request<Incoming>, mut server: TcpStream) {
    if let Ok(client) = hyper::upgrade::on(request).await {
        drop(tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut server).await);
    }
}

fn passed(headers: &HeaderMap) -> HeaderMap {
    let mut headers = headers.clone();
    NOT_PASSED.iter().for_each(|name| drop(headers.remove(name)));
    headers
}

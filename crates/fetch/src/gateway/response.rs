//! What the guest is sent: the same status, headers and bytes whether they were just recorded or are replayed.

use std::collections::BTreeMap;
use std::io::{self, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::StatusCode;
use hyper::body::Frame;
use hyper::header::{self, HeaderName, HeaderValue};
use tmpl_base::error::{Context, Result};
use tmpl_model::fetches::Answer;
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio_util::io::ReaderStream;

use super::upstream::Arriving;
use crate::net::proxy_server::{self, Response};

const CHUNK: usize = 1 << 18;

pub enum Body {
    Bytes(Bytes),
    /// In the cache, and checked.
    File(PathBuf),
}

/// `range` is a `Range` header, for an answer that has the whole file.
pub async fn whole(answer: &Answer, body: &Body, range: Option<&str>) -> Result<Response> {
    let (mut status, mut headers) = (answer.status, answer.headers.clone());
    let part = range.filter(|_| status == 200).and_then(|range| bytes_of(range, answer.size));
    match &part {
        Some(part) if part.is_empty() => {
            return Ok(with_head(proxy_server::bytes(Vec::new()), 416, &BTreeMap::new()));
        }
        Some(part) => {
            headers.insert(
                "content-range".into(),
                format!("bytes {}-{}/{}", part.start, part.end - 1, answer.size),
            );
            status = 206;
        }
        None => {}
    }
    let part = part.unwrap_or(0..answer.size);
    if answer.size > 0 {
        headers.insert("content-length".into(), (part.end - part.start).to_string());
        headers.insert("etag".into(), format!("\"{}\"", answer.sha256));
    }
    let response = match body {
        Body::Bytes(bytes) => {
            proxy_server::bytes(bytes.get(part.start as usize..part.end as usize).unwrap_or_default().into())
        }
        Body::File(path) => {
            let doing = || format!("cannot read {}", path.display());
            let mut file = tokio::fs::File::open(path).await.context(doing)?;
            file.seek(SeekFrom::Start(part.start)).await.context(doing)?;
            let length = part.end - part.start;
            streamed(ReaderStream::with_capacity(file.take(length), CHUNK.min(length as usize + 1)))
        }
    };
    Ok(with_head(response, status, &headers))
}

/// Follows a body that is still being recorded. Its last byte is held back until it is known to be whole.
pub fn growing(arriving: Arc<Arriving>, on_break: impl Fn() + Send + Sync + 'static) -> Response {
    let mut headers = arriving.headers.clone();
    headers.extend(arriving.length.map(|length| ("content-length".into(), length.to_string())));
    let status = arriving.status;
    let next = |(arriving, sent): (Arc<Arriving>, u64)| async move {
        let mut progress = arriving.progress.clone();
        let known =
            *progress.wait_for(|it| it.is_whole || it.size > sent + 1).await.map_err(io::Error::other)?;
        let mut chunk = vec![0; (known.size - u64::from(!known.is_whole) - sent).min(CHUNK as u64) as usize];
        arriving.file.read_exact_at(&mut chunk, sent)?;
        let sent = sent + chunk.len() as u64;
        Ok((!chunk.is_empty()).then(|| (chunk.into(), (arriving, sent))))
    };
    with_head(
        streamed(stream::try_unfold((arriving, 0), next).inspect_err(move |_| on_break())),
        status,
        &headers,
    )
}

/// It breaks off after its head. A plain `curl` would otherwise save the gateway's words as the file, and exit with 0.
pub fn refusal(status: u16, reason: &str) -> Response {
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    let (mut head, _) = proxy_server::refusal(status, &format!("tmpl: {reason}")).into_parts();
    head.headers.insert(header::CONTENT_LENGTH, 1.into());
    // The pause lets the head go out first.
    let pause = stream::once(tokio::time::sleep(Duration::from_millis(20)));
    Response::from_parts(head, streamed(pause.map(|()| Err(io::Error::other("refused")))).into_body())
}

fn streamed(chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Response {
    Response::new(StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync())
}

/// A lock is the user's file, so what is no status or header there is left out.
fn with_head(mut response: Response, status: u16, headers: &BTreeMap<String, String>) -> Response {
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    let parse = |(name, value)| HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
    response.headers_mut().extend(headers.iter().filter_map(parse));
    response
}

/// `None` for any but a single range, which a server may answer with the whole.
fn bytes_of(range: &str, size: u64) -> Option<Range<u64>> {
    Some(match range.strip_prefix("bytes=")?.split_once('-')? {
        ("", last) => size.saturating_sub(last.parse().ok()?)..size,
        (first, "") => first.parse().ok()?..size,
        (first, last) => first.parse().ok()?..size.min(last.parse::<u64>().ok()?.saturating_add(1)),
    })
}

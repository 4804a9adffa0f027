//! Downloads a file whose hash is known, and goes on from where a transfer broke off.

use std::borrow::Borrow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use reqwest::header::{CONTENT_RANGE, RANGE};
use reqwest::{RequestBuilder, Response, StatusCode};
use tmpl_base::digest::Digest;
use tmpl_base::error::Result;
use tmpl_base::ui::{Transfer, Ui};

use super::retry::{announce, retry};
use super::{FetchError, StallTimeout};

const PAUSE: Duration = Duration::from_millis(100);

/// Where a file comes from, and where its bytes go.
pub(crate) trait Resumable {
    type Output;
    type Error: From<FetchError> + AsRef<FetchError>;
    /// How long the server may stay silent.
    const TIMEOUT: Duration;

    /// Asks for the file from that byte on. An answer that refuses it is an error.
    async fn request(&self, from: u64) -> Result<Response, Self::Error>;
    /// A server that sends more than this is cut off.
    fn limit(&self) -> u64;
    /// For one attempt.
    fn bar(&self, total: Option<u64>) -> Option<impl Borrow<Transfer>>;
    /// How many bytes it has.
    fn size(&self) -> Result<u64>;
    fn append(&self, bytes: &[u8]) -> Result<()>;
    fn clear(&self) -> Result<()>;
    /// The file, if the bytes are the right ones. If not, drops them and gives their hash.
    async fn finish(&self) -> Result<Result<Self::Output, Digest>>;
}

/// How an attempt ended that does not count as a failure.
enum Progress {
    Complete,
    /// It broke off, but further on than any before it.
    Headway,
}

pub fn starting_at(request: RequestBuilder, from: u64) -> RequestBuilder {
    if from > 0 { request.header(RANGE, format!("bytes={from}-")) } else { request }
}

/// `subject` names the file, and is fit to be shown.
pub(crate) async fn download<R: Resumable>(ui: &Ui, subject: &str, file: &R) -> Result<R::Output, R::Error> {
    let size = || file.size().map_err(FetchError::Local);
    let (resumed, furthest, mut restarted) = (AtomicBool::new(false), AtomicU64::new(size()?), false);
    let attempt = || async {
        let Err(error) = fetch_rest(file, &resumed).await else { return Ok(Progress::Complete) };
        let size = size()?;
        if !error.as_ref().is_headway(size.saturating_sub(furthest.fetch_max(size, Relaxed))) {
            return Err(error);
        }
        announce(ui, subject, error.as_ref());
        Ok(Progress::Headway)
    };
    loop {
        match retry(ui, subject, attempt).await? {
            // A poor line that keeps making headway is not given up on.
            Progress::Headway => tokio::time::sleep(PAUSE).await,
            Progress::Complete => match file.finish().await.map_err(FetchError::Local)? {
                Ok(whole) => return Ok(whole),
                // The earlier bytes may be at fault, so the server gets one clean try.
                Err(_) if resumed.load(Relaxed) && !restarted => {
                    restarted = true;
                    furthest.store(0, Relaxed);
                }
                Err(actual) => return Err(FetchError::Mismatch(actual).into()),
            },
        }
    }
}

/// Sets `resumed` to whether earlier bytes were kept.
async fn fetch_rest<R: Resumable>(file: &R, resumed: &AtomicBool) -> Result<(), R::Error> {
    let mut size = file.size().map_err(FetchError::Local)?;
    let response = file.request(size).await?;
    let range = response.headers().get(CONTENT_RANGE).and_then(|value| value.to_str().ok());
    if !range.is_some_and(|range| range.starts_with(&format!("bytes {size}-"))) {
        if size > 0
            && matches!(response.status(), StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE)
        {
            // The file is whole already, or these bytes are not its start. Their hash will tell.
            resumed.store(true, Relaxed);
            return Ok(());
        }
        file.clear().map_err(FetchError::Local)?;
        size = 0;
    }
    resumed.store(size > 0, Relaxed);
    Ok(append_body(file, response, size).await?)
}

async fn append_body<R: Resumable>(
    file: &R,
    mut response: Response,
    mut size: u64,
) -> Result<(), FetchError> {
    let bar = file.bar(response.content_length().map(|rest| rest.saturating_add(size)));
    let mut stall_timeout = StallTimeout::new(R::TIMEOUT);
    loop {
        bar.iter().for_each(|bar| bar.borrow().restart_at(size));
        let chunk = match stall_timeout.chunk(&mut response).await {
            Ok(Some(chunk)) => chunk,
            Err(error) if size < file.limit() => return Err(error),
            // A break after the last byte loses nothing.
            _ => return Ok(()),
        };
        size += chunk.len() as u64;
        if size > file.limit() {
            file.clear()?;
            return Err(FetchError::TooLong);
        }
        file.append(&chunk)?;
    }
}

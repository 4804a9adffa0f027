//! Blobs to and from a registry, in constant memory. A download resumes, and an upload starts over.

use std::cell::RefCell;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::stream;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use reqwest::{Body, Method, RequestBuilder, Response, StatusCode, Url};
use sha2::{Digest as _, Sha256};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::ui::Transfer;
use tmpl_model::pin::Reference;
use tokio::time::Instant;

use super::Client;
use super::errors::{Failure, expect, is_denial};
use super::transport::{Access, TIMEOUT, body};
use crate::net::FetchError;
use crate::net::resume::{self, Resumable, starting_at};
use crate::oci::documents::Descriptor;

/// A configuration may carry the receipt of a template with very many inputs.
const MAX_SMALL: u64 = 64 << 20;
const PIECE: u64 = 256 << 10;

impl Client {
    pub(super) async fn small_blob(&self, repository: &Reference, blob: &Descriptor) -> Result<Vec<u8>> {
        if let Some(bytes) = self.kept(blob.digest.0).await {
            return Ok(bytes);
        }
        if self.downloads.is_offline() {
            return Err(self.downloads.lacks(&format!("the configuration of {repository}"), blob.digest.0));
        }
        let path = format!("blobs/{}", blob.digest);
        let fetch = async || {
            let response = self.send(repository, Access::Pull, Method::GET, &path, Ok).await?;
            let bytes = body(expect(response).await?, blob.size.min(MAX_SMALL)).await?;
            let actual = Digest::of(&bytes);
            if actual == blob.digest.0 { Ok(bytes) } else { Err(FetchError::Mismatch(actual).into()) }
        };
        let bytes = self.insist(&repository.pinned(blob.digest.0), "fetch", fetch).await?;
        self.keep(&bytes).await;
        Ok(bytes)
    }

    /// A nameless file, rewound, that holds exactly the blob.
    pub async fn download(&self, repository: &Reference, blob: &Descriptor) -> Result<File> {
        let outcome = self.try_download(repository, blob, "layer").await?;
        outcome.map_err(|failure| self.explain(&repository.pinned(blob.digest.0), "fetch", failure))
    }

    /// `None` if the repository lacks it or denies it, as some do what they lack. A size that is unknown is `u64::MAX`.
    pub async fn download_if_present(
        &self,
        repository: &Reference,
        blob: &Descriptor,
    ) -> Result<Option<File>> {
        let pinned = repository.pinned(blob.digest.0);
        match self.try_download(repository, blob, "file").await? {
            Ok(file) => Ok(Some(file)),
            Err(failure) if failure.is_denial() || failure.has_status(StatusCode::NOT_FOUND) => Ok(None),
            Err(Failure::FetchError(FetchError::Mismatch(_) | FetchError::TooLong)) => {
                Err(Error::damaged(format!("{pinned} is damaged in the registry")))
            }
            Err(failure) => Err(self.explain(&pinned, "fetch", failure)),
        }
    }

    async fn try_download(
        &self,
        repository: &Reference,
        blob: &Descriptor,
        what: &str,
    ) -> Result<Result<File, Failure>> {
        let size = Some(blob.size).filter(|&size| size < u64::MAX);
        let download = BlobDownload {
            client: self,
            repository,
            blob,
            file: self.home.spool()?,
            bar: self.ui.transfer(format!("{what} {}", blob.digest.0.short()), size),
            hasher: RefCell::default(),
        };
        let pinned = repository.pinned(blob.digest.0);
        let outcome = resume::download(&self.ui, &pinned.to_string(), &download).await;
        Ok(outcome.map(|()| download.file))
    }

    /// Whether the repository has a blob, if need be by taking it from `source` in the same registry.
    pub async fn has(&self, repository: &Reference, blob: &Descriptor, source: Option<&str>) -> Result<bool> {
        let ask = async || {
            let path = format!("blobs/{}", blob.digest);
            let response = self.send(repository, Access::Push, Method::HEAD, &path, Ok).await?;
            // Some deny what they lack. A true denial comes again for the upload, and then in words.
            if response.status() != StatusCode::NOT_FOUND && !is_denial(response.status()) {
                return expect(response).await.map(|_| true);
            }
            let Some(source) = source.filter(|source| *source != repository.repository) else {
                return Ok(false);
            };
            let path = format!("blobs/uploads/?mount={}&from={source}", blob.digest);
            // A registry that will not mount begins an upload instead, or refuses.
            match self.send(repository, Access::Mount(source), Method::POST, &path, empty).await {
                Ok(response) if response.status() == StatusCode::CREATED => return Ok(true),
                Ok(response) => self.cancel(repository, location(&response).ok()).await,
                Err(_) => {}
            }
            Ok(false)
        };
        self.insist(&repository.pinned(blob.digest.0), "write", ask).await
    }

    /// Begins an upload and cancels it, which is the only way to learn whether a push would be taken.
    pub async fn check_push(&self, repository: &Reference) -> Result<()> {
        let place = self.insist(repository, "push to", async || self.begin(repository).await).await?;
        self.cancel(repository, Some(place)).await;
        Ok(())
    }

    async fn begin(&self, repository: &Reference) -> Result<Url, Failure> {
        let begun = self.send(repository, Access::Push, Method::POST, "blobs/uploads/", empty).await?;
        let place = location(&expect(begun).await?)?;
        self.repository(repository, |repository| repository.takes_pushes = true);
        Ok(place)
    }

    /// In one PUT, as containerd does: ECR, GHCR and Google each have their own trouble with chunks.
    pub async fn upload(&self, repository: &Reference, blob: &Descriptor, file: File) -> Result<()> {
        let file = Arc::new(file);
        let bar = self.ui.transfer(format!("layer {}", blob.digest.0.short()), Some(blob.size));
        let attempt = async || {
            let place = self.begin(repository).await?;
            let mut target = place.clone();
            target.query_pairs_mut().append_pair("digest", &blob.digest.to_string());

            let sent = Arc::new(AtomicU64::new(0));
            let fill = |it: RequestBuilder| {
                let it =
                    it.header(CONTENT_TYPE, "application/octet-stream").header(CONTENT_LENGTH, blob.size);
                Ok(it.body(pieces(file.clone(), blob.size, sent.clone())))
            };
            let watch = async {
                let (mut seen, mut since) = (0, Instant::now());
                // A registry may take long to file what it has been sent.
                while since.elapsed() < TIMEOUT * if seen == blob.size { 5 } else { 1 } {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    let now = sent.load(Ordering::Relaxed);
                    if now != seen {
                        (seen, since) = (now, Instant::now());
                        bar.restart_at(now);
                    }
                }
            };
            let put = async {
                expect(
                    self.exchange(
                        repository,
                        Access::Push,
                        Method::PUT,
                        target.as_str(),
                        Duration::MAX,
                        fill,
                    )
                    .await?,
                )
                .await
            };
            let outcome = tokio::select! { outcome = put => outcome, () = watch => Err(FetchError::Stalled(TIMEOUT).into()) };
            match outcome {
                Ok(_) => bar.restart_at(blob.size),
                Err(_) => self.cancel(repository, Some(place)).await,
            }
            outcome.map(drop).map_err(|failure| match failure.has_status(StatusCode::NOT_FOUND) {
                // The registry has dropped the upload, and takes a new one.
                true => FetchError::Cut(self.describe(repository, &failure)).into(),
                false => failure,
            })
        };
        self.insist(&repository.pinned(blob.digest.0), "send", attempt).await
    }

    /// A courtesy that many registries refuse. All of them purge unfinished uploads by themselves.
    async fn cancel(&self, repository: &Reference, upload: Option<Url>) {
        if let Some(upload) = upload {
            let cancel = self.send(repository, Access::Cancel, Method::DELETE, upload.as_str(), Ok);
            _ = tokio::time::timeout(Duration::from_secs(5), cancel).await;
        }
    }
}

/// A blob on its way into a nameless file. It is hashed as it comes.
struct BlobDownload<'a> {
    client: &'a Client,
    repository: &'a Reference,
    blob: &'a Descriptor,
    file: File,
    bar: Transfer,
    hasher: RefCell<Sha256>,
}

impl BlobDownload<'_> {
    fn doing(&self) -> String {
        format!("cannot store a layer in {}", self.client.home.path("").display())
    }
}

impl Resumable for BlobDownload<'_> {
    type Output = ();
    type Error = Failure;
    const TIMEOUT: Duration = TIMEOUT;

    async fn request(&self, from: u64) -> Result<Response, Failure> {
        let (path, range) = (format!("blobs/{}", self.blob.digest), |it| Ok(starting_at(it, from)));
        expect(self.client.send(self.repository, Access::Pull, Method::GET, &path, range).await?).await
    }

    fn limit(&self) -> u64 {
        self.blob.size
    }

    fn bar(&self, _: Option<u64>) -> Option<impl std::borrow::Borrow<Transfer>> {
        Some(&self.bar)
    }

    fn size(&self) -> Result<u64> {
        (&self.file).stream_position().context(|| self.doing())
    }

    fn append(&self, bytes: &[u8]) -> Result<()> {
        self.hasher.borrow_mut().update(bytes);
        (&self.file).write_all(bytes).context(|| self.doing())
    }

    fn clear(&self) -> Result<()> {
        self.hasher.take();
        self.file.set_len(0).and_then(|()| (&self.file).rewind()).context(|| self.doing())
    }

    async fn finish(&self) -> Result<Result<(), Digest>> {
        match Digest::from(self.hasher.take()) {
            actual if actual == self.blob.digest.0 => (&self.file).rewind().map(Ok).context(|| self.doing()),
            actual => self.clear().map(|()| Err(actual)),
        }
    }
}

fn empty(request: RequestBuilder) -> Result<RequestBuilder> {
    Ok(request.header(CONTENT_LENGTH, 0))
}

fn location(response: &Response) -> Result<Url, FetchError> {
    let header = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
    let url = header.and_then(|header| response.url().join(header).ok());
    url.ok_or_else(|| FetchError::Refused("the registry did not say where to upload".into()))
}

/// Reads by position, since an attempt that was given up may still hold the file.
fn pieces(file: Arc<File>, size: u64, sent: Arc<AtomicU64>) -> Body {
    Body::wrap_stream(stream::iter((0..size).step_by(PIECE as usize).map(move |offset| {
        let mut piece = vec![0; PIECE.min(size - offset) as usize];
        file.read_exact_at(&mut piece, offset)?;
        sent.store(offset + piece.len() as u64, Ordering::Relaxed);
        Ok::<_, std::io::Error>(piece)
    })))
}

//! Manifests to and from a registry. Docker Hub counts each GET of one and no HEAD, so a HEAD asks what a tag
//! stands for, and each manifest is fetched once into the cache of downloads.

use std::io::Write;

use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use tmpl_base::digest::{Digest, OciDigest};
use tmpl_base::error::{Error, Result};
use tmpl_model::pin::Reference;

use super::errors::{Failure, expect};
use super::transport::{Access, body};
use super::{Client, Fetched, MAX_MANIFEST, parse};
use crate::net::FetchError;
use crate::oci::documents::{DOCKER_INDEX, DOCKER_MANIFEST, Descriptor, INDEX, MANIFEST, Manifest};

/// What a HEAD tells.
pub(super) enum Head {
    Absent,
    Is(Digest),
    /// It is there, and the registry does not say what it is.
    Unnamed,
    /// The registry has no HEAD, or has a reason that only a GET's body can give.
    Unanswered,
}

impl Client {
    pub async fn existing(&self, reference: &Reference) -> Result<Fetched> {
        if let Some(digest) = reference.digest.filter(|_| self.trusts_cache) {
            match self.kept(digest).await {
                Some(bytes) => return Fetched::of(bytes, reference),
                None if self.downloads.is_offline() => {
                    return Err(self.downloads.lacks(&format!("the manifest of {reference}"), digest));
                }
                None => {}
            }
        }
        self.look_up(reference).await?.seen()?.ok_or_else(|| {
            Error::failed(format!("the registry has no image {reference}")).hint(match reference.digest {
                Some(_) => "it may have been deleted there; `tmpl lock --update` moves a base's pin",
                None => "check its name and tag, and `docker login` if it is private",
            })
        })
    }

    /// Whether a HEAD is enough to learn what a tag stands for.
    pub async fn names_digests(&self, reference: &Reference) -> Result<bool> {
        Ok(matches!(self.insist(reference, "read", async || self.head(reference).await).await?, Head::Is(_)))
    }

    pub async fn put_manifest(&self, reference: &Reference, media_type: &str, bytes: &[u8]) -> Result<()> {
        let path = format!("manifests/{}", reference.version());
        let fill = |it: RequestBuilder| Ok(it.header(CONTENT_TYPE, media_type).body(bytes.to_vec()));
        let put = async || expect(self.send(reference, Access::Push, Method::PUT, &path, fill).await?).await;
        self.insist(reference, "write", put).await?;
        self.repository(reference, |repository| repository.holds = Some(Digest::of(bytes)));
        self.keep(bytes).await;
        Ok(())
    }

    pub async fn delete_manifest(&self, reference: &Reference) -> Result<()> {
        let path = &format!("manifests/{}", reference.version());
        let delete_with = async |access| {
            let response = self.send(reference, access, Method::DELETE, path, Ok).await?;
            if response.status() == StatusCode::NOT_FOUND { Ok(()) } else { expect(response).await.map(drop) }
        };
        // Quay gives no token for `delete`, and Harbor does not say that it wants one.
        let delete = async || match delete_with(Access::Push).await {
            Err(failure) if failure.is_denial() => delete_with(Access::Delete).await,
            outcome => outcome,
        };
        self.insist(reference, "delete", delete).await
    }

    pub(super) async fn head(&self, reference: &Reference) -> Result<Head, Failure> {
        let response = self.ask_for(reference, Method::HEAD).await?;
        let response = match response.status().as_u16() {
            404 => return Ok(Head::Absent),
            400 | 405 | 412 | 501 => return Ok(Head::Unanswered),
            _ => expect(response).await?,
        };
        let named = response.headers().get("docker-content-digest").and_then(|it| it.to_str().ok());
        let digest =
            reference.digest.or(named.and_then(|it| Some(OciDigest::try_from(it.to_owned()).ok()?.0)));
        self.repository(reference, |repository| repository.holds = digest.or(repository.holds));
        Ok(digest.map_or(Head::Unnamed, Head::Is))
    }

    /// From the cache, if the registry says that it has those very bytes.
    pub(super) async fn current(&self, reference: &Reference) -> Result<Option<Vec<u8>>, Failure> {
        match self.head(reference).await? {
            Head::Absent => Ok(None),
            Head::Is(digest) if let Some(bytes) = self.kept(digest).await => Ok(Some(bytes)),
            _ => self.get(reference).await,
        }
    }

    pub(super) async fn get(&self, reference: &Reference) -> Result<Option<Vec<u8>>, Failure> {
        let response = self.ask_for(reference, Method::GET).await?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let bytes = body(expect(response).await?, MAX_MANIFEST).await?;
        let actual = Digest::of(&bytes);
        if reference.digest.is_some_and(|wanted| wanted != actual) {
            return Err(FetchError::Mismatch(actual).into());
        }
        self.repository(reference, |repository| repository.holds = Some(actual));
        self.keep(&bytes).await;
        Ok(Some(bytes))
    }

    async fn ask_for(&self, reference: &Reference, method: Method) -> Result<Response, Failure> {
        let path = format!("manifests/{}", reference.version());
        let accepted = [INDEX, MANIFEST, DOCKER_INDEX, DOCKER_MANIFEST].join(", ");
        let response =
            self.send(reference, Access::Pull, method, &path, |it| Ok(it.header(ACCEPT, &accepted))).await?;
        let left = response.headers().get("ratelimit-remaining").and_then(|it| it.to_str().ok());
        let left = left.and_then(|it| it.split(';').next()?.trim().parse().ok());
        self.host(reference, |host| host.pulls_left = left.or(host.pulls_left));
        Ok(response)
    }

    /// How many more manifests the registry last said that it would serve.
    pub fn pulls_left(&self, reference: &Reference) -> Option<u64> {
        self.host(reference, |host| host.pulls_left)
    }

    /// The cache only spares requests: `resolve` must answer in a home that cannot be used.
    pub(super) async fn kept(&self, digest: Digest) -> Option<Vec<u8>> {
        std::fs::read(self.downloads.cached(digest).await.ok()??).ok()
    }

    pub(super) async fn keep(&self, bytes: &[u8]) {
        let (digest, bytes) = (Digest::of(bytes), bytes.to_vec());
        let kept = self.downloads.derive("a manifest", digest, move |file| file.write_all(&bytes));
        if let Err(error) = kept.await {
            self.ui.detail(format!("  {error}"));
        }
    }
}

impl Fetched {
    pub(super) fn of(bytes: Vec<u8>, reference: &Reference) -> Result<Self> {
        let manifest: Manifest = parse(&bytes, reference)?;
        if manifest.config.is_none() && manifest.manifests.is_empty() {
            return Err(Error::failed(format!(
                "{reference} is neither an OCI image nor one of Docker's schema 2"
            ))
            .hint("if it is an old image, convert it with `skopeo copy --format oci`"));
        }
        let kind = if manifest.config.is_some() { MANIFEST } else { INDEX };
        Ok(Self { descriptor: Descriptor::of(kind, &bytes), manifest, bytes })
    }
}

//! A registry, spoken to with no daemon. What may pass is tried again, and what comes is held to its digest.

mod auth;
mod blobs;
mod credentials;
mod index;
mod transport;

use std::cell::RefCell;
use std::collections::HashMap;

use reqwest::header::{ACCEPT, CONTENT_TYPE, LINK};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Reference;
use super::config::ConfigFile;
use super::documents::{DOCKER_INDEX, DOCKER_MANIFEST, Descriptor, INDEX, MANIFEST, Manifest};
use super::reference::HUB;
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::home::Home;
use crate::net::Fault;
use crate::target::Arch;
use crate::ui::Ui;
pub use index::other_platform;
use transport::{Access, Host, Http, body, expect};

/// What registries themselves accept.
const MAX_MANIFEST: u64 = 4 << 20;
const MAX_TAG_PAGES: usize = 1000;

pub struct Client {
    home: Home,
    ui: Ui,
    http: Http,
    hosts: RefCell<HashMap<String, Host>>,
}

/// A manifest or an index, with the digest of the bytes that it came as.
pub struct Fetched {
    pub descriptor: Descriptor,
    pub manifest: Manifest,
}

/// One architecture's image.
pub struct Image {
    pub config: ConfigFile,
    pub config_bytes: Vec<u8>,
    /// Lowest first, each with the digest of its plain tar.
    pub layers: Vec<(Descriptor, Digest)>,
}

impl Client {
    /// Costs nothing until the first request.
    pub fn new(home: &Home, ui: &Ui) -> Self {
        Self { home: home.clone(), ui: ui.clone(), http: Http::default(), hosts: RefCell::default() }
    }

    pub async fn existing(&self, reference: &Reference) -> Result<Fetched> {
        self.manifest(reference).await?.ok_or_else(|| {
            Error::failed(format!("the registry has no image {reference}")).hint(match reference.digest {
                Some(_) => "it may have been deleted there; `tmpl lock --update` moves a base's pin",
                None => "check its name and tag, and `docker login` if it is private",
            })
        })
    }

    pub async fn manifest(&self, reference: &Reference) -> Result<Option<Fetched>> {
        let path = format!("manifests/{}", reference.version());
        let accepted = [INDEX, MANIFEST, DOCKER_INDEX, DOCKER_MANIFEST].join(", ");
        let fetch = async || {
            let response = self
                .send(reference, Access::Pull, Method::GET, &path, |it| Ok(it.header(ACCEPT, &accepted)))
                .await?;
            if response.status() == StatusCode::NOT_FOUND {
                return Ok(None);
            }
            let bytes = body(expect(response).await?, MAX_MANIFEST).await?;
            match Digest::of(&bytes) {
                actual if reference.digest.is_some_and(|wanted| wanted != actual) => {
                    Err(Fault::Mismatch(actual))
                }
                _ => Ok(Some(bytes)),
            }
        };
        let Some(bytes) = self.insist(reference, "read", fetch).await? else { return Ok(None) };
        let manifest: Manifest = parse(&bytes, reference)?;
        if manifest.config.is_none() && manifest.manifests.is_empty() {
            return Err(Error::failed(format!(
                "{reference} is neither an OCI image nor one of Docker's schema 2"
            ))
            .hint("if it is an old image, convert it with `skopeo copy --format oci`"));
        }
        let kind = if manifest.config.is_some() { MANIFEST } else { INDEX };
        Ok(Some(Fetched { descriptor: Descriptor::of(kind, &bytes), manifest }))
    }

    pub async fn has_image(&self, reference: &Reference) -> Result<bool> {
        let path = format!("manifests/{}", reference.version());
        let accepted = [INDEX, MANIFEST, DOCKER_INDEX, DOCKER_MANIFEST].join(", ");
        let ask = async || {
            let fill = |it: reqwest::RequestBuilder| Ok(it.header(ACCEPT, &accepted));
            let response = self.send(reference, Access::Pull, Method::GET, &path, fill).await?;
            match response.status() {
                StatusCode::NOT_FOUND => Ok(false),
                // Docker Hub's answer for a repository that does not exist.
                StatusCode::UNAUTHORIZED if reference.host == HUB => Ok(false),
                _ => expect(response).await.map(|_| true),
            }
        };
        self.insist(reference, "read", ask).await
    }

    pub async fn image(&self, reference: &Reference, arch: Arch) -> Result<Image> {
        let top = self.existing(reference).await?;
        self.choose(reference, &top.manifest, arch)
            .await?
            .map_err(|has| other_platform(reference, arch, &has))
    }

    pub async fn put_manifest(&self, reference: &Reference, media_type: &str, bytes: &[u8]) -> Result<()> {
        let path = format!("manifests/{}", reference.version());
        let fill = |it: reqwest::RequestBuilder| Ok(it.header(CONTENT_TYPE, media_type).body(bytes.to_vec()));
        let put = async || expect(self.send(reference, Access::Push, Method::PUT, &path, fill).await?).await;
        self.insist(reference, "write", put).await.map(drop)
    }

    /// A manifest's very bytes, to be put under another tag.
    pub async fn manifest_bytes(&self, reference: &Reference, manifest: &Descriptor) -> Result<Vec<u8>> {
        self.small(reference, "manifests", manifest).await
    }

    /// A repository that does not exist has none.
    pub async fn tags(&self, repository: &Reference) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Page {
            tags: Option<Vec<String>>,
        }

        let (mut tags, mut next) = (Vec::new(), "tags/list".to_owned());
        for _ in 0..MAX_TAG_PAGES {
            let fetch = async || {
                let response = self.send(repository, Access::Pull, Method::GET, &next, Ok).await?;
                if response.status() == StatusCode::NOT_FOUND {
                    return Ok((b"{}".to_vec(), None));
                }
                let link = response.headers().get(LINK).and_then(|link| link.to_str().ok());
                let link = link.and_then(|link| Some(link.split_once('<')?.1.split_once('>')?.0.to_owned()));
                Ok((body(expect(response).await?, MAX_MANIFEST * 8).await?, link))
            };
            let (bytes, link) = self.insist(repository, "list", fetch).await?;
            tags.extend(parse::<Page>(&bytes, repository)?.tags.unwrap_or_default());
            match link {
                Some(link) => next = link,
                None => return Ok(tags),
            }
        }
        Err(unreadable(repository, format!("its tags pass the limit of {MAX_TAG_PAGES} pages")))
    }
}

fn parse<T: DeserializeOwned>(bytes: &[u8], reference: &Reference) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|error| unreadable(reference, error))
}

fn unreadable(reference: &Reference, why: impl std::fmt::Display) -> Error {
    Error::failed(format!("what the registry says of {reference} cannot be read: {why}"))
        .hint("check that this is a container image in an OCI registry")
}

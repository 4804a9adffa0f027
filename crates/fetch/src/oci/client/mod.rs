//! A registry, spoken to with no daemon. What may pass is tried again, and what comes is held to its digest.

mod auth;
mod blobs;
mod credentials;
mod errors;
mod index;
mod manifests;
mod missing_or_denied;
mod transport;

use std::cell::RefCell;
use std::collections::HashMap;

use reqwest::header::LINK;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Error, Result};
use tmpl_base::home::Home;
use tmpl_base::target::Arch;
use tmpl_base::ui::Ui;
use tmpl_model::pin::Reference;

use super::config::ConfigFile;
use super::documents::{Descriptor, Manifest};
use crate::net::Downloads;
use errors::{Failure, expect};
use transport::{Access, Host, Http, body};

pub use index::other_platform;
pub use missing_or_denied::Lookup;

/// What registries themselves accept.
const MAX_MANIFEST: u64 = 4 << 20;
const MAX_TAG_PAGES: usize = 1000;

pub struct Client {
    home: Home,
    ui: Ui,
    http: Http,
    downloads: Downloads,
    hosts: RefCell<HashMap<String, Host>>,
    /// A manifest that is asked for by its digest is taken from the cache, whether or not the registry still has it.
    trusts_cache: bool,
}

/// A manifest or an index, with the bytes that it came as.
pub struct Fetched {
    pub descriptor: Descriptor,
    pub manifest: Manifest,
    pub bytes: Vec<u8>,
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
        let (http, hosts, trusts_cache) = Default::default();
        Self {
            home: home.clone(),
            ui: ui.clone(),
            http,
            downloads: Downloads::new(home, ui),
            hosts,
            trusts_cache,
        }
    }

    /// For images that a lock pins, which must outlive their registry.
    pub(super) fn for_bases(home: &Home, ui: &Ui, downloads: &Downloads) -> Self {
        Self { downloads: downloads.clone(), trusts_cache: true, ..Self::new(home, ui) }
    }

    pub(crate) fn downloads(&self) -> &Downloads {
        &self.downloads
    }

    pub async fn image(&self, reference: &Reference, arch: Arch) -> Result<Image> {
        let top = self.existing(reference).await?;
        self.choose(reference, &top.manifest, arch)
            .await?
            .map_err(|has| other_platform(reference, arch, &has))
    }

    /// A repository that does not exist has none.
    pub async fn tags(&self, repository: &Reference) -> Result<Vec<String>> {
        self.list(repository).await?.map_err(|denial| self.explain(repository, "list", denial))
    }

    /// The tags, or how the registry denied them.
    async fn list(&self, repository: &Reference) -> Result<Result<Vec<String>, Failure>> {
        #[derive(Deserialize)]
        struct Page {
            /// Nexus lists nulls.
            tags: Option<Vec<Option<String>>>,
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
            let (bytes, link) = match self.retry(repository, fetch).await {
                Ok(page) => page,
                Err(failure) if failure.is_denial() => return Ok(Err(failure)),
                Err(failure) => return Err(self.explain(repository, "list", failure)),
            };
            tags.extend(parse::<Page>(&bytes, repository)?.tags.into_iter().flatten().flatten());
            match link {
                Some(link) => next = link,
                None => return Ok(Ok(tags)),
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

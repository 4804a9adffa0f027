//! Finds, names and loads images, on each of the stores that a daemon may have.
//!
//! The containerd store answers from many reads and with no lock. A filter by label reads every image of the
//! daemon, and each image in an answer costs a walk through all of its layers. So images are found by name, and no
//! more of them than are needed. An answer fails if an image goes while it is made, and is then asked for again.

use std::fs::File;
use std::io::Seek;

use bollard::Docker;
use bollard::errors::Error as Fault;
use bollard::models::ImageSummary;
use bollard::query_parameters::{ImportImageOptions, ListImagesOptions, RemoveImageOptions, TagImageOptions};
use futures_util::TryStreamExt;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tmpl_base::error::{Context, Error, Result, with_cleanup};

use super::Daemon;
use super::engine::chunks;
use super::errors::{if_found, is_containerd_race, settled, status};

const LOAD_TRIES: usize = 10;

impl Daemon {
    /// The images with a name that matches one of these globs. Each may come with only the tags that match.
    pub(super) async fn images_matching(&self, patterns: Vec<String>) -> Result<Vec<ImageSummary>> {
        self.list("reference", patterns).await
    }

    /// Those of them that are the project's.
    pub(super) async fn own_images(&self, patterns: Vec<String>) -> Result<Vec<ImageSummary>> {
        let mut images = self.images_matching(patterns).await?;
        images.retain(|image| self.names.owns(&image.labels));
        Ok(images)
    }

    /// The project's images that have this label, whatever their names. It is slow on the containerd store.
    pub(super) async fn images_labelled(&self, label: &str) -> Result<Vec<ImageSummary>> {
        let mut images = self.list("label", vec![label.to_owned()]).await?;
        images.retain(|image| self.names.owns(&image.labels));
        Ok(images)
    }

    /// For a parameter that bollard lacks.
    fn with_parameter(&self, name: &str, value: &Value) -> Docker {
        let query = format!("{name}={}", utf8_percent_encode(&value.to_string(), NON_ALPHANUMERIC));
        let prefix = self.engine.prefix().to_owned();
        self.engine.api.clone().with_request_modifier(move |mut request| {
            let mut parts = request.uri().clone().into_parts();
            parts.path_and_query = format!("{prefix}{}?{query}", request.uri().path()).parse().ok();
            if let Ok(uri) = parts.try_into() {
                *request.uri_mut() = uri;
            }
            request
        })
    }

    async fn list(&self, filter: &str, values: Vec<String>) -> Result<Vec<ImageSummary>> {
        // A set, as the `docker` command sends it. Podman 4 joins the values of a list into one, and finds nothing.
        let values = Value::from_iter(values.into_iter().map(|value| (value, true)));
        let api = self.with_parameter("filters", &json!({ filter: values }));
        let listing = settled(|| api.list_images(None::<ListImagesOptions>)).await;
        let mut images = listing.map_err(self.engine.cannot("list its images"))?;
        // Podman lists an image once for each of its tags.
        images.sort_by(|a, b| a.id.cmp(&b.id));
        images.dedup_by(|later, first| {
            let same = later.id == first.id;
            if same {
                later.repo_tags.retain(|tag| !first.repo_tags.contains(tag));
                first.repo_tags.append(&mut later.repo_tags);
            }
            same
        });
        Ok(images)
    }

    /// The id of the image that has this name.
    pub(super) async fn behind(&self, name: &str) -> Result<Option<String>> {
        // On the containerd store, a history takes under half the time of an inspection. An image need not have one.
        let top = self.engine.api.image_history(name).await.ok().and_then(|all| all.into_iter().next());
        match top.filter(|top| top.id.starts_with("sha256:") && top.tags.iter().any(|tag| tag == name)) {
            Some(top) => Ok(Some(top.id)),
            None => Ok(self.engine.image(name).await?.and_then(|image| image.id)),
        }
    }

    pub(super) async fn has_image(&self, id: &str, on_containerd: bool) -> Result<bool> {
        // Asked for a platform that no image has, that store tells before it looks at any layer: in a tenth of the time.
        if on_containerd {
            let api = self.with_parameter("platform", &json!({ "os": "none", "architecture": "none" }));
            if api.image_history(id).await.is_err_and(|fault| fault.to_string().contains("was found but")) {
                return Ok(true);
            }
        }
        Ok(self.engine.image(id).await?.is_some())
    }

    pub(super) async fn id_of(&self, name: &str) -> Result<String> {
        let id = self.engine.image(name).await?.and_then(|image| image.id);
        id.ok_or_else(|| Error::failed(format!("Docker no longer has the image {name}")).hint("build again"))
    }

    /// All of them, and none if the image is gone.
    pub(super) async fn tags_of(&self, image: &str) -> Result<Vec<String>> {
        Ok(self.engine.image(image).await?.and_then(|image| image.repo_tags).unwrap_or_default())
    }

    pub(super) async fn tag(&self, image: &str, repository: &str, tag: &str) -> Result<()> {
        let options = TagImageOptions { repo: Some(repository.to_owned()), tag: Some(tag.to_owned()) };
        let tagged = settled(|| self.engine.api.tag_image(image, Some(options.clone()))).await;
        tagged.map_err(self.engine.cannot(format!("tag {repository}:{tag}")))
    }

    /// Removes a tag, and with its last tag the image. Returns `false` if a container needs it.
    pub(super) async fn untag(&self, name: &str) -> Result<bool> {
        let removed = settled(|| self.engine.api.remove_image(name, None::<RemoveImageOptions>, None)).await;
        match if_found(removed) {
            Err(fault) if status(&fault) == Some(409) => Ok(false),
            removed => removed.map(|_| true).map_err(self.engine.cannot(format!("remove {name}"))),
        }
    }

    /// As `docker load`, of an image that is never run. Returns what the daemon said.
    ///
    /// The containerd store swaps a layer for a compressed copy if it has one, and takes no lease on that. When the
    /// copy is collected meanwhile, the load fails, or succeeds with an image that lacks the layer.
    pub(super) async fn send(&self, mut archive: File, name: &str, what: &str) -> Result<String> {
        for _ in 0..LOAD_TRIES {
            let rewound = archive.rewind().and_then(|()| archive.try_clone());
            let body = bollard::body_try_stream(chunks(rewound.context(|| format!("cannot read {what}"))?));
            let options = ImportImageOptions { quiet: true, ..Default::default() };
            let progress = self.engine.patient().import_image(options, body, None);
            match progress.map_ok(|line| line.stream.unwrap_or_default()).try_collect::<String>().await {
                Err(Fault::DockerStreamError { error }) if is_containerd_race(&error) => {}
                Ok(said) if is_containerd_race(&said) || self.lacks_content(name).await? => {
                    self.untag(name).await?;
                }
                said => return said.map_err(self.engine.cannot(format!("load {what}"))),
            }
        }
        Err(Error::failed(format!("Docker lost a layer of {what} each time that it was loaded"))
            .hint("try again while no other program removes images"))
    }

    /// The containerd store lists such an image with no labels, and with its bare id for a digest.
    async fn lacks_content(&self, name: &str) -> Result<bool> {
        if !self.engine.facts().await?.has_containerd_store() {
            return Ok(false);
        }
        let images = self.images_matching(vec![name.to_owned()]).await?;
        Ok(images.iter().any(|image| image.labels.is_empty() && image.repo_digests.contains(&image.id)))
    }

    /// As `docker load`, of the image `name`.
    pub(super) async fn load(&self, archive: File, name: &str, what: &str) -> Result<()> {
        // The containerd store keeps an image that it cannot unpack, and calls that a success.
        let said = self.send(archive, name, what).await?;
        let Some(line) = said.lines().find(|line| line.starts_with("Error unpacking")) else { return Ok(()) };
        let fault = Fault::DockerStreamError { error: line.to_owned() };
        with_cleanup(Err(self.engine.cannot(format!("load {what}"))(fault)), self.untag(name).await.map(drop))
    }
}

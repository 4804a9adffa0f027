//! Copies of images without their `ONBUILD` triggers. tmpl writes those into the Dockerfile, where their paths
//! and images can be changed like any others, so the builder must not run them too.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use serde_json::{Value, json};
use tar::{Builder, EntryType};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result};
use tmpl_fetch::oci::blob::in_background;
use tmpl_model::pin::OciPin;

use crate::docker::Daemon;
use crate::docker::archive_api::header;

/// What names an image in an archive of `docker save`.
const INDEXES: [&str; 4] = ["manifest.json", "repositories", "index.json", "oci-layout"];

impl Daemon {
    /// `inspected` is what the daemon says of them. Podman says nothing, and runs them all the same.
    pub(super) async fn triggers(&self, image: &str, inspected: Option<Vec<String>>) -> Result<Vec<String>> {
        if !self.engine.facts().await?.podman {
            return Ok(inspected.unwrap_or_default());
        }
        let (_, mut config) =
            documents(&self.saved(image).await?).context(|| "cannot read Podman's image")?;
        Ok(take(&mut config))
    }

    /// A lock from tmpl 0.1 has none.
    pub(super) fn confirm_triggers(&self, pin: &OciPin, triggers: &[String]) -> Result<()> {
        if pin.triggers(self.context.arch) == triggers {
            return Ok(());
        }
        Err(Error::usage(format!("its lock does not hold the ONBUILD triggers that {} has", pin.reference))
            .hint("run `tmpl lock --update`"))
    }

    pub(super) async fn copy_without_triggers(&self, image: &str, name: &str) -> Result<()> {
        let (saved, spool, its_name) =
            (self.saved(image).await?, self.context.home.spool()?, name.to_owned());
        let copy = move || remove(&saved, &its_name, spool).context(|| "cannot copy Docker's image");
        self.load(in_background(copy).await?, name, "the image").await
    }

    async fn saved(&self, image: &str) -> Result<File> {
        let saved = self.context.home.spool()?;
        self.engine.save(image, self.engine.patient().export_image(image), &saved, u64::MAX).await?;
        Ok(saved)
    }
}

/// Takes them out of an image's configuration, and returns them.
pub fn take(config: &mut Value) -> Vec<String> {
    let triggers = config.pointer_mut("/config/OnBuild").map(Value::take);
    triggers
        .iter()
        .filter_map(Value::as_array)
        .flatten()
        .filter_map(Value::as_str)
        .map(String::from)
        .collect()
}

/// From an archive of `docker save`, one for `docker load` that calls the copy `name`.
fn remove(mut saved: &File, name: &str, spool: File) -> io::Result<File> {
    let (manifest, mut config) = documents(saved)?;
    take(&mut config);
    // Named for its bytes, as the archive's other files are: see `LoadArchive`.
    let config = config.to_string();
    let path = format!("{}.json", Digest::of(&config));
    let manifest = json!([{ "Config": path, "RepoTags": [name], "Layers": manifest[0]["Layers"] }]);

    let mut copy = Builder::new(spool);
    for listed in tmpl_archive::list(saved, 0) {
        let (entry, range) = listed?;
        if !INDEXES.iter().any(|index| entry.name == index.as_bytes()) {
            saved.seek(SeekFrom::Start(range.start))?;
            io::copy(&mut saved.take(range.end - range.start), copy.get_mut())?;
        }
    }
    for (path, text) in [(path.as_str(), config), ("manifest.json", manifest.to_string())] {
        copy.append_data(&mut header(EntryType::Regular, 0o644, text.len() as u64), path, text.as_bytes())?;
    }
    copy.into_inner()
}

/// The manifest and the configuration.
fn documents(saved: &File) -> io::Result<(Value, Value)> {
    let manifest = read(saved, "manifest.json")?;
    let config = read(saved, manifest[0]["Config"].as_str().unwrap_or_default())?;
    Ok((manifest, config))
}

fn read(saved: &File, path: &str) -> io::Result<Value> {
    for listed in tmpl_archive::list(saved, 0) {
        let (entry, _) = listed?;
        if entry.name == path.as_bytes() {
            return Ok(serde_json::from_reader(io::BufReader::new(entry.stored(saved)))?);
        }
    }
    Err(io::Error::other(format!("it lacks {path}")))
}

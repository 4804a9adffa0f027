//! Notices an image whose files have changed in the daemon's store, as it leaves, and removes it, so that
//! the next build makes it again.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind};
use std::os::unix::fs::FileExt;

use bollard::query_parameters::RemoveImageOptions;
use serde_json::Value;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result, unless_damaged, with_cleanup};
use tmpl_fetch::oci::blob::in_background;

use super::Slice;
use crate::docker::errors::if_found;
use crate::docker::{Daemon, labels};

/// Where the storage drivers keep a layer's files.
const LAYER_FOLDERS: [&str; 3] = ["/diff/", "/merged/", "/vfs/dir/"];

impl Daemon {
    /// The image's layers as plain tars, lowest first.
    pub(super) async fn layers_to_ship(&self, image: &str) -> Result<Vec<Slice>> {
        match self.whole_layers(image).await {
            Err(error) if error.is_lost() => {
                let error = error
                    .detail("the builds that stand on it have been dropped")
                    .hint("run `tmpl build` to make them again")
                    .hint(
                        "if this comes back, another project's image shares the layer: remove that one too",
                    );
                with_cleanup(Err(error), self.remove_damaged(image).await)
            }
            layers => layers,
        }
    }

    async fn whole_layers(&self, image: &str) -> Result<Vec<Slice>> {
        let diff_ids = self.diff_ids(image).await?;
        let damaged = format!("the files of a layer of the image {image} have changed since it was made");
        // The daemon checks each file, or with containerd each blob, as it reads it.
        let saved = self.save(image).await.map_err(|error| match error.to_string() {
            said if tells_of_damage(&said) => Error::damaged(&damaged).detail(said),
            _ => error,
        })?;
        let mut layers = Vec::new();
        for (slice, diff_id) in saved.layers.into_iter().zip(diff_ids) {
            let spool = self.context.home.spool()?;
            let checked = move || checked(slice.plain(spool), diff_id).context(|| "cannot unpack a layer");
            layers.push(in_background(checked).await?.ok_or_else(|| Error::damaged(&damaged))?);
        }
        Ok(layers)
    }

    /// The daemon does not say which layer it is, so each image that may have it is read.
    async fn remove_damaged(&self, image: &str) -> Result<()> {
        let (ours, mut related) = (self.diff_ids(image).await?, Vec::new());
        for other in self.images_labelled(labels::NOTES).await? {
            let diff_ids = self.diff_ids(&other.id).await?;
            related.extend((diff_ids.first() == ours.first()).then_some((diff_ids, other)));
        }
        related.sort_by_key(|(diff_ids, _)| diff_ids.len());
        let mut damaged: Vec<(Vec<Digest>, Vec<String>)> = Vec::new();
        for (diff_ids, other) in related {
            let is_known = diff_ids == ours || damaged.iter().any(|(lower, _)| diff_ids.starts_with(lower));
            if is_known || unless_damaged(self.whole_layers(&other.id).await)?.is_none() {
                damaged.push((diff_ids, other.repo_tags));
            }
        }
        // By force, since a fork may be running on one. It then loses only its tags.
        for tag in damaged.iter().rev().flat_map(|(_, tags)| tags).filter(|tag| !tag.starts_with('<')) {
            let options = RemoveImageOptions { force: true, ..Default::default() };
            let removed = if_found(self.engine.api.remove_image(tag, Some(options), None).await);
            removed.map_err(self.engine.cannot(format!("remove {tag}")))?;
        }
        self.remove_stray_notes().await
    }
}

/// A daemon that fails once it has begun to send an archive ends that with its error.
pub(super) fn last_words(archive: &File) -> io::Result<Option<String>> {
    let size = archive.metadata()?.len();
    let mut end = vec![0; size.min(4096) as usize];
    archive.read_exact_at(&mut end, size.saturating_sub(4096))?;
    let start = memchr::memmem::rfind(&end, br#"{"errorDetail""#);
    let said = start.and_then(|start| serde_json::from_slice::<Value>(&end[start..]).ok());
    Ok(said.and_then(|said| said["errorDetail"]["message"].as_str().map(String::from)))
}

fn tells_of_damage(said: &str) -> bool {
    said.contains("file integrity checksum failed")
        || said.contains("unexpected digest")
        || (said.contains("no such file") && LAYER_FOLDERS.iter().any(|folder| said.contains(folder)))
}

/// `None` if the tar is not the one that was stored.
fn checked(tar: io::Result<Slice>, diff_id: Digest) -> io::Result<Option<Slice>> {
    let tar = match tar {
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::InvalidData) => {
            return Ok(None);
        }
        tar => tar?,
    };
    let (digest, _) = Digest::of_reader(BufReader::with_capacity(1 << 18, tar.clone()))?;
    Ok((digest == diff_id).then_some(tar))
}

//! A build to a registry and back. Its overlays hold what later steps removed, so what travels is the disk as its
//! guest sees it, cut into stripes by offset. Builds share the stripes that are alike.
//!
//! A stored format: the first layer has `DESCRIPTION` and the kernel. Each of the others is a stripe, with a file
//! `disk/OFFSET` for each of its cells that is not all zeros.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tmpl_archive::{read_file, refused_in_layer};
use tmpl_backend::{IncomingLayer, OutgoingLayer};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result, with_cleanup};
use tmpl_base::home::Home;
use tmpl_base::json::{read_versioned, to_json};
use tmpl_fetch::oci::blob::in_background;
use tmpl_fetch::oci::layer::scan;
use tmpl_linux::store::LayerStore;
use tmpl_model::receipt::{LayerNotes, SnapshotId};

use super::disks::{self, BASE, STAGED};
use super::guest_protocol::Partitions;
use super::kernel::{self, IMAGE, Kernel, MODULES};
use super::{Store, flatten};

const FORMAT: u32 = 1;
const DESCRIPTION: &str = "machine.json";
const CELL: u64 = 256 << 10;
/// One of ext4's block groups. It is doubled until there are few enough.
const STRIPE: u64 = 128 << 20;
const MAX_STRIPES: usize = 100;
const DOWNLOADS: usize = 3;

#[derive(Serialize, Deserialize)]
struct Description {
    format: u32,
    disk_bytes: u64,
    partitions: Partitions,
    kernel_stamp: String,
}

#[derive(Clone)]
enum Content {
    Files(Vec<(&'static str, Vec<u8>)>),
    /// The offsets of cells in a raw disk.
    Stripe(Arc<File>, Vec<u64>),
}

struct Part {
    home: Home,
    content: Content,
}

impl Store {
    pub(super) async fn outgoing(&self, top: &SnapshotId) -> Result<Vec<Box<dyn OutgoingLayer>>> {
        let work_folder = self.work_folder()?;
        let contents = self.contents(top, &work_folder.path).await;
        let part = |content| Box::new(Part { home: self.context.home.clone(), content }) as _;
        Ok(with_cleanup(contents, self.clear(work_folder).await)?.into_iter().map(part).collect())
    }

    async fn contents(&self, top: &SnapshotId, folder: &Path) -> Result<Vec<Content>> {
        let (boot_disks, doing) = (self.boot_disks(top)?, || "cannot read the build's disk");
        let disk = Arc::new(flatten::into_raw(&boot_disks, folder).await?);
        let description = Description {
            format: FORMAT,
            disk_bytes: disk.metadata().context(doing)?.len(),
            partitions: boot_disks.description.partitions,
            kernel_stamp: boot_disks.description.stamp,
        };
        let mut files = vec![(DESCRIPTION, to_json(&description)?)];
        for name in [IMAGE, MODULES] {
            files.push((name, fs::read(folder.join(&boot_disks.kernel).join(name)).context(doing)?));
        }
        let copy = disk.try_clone().context(doing)?;
        let cells = in_background(move || written_cells(copy).context(doing)).await?;
        let stripes = stripes(&cells).into_iter().map(|cells| Content::Stripe(disk.clone(), cells.to_vec()));
        Ok([Content::Files(files)].into_iter().chain(stripes).collect())
    }

    /// The build becomes one base, under an empty overlay.
    pub(super) async fn take_in(&self, layers: &[Box<dyn IncomingLayer + '_>]) -> Result<SnapshotId> {
        // Not the key of a step: all projects share that cache, and only one has chosen to trust this registry.
        let ids = layers.iter().map(|layer| layer.diff_id().to_string());
        let key = Digest::of_fields(["adopted".to_owned()].into_iter().chain(ids));
        if let Some(layer) = self.find_whole(None, &key).await? {
            return Ok(layer.snapshot);
        }
        let work_folder = self.work_folder()?;
        let added = async {
            assemble(&work_folder.path, layers).await?;
            self.commit(&work_folder.path.join(STAGED), None, Some(key), &LayerNotes::default()).await
        };
        with_cleanup(added.await, self.clear(work_folder).await)
    }
}

fn written_cells(disk: File) -> io::Result<Vec<u64>> {
    let (mut disk, mut cell, mut offsets, mut offset) = (read_file(disk)?, Vec::new(), Vec::new(), 0);
    let zeros = vec![0; CELL as usize];
    loop {
        let hole = disk.hole() / CELL * CELL;
        disk.skip(hole);
        cell.clear();
        if disk.by_ref().take(CELL).read_to_end(&mut cell)? == 0 {
            return Ok(offsets);
        }
        offsets.extend((!zeros.starts_with(&cell)).then_some(offset + hole));
        offset += hole + CELL;
    }
}

fn stripes(cells: &[u64]) -> Vec<&[u64]> {
    let mut bytes = STRIPE;
    loop {
        let stripes: Vec<_> = cells.chunk_by(|a, b| a / bytes == b / bytes).collect();
        if stripes.len() <= MAX_STRIPES {
            return stripes;
        }
        bytes *= 2;
    }
}

impl Content {
    fn write(&self, out: &File) -> io::Result<()> {
        let mut tar = tar::Builder::new(BufWriter::new(out));
        let mut add = |name: &str, bytes: &[u8]| {
            let mut header = tar::Header::new_ustar();
            header.set_mode(0o644);
            header.set_uid(0);
            header.set_gid(0);
            header.set_size(bytes.len() as u64);
            tar.append_data(&mut header, name, bytes)
        };
        match self {
            Self::Files(files) => files.iter().try_for_each(|(name, bytes)| add(name, bytes))?,
            Self::Stripe(disk, cells) => {
                let (end, mut buffer) = (disk.metadata()?.len(), vec![0; CELL as usize]);
                for &offset in cells {
                    let cell = &mut buffer[..CELL.min(end - offset) as usize];
                    disk.read_exact_at(cell, offset)?;
                    add(&format!("disk/{offset}"), cell)?;
                }
            }
        }
        tar.into_inner()?.flush()
    }
}

#[async_trait(?Send)]
impl OutgoingLayer for Part {
    fn diff_id(&self) -> Option<Digest> {
        None
    }

    fn remember(&self, _: Digest) -> Result<()> {
        Ok(())
    }

    async fn open(&self) -> Result<File> {
        let (content, tar) = (self.content.clone(), self.home.spool()?);
        in_background(move || content.write(&tar).map(|()| tar).context(|| "cannot pack the build's disk"))
            .await
    }
}

/// Makes the folder of a layer in a machine's `folder`.
async fn assemble(folder: &Path, layers: &[Box<dyn IncomingLayer + '_>]) -> Result<()> {
    let mut tars = stream::iter(layers).map(|layer| layer.fetch()).buffered(DOWNLOADS);
    let first = tars.try_next().await?.ok_or_else(|| Error::failed("the image has no layers"))?;
    let Description { disk_bytes, partitions, kernel_stamp: stamp, .. } =
        read_versioned(&member(&first, DESCRIPTION)?, FORMAT, "the description of the build's machine")?;
    let staged = folder.join(STAGED);
    Kernel { stamp, image: member(&first, IMAGE)?, modules: member(&first, MODULES)? }
        .write(&staged, partitions)?;
    let disk = File::create(staged.join(BASE)).and_then(|disk| disk.set_len(disk_bytes).map(|()| disk));
    let disk = Arc::new(disk.context(|| format!("cannot make a disk in {}", staged.display()))?);
    while let Some(tar) = tars.try_next().await? {
        let disk = disk.clone();
        in_background(move || write_stripe(&tar, &disk, disk_bytes)).await?;
    }
    disks::overlay(folder, disk_bytes).await
}

fn member(tar: &File, name: &str) -> Result<Vec<u8>> {
    for entry in scan(tar) {
        let (entry, mut bytes) = (entry?, Vec::new());
        if entry.name == name.as_bytes() && entry.size() < kernel::MAX_BYTES {
            entry
                .content(tar)
                .read_to_end(&mut bytes)
                .context(|| format!("cannot read the build's {name}"))?;
            return Ok(bytes);
        }
    }
    Err(refused_in_layer(name.as_bytes(), "is missing, or passes the limit of 256 MiB"))
}

fn write_stripe(tar: &File, disk: &File, disk_bytes: u64) -> Result<()> {
    let mut cell = Vec::new();
    for entry in scan(tar) {
        let entry = entry?;
        let offset =
            str::from_utf8(&entry.name).ok().and_then(|name| name.strip_prefix("disk/")?.parse().ok());
        let fits = |offset: &u64| entry.size() <= CELL.min(disk_bytes.saturating_sub(*offset));
        let offset =
            offset.filter(fits).ok_or_else(|| refused_in_layer(&entry.name, "is no part of the disk"))?;
        cell.clear();
        (entry.content(tar).read_to_end(&mut cell))
            .and_then(|_| disk.write_all_at(&cell, offset))
            .context(|| "cannot write the build's disk")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_disk_has_wider_stripes() {
        let cells = Vec::from_iter((0..250).map(|group| group * STRIPE));
        assert_eq!(stripes(&cells[..MAX_STRIPES]).len(), MAX_STRIPES);
        assert_eq!(stripes(&cells), Vec::from_iter(cells.chunks(4)));
    }

    #[test]
    fn a_stripe_comes_back_as_it_went_and_only_onto_its_disk() {
        let [disk, tar, copy] = [(); 3].map(|()| tempfile::tempfile().unwrap());
        let bytes = 5 * CELL + 512;
        for (offset, data) in [(CELL - 1, &[1, 2][..]), (3 * CELL, &[0; 9]), (bytes - 1, &[3])] {
            disk.write_all_at(data, offset).unwrap();
        }
        let cells = written_cells(disk.try_clone().unwrap()).unwrap();
        assert_eq!(cells, [0, CELL, 5 * CELL]);
        Content::Stripe(disk.try_clone().unwrap().into(), cells).write(&tar).unwrap();
        write_stripe(&tar, &copy, bytes).unwrap();
        let digest = |file| Digest::of_reader(read_file(file).unwrap()).unwrap();
        assert_eq!(digest(copy.try_clone().unwrap()), digest(disk));
        assert!(
            write_stripe(&tar, &copy, bytes - 1).unwrap_err().to_string().contains("no part of the disk")
        );
    }
}

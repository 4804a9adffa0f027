//! A layer is a qcow2 overlay on the one beneath, and the lowest lies on a raw disk in its own folder.
//! QEMU is given the whole chain, so it opens no file that an image names.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde_json::{Value, json};
use tmpl_base::error::{Context, Result};

use super::guest_protocol::Partitions;
use super::host::{MKE2FS, QEMU_IMG};

/// In a machine's folder: what becomes its layer.
pub const STAGED: &str = "layer";
pub const OVERLAY: &str = "disk.qcow2";
pub const BASE: &str = "base.raw";
pub const SECTOR: u64 = 512;
/// What comes before is for the boot loader.
const FIRST_SECTOR: u64 = 2048;
/// Debian 11's own. The host's mke2fs.conf may add `metadata_csum_seed`, which older GRUBs cannot read, and
/// `orphan_file`, which older `e2fsck`s refuse.
const FEATURES: &str = "none,sparse_super,large_file,filetype,resize_inode,dir_index,ext_attr,\
                        has_journal,extent,huge_file,flex_bg,metadata_csum,64bit,dir_nlink,extra_isize";

/// The block node of these overlays, top first, on `base`.
pub fn chain(overlays: &[String], base: &str) -> Value {
    let above = |beneath, overlay: &String| json!({ "driver": "qcow2", "file": { "driver": "file", "filename": overlay }, "backing": beneath });
    overlays.iter().rev().fold(raw(base), above)
}

pub fn raw(file: &str) -> Value {
    json!({ "driver": "raw", "file": { "driver": "file", "filename": file } })
}

/// For a disk that is thrown away after a crash. The store is flushed once, before a build is kept.
pub fn unflushed(mut node: Value) -> Value {
    node["cache"] = json!({ "no-flush": true });
    node
}

/// Makes the overlay that a machine writes to.
pub async fn overlay(folder: &Path, bytes: u64) -> Result<()> {
    // With a cluster for each of the guest's blocks, nothing stays of a file that the guest removes.
    let options = ["create", "-q", "-f", "qcow2", "-o", "cluster_size=4096"].map(String::from);
    QEMU_IMG
        .run(folder, options.into_iter().chain([format!("{STAGED}/{OVERLAY}"), bytes.to_string()]))
        .await
        .map(drop)
}

/// Makes a sparse file with an empty file system, which starts `offset` bytes in.
pub async fn format(folder: &Path, name: &str, bytes: u64, offset: u64, more: &[&str]) -> Result<File> {
    let path = folder.join(name);
    let file = File::create(&path).and_then(|file| file.set_len(bytes).map(|()| file));
    let file = file.context(|| format!("cannot make {}", path.display()))?;
    let extended = format!("offset={offset},lazy_journal_init=1,root_owner=0:0");
    let options = ["-q", "-F", "-t", "ext4", "-O", FEATURES, "-I", "256", "-E", &extended];
    let size = format!("{}k", (bytes - offset) >> 10);
    MKE2FS.run(folder, options.iter().chain(more).chain(&[name, &size])).await.map(|_| file)
}

/// Makes a base with one partition and an empty root.
pub async fn blank(layer: &Path, bytes: u64) -> Result<Partitions> {
    let disk = format(layer, BASE, bytes, FIRST_SECTOR * SECTOR, &["-L", "tmpl-root", "-m", "1"]).await?;
    // Bootable, Linux, and with no place in cylinders and heads.
    let kind = [0x80, 0xfe, 0xff, 0xff, 0x83, 0xfe, 0xff, 0xff];
    let [start, length] =
        [FIRST_SECTOR, bytes / SECTOR - FIRST_SECTOR].map(|sectors| (sectors as u32).to_le_bytes());
    disk.write_all_at(&[&kind[..], &start, &length].concat(), 446)
        .and_then(|()| disk.write_all_at(&[0x55, 0xaa], 510))
        .context(|| "cannot write the partition table")?;
    Ok(Partitions { root: 1, boot: None })
}

/// Copies a raw file without filling its holes.
pub async fn copy_sparse(folder: &Path, from: &Path, to: &str) -> Result<()> {
    let options = ["convert", "-q", "-U", "-f", "raw", "-O", "raw"].map(Path::new);
    QEMU_IMG.run(folder, options.into_iter().chain([from, Path::new(to)])).await.map(drop)
}

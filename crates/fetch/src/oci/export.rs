//! A build as one file. Nothing in it depends on when or where it is written.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use serde_json::json;
use tar::Header;
use tmpl_backend::OutgoingLayer;
use tmpl_backend::optional::Layers;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Result};
use tmpl_base::json::to_json;
use tmpl_base::ui::Ui;
use tmpl_model::pin::Reference;
use tmpl_model::plan::check_image_layers;
use tmpl_model::receipt::Receipt;

use super::blob::{compress, in_background};
use super::config::Documents;
use super::documents::{Annotations, Descriptor, Manifest};
use super::gzip::gzip;
use super::layer::Flat;
use super::pruned_layers;

const BLOCK: u64 = 512;

/// Fills the empty file `out` with a tar that is an OCI layout and a Docker archive at once. Returns
/// the image's digest, which a push of the build has too.
pub async fn write_archive(
    backend: &dyn Layers,
    receipt: &Receipt,
    name: &Reference,
    mut out: &File,
    ui: &Ui,
) -> Result<Digest> {
    let doing = || "cannot write the archive";
    let mut layers: Vec<(Descriptor, Digest)> = Vec::new();
    let outgoing = backend.export(receipt).await?;
    check_image_layers(&receipt.template, outgoing.len())
        .map_err(|error| error.hint("`--format rootfs` writes it as one layer"))?;
    for layer in pruned_layers(outgoing, ui).await? {
        // A blob is named by its digest, so its header is written after it.
        let start = out.seek(SeekFrom::Current(BLOCK as i64)).context(doing)? - BLOCK;
        let (blob, diff_id) = compress(&layer, out).await?;
        let mut end = start;
        if layers.iter().all(|(earlier, _)| earlier.digest != blob.digest) {
            out.write_all_at(header(&path(&blob), blob.size).context(doing)?.as_bytes(), start)
                .context(doing)?;
            end += BLOCK + blob.size.next_multiple_of(BLOCK);
        }
        out.set_len(end).and_then(|()| out.seek(SeekFrom::Start(end))).context(doing)?;
        layers.push((blob, diff_id));
    }

    let paths: Vec<_> = layers.iter().map(|(blob, _)| path(blob)).collect();
    let Documents { config, manifest } = Documents::of(receipt, layers)?;
    let tag = name.version();
    let annotations = Annotations::from([
        ("io.containerd.image.name".into(), format!("{}:{tag}", name.name())),
        ("org.opencontainers.image.ref.name".into(), tag.clone()),
    ]);
    let index = Manifest::index(Descriptor { annotations, ..manifest.0.clone() }, Annotations::new());
    let docker = json!([{ "Config": path(&config.0), "RepoTags": [format!("{}:{tag}", name.name())], "Layers": paths }]);
    let files = [
        (path(&config.0), config.1),
        (path(&manifest.0), manifest.1),
        ("index.json".into(), to_json(&index)?),
        ("manifest.json".into(), to_json(&docker)?),
        ("oci-layout".into(), to_json(&json!({ "imageLayoutVersion": "1.0.0" }))?),
    ];
    let mut tar = tar::Builder::new(out);
    for (name, bytes) in files {
        header(&name, bytes.len() as u64)
            .and_then(|header| tar.append(&header, &bytes[..]))
            .context(doing)?;
    }
    tar.finish().context(doing)?;
    Ok(manifest.0.digest.0)
}

fn path(blob: &Descriptor) -> String {
    format!("blobs/sha256/{}", blob.digest.0)
}

fn header(name: &str, size: u64) -> io::Result<Header> {
    let mut header = Header::new_gnu();
    header.set_path(name)?;
    header.set_entry_type(tar::EntryType::Regular);
    header.set_size(size);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_cksum();
    Ok(header)
}

#[derive(Clone, Copy)]
pub enum Packing {
    Plain,
    Gzip,
    Xz,
    Zstd,
}

impl Packing {
    pub fn for_name(file: &std::path::Path) -> Self {
        match file.extension().and_then(|end| end.to_str()) {
            Some("gz" | "tgz") => Self::Gzip,
            Some("xz" | "txz") => Self::Xz,
            Some("zst") => Self::Zstd,
            _ => Self::Plain,
        }
    }
}

/// Writes the build's whole file system as one tar, with no whiteouts and no device nodes.
pub async fn write_rootfs(
    backend: &dyn Layers,
    receipt: &Receipt,
    packing: Packing,
    out: &File,
) -> Result<()> {
    let doing = || "cannot write the root file system";
    let flat = flatten(backend.export(receipt).await?).await?;
    let out = out.try_clone().context(doing)?;
    in_background(move || pack(&flat, packing, out).context(doing)).await
}

pub async fn flatten(layers: Vec<Box<dyn OutgoingLayer>>) -> Result<Flat> {
    let mut flat = Flat::default();
    for layer in layers {
        let tar = layer.open().await?;
        flat = in_background(move || flat.add(tar).map(|()| flat)).await?;
    }
    Ok(flat)
}

fn pack(flat: &Flat, packing: Packing, out: File) -> io::Result<()> {
    match packing {
        Packing::Plain => flat.write(out),
        Packing::Gzip => std::thread::scope(|scope| {
            let (reader, writer) = io::pipe()?;
            let packed = scope.spawn(|| gzip(reader, out));
            let written = flat.write(writer);
            packed.join().map_err(|_| io::Error::other("compressing ended early"))?.and(written)
        }),
        Packing::Xz => {
            let mut out = liblzma::write::XzEncoder::new(out, 2);
            flat.write(&mut out).and_then(|()| out.finish()?.flush())
        }
        Packing::Zstd => {
            let mut out = zstd::Encoder::new(out, 0)?;
            flat.write(&mut out).and_then(|()| out.finish()?.flush())
        }
    }
}

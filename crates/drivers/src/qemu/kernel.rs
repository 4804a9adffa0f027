//! A guest boots its own kernel, directly. This picks that out of its files, with the few modules that
//! the agent needs to reach the host and the disk.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};
use tmpl_archive::decompress;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::json::{read_versioned, to_json};
use tmpl_fetch::apt::compare_versions;
use tmpl_fetch::oci::layer::{Kind, scan};

use super::guest_protocol::Partitions;
use super::initramfs::Archive;

/// In a layer that brought a kernel: `IMAGE`, `MODULES` and `DESCRIPTION`.
pub const FOLDER: &str = "kernel";
pub const IMAGE: &str = "vmlinuz";
pub const MODULES: &str = "modules.cpio";
const DESCRIPTION: &str = "kernel.json";
const FORMAT: u32 = 1;
pub const MAX_BYTES: u64 = 256 << 20;

/// The folders to look in.
pub const PLACES: [&str; 3] = ["boot", "lib/modules", "usr/lib/modules"];
/// By the initramfs's folder that they go in. One that has no file is taken to be built in.
/// The disk's driver comes late, since a restored guest must not remember another disk.
const WANTED: [(&str, &[&str]); 2] = [
    ("early", &["virtio_pci", "virtio_console", "virtio_net", "crc32c_generic", "ext4"]),
    ("late", &["virtio_blk"]),
];

/// The sizes of the plain files in `PLACES`, by their paths from the root.
pub type Listing = BTreeMap<String, u64>;

pub struct Kernel {
    pub stamp: String,
    pub image: Vec<u8>,
    pub modules: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub struct Description {
    format: u32,
    pub stamp: String,
    pub digest: Digest,
    pub partitions: Partitions,
}

/// The newest kernel's release, and what tells it from another.
pub fn newest(files: &Listing) -> Result<(&str, String)> {
    let kernels = files.iter().filter_map(|(path, size)| Some((path.strip_prefix("boot/vmlinuz-")?, size)));
    let (release, size) = kernels.max_by(|a, b| compare_versions(a.0, b.0)).ok_or_else(|| {
        Error::failed("the guest has no kernel: nothing is named /boot/vmlinuz-RELEASE")
            .hint("on qemu, use a `bootstrap` or `cloud` image, or one that has a kernel package installed")
    })?;
    Ok((release, format!("{release} {size}")))
}

impl Kernel {
    pub fn gather(files: &Listing, read: &dyn Fn(&str) -> io::Result<Vec<u8>>) -> Result<Self> {
        let (release, stamp) = newest(files)?;
        let read = |path: &str| match files.get(path) {
            Some(..MAX_BYTES) => read(path).context(|| format!("cannot read the guest's /{path}")),
            _ => Err(Error::failed(format!("the guest's /{path} passes the limit of 256 MiB"))),
        };
        let folder = format!("lib/modules/{release}/");
        let mut unused: BTreeMap<_, _> = (files.keys().filter(|path| path.contains(&folder)))
            .filter_map(|path| Some((path.rsplit('/').next()?.split_once(".ko")?.0.replace('-', "_"), path)))
            .collect();
        let (mut archive, doing) = (Archive::default(), || "cannot pack the guest's modules");
        for (stage, names) in WANTED {
            let mut ordered = Vec::new();
            names.iter().try_for_each(|name| take(name, &mut unused, &read, &mut ordered))?;
            archive.folder(stage).context(doing)?;
            for (index, module) in ordered.iter().enumerate() {
                archive.file(&format!("{stage}/{index:03}"), module).context(doing)?;
            }
        }
        let modules = archive.finish().context(doing)?;
        Ok(Self { stamp, image: read(&format!("boot/vmlinuz-{release}"))?, modules })
    }

    pub fn of_tar(tar: &File) -> Result<Self> {
        let (mut files, mut entries) = (Listing::new(), BTreeMap::new());
        for entry in scan(tar) {
            let entry = entry?;
            if let (Ok(name), Kind::File { size, .. }) = (String::from_utf8(entry.name.clone()), &entry.kind)
                && PLACES.iter().any(|place| name.starts_with(place))
            {
                files.insert(name.clone(), *size);
                entries.insert(name, entry);
            }
        }
        Self::gather(&files, &|path| {
            let mut bytes = Vec::new();
            entries[path].content(tar).read_to_end(&mut bytes).map(|_| bytes)
        })
    }

    pub fn write(self, layer: &Path, partitions: Partitions) -> Result<()> {
        let (folder, digest) = (layer.join(FOLDER), Digest::of_fields([&self.image, &self.modules]));
        let description = to_json(&Description { format: FORMAT, stamp: self.stamp, digest, partitions })?;
        let files = [(IMAGE, self.image), (MODULES, self.modules), (DESCRIPTION, description)];
        fs::create_dir_all(&folder)
            .and_then(|()| files.iter().try_for_each(|(name, bytes)| fs::write(folder.join(name), bytes)))
            .context(|| format!("cannot write in {}", folder.display()))
    }
}

impl Description {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(DESCRIPTION);
        let bytes = fs::read(&path).context(|| format!("cannot read {}", path.display()))?;
        read_versioned(&bytes, FORMAT, &path.display().to_string())
    }
}

/// Adds a module after those that it needs. Each names them itself, so `depmod` need not have run.
fn take(
    name: &str,
    unused: &mut BTreeMap<String, &String>,
    read: &dyn Fn(&str) -> Result<Vec<u8>>,
    ordered: &mut Vec<Vec<u8>>,
) -> Result<()> {
    let Some(path) = unused.remove(&name.replace('-', "_")) else { return Ok(()) };
    let mut module = Vec::new();
    decompress(&read(path)?[..])
        .and_then(|content| content.take(MAX_BYTES).read_to_end(&mut module))
        .context(|| format!("cannot unpack the guest's /{path}"))?;
    const KEY: &[u8] = b"\0depends=";
    let rest = memchr::memmem::find(&module, KEY).map_or(&[][..], |at| &module[at + KEY.len()..]);
    let needs = String::from_utf8_lossy(&rest[..memchr::memchr(0, rest).unwrap_or(0)]).into_owned();
    needs.split(',').try_for_each(|need| take(need, unused, read, ordered))?;
    ordered.push(module);
    Ok(())
}

//! A cloud image as a base. Its partitions and its kernel are found from the host, without mounting it.

use std::error::Error as Fault;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use ext4_view::{Ext4, Ext4Error, Ext4Read};
use serde_json::Value;
use tmpl_base::error::{Context, Error, Result};

use super::disks::{BASE, SECTOR};
use super::guest_protocol::Partitions;
use super::host::QEMU_IMG;
use super::kernel::{Kernel, Listing, PLACES};

const MAX_DEPTH: usize = 12;

/// Makes `image` the base in `layer`, on a disk of at least `bytes`.
pub async fn import(image: &Path, layer: &Path, bytes: u64) -> Result<(Kernel, Partitions)> {
    let words = |text: &'static str| text.split(' ').map(Path::new).chain([image]);
    let unfit = |why: &str| {
        Error::usage(format!("the cloud image {why}")).hint("give `url` a whole disk in one qcow2 file")
    };
    let info = QEMU_IMG.run(layer, words("info --output=json -f qcow2")).await;
    let info =
        info.map_err(|error| error.report().details.iter().fold(unfit("is not qcow2"), Error::detail))?;
    let info: Value = serde_json::from_str(&info).context(|| "cannot read what qemu-img said")?;
    // Either would have a file of the host read into the guest.
    if !info["backing-filename"].is_null() || !info["format-specific"]["data"]["data-file"].is_null() {
        return Err(unfit("refers to another file"));
    }
    QEMU_IMG.run(layer, words("convert -q -f qcow2 -O raw").chain([Path::new(BASE)])).await?;

    let doing = || "cannot read the cloud image";
    let disk = File::options().read(true).write(true).open(layer.join(BASE)).context(doing)?;
    disk.set_len(bytes.max(disk.metadata().context(doing)?.len())).context(doing)?;
    let mut systems = Vec::new();
    for (number, start) in partitions(&disk).context(doing)? {
        let reader = Partition { disk: disk.try_clone().context(doing)?, start };
        // The others hold a boot loader or swap.
        systems.extend(Ext4::load(Box::new(reader)).ok().map(|system| (number, system)));
    }
    let has = |system: &Ext4, path| system.exists(path).unwrap_or(false);
    let (root, system) = systems.iter().find(|(_, system)| has(system, "/etc/passwd")).ok_or_else(|| {
        Error::usage("the cloud image has no root on an ext4 partition")
            .hint("use one that has, as Debian's and Ubuntu's do; XFS, Btrfs and LVM cannot be read")
    })?;
    let mut files = Listing::new();
    PLACES
        .iter()
        .try_for_each(|place| list(system, &format!("/{place}"), "", 0, &mut files))
        .context(doing)?;
    let mut boot = None;
    for (number, other) in systems.iter().filter(|(number, _)| number != root) {
        if super::kernel::newest(&files).is_err() {
            list(other, "/", "boot/", MAX_DEPTH, &mut files).context(doing)?;
            boot = Some((*number, other));
        }
    }
    let kernel = Kernel::gather(&files, &|path| {
        let (system, path) =
            boot.map(|(_, system)| system).zip(path.strip_prefix("boot/")).unwrap_or((system, path));
        Ok(system.read(format!("/{path}").as_str())?)
    })?;
    Ok((kernel, Partitions { root: *root, boot: boot.map(|(number, _)| number) }))
}

fn list(
    system: &Ext4,
    folder: &str,
    prefix: &str,
    depth: usize,
    files: &mut Listing,
) -> Result<(), Ext4Error> {
    if !system.exists(folder)? {
        return Ok(());
    }
    for entry in system.read_dir(folder)? {
        let entry = entry?;
        let Some(name) = entry.file_name().as_str().ok().filter(|name| !name.starts_with('.')) else {
            continue;
        };
        let (path, kind) = (format!("{}/{name}", folder.trim_end_matches('/')), entry.file_type()?);
        if kind.is_regular_file() {
            files.insert(format!("{prefix}{}", &path[1..]), entry.metadata()?.len());
        } else if kind.is_dir() && depth < MAX_DEPTH {
            list(system, &path, prefix, depth + 1, files)?;
        }
    }
    Ok(())
}

/// Each partition's number and first byte, from a GPT or an MBR. Number 0 is the whole disk.
pub fn partitions(disk: &File) -> io::Result<Vec<(u32, u64)>> {
    let number = |at: u64, bytes: usize| {
        let mut value = [0; 8];
        disk.read_exact_at(&mut value[..bytes], at).map(|()| u64::from_le_bytes(value))
    };
    // Where the table is, how many entries of what size it has, and the place and size of an entry's start.
    let (table, count, size, field, bytes) = match number(SECTOR, 8)?.to_le_bytes() == *b"EFI PART" {
        true => (
            number(SECTOR + 72, 4)? * SECTOR,
            number(SECTOR + 80, 4)?.min(128),
            number(SECTOR + 84, 4)?,
            32,
            8,
        ),
        false => (446, 4, 16, 8, 4),
    };
    let mut found = vec![(0, 0)];
    for index in 0..count {
        let start = number(table + index * size + field, bytes)?;
        found.extend((start > 0).then_some((index as u32 + 1, start.saturating_mul(SECTOR))));
    }
    Ok(found)
}

struct Partition {
    disk: File,
    start: u64,
}

impl Ext4Read for Partition {
    fn read(&mut self, at: u64, bytes: &mut [u8]) -> Result<(), Box<dyn Fault + Send + Sync>> {
        Ok(self.disk.read_exact_at(bytes, self.start.saturating_add(at))?)
    }
}

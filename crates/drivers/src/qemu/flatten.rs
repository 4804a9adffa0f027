//! A build's overlays merged into one raw disk, with nothing left of the files that its steps removed.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate};
use tmpl_base::error::{Context, Error, Result};

use super::boot_or_restore::BootDisks;
use super::host::{DUMPE2FS, QEMU_IMG};
use super::{cloud_image, disks};

pub const RAW: &str = "flat.raw";

/// Works in a machine's `folder`. A build always gives the same bytes.
pub async fn into_raw(boot_disks: &BootDisks, folder: &Path) -> Result<File> {
    let source = format!("json:{}", disks::chain(&boot_disks.overlays, &boot_disks.base));
    QEMU_IMG.run(folder, ["convert", "-q", "-O", "raw", &source, RAW]).await?;
    let doing = || "cannot empty the free blocks of the build's disk";
    let disk = File::options().read(true).write(true).open(folder.join(RAW)).context(doing)?;
    let mounted = boot_disks.description.partitions;
    for (number, start) in cloud_image::partitions(&disk).context(doing)? {
        if number != mounted.root && Some(number) != mounted.boot {
            continue;
        }
        // Debian 13's dumpe2fs takes a name with `=` for a tag such as LABEL=root, unless a file has that name.
        let partition = format!("{RAW}?offset={start}");
        File::create(folder.join(&partition)).context(doing)?;
        // The guest's own discards are only a best effort. `-f` is for features that are newer than the host.
        let dump = DUMPE2FS.run(folder, ["-f", &partition]).await?;
        let free = free_bytes(&dump).ok_or_else(|| {
            Error::failed(
                "cannot tell which blocks of the build's disk are free, so it stays on this machine",
            )
            .hint("make it again with `tmpl build --force`")
        })?;
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        for range in free {
            fallocate(&disk, punch, start + range.start, range.end - range.start).context(doing)?;
        }
    }
    Ok(disk)
}

/// From what `dumpe2fs` printed. `None` if the journal has changes that the bitmaps lack.
fn free_bytes(dump: &str) -> Option<Vec<Range<u64>>> {
    let values = |name| dump.lines().filter_map(move |line| line.strip_prefix(name)).map(str::trim);
    values("Filesystem features:").next().filter(|features| !features.contains("needs_recovery"))?;
    let block: u64 = values("Block size:").next()?.parse().ok()?;
    // A group's line is indented, and the total's is not.
    let runs = values("  Free blocks:").flat_map(|runs| runs.split(", ")).filter(|run| !run.is_empty());
    runs.map(|run| {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        Some(first.parse::<u64>().ok()? * block..(last.parse::<u64>().ok()? + 1) * block)
    })
    .collect()
}

//! Notices a layer whose files were cut, changed or lost after it was made. As in git's index, sizes and
//! times only say when the bytes must be read again, so a store that was copied is still whole.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use flate2::Crc;
use serde::{Deserialize, Serialize};
use tmpl_archive::read_file;
use tmpl_base::error::Result;
use tmpl_base::fs::deep;

/// Checksums, since they guard against accidents: whoever can change a layer can change these too.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LayerChecksum {
    /// Of names, modes, sizes and times.
    pub(super) stamp: u32,
    /// Of names, modes, links and bytes, if those were read.
    pub(super) content: Option<u32>,
}

/// Of the entries of `root` for which `counts` holds, and all below them. Owners are left out, since they read differently
/// inside a user namespace.
pub fn checksum_of(root: &Path, counts: fn(&OsStr) -> bool, read: bool) -> Result<LayerChecksum> {
    let (mut stamp, mut content) = (Crc::new(), Crc::new());
    let mut buffer = vec![0; if read { 1 << 17 } else { 0 }];
    let mut count = |path: &Path| -> io::Result<()> {
        let found = path.symlink_metadata()?;
        let name = path.strip_prefix(root).unwrap_or(path).as_os_str().as_bytes();
        let size = if found.is_dir() { 0 } else { found.size() };
        for field in [name, b"\0", &found.mode().to_le_bytes(), &size.to_le_bytes()] {
            stamp.update(field);
            content.update(field);
        }
        [found.mtime(), found.mtime_nsec()].iter().for_each(|part| stamp.update(&part.to_le_bytes()));
        if read && found.is_symlink() {
            content.update(fs::read_link(path)?.as_os_str().as_bytes());
        } else if read && found.is_file() && size > 0 {
            let mut file = read_file(File::open(path)?)?;
            loop {
                add_zeros(&mut content, file.hole());
                file.skip(file.hole());
                let length @ 1.. = file.read(&mut buffer)? else { break };
                content.update(&buffer[..length]);
            }
        }
        Ok(())
    };
    let entries = deep::walk(root).min_depth(1).sort_by_file_name().into_iter();
    for entry in entries.filter_entry(|entry| entry.depth() > 1 || counts(entry.file_name())) {
        let path = entry.map_err(|error| deep::failure(root, error))?.into_path();
        count(&path).map_err(|error| deep::failure_at(root, &path, error))?;
    }
    Ok(LayerChecksum { stamp: stamp.sum(), content: read.then(|| content.sum()) })
}

/// As if they had been read, so that a copy of the store may have other holes. It takes a step for each bit of `count`.
fn add_zeros(sum: &mut Crc, count: u64) {
    let mut run = Crc::new();
    for bit in (0..u64::BITS - count.leading_zeros()).rev() {
        let half = std::mem::take(&mut run);
        run.combine(&half);
        run.combine(&half);
        run.update(&[0][..(count >> bit & 1) as usize]);
    }
    if count > 0 {
        sum.combine(&run);
    }
}

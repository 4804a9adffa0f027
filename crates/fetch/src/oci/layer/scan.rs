//! Lists a layer without reading its files, and refuses the names that no image can have.

use std::fs::File;
use std::io;
use std::ops::Range;

use tmpl_archive::{list, refused_in_layer, tidy};
use tmpl_base::error::{Error, Result};

use super::{Entry, Kind, is_apt_list};

const MAX_ENTRIES: usize = 1_000_000;

/// Leaves out the entry of the root itself. After an error, nothing that follows can be trusted.
pub fn scan(tar: &File) -> impl Iterator<Item = Result<Entry>> {
    scan_with_spans(tar).map(|found| found.map(|(entry, _)| entry))
}

/// Each entry comes with the bytes that it takes in the tar, headers and padding included.
pub fn scan_with_spans(tar: &File) -> impl Iterator<Item = Result<(Entry, Range<u64>)>> {
    scan_from(tar, 0)
        .enumerate()
        .map(|(count, found)| match found {
            Ok((entry, _)) if count >= MAX_ENTRIES => {
                Err(refused_in_layer(&entry.name, "passes the limit of 1 million entries"))
            }
            other => other,
        })
        .filter(|found| !found.as_ref().is_ok_and(|(entry, _)| entry.name.is_empty()))
}

fn scan_from(tar: &File, offset: u64) -> impl Iterator<Item = Result<(Entry, Range<u64>)>> {
    list(tar, offset).map(|found| found.map_err(damaged).and_then(|(entry, span)| Ok((tidy(entry)?, span))))
}

/// The parts that make up the tar at `whole`, less apt's lists and Docker's mount points.
pub fn without_leftovers(file: &File, whole: Range<u64>) -> Result<Vec<Range<u64>>> {
    let (mut parts, mut from, mut offset) = (Vec::new(), whole.start, whole.start);
    let mut entries = scan_from(file, offset);
    while offset < whole.end {
        let Some((Entry { name, kind, mode, .. }, span)) = entries.next().transpose()? else { break };
        offset = span.end;
        match kind {
            Kind::HardLink(original) if is_apt_list(&original) || is_mount_point(&original) => {
                return Ok(vec![whole]);
            }
            Kind::File { size, .. }
                if is_apt_list(&name) || (is_mount_point(&name) && size == 0 && mode == 0o755) =>
            {
                parts.push(std::mem::replace(&mut from, offset)..span.start)
            }
            _ => {}
        }
    }
    parts.push(from..whole.end);
    Ok(parts)
}

/// Docker 28 leaves an empty file at each of these in a step's layer, which would hide the image's own.
fn is_mount_point(name: &[u8]) -> bool {
    matches!(name, b"etc/hosts" | b"etc/hostname" | b"etc/resolv.conf")
}

fn damaged(cause: io::Error) -> Error {
    Error::failed(format!("a layer is not a whole tar: {cause}"))
        .hint("use another image, or push this one again")
}

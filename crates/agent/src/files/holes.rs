//! Where a sparse file has its data.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

/// Go's reader takes a sparse map of 1 MiB at most.
const MAX_PARTS: usize = 25_000;

/// Less than 64 KiB of them is not worth looking for.
pub fn may_have_holes(file: &Metadata) -> bool {
    file.len() >= file.blocks() * 512 + (64 << 10)
}

/// Where its file system has data for a file's first `size` bytes.
pub fn data_parts(file: &File, size: u64) -> io::Result<Vec<Range<u64>>> {
    let (mut parts, mut end) = (Vec::new(), 0);
    while end < size {
        let found = seek(file, SeekFrom::Data(end)).and_then(|at| Ok((at, seek(file, SeekFrom::Hole(at))?)));
        let (start, hole) = match found {
            Err(Errno::NXIO) => break,
            found => found?,
        };
        end = hole.min(size);
        parts.extend((start < end).then_some(start..end));
    }
    Ok(parts)
}

/// Joins parts across ever wider holes until `MAX_PARTS` are left. `gap` is the widest so far.
pub fn join_nearest(parts: &mut Vec<Range<u64>>, gap: &mut u64) {
    while parts.len() > MAX_PARTS {
        *gap = (2 * *gap).max(4096);
        parts.dedup_by(|next, last| (next.start - last.end <= *gap).then(|| last.end = next.end).is_some());
    }
}

//! Reads a tree that may be changing. A file is taken up to the size that it has when it is opened, and
//! what vanishes meanwhile is left out.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use super::records::CHUNK;
use super::walk::{has_vanished, walk};
use super::{Entry, Kind, Sender, Side, holes, staging};
use crate::{Failure, FailureContext, Reply};

/// For a file that has no size, as in `/proc`.
const MAX_UNSIZED: u64 = 32 << 20;

/// Follows `top` if it is a link, and no other.
pub fn read_tree(top: &Path, side: Side, out: &mut Sender<impl Write>) -> Reply<()> {
    let found = fs::metadata(top).map_err(|error| {
        Failure::usage(format!("cannot read {}: {error}", side.show(top)))
            .hint("name a file or folder that exists")
    })?;
    let mut reader = Reader { top, side, out };
    if found.is_file() {
        return match reader.add(top, true)? {
            true => Ok(()),
            false => Err(Failure::new(format!("{} vanished as it was opened", side.show(top)))),
        };
    } else if !found.is_dir() {
        return Err(Failure::usage(format!("{} is neither a file nor a folder", side.show(top)))
            .hint("pass a stream through `tmpl exec ID -- cat`"));
    }
    reader.out.entry(&entry(b"", Kind::Folder, &found))?;
    let unreadable = |path: &Path, error| Failure::new(format!("cannot read {}: {error}", side.show(path)));
    walk(top, unreadable, |path, kind| {
        Ok(!path.file_name().is_some_and(staging::is_staged) && reader.add(path, kind.is_file())?)
    })
}

struct Reader<'a, W: Write> {
    top: &'a Path,
    side: Side,
    out: &'a mut Sender<W>,
}

impl<W: Write> Reader<'_, W> {
    /// Returns whether it was still there.
    fn add(&mut self, path: &Path, was_file: bool) -> Reply<bool> {
        let (side, name) = (self.side, path.strip_prefix(self.top).unwrap_or(path).as_os_str().as_bytes());
        let reading = || format!("cannot read {}", side.show(path));
        let (file, found, kind) = match examine(path, was_file, name.is_empty()) {
            Err(error) if has_vanished(&error) => return Ok(false),
            examined => examined.doing(reading)?,
        };
        match (file, kind) {
            (_, Some(kind)) => self.out.entry(&entry(name, kind, &found))?,
            (Some(file), None) if found.is_file() => self.add_file(name, file, &found, reading)?,
            _ => self.out.warn(format!("{} is a device, and was left out", side.show(path)))?,
        }
        Ok(true)
    }

    fn add_file(
        &mut self,
        name: &[u8],
        mut file: File,
        found: &Metadata,
        reading: impl Fn() -> String,
    ) -> Reply<()> {
        let size = found.len();
        if size <= CHUNK as u64 && !holes::may_have_holes(found) {
            // The sizes in /proc and /sys say nothing, so a small file is measured by reading it.
            let (most, mut bytes) =
                (if size == 0 { MAX_UNSIZED } else { size }, Vec::with_capacity(size as usize));
            let size = (&file).take(most).read_to_end(&mut bytes).doing(&reading)? as u64;
            if size == MAX_UNSIZED && file.metadata().doing(&reading)?.len() == 0 {
                return Err(Failure::new(format!("{}: it has no size, and passes 32 MiB", reading())));
            }
            self.out.entry(&entry(name, Kind::File { size, parts: None }, found))?;
            return self.out.bytes(&bytes[..], reading);
        }
        let parts = holes::may_have_holes(found).then(|| holes::data_parts(&file, size));
        let mut parts = parts.transpose().doing(&reading)?;
        parts.iter_mut().for_each(|parts| holes::join_nearest(parts, &mut 0));
        self.out.entry(&entry(name, Kind::File { size, parts: parts.clone() }, found))?;
        for part in parts.unwrap_or_else(|| Vec::from_iter(Some(0..size))) {
            file.seek(SeekFrom::Start(part.start)).doing(&reading)?;
            let mut bytes = (&file).take(part.end - part.start);
            self.out.bytes(&mut bytes, &reading)?;
            if bytes.limit() > 0 {
                break;
            }
        }
        Ok(())
    }
}

/// What is there now, which may not be what its folder listed. A file is opened, and like a device has no kind yet.
fn examine(path: &Path, was_file: bool, follow: bool) -> io::Result<(Option<File>, Metadata, Option<Kind>)> {
    // A fifo that has taken its place must not block.
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY | if follow { 0 } else { libc::O_NOFOLLOW };
    let file = match was_file.then(|| File::options().read(true).custom_flags(flags).open(path)).transpose() {
        Err(error) if error.raw_os_error() == Some(libc::ELOOP) => None,
        // A device that is mounted on a file is listed as a file.
        Err(_) if !follow && path.symlink_metadata().is_ok_and(|found| !found.is_file()) => None,
        opened => opened?,
    };
    let found = file.as_ref().map_or_else(|| path.symlink_metadata(), File::metadata)?;
    let kind = match found.file_type() {
        kind if kind.is_file() && file.is_none() => return examine(path, true, follow),
        kind if kind.is_dir() => Some(Kind::Folder),
        kind if kind.is_symlink() => Some(Kind::Symlink(fs::read_link(path)?.into_os_string().into_vec())),
        kind if kind.is_fifo() => Some(Kind::Fifo),
        kind if kind.is_socket() => Some(Kind::Socket),
        _ => None,
    };
    Ok((file, found, kind))
}

fn entry(name: &[u8], kind: Kind, found: &Metadata) -> Entry {
    Entry {
        name: name.to_vec(),
        kind,
        mode: found.mode() & 0o7777,
        owner: (found.uid(), found.gid()),
        mtime: (found.mtime(), found.mtime_nsec() as u32),
        xattrs: Vec::new(),
    }
}

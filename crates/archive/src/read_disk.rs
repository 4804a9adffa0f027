//! A file on disk as a tar's entry.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use tmpl_agent::files::may_have_holes;

use crate::entry::{NANOS, time};
use crate::sparse::{Parts, data_parts, written_parts};
use crate::{Entry, Kind};

/// The bytes of a file's holes, if they count.
pub fn holes(path: &Path, file: &Metadata) -> io::Result<u64> {
    if !file.is_file() || !may_have_holes(file) {
        return Ok(0);
    }
    let (size, parts) = data_parts(&File::open(path)?)?;
    Ok(size - parts.iter().map(|part| part.end - part.start).sum::<u64>())
}

impl Entry {
    /// With whole seconds and no extended attributes. `None` for a socket, which no tar can hold.
    pub fn of_file(path: &Path, name: &[u8], file: &Metadata) -> io::Result<Option<Self>> {
        let kind = match file.file_type() {
            kind if kind.is_file() => Kind::file(file.len()),
            kind if kind.is_dir() => Kind::Folder,
            kind if kind.is_symlink() => Kind::Symlink(fs::read_link(path)?.into_os_string().into_vec()),
            kind if kind.is_fifo() => Kind::Fifo,
            kind if kind.is_socket() => return Ok(None),
            kind => {
                let device = file.rdev() as rustix::fs::Dev;
                let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
                Kind::Device { block: kind.is_block_device(), major, minor }
            }
        };
        let (owner, mtime) = ((file.uid(), file.gid()), time(i128::from(file.mtime()) * NANOS));
        Ok(Some(Self { owner, mtime, ..Self::plain(name.to_vec(), kind, file.mode()) }))
    }

    /// Makes it a sparse entry, if the file at `path` has holes.
    pub fn keep_holes(&mut self, path: &Path, file: &Metadata) -> io::Result<()> {
        if matches!(self.kind, Kind::File { .. }) && holes(path, file)? > 0 {
            let size = self.size();
            // The file may have grown since its size was taken.
            let parts = written_parts(File::open(path)?)?.into_iter().filter(|part| part.start < size);
            self.sparse = Some(parts.map(|part| part.start..part.end.min(size)).collect());
        }
        Ok(())
    }

    pub fn append_from(&self, tar: &mut tar::Builder<impl Write>, path: &Path) -> io::Result<()> {
        match self.stored_size() {
            0 => self.append(tar, io::empty()),
            _ => self.append(tar, Parts(File::open(path)?, self.parts())),
        }
    }
}

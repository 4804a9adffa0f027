//! A plain tar as files, with all that it says of them.

use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, XattrFlags, lsetxattr, mknodat};
use tmpl_agent::files::as_path;
use tmpl_agent::files::unpack::{self, Unpacker};
use tmpl_archive::{Entry, Reader, shown, tidy};
use tmpl_base::error::{Context, Error, Result};
use tmpl_fetch::oci::layer::{OPAQUE, WHITEOUT, split};

use super::pack_layer::overlay_xattr;

/// An OCI layer as an overlay one, in a helper. `root` is empty.
pub fn layer(root: &Path, user_xattr: bool, mut files: Vec<OwnedFd>) -> Result<()> {
    let mut tar = File::from(files.pop().ok_or_else(|| Error::failed("the request lacks its file"))?);
    tar.rewind().context(|| "cannot read a layer")?;
    rustix::process::umask(Mode::from_raw_mode(0o022));
    // Nothing is replaced, since it could be a whiteout that has the name.
    unpack(&tar, Unpacker::new(root, false)?, Some(&overlay_xattr(user_xattr, "opaque")))
}

/// Into a folder, which is made if need be. An entry replaces what has its name.
pub fn files(tar: &File, folder: &Path) -> Result<()> {
    unpack(tar, Unpacker::new(folder, true)?, None)
}

/// `opaque` is for an OCI layer: the attribute that makes a folder opaque.
fn unpack(tar: &File, mut unpacker: Unpacker, opaque: Option<&str>) -> Result<()> {
    let mut tar = Reader::new(BufReader::with_capacity(1 << 16, tar));
    while let Some(entry) = tar.next_entry().context(|| "cannot read a tar")? {
        let entry = tidy(entry)?;
        let (folder, last) = split(&entry.name);
        let Some((opaque, gone)) = opaque.zip(last.strip_prefix(WHITEOUT)) else {
            unpacker.add(&entry.into(), &mut tar)?;
            continue;
        };
        let marked = unpacker.folder(folder).and_then(|folder| match last == OPAQUE {
            true => Ok(lsetxattr(folder, opaque, b"y", XattrFlags::empty())?),
            false => {
                Ok(mknodat(CWD, folder.join(as_path(gone)), FileType::CharacterDevice, Mode::empty(), 0)?)
            }
        });
        marked.context(|| format!("cannot unpack `{}`", shown(&entry.name)))?;
    }
    Ok(unpacker.finish()?)
}

pub fn set_attributes(path: &Path, entry: &Entry) -> io::Result<()> {
    unpack::set_attributes(path, &entry.clone().into())
}

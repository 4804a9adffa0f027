//! An overlay layer as an OCI one, in a helper. The same folder always gives the same bytes.

use std::collections::HashMap;
use std::ffi::CString;
use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::buffer::spare_capacity;
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use tmpl_archive::{MAX_FILLED, holes, join, travels};
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::fs::deep;
use tmpl_fetch::oci::layer::{Entry, Kind, OPAQUE, WHITEOUT, is_apt_list, split};

/// The kernel's limit for a list of attributes, and for a value.
const MAX_XATTR: usize = 64 << 10;

struct Packer<'a> {
    /// The layer, then those beneath it.
    stack: &'a [PathBuf],
    user_xattr: bool,
    tar: tar::Builder<BufWriter<File>>,
    /// The first name of each file that has several.
    linked: HashMap<(u64, u64), Vec<u8>>,
    /// Where the whole stack is mounted, once that is needed.
    merged: Option<PathBuf>,
    /// While a renamed folder is added anew.
    is_in_renamed: bool,
    /// How many more bytes of holes may be written as zeros.
    fillable: u64,
}

pub fn overlay_xattr(user_xattr: bool, name: &str) -> String {
    format!("{}.overlay.{name}", if user_xattr { "user" } else { "trusted" })
}

pub fn pack(stack: &[PathBuf], user_xattr: bool, mut files: Vec<OwnedFd>) -> Result<()> {
    let out = files.pop().ok_or_else(|| Error::failed("the request lacks its file"))?;
    let tar = tar::Builder::new(BufWriter::with_capacity(1 << 18, out.into()));
    // Docker, containerd and umoci take a sparse entry badly, so a layer with few holes has none.
    let fillable =
        if all_holes(&stack[0]).context(|| "cannot list the layer")? > MAX_FILLED { 0 } else { MAX_FILLED };
    let mut packer = Packer {
        stack,
        user_xattr,
        tar,
        linked: HashMap::new(),
        merged: None,
        is_in_renamed: false,
        fillable,
    };
    packer.walk(&stack[0], Path::new(""))?;
    packer.tar.into_inner().and_then(|mut out| out.flush()).context(|| "cannot write the layer's tar")
}

fn all_holes(root: &Path) -> io::Result<u64> {
    deep::walk(root).into_iter().try_fold(0_u64, |sum, found| {
        let path = found?.into_path();
        Ok(sum.saturating_add(holes(&path, &path.symlink_metadata()?)?))
    })
}

impl Packer<'_> {
    /// Adds what is in `folder` of `root`.
    fn walk(&mut self, root: &Path, folder: &Path) -> Result<()> {
        let mut entries = deep::walk(root.join(folder)).min_depth(1).sort_by_file_name().into_iter();
        while let Some(found) = entries.next() {
            let found = found.context(|| "cannot list the layer")?;
            let name = found.path().strip_prefix(root).unwrap_or(found.path());
            let doing = || format!("cannot pack /{}", name.display());
            // Where the layer has the file itself, that shows which others it is linked to.
            let own = self.stack[0].join(name);
            let is_own =
                root == self.stack[0] || (!found.file_type().is_dir() && own.symlink_metadata().is_ok());
            if self.add(if is_own { &own } else { found.path() }, name).context(doing)? {
                entries.skip_current_dir();
                let merged =
                    self.merged().context(|| format!("cannot mount the layers for /{}", name.display()))?;
                self.is_in_renamed = true;
                self.walk(&merged, name)?;
                self.is_in_renamed = false;
            }
        }
        Ok(())
    }

    /// Returns whether this is a folder that was renamed, whose files are still in the layers beneath.
    /// OCI cannot say that, so they must be added again.
    fn add(&mut self, path: &Path, name: &Path) -> io::Result<bool> {
        let (name, file) = (name.as_os_str().as_bytes(), fs::symlink_metadata(path)?);
        let (folder, last) = split(name);
        if last.starts_with(WHITEOUT) {
            return Err(io::Error::other(
                "no image can hold a name that begins with `.wh.`; rename or remove it in the step that makes it",
            ));
        }
        let whiteout = || join(folder, &[WHITEOUT, last].concat());
        if file.file_type().is_char_device() && file.rdev() == 0 {
            return self.mark(whiteout()).map(|()| false);
        }
        if file.is_file() && is_apt_list(name) {
            return Ok(false);
        }
        let Some(mut entry) = Entry::of_file(path, name, &file)? else {
            // A socket is left out, but what it took the place of must not come back.
            if self.is_merged(path, folder)? {
                self.mark(whiteout())?;
            }
            return Ok(false);
        };
        let mut xattrs = xattrs(path)?;
        let overlay = |key| xattrs.iter().find(|(name, _)| *name == overlay_xattr(self.user_xattr, key));
        let renamed = file.is_dir() && !self.user_xattr && overlay("redirect").is_some();
        let opaque = renamed || (file.is_dir() && overlay("opaque").is_some_and(|(_, value)| value == b"y"));
        xattrs.retain(|(name, _)| travels(name));
        entry.xattrs = xattrs;
        if let Some(first) = self.first_name(name, &file) {
            entry.kind = Kind::HardLink(first);
        } else if let Some(left) = self.fillable.checked_sub(holes(path, &file)?) {
            self.fillable = left;
        } else {
            entry.keep_holes(path, &file)?;
        }
        entry.append_from(&mut self.tar, path)?;
        if opaque {
            self.mark(join(name, OPAQUE))?;
        }
        Ok(renamed)
    }

    /// The lowest layer has nothing to hide.
    fn mark(&mut self, name: Vec<u8>) -> io::Result<()> {
        match self.stack.len() {
            1 => Ok(()),
            _ => Entry::plain(name, Kind::file(0), 0o644).append(&mut self.tar, io::empty()),
        }
    }

    /// For a file that has had another name before.
    fn first_name(&mut self, name: &[u8], file: &Metadata) -> Option<Vec<u8>> {
        let inode = (!file.is_dir() && file.nlink() > 1).then(|| (file.dev(), file.ino()))?;
        Some(self.linked.entry(inode).or_insert_with(|| name.to_vec()))
            .filter(|first| *first != name)
            .cloned()
    }

    /// Whether the layers beneath show through in the folder of `path`. In any other, overlayfs would list a
    /// whiteout as a file that cannot be opened.
    fn is_merged(&self, path: &Path, folder: &[u8]) -> io::Result<bool> {
        let marks = xattrs(path.parent().unwrap_or(path))?;
        let has = |key| marks.iter().any(|(name, _)| *name == overlay_xattr(self.user_xattr, key));
        Ok(folder.is_empty() || (!self.is_in_renamed && has("origin")))
    }

    /// Mounts the stack read-only, seen by this process alone.
    fn merged(&mut self) -> io::Result<PathBuf> {
        if let Some(merged) = &self.merged {
            return Ok(merged.clone());
        }
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        // The kernel cuts the options at a page, so each folder is named by its descriptor.
        let layers = self.stack.iter().map(File::open).collect::<io::Result<Vec<_>>>()?;
        let numbers: Vec<_> = layers.iter().map(|layer| layer.as_raw_fd().to_string()).collect();
        let options = format!("lowerdir={},index=off,metacopy=off,redirect_dir=follow", numbers.join(":"));
        // Any folder would do that this process does not read.
        let place = self.stack[0].with_file_name("users");
        std::env::set_current_dir("/proc/self/fd")?;
        let flags = MountFlags::RDONLY | MountFlags::NODEV | MountFlags::NOSUID;
        mount("overlay", &place, "overlay", flags, CString::new(options)?.as_c_str())?;
        Ok(self.merged.insert(place).clone())
    }
}

/// Sorted, and only those that are wanted: others, such as SELinux's, may not be readable.
pub fn xattrs(path: &Path) -> io::Result<Vec<(String, Vec<u8>)>> {
    let mut buffer = Vec::with_capacity(MAX_XATTR);
    rustix::fs::llistxattr(path, spare_capacity(&mut buffer))?;
    let names = buffer.split(|&byte| byte == 0).flat_map(str::from_utf8);
    let mut names: Vec<_> =
        names.filter(|name| travels(name) || name.contains(".overlay.")).map(str::to_owned).collect();
    names.sort();
    let read = |name: String| {
        buffer.clear();
        rustix::fs::lgetxattr(path, &name, spare_capacity(&mut buffer))?;
        Ok((name, buffer.clone()))
    };
    names.into_iter().map(read).collect()
}

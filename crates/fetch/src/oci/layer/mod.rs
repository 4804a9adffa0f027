//! Layers as plain tars in OCI's form: reading, checking and writing them, and merging a stack into one.

mod flatten;
mod hidden;
mod scan;

use std::collections::HashSet;
use std::fs::File;

use tmpl_archive::{refused_in_layer, shown};
use tmpl_base::error::Result;

pub use flatten::Flat;
pub use hidden::Cut;
pub use scan::{scan, without_leftovers};

pub use tmpl_agent::files::split;
pub use tmpl_archive::{Entry, Kind};

/// Before a name: the layers beneath no longer have it.
pub const WHITEOUT: &[u8] = b".wh.";
/// In a folder: nothing that the layers beneath have there shows through.
pub const OPAQUE: &[u8] = b".wh..wh..opq";

pub const APT_LISTS: &[u8] = b"var/lib/apt/lists";

/// Every build's seal removes these, so no image need carry them in the layers beneath.
pub fn is_apt_list(name: &[u8]) -> bool {
    let (folder, last) = split(name);
    folder == APT_LISTS && !last.starts_with(b".")
}

/// Names that are sorted by these are in the order of a walk.
fn parts(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    name.split(|&byte| byte == b'/')
}

impl Flat {
    /// The file that has the most holes, of those that are sparse entries.
    pub fn sparsest(&self) -> Option<(String, u64)> {
        let entries = self.names.iter().map(|(name, &inode)| (name, &self.inodes[inode].0));
        let holes = entries.map(|(name, entry)| (entry.size() - entry.stored_size(), name)).max();
        holes.filter(|(bytes, _)| *bytes > 0).map(|(bytes, name)| (shown(name), bytes))
    }
}

/// Refuses a layer that would write outside the folder that it is unpacked in.
pub fn vet(tar: &File) -> Result<()> {
    let mut links = HashSet::new();
    for entry in scan(tar) {
        let Entry { name, kind, .. } = entry?;
        let original = if let Kind::HardLink(original) = &kind { &original[..] } else { &[] };
        for path in [&name[..], original] {
            if let Some(end) = memchr::memchr_iter(b'/', path).find(|&end| links.contains(&path[..end])) {
                return Err(refused_in_layer(
                    &name,
                    format!("goes through the link `{}`", shown(&path[..end])),
                ));
            }
        }
        if matches!(kind, Kind::Symlink(_)) || links.contains(original) {
            links.insert(name);
        }
    }
    Ok(())
}

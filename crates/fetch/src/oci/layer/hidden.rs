//! Finds the files that a stack of layers holds and does not show, since a later layer removed or
//! replaced them. Any of them may be a key, so the rule is about bytes and not about what they look like.

mod opaque;

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;

use tmpl_archive::ZeroFillReader;

use super::{Entry, Flat, Kind};

/// Records that nearly every installation rewrites, and that hold nothing of a user's. Their old versions
/// stay, or else no child that adds a package could share its parent's layers.
const BOOKKEEPING: [&str; 19] = [
    "etc/group",
    "etc/group-",
    "etc/ld.so.cache",
    "etc/passwd",
    "etc/passwd-",
    "lib/apk/db/installed",
    "lib/apk/db/triggers",
    "var/cache/debconf/config.dat",
    "var/cache/debconf/config.dat-old",
    "var/cache/debconf/templates.dat",
    "var/cache/debconf/templates.dat-old",
    "var/cache/ldconfig/aux-cache",
    "var/lib/apt/extended_states",
    "var/lib/dpkg/diversions",
    "var/lib/dpkg/diversions-old",
    "var/lib/dpkg/status",
    "var/lib/dpkg/status-old",
    "var/lib/dpkg/triggers/File",
    "var/log/apt/eipp.log.xz",
];

/// A part of a tar to leave out.
pub struct Cut {
    pub span: Range<u64>,
    /// What takes its place.
    pub filling: Vec<u8>,
}

impl Flat {
    /// Each tar, with the cuts that take out what is hidden, in order. The stack then shows what it did
    /// before, and has nothing more to cut.
    pub fn into_cuts(self) -> io::Result<Vec<(File, Vec<Cut>)>> {
        let mut stays = vec![false; self.inodes.len()];
        self.names.values().for_each(|&inode| stays[inode] = true);
        for file in &self.files {
            stays[file.inode] = stays[file.inode] || self.is_harmless(&file.name, file.inode)?;
        }
        let mut tars: Vec<_> = self.tars.into_iter().zip(self.spelt_out).collect();
        for file in self.files.into_iter().filter(|file| !stays[file.inode]) {
            let mut filling = tar::Builder::new(Vec::new());
            if file.replaced_folder {
                let empty = Entry::plain(file.name, Kind::file(0), 0o644);
                empty.append(&mut filling, io::empty())?;
            }
            tars[file.tar].1.push(Cut { span: file.span, filling: filling.get_ref().clone() });
        }
        tars.iter_mut().for_each(|(_, cuts)| cuts.sort_by_key(|cut| (cut.span.start, cut.span.end)));
        Ok(tars)
    }

    /// Whether a hidden file gives nothing away, as when a later step only added to it or changed its mode.
    fn is_harmless(&self, name: &[u8], inode: usize) -> io::Result<bool> {
        let (old, old_tar) = &self.inodes[inode];
        let Kind::File { size: size @ 1.., .. } = old.kind else { return Ok(true) };
        let Some((new, new_tar)) = self.names.get(name).map(|&inode| &self.inodes[inode]) else {
            return Ok(false);
        };
        match new.kind {
            Kind::File { .. } if BOOKKEEPING.iter().any(|known| known.as_bytes() == name) => Ok(true),
            Kind::File { size: now, .. } if now >= size => {
                begins_with(new.content(&self.tars[*new_tar]), old.content(&self.tars[*old_tar]))
            }
            _ => Ok(false),
        }
    }
}

fn begins_with(
    mut longer: ZeroFillReader<impl Read>,
    mut start: ZeroFillReader<impl Read>,
) -> io::Result<bool> {
    let (mut ours, mut theirs) = ([0; 16 << 10], [0; 16 << 10]);
    loop {
        let shared = start.hole().min(longer.hole());
        start.skip(shared);
        longer.skip(shared);
        let length @ 1.. = start.read(&mut ours)? else { return Ok(true) };
        longer.read_exact(&mut theirs[..length])?;
        if ours[..length] != theirs[..length] {
            return Ok(false);
        }
    }
}

//! Merges a stack of layers into the one file system that they show. Only names are held in memory.
//! In the result each entry follows its folder and none goes through a link, so any unpacker can take it.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::ops::Range;

use tmpl_archive::{join, refused_in_layer};
use tmpl_base::error::{Context, Result};

use super::scan::scan_with_spans;
use super::{Cut, Entry, Kind, OPAQUE, WHITEOUT, parts, shown, split};

/// As the kernel's.
const MAX_HOPS: usize = 40;

#[derive(Default)]
pub struct Flat {
    pub(super) tars: Vec<File>,
    /// What names stand for, each with the index of its tar. Hard links share one.
    pub(super) inodes: Vec<(Entry, usize)>,
    pub(super) names: BTreeMap<Vec<u8>, usize>,
    /// Every name that a layer gave to a file, in the order of the tars.
    pub(super) files: Vec<Placed>,
    /// For each tar, what turns its opaque folders into whiteouts.
    pub(super) spelt_out: Vec<Vec<Cut>>,
}

pub(super) struct Placed {
    pub name: Vec<u8>,
    pub inode: usize,
    pub tar: usize,
    pub span: Range<u64>,
    /// It may have taken the place of a folder, and so hide what that held.
    pub replaced_folder: bool,
}

impl Flat {
    /// Puts a plain tar on top.
    pub fn add(&mut self, tar: File) -> Result<()> {
        // A whiteout is about the layers beneath, wherever it stands in its own.
        let (mut entries, mut listed, mut hidden) = (Vec::new(), Vec::new(), Vec::new());
        for found in scan_with_spans(&tar) {
            let (entry, span) = found?;
            listed.push((entry.name.clone(), span.clone()));
            let (folder, last) = split(&entry.name);
            match last.strip_prefix(WHITEOUT) {
                None => entries.push((entry, span)),
                Some(_) if last == OPAQUE => hidden.extend(self.empty(folder)),
                Some(gone) => self.remove(&join(folder, gone)),
            }
        }
        let earlier_files = self.files.len();
        for (entry, span) in entries {
            let name = entry.name.clone();
            self.place(entry, span).map_err(|why| refused_in_layer(&name, why))?;
        }
        // Once the marker is spelt out, such a file alone hides what had its name.
        hidden.sort();
        for file in &mut self.files[earlier_files..] {
            file.replaced_folder |= hidden.binary_search(&file.name).is_ok();
        }
        let cuts = if hidden.is_empty() { Ok(Vec::new()) } else { self.spell_out(&listed, hidden) };
        self.spelt_out.push(cuts.context(|| "cannot write a whiteout")?);
        self.tars.push(tar);
        Ok(())
    }

    /// Removes what a folder holds, and returns the names.
    pub fn empty(&mut self, folder: &[u8]) -> Vec<Vec<u8>> {
        if folder.is_empty() {
            return std::mem::take(&mut self.names).into_keys().collect();
        }
        // `0` is the byte after `/`.
        let below = [folder, b"/"].concat()..[folder, b"0"].concat();
        self.names.extract_if(below, |_, _| true).map(|(name, _)| name).collect()
    }

    fn remove(&mut self, name: &[u8]) {
        if self.names.remove(name).is_some() {
            self.empty(name);
        }
    }

    /// The error ends a sentence about the entry.
    fn place(&mut self, mut entry: Entry, span: Range<u64>) -> Result<(), String> {
        let name = std::mem::take(&mut entry.name);
        let (folder, last) = split(&name);
        let folder = self.resolve(folder)?;
        self.make_folder(&folder)?;
        let name = join(&folder, last);
        let replaced_folder = matches!(self.kind(&name), Some(Kind::Folder));
        let merges = replaced_folder && matches!(entry.kind, Kind::Folder);
        let inode = if let Kind::HardLink(original) = &entry.kind {
            let (folder, last) = split(original);
            let found = join(&self.resolve(folder)?, last);
            match self.kind(&found) {
                None | Some(Kind::Folder) => {
                    return Err(format!("is a hard link to `{}`, which is no earlier file", shown(original)));
                }
                Some(_) => self.names[&found],
            }
        } else {
            self.inodes.push((entry, self.tars.len()));
            self.inodes.len() - 1
        };
        if matches!(self.inodes[inode].0.kind, Kind::File { .. }) {
            self.files.push(Placed {
                name: name.clone(),
                inode,
                tar: self.tars.len(),
                span,
                replaced_folder,
            });
        }
        if !merges {
            self.remove(&name);
        }
        self.names.insert(name, inode);
        Ok(())
    }

    /// A layer need not list the folders of its files.
    fn make_folder(&mut self, name: &[u8]) -> Result<(), String> {
        match self.kind(name) {
            Some(Kind::Folder) => {}
            Some(_) => return Err(format!("is inside `{}`, which is no folder", shown(name))),
            None if name.is_empty() => {}
            None => {
                self.make_folder(split(name).0)?;
                self.inodes.push((Entry::plain(Vec::new(), Kind::Folder, 0o755), self.tars.len()));
                self.names.insert(name.to_vec(), self.inodes.len() - 1);
            }
        }
        Ok(())
    }

    pub(super) fn kind(&self, name: &[u8]) -> Option<&Kind> {
        self.names.get(name).map(|&inode| &self.inodes[inode].0.kind)
    }

    /// Where a path leads inside the image. A link that is followed must end at something that it has.
    fn resolve(&self, path: &[u8]) -> Result<Vec<u8>, String> {
        if matches!(self.kind(path), Some(Kind::Folder)) {
            return Ok(path.to_vec());
        }
        let mut hops = 0;
        self.follow(Vec::new(), path, &mut hops).map_err(|link| match hops > MAX_HOPS {
            true => format!("goes through the link {link}, which loops"),
            false => format!("goes through the link {link}, which leaves the image"),
        })
    }

    /// The error names the link at fault.
    fn follow(&self, mut here: Vec<u8>, path: &[u8], hops: &mut usize) -> Result<Vec<u8>, String> {
        for part in path.split(|&byte| byte == b'/').filter(|part| !matches!(*part, b"" | b".")) {
            if part == b".." {
                if here.is_empty() {
                    return Err(String::new());
                }
                here.truncate(split(&here).0.len());
                continue;
            }
            let name = join(&here, part);
            let Some(Kind::Symlink(target)) = self.kind(&name) else {
                here = name;
                continue;
            };
            *hops += 1;
            let start = if target.starts_with(b"/") { Vec::new() } else { here };
            let end = (*hops <= MAX_HOPS).then(|| self.follow(start, target, hops).ok()).flatten();
            let end = end.filter(|end| end.is_empty() || self.names.contains_key(end));
            here = end.ok_or_else(|| format!("`{}` -> `{}`", shown(&name), shown(target)))?;
        }
        Ok(here)
    }

    /// A file's bytes, as a process in the image would find them.
    pub fn open(&self, path: &str) -> Option<impl Read> {
        let (entry, tar) = &self.inodes[*self.names.get(&self.resolve(path.as_bytes()).ok()?)?];
        matches!(entry.kind, Kind::File { .. }).then(|| entry.content(&self.tars[*tar]))
    }

    /// The names that begin with `start`.
    pub fn names(&self, start: &str) -> impl Iterator<Item = &str> {
        let from = self.names.range(start.as_bytes().to_vec()..).map(|(name, _)| name);
        from.take_while(move |name| name.starts_with(start.as_bytes())).flat_map(|name| str::from_utf8(name))
    }

    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let mut tar = tar::Builder::new(BufWriter::with_capacity(1 << 18, out));
        let mut written: HashMap<usize, &[u8]> = HashMap::new();
        // GNU tar gives a folder its time and default ACL at the first name that is not in it.
        let mut names: Vec<_> = self.names.iter().collect();
        names.sort_by(|a, b| parts(a.0).cmp(parts(b.0)));
        for (name, &inode) in names {
            let (entry, source) = &self.inodes[inode];
            let mut named = Entry { name: name.clone(), ..entry.clone() };
            if named.is_runtime_device() {
                continue;
            }
            let first = *written.entry(inode).or_insert(name);
            if first != name {
                (named.kind, named.sparse) = (Kind::HardLink(first.to_vec()), None);
            }
            named.append(&mut tar, entry.stored(&self.tars[*source]))?;
        }
        tar.into_inner()?.flush()
    }
}

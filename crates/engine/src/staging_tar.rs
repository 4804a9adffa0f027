//! Writes the tar that becomes a job's `/tmpl` in the guest.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek};

use tar::{Builder, EntryType, Header};
use tmpl_model::plan::{InputSet, Item};
use tmpl_trace::tree::ProjectPath;

use crate::frozen_inputs::FrozenInputs;

pub struct StagingTar {
    tar: Builder<BufWriter<File>>,
    folders: HashSet<String>,
    /// Every entry gets this one time. A fixed date would fool `make` about what is in a `cache`.
    now: u64,
}

impl StagingTar {
    pub fn at(spool: File, now: u64) -> Self {
        Self { tar: Builder::new(BufWriter::with_capacity(1 << 16, spool)), folders: HashSet::new(), now }
    }

    pub fn text(&mut self, path: &str, mode: u32, text: &str) -> io::Result<()> {
        self.file(path, mode, text.len() as u64, text.as_bytes())
    }

    pub fn file(&mut self, path: &str, mode: u32, size: u64, bytes: impl Read) -> io::Result<()> {
        let mut header = self.header(path, EntryType::Regular, mode)?;
        header.set_size(size);
        self.tar.append_data(&mut header, path, bytes)
    }

    pub fn folder(&mut self, path: &str, mode: u32) -> io::Result<()> {
        if !self.folders.insert(path.to_owned()) {
            return Ok(());
        }
        let mut header = self.header(path, EntryType::Directory, mode)?;
        self.tar.append_data(&mut header, path, io::empty())
    }

    /// Adds what the input set has at and below `from`, as `to`.
    pub fn inputs(
        &mut self,
        input_set: &InputSet,
        from: &ProjectPath,
        to: &str,
        frozen_inputs: &FrozenInputs,
    ) -> io::Result<()> {
        if !matches!(input_set.items.get(from), Some(Item::File { .. })) {
            self.folder(to, input_set.mode(from))?;
        }
        for (path, item) in &input_set.items {
            let name = match path.below(from) {
                None => continue,
                Some("") => to.to_owned(),
                Some(rest) => format!("{to}/{rest}"),
            };
            match item {
                Item::Folder => self.folder(&name, input_set.mode(path))?,
                Item::File { content, .. } => {
                    self.file(&name, input_set.mode(path), content.size, frozen_inputs.open(content)?)?
                }
                Item::Link { target } => {
                    let mut header = self.header(&name, EntryType::Symlink, 0o777)?;
                    self.tar.append_link(&mut header, &name, target)?;
                }
            }
        }
        Ok(())
    }

    pub fn finish(self) -> io::Result<File> {
        let mut file = self.tar.into_inner()?.into_inner()?;
        file.rewind()?;
        Ok(file)
    }

    /// Also adds the folders above `path`.
    fn header(&mut self, path: &str, kind: EntryType, mode: u32) -> io::Result<Header> {
        if let Some((parent, _)) = path.rsplit_once('/') {
            self.folder(parent, 0o755)?;
        }
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(0);
        header.set_mtime(self.now);
        Ok(header)
    }
}

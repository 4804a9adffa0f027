//! Makes sure that the bytes that were hashed are the bytes that are shipped. Small files are in memory
//! already; large ones are copied aside before any step runs, or when a step is found to need them.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result};
use tmpl_model::plan::{InputSet, Job, Plan};
use tmpl_trace::tree::{Content, ProjectPath};

use crate::Workspace;

#[derive(Default)]
pub struct FrozenInputs {
    /// One file for all, since there may be more inputs than a process can have open.
    spool: OnceCell<File>,
    offsets: RefCell<HashMap<Digest, u64>>,
}

impl FrozenInputs {
    pub fn copy_plan(&self, workspace: &Workspace, plan: &Plan) -> Result<()> {
        plan.notes().iter().for_each(|note| workspace.ui().note_once(note));
        self.copy_files(workspace, &plan.base.input_set)?;
        self.copy_jobs(workspace, &plan.steps)?;
        self.copy_jobs(workspace, &plan.checks)
    }

    pub fn copy_jobs(&self, workspace: &Workspace, jobs: &[Job]) -> Result<()> {
        jobs.iter().try_for_each(|job| self.copy_files(workspace, &job.input_set))
    }

    fn copy_files(&self, workspace: &Workspace, input_set: &InputSet) -> Result<()> {
        input_set.files().try_for_each(|(path, content)| self.copy_file(workspace, path, content))
    }

    pub fn copy_file(&self, workspace: &Workspace, path: &ProjectPath, content: &Content) -> Result<()> {
        if content.bytes.is_some() || self.offsets.borrow().contains_key(&content.digest) {
            return Ok(());
        }
        workspace.interrupt().check()?;
        let mut spool = match self.spool.get() {
            Some(spool) => spool,
            None => workspace.home().spool().map(|spool| self.spool.get_or_init(|| spool))?,
        };
        let mut copy = || -> io::Result<_> {
            let offset = spool.seek(SeekFrom::End(0))?;
            io::copy(&mut File::open(workspace.tree.host_path(path))?, &mut spool)?;
            spool.seek(SeekFrom::Start(offset))?;
            Ok((offset, Digest::of_reader(io::BufReader::with_capacity(1 << 18, spool))?.0))
        };
        let (offset, digest) = copy().context(|| format!("cannot set `{path}` aside"))?;
        if digest != content.digest {
            return Err(Error::failed(format!("`{path}` changed while it was being read"))
                .hint("run tmpl again once it has been saved"));
        }
        self.offsets.borrow_mut().insert(digest, offset);
        Ok(())
    }

    /// Read it to its end before asking for another.
    pub fn open<'a>(&'a self, content: &'a Content) -> io::Result<Box<dyn Read + 'a>> {
        if let Some(bytes) = &content.bytes {
            return Ok(Box::new(&bytes[..]));
        }
        let found = self.spool.get().zip(self.offsets.borrow().get(&content.digest).copied());
        let (mut spool, offset) = found.ok_or_else(|| io::Error::other("the file was not set aside"))?;
        spool.seek(SeekFrom::Start(offset))?;
        Ok(Box::new(spool.take(content.size)))
    }
}

//! The files that `tmpl init` writes. Nothing here touches the disk but `write`, which overwrites nothing.

pub mod pipeline;
pub mod project;

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use tmpl_base::error::{Context, Error, Result};

pub struct Draft {
    pub path: PathBuf,
    mode: u32,
    bytes: Cow<'static, [u8]>,
}

impl Draft {
    fn text(path: PathBuf, text: String) -> Self {
        Self { path, mode: 0o666, bytes: text.into_bytes().into() }
    }
}

pub fn refuse_taken(path: &Path, otherwise: &str) -> Result<()> {
    if path.symlink_metadata().is_err() {
        return Ok(());
    }
    Err(Error::usage(format!("{} exists already, so nothing was written", path.display())).hint(otherwise))
}

/// Writes all of them, or none if one exists.
pub fn write(drafts: &[Draft], otherwise: &str) -> Result<()> {
    drafts.iter().try_for_each(|draft| refuse_taken(&draft.path, otherwise))?;
    drafts.iter().try_for_each(|Draft { path, mode, bytes }| {
        fs::create_dir_all(path.parent().unwrap_or(path))
            .and_then(|()| {
                File::options().write(true).create_new(true).mode(*mode).open(path)?.write_all(bytes)
            })
            .context(|| format!("cannot write {}", path.display()))
    })
}

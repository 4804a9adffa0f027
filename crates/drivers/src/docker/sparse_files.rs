//! Sparse files in a tar for Docker, which writes zeros for every hole.

use std::fs::File;
use std::io::{self, BufWriter, Seek};

use tmpl_archive::{Entry, MAX_FILLED, list, shown};
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::home::Home;

/// Refuses a tar as `refuse_holes` does. Returns whether it has a sparse file.
pub fn refuse_large_holes(tar: &File) -> Result<bool> {
    let mut holes = Vec::new();
    for found in list(tar, 0) {
        let (entry, _) = found.context(|| "cannot read a tar")?;
        holes.extend(entry.sparse.is_some().then(|| (entry.size() - entry.stored_size(), entry.name)));
    }
    refuse_holes(&holes).map(|()| !holes.is_empty())
}

/// For Docker, which writes zeros for every hole: refuses files whose holes, in bytes, are too large for that.
pub fn refuse_holes(files: &[(u64, Vec<u8>)]) -> Result<()> {
    let all = files.iter().fold(0_u64, |all, (holes, _)| all.saturating_add(*holes));
    let Some((holes, name)) = files.iter().max().filter(|_| all > MAX_FILLED) else { return Ok(()) };
    let (name, size) = (shown(name), indicatif::HumanBytes(*holes));
    let error = Error::failed(format!(
        "`{name}` is a sparse file with {size} of holes, which Docker would fill with zeros"
    ))
    .detail(format!("the limit for all holes together is {} MiB", MAX_FILLED >> 20))
    .hint("leave that file out, or use the backend `local` or `qemu`, which keep holes");
    Err(match name.ends_with("lastlog") || name.ends_with("faillog") {
        true => error.hint("`useradd --no-log-init` leaves it as it is"),
        false => error,
    })
}

/// The same tar with no sparse entry, rewound: BusyBox's tar knows none.
pub fn fill_holes(tar: File, home: &Home) -> Result<File> {
    if !refuse_large_holes(&tar)? {
        return Ok(tar);
    }
    let mut out = tar::Builder::new(BufWriter::with_capacity(1 << 18, home.spool()?));
    let fill = || -> io::Result<File> {
        for found in list(&tar, 0) {
            let (entry, _) = found?;
            let content = entry.content(&tar);
            Entry { sparse: None, ..entry }.append(&mut out, content)?;
        }
        let mut filled = out.into_inner()?.into_inner()?;
        filled.rewind().map(|()| filled)
    };
    fill().context(|| "cannot fill a sparse file's holes")
}

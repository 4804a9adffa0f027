//! Brings home the files that a check wrote to `$TMPL_EVIDENCE`.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufReader, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use tmpl_archive::{Kind, Reader};
use tmpl_backend::Machine;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::fs::{if_present, names_in, remove_if_present};
use tmpl_base::home::Home;
use tmpl_model::guest;

const MAX_FILES: usize = 1_000;
const MAX_BYTES: u64 = 256 << 20;

/// Removes the evidence and logs of a build's earlier checks.
pub fn clear(log_folder: &Path) -> Result<()> {
    for log in names_in(log_folder)?.iter().filter(|name| name.starts_with("check-")) {
        remove_if_present(&log_folder.join(log))?;
    }
    if_present(fs::remove_dir_all(log_folder.join("evidence")))
        .map(drop)
        .context(|| "cannot remove old evidence")
}

/// Returns the files' paths, relative to `log_folder`.
pub async fn collect(
    machine: &dyn Machine,
    home: &Home,
    log_folder: &Path,
    check: &str,
) -> Result<Vec<String>> {
    let doing = || "cannot keep the check's evidence";
    let mut tar = home.spool()?;
    machine.get(guest::EVIDENCE, tar.try_clone().context(doing)?, MAX_BYTES).await?;
    tar.rewind().context(doing)?;

    let (mut tar, mut kept, mut bytes) = (Reader::new(BufReader::new(tar)), Vec::new(), 0_u64);
    while let Some(entry) = tar.next_entry().context(doing)? {
        let name = Path::new(OsStr::from_bytes(&entry.name));
        // The guest wrote this. Plain files with plain names cannot lead outside the folder.
        let plain = name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        if !plain || !matches!(entry.kind, Kind::File { .. }) {
            continue;
        }
        if kept.len() == MAX_FILES {
            return Err(Error::verdict("the check's evidence passes the limit of 1,000 files")
                .hint("pack them into one"));
        }
        // Reports read the holes too.
        bytes = bytes.saturating_add(entry.size());
        if bytes > MAX_BYTES {
            return Err(Error::verdict(format!(
                "the check's evidence passes the limit of {} MiB",
                MAX_BYTES >> 20
            ))
            .hint(format!("leave out {}", name.display())));
        }
        let relative =
            Path::new("evidence").join(check).join(name).components().collect::<std::path::PathBuf>();
        let path = log_folder.join(&relative);
        fs::create_dir_all(path.parent().unwrap_or(log_folder))
            .and_then(|()| entry.filled(&mut tar).write_to(&File::create(&path)?))
            .context(doing)?;
        kept.push(relative.to_string_lossy().into_owned());
    }
    Ok(kept)
}

//! Finds the copies that a job has made of the gateway's certificate, as in a new bundle or Java's keystore.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use memchr::memmem::{self, Finder};

use super::loans::{self, Time, changed_at, cut_out, keeping_time};
use super::{NAME, keystore};
use crate::files::walk;
use crate::gateway_protocol::{AUTHORITY_NAME_HASH, Trust, pem};
use crate::{Failure, FailureContext, Reply};

/// Ten times a bundle of every public authority.
const MAX_BYTES: u64 = 2 << 20;

/// Fails on a copy that cannot be taken out of its file.
pub fn remove(trust: &Trust, since: Time) -> Reply<()> {
    let text = pem(&trust.der);
    // Its last whole line is of the signature, and so like no other certificate's.
    let line = text.lines().rfind(|line| line.len() == 64).unwrap_or(&text);
    let (as_text, as_der) = (Finder::new(line), Finder::new(&trust.der));
    let doing = |path: &Path| format!("cannot search {} for the gateway's certificate", path.display());
    let disk = fs::metadata("/").doing(|| doing("/".as_ref()))?.dev();
    let clean = |path: &Path| {
        let content = fs::read(path)?;
        if as_text.find(&content).or_else(|| as_der.find(&content)).is_none() {
            return Ok(true);
        }
        match keystore::without(&content, &trust.der) {
            Some(rest) => keeping_time(path, || fs::write(path, rest))?,
            // Cutting would damage an archive or a program.
            None if !content.contains(&0) => cut_out(path, &content, text.as_bytes(), is_ours(path))?,
            None => return Ok(false),
        }
        io::Result::Ok(!path.exists() || memmem::find(&fs::read(path)?, line.as_bytes()).is_none())
    };
    let unreadable = |path: &Path, error| Failure::new(format!("{}: {error}", doing(path)));
    walk("/".as_ref(), unreadable, |path, kind| {
        // What the job left running may still remove files.
        let Ok(found) = fs::symlink_metadata(path) else { return Ok(false) };
        if kind.is_dir() {
            return Ok(found.dev() == disk && trust.transient.iter().all(|folder| path != Path::new(folder)));
        } else if changed_at(&found) < since {
            return Ok(false);
        }
        let is_clean = match kind.is_symlink() {
            true if is_ours(path) || fs::read_link(path).is_ok_and(|target| is_ours(&target)) => {
                loans::remove(path).map(|()| true)
            }
            false if kind.is_file() && (trust.der.len() as u64..MAX_BYTES).contains(&found.len()) => {
                clean(path)
            }
            _ => Ok(true),
        };
        match is_clean {
            Ok(false) => Err(Failure::new(format!(
                "the step left the gateway's certificate in {}, so its result was not kept",
                path.display()
            ))
            .hint("make that file in a step of its own, with `network = false`")),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(unreadable(path, error)),
            _ => Ok(false),
        }
    })
}

fn is_ours(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| [NAME, AUTHORITY_NAME_HASH].iter().any(|it| name.to_string_lossy().contains(it)))
}

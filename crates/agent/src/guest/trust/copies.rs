//! Finds the copies that a job has made of the gateway's certificate, as in a new bundle or Java's keystore.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread;
use std::time::UNIX_EPOCH;

use memchr::memmem::Finder;

use super::loans::{self, Time, changed_at, cut_out, keeping_time};
use super::{NAME, keystore};
use crate::files::walk;
use crate::gateway_protocol::{AUTHORITY_NAME_HASH, Trust, pem};
use crate::mux::locked;
use crate::{Failure, FailureContext, Reply};

/// Ten times a bundle of every public authority.
const MAX_BYTES: u64 = 2 << 20;
/// Files that are shared out among the threads at once.
const BATCH: usize = 4096;
const MAX_THREADS: usize = 8;
const OVERLAYFS: u64 = 0x794c_7630;

struct Search<'a> {
    der: &'a [u8],
    text: &'a str,
    forms: [Finder<'a>; 2],
    since: Time,
    rewriting: Mutex<()>,
}

/// Fails on a copy that cannot be taken out of its file.
pub fn remove(trust: &Trust, since: Time) -> Reply<()> {
    let text = pem(&trust.der);
    // Its last whole line is of the signature, and so like no other certificate's.
    let line = text.lines().rfind(|line| line.len() == 64).unwrap_or(&text);
    let forms = [line.as_bytes(), &trust.der].map(Finder::new);
    let search = Search { der: &trust.der, text: &text, forms, since, rewriting: Mutex::new(()) };
    let root = Path::new("/");
    let disk = fs::metadata(root).map_err(|error| unreadable(root, error))?.dev();
    let (untouched_before, mut files) = (overlay_began().map(|began| began.min(since)), Vec::new());
    walk(root, unreadable, |path, kind| {
        if kind.is_file() {
            files.push(path.to_owned());
            if files.len() == BATCH {
                search.clean_all(&std::mem::take(&mut files))?;
            }
            return Ok(false);
        }
        // What the job left running may still remove files.
        let Ok(found) = fs::symlink_metadata(path) else { return Ok(false) };
        let leads_to_ours = || is_ours(path) || fs::read_link(path).is_ok_and(|target| is_ours(&target));
        if kind.is_symlink() && changed_at(&found) >= since && leads_to_ours() {
            loans::remove(path).doing(|| format!("cannot remove {}", path.display()))?;
        }
        Ok(found.dev() == disk
            && untouched_before.is_none_or(|began| changed_at(&found) >= began)
            && trust.transient.iter().all(|folder| path != Path::new(folder)))
    })?;
    search.clean_all(&files)
}

/// When the root's upper layer was made. overlayfs copies up every folder above a file that is written, so a folder that
/// is older has none. Leaving those out saves a step 100 ms on a Debian with compilers.
fn overlay_began() -> Option<Time> {
    (u64::try_from(rustix::fs::statfs("/").ok()?.f_type) == Ok(OVERLAYFS)).then_some(())?;
    let born = fs::metadata("/").ok()?.created().ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some((born.as_secs().try_into().ok()?, born.subsec_nanos().into()))
}

impl Search<'_> {
    fn clean_all(&self, files: &[PathBuf]) -> Reply<()> {
        let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let clean_share = |first: usize| {
            let mut content = Vec::new();
            files.iter().skip(first).step_by(threads).try_for_each(|path| {
                match self.clean(path, &mut content) {
                    Ok(false) => Err(left_in(path)),
                    Err(error) if error.kind() != io::ErrorKind::NotFound => Err(unreadable(path, error)),
                    _ => Ok(()),
                }
            })
        };
        thread::scope(|scope| {
            let spawn = |first| thread::Builder::new().spawn_scoped(scope, move || clean_share(first));
            let others: io::Result<Vec<_>> = (1..threads).map(spawn).collect();
            let others = others.doing(|| "cannot start a thread")?;
            clean_share(0)?;
            others
                .into_iter()
                .try_for_each(|it| it.join().unwrap_or_else(|_| Err(Failure::new("a search ended early"))))
        })
    }

    /// Returns whether the file is now free of the certificate.
    fn clean(&self, path: &Path, content: &mut Vec<u8>) -> io::Result<bool> {
        let found = fs::symlink_metadata(path)?;
        if changed_at(&found) < self.since || !(self.der.len() as u64..MAX_BYTES).contains(&found.len()) {
            return Ok(true);
        }
        content.clear();
        File::open(path)?.take(found.len()).read_to_end(content)?;
        if !self.is_in(content) {
            return Ok(true);
        }
        // Two names of one file may be with two threads, and a removal puts back its folder's time.
        let _alone = locked(&self.rewriting);
        let content = fs::read(path)?;
        match keystore::without(&content, self.der) {
            Some(rest) => keeping_time(path, || fs::write(path, rest))?,
            // Cutting would damage an archive or a program.
            None if !content.contains(&0) => cut_out(path, &content, self.text.as_bytes(), is_ours(path))?,
            None => {}
        }
        Ok(!self.is_in(&fs::read(path)?))
    }

    fn is_in(&self, content: &[u8]) -> bool {
        self.forms.iter().any(|form| form.find(content).is_some())
    }
}

fn is_ours(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| [NAME, AUTHORITY_NAME_HASH].iter().any(|it| name.to_string_lossy().contains(it)))
}

fn unreadable(path: &Path, error: io::Error) -> Failure {
    Failure::new(format!("cannot search {} for the gateway's certificate: {error}", path.display()))
}

fn left_in(path: &Path) -> Failure {
    Failure::new(format!(
        "the step left the gateway's certificate in {}, so its result was not kept",
        path.display()
    ))
    .hint("make that file in a step of its own, with `network = false`")
}

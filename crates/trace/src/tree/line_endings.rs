//! Gives a tracked file the bytes that a fresh clone on Linux would have, so that neither `core.autocrlf`, nor
//! attributes that have changed since the checkout, nor an edit that git was told to overlook moves a fingerprint.
//! Git does each conversion. What is kept for later runs is only which simple one gave the same bytes.

use std::fs;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use memchr::{memchr, memmem};
use serde::{Deserialize, Serialize};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Result};

use super::content::SMALL_FILE;
use super::git::{Filter, Tracked};
use super::{Entry, ProjectPath, Tree};

/// Git calls a file binary if this much of its start has a NUL.
const SNIFF: usize = 8000;
/// How many other files go along when git converts one.
const BATCH: usize = 500;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Conversion {
    None,
    ToLf,
    ToCrlf,
    /// Only git can repeat it.
    Other,
}

impl Conversion {
    fn between(disk: &[u8], cloned: &[u8]) -> Self {
        let fits = |simple: &Self| simple.apply(disk).as_deref().unwrap_or(disk) == cloned;
        [Self::None, Self::ToLf, Self::ToCrlf].into_iter().find(fits).unwrap_or(Self::Other)
    }

    fn apply(self, bytes: &[u8]) -> Option<Vec<u8>> {
        let ending: &[u8] = match self {
            Self::None | Self::Other => return None,
            Self::ToLf => b"\n",
            Self::ToCrlf => b"\r\n",
        };
        let parts =
            bytes.split_inclusive(|&byte| byte == b'\n').flat_map(|line| match line.strip_suffix(b"\n") {
                Some(text) => [text.strip_suffix(b"\r").unwrap_or(text), ending],
                None => [line, b""],
            });
        Some(parts.collect::<Vec<_>>().concat())
    }
}

/// What is known of a file on disk.
pub(super) enum OnDisk<'a> {
    Bytes(&'a [u8]),
    Large(Digest),
}

impl Tree {
    /// Files with an edit that does not count, since git was told to overlook it.
    pub fn overlooked_edits(&self) -> Vec<ProjectPath> {
        let mut files: Vec<_> = self.converted.lock().keys().cloned().collect();
        files.retain(|file| self.tracked(file).is_ok_and(Tracked::may_be_unfetched));
        files.sort_unstable();
        files
    }

    /// `None` if the bytes on disk are the right ones.
    pub(super) fn as_cloned(&self, file: &ProjectPath, disk: OnDisk) -> Result<Option<Arc<[u8]>>> {
        let Some(always) = self.converts_always(file)? else { return Ok(None) };
        let digest = match disk {
            OnDisk::Bytes(bytes) if !always && !is_crlf_text(bytes) => return Ok(None),
            OnDisk::Bytes(bytes) => Digest::of(bytes),
            OnDisk::Large(digest) => digest,
        };
        let doing = || format!("cannot read `{file}`");
        let known =
            self.conversions.peek(file).filter(|(of, _)| *of == digest).map(|(_, conversion)| conversion);
        match (known, self.converted.peek(file), &disk) {
            (Some(Conversion::None), ..) => return Ok(None),
            (Some(Conversion::Other), Some(bytes), _) => return Ok(Some(bytes)),
            (None, _, OnDisk::Large(_))
                if !always && !streams_crlf_text(self.open(file)?).context(doing)? =>
            {
                self.note_conversion(file, digest, Conversion::None);
                return Ok(None);
            }
            _ => {}
        }
        let bytes = match disk {
            OnDisk::Bytes(bytes) => bytes.to_vec(),
            OnDisk::Large(_) => fs::read(self.host_path(file)).context(doing)?,
        };
        let conversion = match known {
            Some(simple @ (Conversion::ToLf | Conversion::ToCrlf)) => simple,
            _ => self.ask_conversion(file, &bytes)?,
        };
        Ok(if conversion == Conversion::Other {
            self.converted.peek(file)
        } else {
            conversion.apply(&bytes).map(Arc::from)
        })
    }

    /// `None` if the file is never converted, and false if only CRLF in it may be.
    fn converts_always(&self, file: &ProjectPath) -> Result<Option<bool>> {
        let Tracked::File { unwatched, .. } = self.tracked(file)? else { return Ok(None) };
        if self.is_restored(file) {
            return Ok(None);
        }
        let attributes = self.git.attributes(file)?;
        Ok((attributes.filter != Filter::Lfs).then_some(unwatched || attributes.converts))
    }

    fn ask_conversion(&self, file: &ProjectPath, bytes: &[u8]) -> Result<Conversion> {
        let Some(checkout) = self.git.checkout_of(file)? else { return Ok(Conversion::None) };
        let mut files = vec![(file.clone(), bytes.to_vec())];
        for other in self.likely_next(file) {
            // A fault in one of these is reported if it is ever read. No filter runs for a file that may not be.
            let wanted = || {
                let always = self.converts_always(&other).ok()??;
                let fits = self.git.attributes(&other).ok()?.filter != Filter::Other
                    && Arc::ptr_eq(&self.git.checkout_of(&other).ok()??, &checkout);
                fs::read(self.host_path(&other)).ok().filter(|bytes| fits && (always || is_crlf_text(bytes)))
            };
            files.extend(wanted().map(|bytes| (other.clone(), bytes)));
        }
        let hosts = files.iter().map(|(file, _)| self.git.host(file)).collect::<Result<Vec<_>>>()?;
        let mut conversions = Vec::new();
        for ((file, disk), cloned) in files.iter().zip(checkout.round_trip(&hosts)?) {
            let conversion = Conversion::between(disk, &cloned);
            if conversion == Conversion::Other {
                self.converted.lock().insert(file.clone(), cloned.into());
            }
            self.note_conversion(file, Digest::of(disk), conversion);
            conversions.push(conversion);
        }
        Ok(conversions[0])
    }

    /// A folder's files are all examined first, and then read in order.
    fn likely_next(&self, file: &ProjectPath) -> Vec<ProjectPath> {
        let stats = self.stats.lock();
        let small = stats.iter().filter(|(path, stat)| {
            *path > file
                && stat
                    .as_ref()
                    .is_some_and(|it| matches!(it.entry, Entry::File { .. }) && it.size <= SMALL_FILE)
        });
        let mut next: Vec<_> = small.map(|(path, _)| path.clone()).collect();
        drop(stats);
        if next.len() > BATCH {
            next.select_nth_unstable(BATCH);
            next.truncate(BATCH);
        }
        let settled = |(_, conversion): (Digest, Conversion)| conversion != Conversion::Other;
        next.retain(|path| {
            self.converted.peek(path).is_none() && !self.conversions.peek(path).is_some_and(settled)
        });
        next
    }

    fn note_conversion(&self, file: &ProjectPath, of: Digest, conversion: Conversion) {
        self.conversions.lock().insert(file.clone(), (of, conversion));
        self.git.note_learning();
    }
}

fn is_crlf_text(bytes: &[u8]) -> bool {
    memchr(0, &bytes[..bytes.len().min(SNIFF)]).is_none() && memmem::find(bytes, b"\r\n").is_some()
}

/// It errs towards yes.
fn streams_crlf_text(file: impl Read) -> io::Result<bool> {
    let mut file = BufReader::with_capacity(1 << 16, file);
    if file.fill_buf()?.iter().take(SNIFF).any(|&byte| byte == 0) {
        return Ok(false);
    }
    file.skip_until(b'\r')?;
    Ok(!file.fill_buf()?.is_empty())
}

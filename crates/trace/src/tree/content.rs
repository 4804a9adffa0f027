//! A file's bytes and digest, in the form in which it is shipped.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use memchr::{memchr, memchr_iter, memmem, memrchr};
use serde::{Deserialize, Serialize};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result};

use super::line_endings::OnDisk;
use super::unfetched::POINTER_LIMIT;
use super::{Entry, ProjectPath, Resolved, Tree};
use crate::syntax::literals;

/// The largest script or TOML file.
pub const TEXT_LIMIT: u64 = 4 << 20;
/// Data files are kept in memory while each is this small and all of them fit the budget.
pub(super) const SMALL_FILE: u64 = 1 << 20;
const BUDGET: u64 = 32 << 20;

/// How a step uses a file. Of several uses, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// Shipped byte for byte.
    Data,
    /// Read by a shell, so its line ends are normalised.
    Sourced,
    /// Run as a program, so it is also shipped as executable.
    Run,
}

#[derive(Clone, Debug)]
pub struct Content {
    pub digest: Digest,
    pub size: u64,
    /// Absent for a file that was hashed as a stream: whoever copies it must check the digest again.
    pub bytes: Option<Arc<[u8]>>,
}

impl Tree {
    /// The bytes of a script or another text, before they are normalised.
    pub fn read(&self, path: &ProjectPath) -> Result<Arc<[u8]>> {
        self.bytes.get(path, || {
            let bytes = self.prefix(path, TEXT_LIMIT + 1)?;
            if bytes.len() as u64 > TEXT_LIMIT {
                return Err(Error::usage(format!("`{path}` is larger than the limit of 4 MiB"))
                    .hint("split it, or move its data into a file of its own"));
            }
            let file = self.file(path)?;
            self.pointer_error(&file, &bytes)?.map_or(Ok(()), Err)?;
            let bytes = self.as_cloned(&file, OnDisk::Bytes(&bytes))?.unwrap_or_else(|| bytes.into());
            match self.contents.peek(&(path.clone(), false)) {
                Some(hashed) if hashed.digest != Digest::of(&bytes) => {
                    Err(Error::failed(format!("`{path}` changed while it was being read")).hint("try again"))
                }
                _ => Ok(bytes),
            }
        })
    }

    /// At most `limit` bytes from the start of a file. They are not kept.
    pub fn head(&self, path: &ProjectPath, limit: u64) -> Result<Vec<u8>> {
        let bytes = self.prefix(path, limit);
        self.heads.get(&(path.clone(), limit), || bytes.as_ref().map(Digest::of).map_err(Clone::clone))?;
        bytes
    }

    pub(super) fn prefix(&self, path: &ProjectPath, limit: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.size(path)?.min(limit) as usize + 1);
        self.open(path)?.take(limit).read_to_end(&mut bytes).context(|| format!("cannot read `{path}`"))?;
        Ok(bytes)
    }

    pub fn content(&self, path: &ProjectPath, role: Role) -> Result<Content> {
        let file = self.file(path)?;
        let size = self.size(&file)?;
        // Only a binary gets past the limit as something to run, and binaries are never altered.
        let script = role > Role::Data && size <= TEXT_LIMIT;
        self.contents.get(&(path.clone(), script), || {
            let affordable = || size <= SMALL_FILE && self.kept.fetch_add(size, Relaxed) + size <= BUDGET;
            if !(script || self.bytes.peek(path).is_some() || affordable()) {
                return self.streamed(&file);
            }
            let mut bytes = self.read(path)?;
            if script && let Cow::Owned(changed) = normalised_script(&bytes) {
                bytes = changed.into();
            }
            Ok(Content { digest: Digest::of(&bytes), size: bytes.len() as u64, bytes: Some(bytes) })
        })
    }

    fn streamed(&self, file: &ProjectPath) -> Result<Content> {
        let (digest, size) =
            self.hash_large(file, self.open(file)?).context(|| format!("cannot read `{file}`"))?;
        if size < POINTER_LIMIT {
            self.pointer_error(file, &self.prefix(file, size)?)?.map_or(Ok(()), Err)?;
        }
        Ok(match self.as_cloned(file, OnDisk::Large(digest))? {
            Some(bytes) => {
                Content { digest: Digest::of(&bytes), size: bytes.len() as u64, bytes: Some(bytes) }
            }
            None => Content { digest, size, bytes: None },
        })
    }

    /// The file that `path` leads to, with no link on the way, since git knows it by no other name.
    fn file(&self, path: &ProjectPath) -> Result<ProjectPath> {
        let direct =
            |folder: ProjectPath| self.linkless.get(&folder, || Ok(self.resolve(&folder)?.path == folder));
        if path.parent().map_or(Ok(false), direct)? && matches!(self.entry(path)?, Some(Entry::File { .. })) {
            return Ok(path.clone());
        }
        match self.resolve(path)? {
            Resolved { path, entry: Some(Entry::File { .. }), .. } => Ok(path),
            Resolved { entry: None, .. } => Err(self.missing(path)),
            _ => Err(Error::usage(format!("`{path}` is a folder, not a file"))),
        }
    }

    pub(super) fn open(&self, path: &ProjectPath) -> Result<File> {
        let file = self.file(path)?;
        if self.stat(&file)?.is_some_and(|stat| stat.absent) {
            return Err(self.absence_error(&file)?);
        }
        let host = if self.imagined.contains_key(&file) { "/dev/null".into() } else { self.host_path(&file) };
        File::open(host).context(|| format!("cannot read `{path}`"))
    }
}

/// A script without its BOM and with LF for CRLF. Binaries, and a script's binary payload, stay as they are.
pub fn normalised(bytes: &[u8]) -> Cow<'_, [u8]> {
    let body = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes);
    let text_end = match memchr(0, body) {
        None => body.len(),
        Some(nul) => {
            let first_line = &body[..memchr(b'\n', &body[..nul]).unwrap_or(0)];
            let windows_script = first_line.starts_with(b"#!") && first_line.ends_with(b"\r");
            if windows_script { memrchr(b'\n', &body[..nul]).map_or(0, |end| end + 1) } else { 0 }
        }
    };
    let mut returns = memmem::find_iter(&body[..text_end], b"\r\n").peekable();
    if returns.peek().is_none() && (body.len() == bytes.len() || text_end < body.len()) {
        return Cow::Borrowed(bytes);
    }
    let mut out = Vec::with_capacity(body.len());
    let mut copied = 0;
    for at in returns {
        out.extend_from_slice(&body[copied..at]);
        copied = at + 1;
    }
    out.extend_from_slice(&body[copied..]);
    Cow::Owned(out)
}

/// The same, but in a script with LF line ends, the CRs of a here-document or a quoted string are data.
fn normalised_script(bytes: &[u8]) -> Cow<'_, [u8]> {
    let Cow::Owned(plain) = normalised(bytes) else { return Cow::Borrowed(bytes) };
    let had_return: Vec<_> = memchr_iter(b'\n', bytes).map(|end| bytes[..end].ends_with(b"\r")).collect();
    if had_return.first() != Some(&false) {
        return Cow::Owned(plain);
    }
    let ends: Vec<_> = memchr_iter(b'\n', &plain).collect();
    let line_of = |at| ends.partition_point(|&end| end < at);
    // One character for each byte, so that the offsets hold.
    let text: String =
        plain.iter().map(|&byte| if byte.is_ascii() { char::from(byte) } else { '?' }).collect();
    let mut restored = vec![false; ends.len()];
    for literal in literals(&text).into_iter().filter(|literal| !literal.is_empty()) {
        // One that closes on a line with CRLF was pasted in from a file that has them throughout.
        let lines = line_of(literal.start)..line_of(literal.end - 1);
        if had_return.get(lines.end) != Some(&true) {
            restored[lines.clone()].copy_from_slice(&had_return[lines]);
        }
    }
    let lines = plain.split_inclusive(|&byte| byte == b'\n').zip(restored.into_iter().chain([false]));
    let parts = lines
        .flat_map(|(line, restored)| if restored { [&line[..line.len() - 1], b"\r\n"] } else { [line, b""] });
    Cow::Owned(parts.flatten().copied().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scripts_are_normalised_and_payloads_are_not() {
        assert_eq!(&*normalised(b"\xEF\xBB\xBFa\r\nb\rc\r\n"), b"a\nb\rc\n");
        assert_eq!(&*normalised(b"#!/bin/sh\r\nexit\r\n\x1f\0\r\n"), b"#!/bin/sh\nexit\n\x1f\0\r\n");
        for untouched in [&b"\x7fELF\r\n\0\r\n"[..], b"#!/bin/sh\nexit\n\x89PNG\r\n\0"] {
            assert_eq!(&*normalised(untouched), untouched);
        }
    }

    #[test]
    fn an_lf_script_keeps_the_returns_of_its_data() {
        for (script, expected) in [
            ("cat <<E\né\r\nb\nE\nls\r\n", "cat <<E\né\r\nb\nE\nls\n"),
            ("\u{feff}:\nx=$(cat <<-'E'\n\ta\r\n\tE\n)", ":\nx=$(cat <<-'E'\n\ta\r\n\tE\n)"),
            (":\necho 'a\r\nb'\necho \"c\r\n\"\n", ":\necho 'a\r\nb'\necho \"c\r\n\"\n"),
            ("#!/bin/sh\ncat <<E\r\na\r\nE\r\nls\n", "#!/bin/sh\ncat <<E\na\nE\nls\n"),
            ("cat <<E\r\na\r\nE", "cat <<E\na\nE"),
        ] {
            assert_eq!(str::from_utf8(&normalised_script(script.as_bytes())), Ok(expected));
        }
    }
}

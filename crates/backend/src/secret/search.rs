//! Searches what a step wrote for its secrets: names, bytes, links' targets and extended attributes.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tmpl_agent::files::split;
use tmpl_archive::{Kind, Reader};
use tmpl_base::digest::Digest;
use tmpl_base::error::Error;

use super::Secrets;
use super::matcher::Matcher;
use super::pattern::{self, Pattern};

const CHUNK: u64 = 1 << 18;
/// How much of its line, on each side, tells one use of a word from another.
const CONTEXT: usize = 40;
/// As for git, a file is text unless it has a NUL this early.
const SNIFFED: usize = 8000;
/// No secret spans a hole, so this much of one tells as much as all of it.
const LONGEST_HOLE: u64 = SNIFFED as u64;
/// Parts of the paths that package managers fill with their packages' names and text.
const PACKAGE_PLACES: [&str; 12] = [
    "/var/lib/dpkg/",
    "/var/lib/apt/",
    "/var/cache/apt/",
    "/var/log/apt/",
    "/var/log/alternatives.log",
    "/var/cache/debconf/templates.dat",
    "/var/log/dpkg.log",
    "/lib/apk/db/",
    "/site-packages/",
    "/dist-packages/",
    "/node_modules/",
    "/gems/",
];
/// What pip and npm write there themselves: where a package came from.
const ORIGIN_FILES: [&str; 3] = ["direct_url.json", ".package-lock.json", ".npmrc"];

/// The uses of short secrets that are not the step's doing, as digests.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PreexistingMatches(BTreeSet<String>);

#[derive(Serialize, Deserialize)]
pub struct Leak {
    pub name: String,
    pub place: String,
}

pub struct Search<'a> {
    secrets: &'a Secrets,
    matcher: Matcher,
}

impl From<Leak> for Error {
    fn from(leak: Leak) -> Self {
        Secrets::leak(&leak.name, &leak.place)
    }
}

impl PreexistingMatches {
    /// Takes in lines of `PATH:NUMBER:TEXT`, as `grep -n` prints them. The number 0 stands for the name.
    pub fn add_lines(&mut self, secrets: &Secrets, lines: impl BufRead) -> io::Result<()> {
        let search = secrets.search();
        let start = regex::bytes::Regex::new(r"(?s-u)^(/.*?):([0-9]+):").map_err(io::Error::other)?;
        for line in lines.split(b'\n') {
            let line = line?;
            let Some(found) = start.captures(&line) else { continue };
            let (path, text) = (&found[1], &line[found[0].len()..]);
            if &found[2] == b"0" {
                self.0.insert(name_key(path));
            }
            search.scan(text, |pattern, text, found| {
                self.0.extend(pattern.word.is_some().then(|| use_key(path, text, found)));
                false
            })?;
        }
        Ok(())
    }

    /// Takes in the paths of files that are as their packages had them, one a line.
    pub fn add_installed(&mut self, paths: impl BufRead) -> io::Result<()> {
        paths.split(b'\n').try_for_each(|path| path.map(|path| _ = self.0.insert(installed_key(&path))))
    }

    fn is_installed(&self, path: &[u8]) -> bool {
        let within = |place: &&str| memchr::memmem::find(path, place.as_bytes()).is_some();
        let tells_origin = ORIGIN_FILES.iter().any(|name| name.as_bytes() == split(path).1);
        (PACKAGE_PLACES.iter().any(within) && !tells_origin) || self.0.contains(&installed_key(path))
    }
}

fn name_key(path: &[u8]) -> String {
    Digest::of_fields([b"name", path]).short()
}

/// A package may list `/bin/x` for what is in `/usr/bin`.
fn installed_key(path: &[u8]) -> String {
    Digest::of_fields([b"installed", path.strip_prefix(b"/usr").unwrap_or(path)]).short()
}

/// A line is the same in whatever file it is copied to, unless the word is all that it has.
fn use_key(path: &[u8], text: &[u8], found: Range<usize>) -> String {
    let on_line = |byte: &&u8| **byte != b'\n';
    let before = text[..found.start].iter().rev().take(CONTEXT).take_while(on_line).count();
    let after = text[found.end..].iter().take(CONTEXT).take_while(on_line).count();
    let line = text[found.start - before..found.end + after].trim_ascii();
    Digest::of_fields([&b"use"[..], if line.len() == found.len() { path } else { b"" }, line]).short()
}

impl<'a> Search<'a> {
    pub(super) fn new(secrets: &'a Secrets) -> Self {
        Self { secrets, matcher: secrets.matcher(pattern::to_seek) }
    }

    pub(super) fn in_bytes(&self, bytes: impl Read) -> io::Result<Option<&'a str>> {
        self.scan(bytes, |pattern, _, _| pattern.word.is_none())
    }

    /// Searches the `wanted` entries of a tar of the guest's `folder`.
    pub fn in_tar(
        &self,
        tar: impl Read,
        folder: &str,
        wanted: impl Fn(&Path) -> bool,
    ) -> io::Result<Option<Leak>> {
        let mut tar = Reader::new(tar);
        while let Some(entry) = tar.next_entry()? {
            let path: std::path::PathBuf =
                Path::new(folder).join(OsStr::from_bytes(&entry.name)).components().collect();
            if !wanted(&path) {
                continue;
            }
            let xattrs = tar.parser.records().iter().filter(|(key, _)| key.starts_with(b"SCHILY.xattr."));
            let xattrs: Vec<_> = xattrs.flat_map(|(key, value)| [key.clone(), value.clone()]).collect();
            let target = if let Kind::Symlink(target) = &entry.kind { &target[..] } else { &[] };
            let content = entry.filled(&mut tar).with_holes_cut_to(LONGEST_HOLE);
            if let Some(leak) = self.in_entry(&path, target, &xattrs, content)? {
                return Ok(Some(leak));
            }
        }
        Ok(None)
    }

    /// Searches one file, link or folder, which the guest has at `path`.
    #[cfg(target_os = "linux")]
    pub fn on_disk(&self, file: &Path, path: &Path) -> io::Result<Option<Leak>> {
        use rustix::fs::{lgetxattr, llistxattr, llistxattr_query};

        let (kind, mut xattrs) = (file.symlink_metadata()?.file_type(), Vec::new());
        let length = match llistxattr_query(file) {
            Err(rustix::io::Errno::NOTSUP) => 0,
            listed => listed?,
        };
        let mut names = vec![0; length];
        if length > 0 {
            llistxattr(file, &mut names[..])?;
        }
        // The others are the kernel's own, and may not be readable.
        let free = |name: &&[u8]| {
            [&b"user."[..], b"trusted."]
                .iter()
                .any(|space| name.strip_prefix(*space).is_some_and(|rest| !rest.starts_with(b"overlay.")))
        };
        for name in names.split(|&byte| byte == 0).filter(free) {
            let mut value = vec![0; 64 << 10];
            let length = lgetxattr(file, name, &mut value[..])?;
            xattrs.extend([name.to_vec(), value[..length].to_vec()]);
        }
        let target = if kind.is_symlink() { std::fs::read_link(file)? } else { Default::default() };
        match kind.is_file() {
            true => {
                let content = tmpl_archive::read_file(std::fs::File::open(file)?)?;
                self.in_entry(path, b"", &xattrs, content.with_holes_cut_to(LONGEST_HOLE))
            }
            false => self.in_entry(path, target.as_os_str().as_bytes(), &xattrs, io::empty()),
        }
    }

    /// `xattrs` has both names and values.
    pub fn in_entry(
        &self,
        path: &Path,
        target: &[u8],
        xattrs: &[Vec<u8>],
        mut content: impl Read,
    ) -> io::Result<Option<Leak>> {
        let (old, path) = (&self.secrets.old, path.as_os_str().as_bytes());
        let is_new = |key: String| !old.0.contains(&key) && !old.is_installed(path);
        let leak = |name: &str, place: &str| Leak { name: name.to_owned(), place: self.secrets.mask(place) };

        // The folders above are entries of their own.
        let own_name = path.len() - split(path).1.len();
        let named = self.scan(path, |pattern, text, found| {
            pattern.word.is_none()
                || (found.end > own_name && pattern.is_whole_word(text, found) && is_new(name_key(path)))
        })?;
        if let Some(name) = named {
            return Ok(Some(leak(name, &format!("a file's name ({})", String::from_utf8_lossy(path)))));
        }

        let in_text = |is_text: bool| {
            move |pattern: &Pattern, text: &[u8], found: Range<usize>| {
                pattern.word.is_none()
                    || (is_text
                        && pattern.is_whole_word(text, found.clone())
                        && is_new(use_key(path, text, found)))
            }
        };
        let mut start = Vec::new();
        content.by_ref().take(SNIFFED as u64).read_to_end(&mut start)?;
        let mut found = self.scan(start.as_slice().chain(content), in_text(!start.contains(&0)))?;
        // A word in a path is the name of another entry.
        found = found.or(self.scan(target, in_text(!target.contains(&b'/')))?);
        for xattr in xattrs {
            found = found.or(self.scan(xattr.as_slice(), in_text(!xattr.contains(&0)))?);
        }
        Ok(found.map(|name| leak(name, &String::from_utf8_lossy(path))))
    }

    /// Shows `counts` each match, with the text around it, and returns the name of the first that does.
    fn scan(
        &self,
        mut bytes: impl Read,
        mut counts: impl FnMut(&Pattern, &[u8], Range<usize>) -> bool,
    ) -> io::Result<Option<&'a str>> {
        let (mut window, mut next) = (Vec::new(), 0);
        loop {
            let ended = (bytes.by_ref().take(CHUNK).read_to_end(&mut window)? as u64) < CHUNK;
            let mut undecided = window.len();
            'window: while let Some(at) = self.matcher.candidate(&window, next) {
                for (pattern, attempt) in self.matcher.attempts(&window[at..]) {
                    let end = attempt.length.map(|length| at + length);
                    if !ended && (attempt.cut || end.is_some_and(|end| end + CONTEXT > window.len())) {
                        undecided = at;
                        break 'window;
                    }
                    if end.is_some_and(|end| counts(pattern, &window, at..end)) {
                        return Ok(self.secrets.values.get_key_value(&pattern.name).map(|(name, _)| &**name));
                    }
                }
                next = at + 1;
            }
            if ended {
                return Ok(None);
            }
            next = undecided.min(CONTEXT);
            window.drain(..undecided - next);
        }
    }
}

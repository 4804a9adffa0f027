//! What a guest starts from: this very binary as its first process, and the libraries that it loads.
//! So the agent needs nothing of the guest's, and nothing of it is ever on the guest's disk.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::Stdio;

use crate::error::{Context, Result};

pub const INIT: &str = "/init";

/// A cpio archive in the kernel's "newc" form.
#[derive(Default)]
pub struct Archive(Vec<u8>);

impl Archive {
    pub fn folder(&mut self, name: &str) {
        self.add(name, libc::S_IFDIR | 0o755, &[]);
    }

    pub fn file(&mut self, name: &str, bytes: &[u8]) {
        self.add(name, libc::S_IFREG | 0o755, bytes);
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.add("TRAILER!!!", 0, &[]);
        self.0
    }

    fn add(&mut self, name: &str, mode: u32, bytes: &[u8]) {
        // Inode, mode, owner, group, links, time, size, two devices, the name's length and a checksum.
        let fields = [0, mode as usize, 0, 0, 1, 0, bytes.len(), 0, 0, 0, 0, name.len() + 1, 0];
        let header = format!("070701{}{name}\0", fields.map(|field| format!("{field:08x}")).concat());
        for part in [header.as_bytes(), bytes] {
            self.0.extend_from_slice(part);
            self.0.resize(self.0.len().next_multiple_of(4), 0);
        }
    }
}

/// `modules` is an archive too. The kernel unpacks one after the other.
pub async fn write(path: &Path, modules: &Path) -> Result<()> {
    // As `ldd` does it. A static binary prints its version instead, which names no file.
    let mut trace = tokio::process::Command::new("/proc/self/exe");
    trace.arg("--version").env("LD_TRACE_LOADED_OBJECTS", "1").env_remove("LD_PRELOAD").stdin(Stdio::null());
    let traced = trace.output().await.context(|| "cannot list tmpl's own libraries")?;
    let write = || -> io::Result<()> {
        let mut archive = Archive::default();
        archive.folder("lib");
        for line in String::from_utf8_lossy(&traced.stdout).lines() {
            let line = line.rsplit_once(" (").map_or("", |(found, _)| found.trim());
            let (place, source) = match line.split_once(" => ") {
                Some((name, source)) if !name.starts_with('/') => (format!("/lib/{name}"), source),
                Some((loader, source)) => (loader.to_owned(), source),
                None if line.starts_with('/') => (line.to_owned(), line),
                None => continue,
            };
            place.match_indices('/').skip(1).for_each(|(end, _)| archive.folder(&place[..end]));
            archive.file(&place, &fs::read(source)?);
        }
        let program = fs::read("/proc/self/exe")?;
        archive.file(INIT, loaded_part(&program).unwrap_or(&program));
        let mut out = File::create(path)?;
        out.write_all(&archive.finish())?;
        io::copy(&mut File::open(modules)?, &mut out).map(drop)
    };
    write().context(|| format!("cannot write {}", path.display()))
}

/// An ELF file up to the end of its last segment, which leaves out its symbols.
fn loaded_part(elf: &[u8]) -> Option<&[u8]> {
    let number = |at: usize, bytes: usize| {
        Some(elf.get(at..at + bytes)?.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
    };
    let (table, size, count) = (number(32, 8)?, number(54, 2)?, number(56, 2)?);
    let ends =
        (0..count).map(|index| table + index * size).map(|at| Some(number(at + 8, 8)? + number(at + 32, 8)?));
    elf.get(..ends.collect::<Option<Vec<_>>>()?.into_iter().max()?)
}

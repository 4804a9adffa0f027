//! What a guest starts from: this very binary as its first process, and the libraries that it loads.
//! So the agent needs nothing of the guest's, and nothing of it is ever on the guest's disk.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::Stdio;

use cpio::newc::{Builder, ModeFileType, trailer};
use tmpl_base::error::{Context, Result};

pub const INIT: &str = "/init";

/// A cpio archive in the kernel's "newc" form.
#[derive(Default)]
pub struct Archive(Vec<u8>);

impl Archive {
    pub fn folder(&mut self, name: &str) -> io::Result<()> {
        self.add(name, ModeFileType::Directory, &[])
    }

    pub fn file(&mut self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.add(name, ModeFileType::Regular, bytes)
    }

    pub fn finish(self) -> io::Result<Vec<u8>> {
        trailer(self.0)
    }

    fn add(&mut self, name: &str, kind: ModeFileType, bytes: &[u8]) -> io::Result<()> {
        let size = u32::try_from(bytes.len()).map_err(io::Error::other)?;
        let mut entry = Builder::new(name).mode(0o755).set_mode_file_type(kind).write(&mut self.0, size);
        entry.write_all(bytes)?;
        entry.finish().map(drop)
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
        archive.folder("lib")?;
        for line in String::from_utf8_lossy(&traced.stdout).lines() {
            let line = line.rsplit_once(" (").map_or("", |(found, _)| found.trim());
            let (place, source) = match line.split_once(" => ") {
                Some((name, source)) if !name.starts_with('/') => (format!("/lib/{name}"), source),
                Some((loader, source)) => (loader.to_owned(), source),
                None if line.starts_with('/') => (line.to_owned(), line),
                None => continue,
            };
            place.match_indices('/').skip(1).try_for_each(|(end, _)| archive.folder(&place[..end]))?;
            archive.file(&place, &fs::read(source)?)?;
        }
        archive.file(INIT, &fs::read("/proc/self/exe")?)?;
        let mut out = File::create(path)?;
        out.write_all(&archive.finish()?)?;
        io::copy(&mut File::open(modules)?, &mut out).map(drop)
    };
    write().context(|| format!("cannot write {}", path.display()))
}

//! What cargo cannot be told in its manifest: the files to ship, and flags that depend on the C library.

use std::error::Error;
use std::fmt::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    // A fork starts this binary twice, and the loader spends a tenth of its time on unpacked relocations.
    if target_glibc().is_some_and(|version| version >= (2, 36)) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    // Each shared library slows a start too, and Rust takes only the unwinder from libgcc.
    if let Some(folder) = target_glibc().and_then(|_| static_unwinder()) {
        println!("cargo::rustc-link-search=native={folder}");
        println!("cargo::rustc-link-lib=static:-bundle,+whole-archive=gcc_eh");
    }
    list_shipped_files()
}

/// The folder that has it.
fn static_unwinder() -> Option<String> {
    let said = Command::new("cc").arg("-print-file-name=libgcc_eh.a").output().ok()?.stdout;
    Some(String::from_utf8(said).ok()?.trim().strip_suffix("/libgcc_eh.a")?.to_owned())
}

/// Known only for a build with this machine's own linker and C library.
fn target_glibc() -> Option<(u32, u32)> {
    let target = env::var("TARGET").ok()?;
    if !target.ends_with("-linux-gnu") || target != env::var("HOST").ok()? || env::var("RUSTC_LINKER").is_ok()
    {
        return None;
    }
    let said =
        String::from_utf8(Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout).ok()?;
    let mut numbers = said.trim().strip_prefix("glibc ")?.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

/// So that the files that `tmpl init` writes are the very ones that this repository builds.
fn list_shipped_files() -> Result<(), Box<dyn Error>> {
    // Not `images`: a build writes its lock there, and the next `cargo run` would compile everything again.
    println!("cargo::rerun-if-changed=templates");
    println!("cargo::rerun-if-changed=guest-scripts");

    let mut list = String::from("&[\n");
    for folder in ["guest-scripts", "images", "templates"] {
        for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
            let entry = entry?;
            let (path, name) = (entry.path().display().to_string(), entry.file_name().to_string_lossy());
            if entry.file_type().is_file()
                && !name.starts_with('.')
                && !name.ends_with(".lock")
                && !name.ends_with(".pyc")
            {
                let mode =
                    if fs::metadata(entry.path())?.permissions().mode() & 0o100 == 0 { 0o666 } else { 0o777 };
                let whole = format!("concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {path:?})");
                writeln!(list, "    ({path:?}, {mode:#o}, include_bytes!({whole})),")?;
            }
        }
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("shipped.rs"), list + "]\n")?)
}

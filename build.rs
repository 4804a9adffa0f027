//! Lists the files that `tmpl init` writes, so that they are the very ones that this repository builds.

use std::error::Error;
use std::fmt::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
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

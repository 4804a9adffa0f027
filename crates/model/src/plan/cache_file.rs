//! A file of `$TMPL_HOME/traces`: a checksum, and then JSON. It is only a cache, so a home that is absent, full
//! or read-only goes without.

use std::fs;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tmpl_base::digest::Digest;

pub fn read<T: DeserializeOwned>(file: &Path) -> Option<T> {
    let text = fs::read_to_string(file).ok()?;
    let (_, json) = text.split_once('\n').filter(|(first, json)| checksum(json).as_deref() == Some(first))?;
    serde_json::from_str(json).ok()
}

/// A build with nothing to do writes nothing, so a file that would stay the same is left alone.
pub fn write(file: &Path, value: &impl Serialize) -> Option<()> {
    let json = serde_json::to_string(value).ok()?;
    let text = format!("{}\n{json}", checksum(&json)?);
    if fs::read(file).is_ok_and(|old| old == text.as_bytes()) {
        return Some(());
    }
    _ = fs::create_dir(file.parent()?);
    fs::write(file, text).ok()
}

/// Tells a file from one that was cut short, that two runs wrote at once, or that another tmpl wrote.
fn checksum(json: &str) -> Option<String> {
    let binary = fs::metadata(std::env::current_exe().ok()?).ok()?;
    let binary = format!("{} {} {:?}", env!("CARGO_PKG_VERSION"), binary.len(), binary.modified().ok()?);
    Some(Digest::of_fields([&binary, json]).to_string())
}

//! Entries' names, spelt one way only.

use tmpl_base::error::{Error, Result};

use crate::{Entry, Kind, MAX_NAME, shown};

pub fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    if folder.is_empty() { name.to_vec() } else { [folder, name].join(&b'/') }
}

/// Makes an entry's names relative, with no `.`, `..` or empty part.
pub fn tidy(mut entry: Entry) -> Result<Entry> {
    let refuse = |why: &str| refused_in_layer(&entry.name, why);
    match &mut entry.kind {
        Kind::Symlink(target) if target.len() > MAX_NAME => return Err(refuse("links to no path")),
        Kind::HardLink(target) => {
            *target = tidy_name(target).map_err(|why| refuse(&format!("links to one that {why}")))?;
        }
        _ => {}
    }
    entry.name = tidy_name(&entry.name).map_err(refuse)?;
    Ok(entry)
}

/// A leading `/` means the image's root, and some builders write one.
fn tidy_name(name: &[u8]) -> Result<Vec<u8>, &'static str> {
    let parts: Vec<_> =
        name.split(|&byte| byte == b'/').filter(|part| !matches!(*part, b"" | b".")).collect();
    if parts.contains(&&b".."[..]) {
        return Err("has `..` in its name");
    }
    if name.len() > MAX_NAME || name.contains(&0) {
        return Err("has a name that no file can have");
    }
    Ok(parts.join(&b'/'))
}

pub fn refused_in_layer(name: &[u8], why: impl std::fmt::Display) -> Error {
    Error::failed(format!("a layer's entry `{}` {why}", shown(name)))
        .hint("the image is damaged or hostile, and nothing of that layer was kept: use another")
}

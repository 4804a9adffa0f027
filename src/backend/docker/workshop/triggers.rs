//! Copies of images without their `ONBUILD` triggers. tmpl writes those into the Dockerfile, where their paths
//! and images can be changed like any others, so the builder must not run them too.

use std::fs::File;
use std::io::{self, Seek};

use serde_json::{Value, json};
use tar::{Archive, Builder, EntryType};

use crate::backend::docker::files::header;

/// What names an image in an archive of `docker save`.
const INDEXES: [&str; 4] = ["manifest.json", "repositories", "index.json", "oci-layout"];

/// Takes them out of an image's configuration, and returns them.
pub fn take(config: &mut Value) -> Vec<String> {
    let triggers = config.pointer_mut("/config/OnBuild").map(Value::take);
    triggers
        .iter()
        .filter_map(Value::as_array)
        .flatten()
        .filter_map(Value::as_str)
        .map(String::from)
        .collect()
}

/// From an archive of `docker save`, one for `docker load` that calls the copy `name`.
pub fn remove(mut saved: &File, name: &str, spool: File) -> io::Result<File> {
    let manifest = read(saved, "manifest.json")?;
    let mut config = read(saved, manifest[0]["Config"].as_str().unwrap_or_default())?;
    take(&mut config);
    let manifest = json!([{ "Config": "config.json", "RepoTags": [name], "Layers": manifest[0]["Layers"] }]);

    let mut copy = Builder::new(spool);
    saved.rewind()?;
    for entry in Archive::new(saved).entries_with_seek()? {
        let entry = entry?;
        if !INDEXES.iter().any(|index| *entry.path_bytes() == *index.as_bytes()) {
            copy.append(&entry.header().clone(), entry)?;
        }
    }
    for (path, text) in [("config.json", config.to_string()), ("manifest.json", manifest.to_string())] {
        copy.append_data(&mut header(EntryType::Regular, 0o644, text.len() as u64), path, text.as_bytes())?;
    }
    copy.into_inner()
}

fn read(mut saved: &File, path: &str) -> io::Result<Value> {
    saved.rewind()?;
    for entry in Archive::new(saved).entries_with_seek()? {
        let entry = entry?;
        if *entry.path_bytes() == *path.as_bytes() {
            return Ok(serde_json::from_reader(io::BufReader::new(entry))?);
        }
    }
    Err(io::Error::other(format!("it lacks {path}")))
}

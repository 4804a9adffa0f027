//! A checkout's configuration as git lists it, and the files that it comes from or could come from.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tmpl_base::error::Result;

use super::cache_invalidation::Sources;
use crate::git::{Git, records};

/// By keys in lower case. A key with no `=` has no value.
pub struct Config(HashMap<String, Option<Vec<u8>>>);

impl Config {
    /// Also watches the user's own ignore and attributes files.
    pub fn read(git: &Git, sources: &Sources) -> Result<Self> {
        let variable = |name| git.variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let home = |name: &str| variable("HOME").map(|home| home.join(name));
        let own = |name: &str| {
            Some(variable("XDG_CONFIG_HOME").or_else(|| home(".config"))?.join("git").join(name))
        };
        let usual = [variable("GIT_CONFIG_SYSTEM"), variable("GIT_CONFIG_GLOBAL"), home(".gitconfig")];
        let system = ["/etc/gitconfig", "/etc/gitattributes"].map(PathBuf::from);
        for file in usual.into_iter().chain(["config", "ignore"].map(own)).flatten().chain(system) {
            sources.watch(&git.folder().join(file))?;
        }

        let (listed, mut values) = (git.run(["config", "-z", "--list", "--show-origin"])?, HashMap::new());
        let mut fields = records(&listed);
        while let Some((origin, setting)) = fields.next().zip(fields.next()) {
            let file = origin.strip_prefix(b"file:").map(|file| git.folder().join(OsStr::from_bytes(file)));
            file.iter().try_for_each(|file| sources.watch(file).map(drop))?;
            let mut parts = setting.splitn(2, |&byte| byte == b'\n');
            let key = String::from_utf8_lossy(parts.next().unwrap_or_default()).to_lowercase();
            let value = parts.next().map(<[u8]>::to_vec);
            // An included file that is absent or empty is no origin yet.
            if let Some(value) =
                value.as_ref().filter(|_| key.starts_with("include") && key.ends_with(".path"))
            {
                let beside = file.as_deref().and_then(Path::parent).unwrap_or(git.folder());
                sources.watch(&beside.join(expanded(git, value)?))?;
            }
            values.insert(key, value);
        }
        for (key, default) in [("core.excludesfile", "ignore"), ("core.attributesfile", "attributes")] {
            let file = match values.get(key) {
                Some(Some(value)) => Some(expanded(git, value)?),
                _ => own(default),
            };
            file.iter().try_for_each(|file| sources.watch(&git.folder().join(file)).map(drop))?;
        }
        Ok(Self(values))
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        let is_false =
            |value: &[u8]| matches!(&*value.to_ascii_lowercase(), b"" | b"0" | b"false" | b"no" | b"off");
        Some(!self.0.get(key)?.as_deref().is_some_and(is_false))
    }
}

/// A path may start with `~USER` or `%(prefix)`.
fn expanded(git: &Git, path: &[u8]) -> Result<PathBuf> {
    if !path.starts_with(b"~") && !path.starts_with(b"%") {
        return Ok(OsStr::from_bytes(path).into());
    }
    let words = [&b"config"[..], b"-z", b"--type=path", b"--default", path, b"--get", b"tmpl.unset"];
    let said = git.run(words.map(OsStr::from_bytes))?;
    Ok(OsStr::from_bytes(records(&said).next().unwrap_or_default()).into())
}

//! Reads a lock of any kind, and words what is wrong with one that is damaged, in conflict or too new.

use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tmpl_base::error::{Context, Error, Place, Result};
use tmpl_base::fs::if_present;
use tmpl_trace::tree::{ProjectPath, Tree};

use crate::project::{first_token_past, refuse_conflict};

/// Enough for the most files and fetches that a template's lock may hold.
const MAX_TOKENS: usize = 1_000_000;

pub struct Format {
    pub version: u32,
    /// The command that writes a missing lock.
    pub writer: &'static str,
    /// The one that brings it up to date after a merge.
    pub updater: &'static str,
}

/// `None` if there is no such file.
pub fn read(path: &Path, shown_as: &str) -> Result<Option<String>> {
    let bytes = if_present(std::fs::read(path)).context(|| format!("cannot read {shown_as}"))?;
    // The parser would keep CRLF inside a multi-line string.
    Ok(bytes
        .map(|bytes| String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n")))
}

/// For a lock that is not on the disk: one that a sparse checkout lacks must not be written anew.
pub fn refuse_unfetched(tree: &Tree, path: &Path) -> Result<()> {
    match path.strip_prefix(tree.root()).ok().and_then(Path::to_str).and_then(ProjectPath::new) {
        Some(path) => tree.unfetched(&path)?.map_or(Ok(()), Err),
        None => Ok(()),
    }
}

pub fn parse<T: DeserializeOwned>(text: &str, shown_as: &str, format: &Format) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: toml::Spanned<u32>,
    }

    let Format { version: known, writer, updater } = *format;
    refuse_conflict(shown_as, text).map_err(|error| {
        error.hint(format!(
            "take one side with `git checkout --ours {shown_as}` or `--theirs`, then run `{updater}`"
        ))
    })?;
    let restore = format!("restore it from version control, or delete it and run `{writer}`");
    if let Some(place) = first_token_past(MAX_TOKENS, shown_as, text) {
        return Err(Error::usage("this lock passes the limit of 1,000,000 tokens").at(&place).hint(restore));
    }
    let damaged = |error: toml::de::Error| {
        Error::usage(format!("this lock is damaged: {}", error.message()))
            .at(&Place::at_offset(shown_as, text, error.span().map_or(0, |span| span.start)))
            .hint(&restore)
    };
    let Versioned { version } = toml::from_str(text).map_err(damaged)?;
    if *version.get_ref() > known {
        let message = format!(
            "this lock has format {}, written by a newer tmpl; this one reads up to format {known}",
            version.get_ref()
        );
        let place = Place::at_offset(shown_as, text, version.span().start);
        return Err(Error::usage(message).at(&place).hint("upgrade tmpl"));
    }
    toml::from_str(text).map_err(damaged)
}

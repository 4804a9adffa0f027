//! JSON as tmpl stores it.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};

/// Reads any stored JSON that has a `format`, and refuses one newer than `known` in words.
pub fn read_versioned<T: DeserializeOwned>(bytes: &[u8], known: u32, what: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let damaged = |error| Error::damaged(format!("{what} is damaged: {error}"));
    let Versioned { format } = serde_json::from_slice(bytes).map_err(damaged)?;
    if format > known {
        return Err(Error::usage(format!("{what} has format {format}, and this tmpl reads up to {known}"))
            .hint("upgrade tmpl"));
    }
    serde_json::from_slice(bytes).map_err(damaged)
}

pub fn to_json(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).context(|| "cannot encode JSON")
}

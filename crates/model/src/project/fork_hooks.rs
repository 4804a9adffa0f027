//! `start` and `ready` under `[fork]`: shell text, or a script of the project.

use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use tmpl_base::error::{Place, Result};
use tmpl_trace::tree::ProjectPath;
use toml::Spanned;

use super::step::{Process, project_path};
use super::toml_file::Document;
use super::values::Text;
use crate::guest::{INTERNAL_TIMEOUT, quote};

#[derive(Debug)]
pub struct Hook {
    pub place: Place,
    /// As it is written, or else the call of `script`.
    pub text: String,
    pub script: Option<ProjectPath>,
    pub process: Process,
}

pub enum RawHook {
    Text(Text),
    Script(RawScript),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RawScript {
    script: Spanned<String>,
    #[serde(default)]
    args: Vec<Text>,
    #[serde(default)]
    inputs: Vec<String>,
    #[serde(default)]
    exclude: Vec<String>,
    trace: Option<bool>,
}

impl Hook {
    pub(super) fn load(document: &Document, raw: Spanned<RawHook>) -> Result<Self> {
        let (span, plain) = (raw.span(), Process::plain(INTERNAL_TIMEOUT));
        let RawScript { script, args, inputs, exclude, trace } = match raw.into_inner() {
            RawHook::Script(table) => table,
            RawHook::Text(text) => {
                let text = document.locate_text(Spanned::new(span, text.0));
                return Ok(Self { place: text.place, text: text.value, script: None, process: plain });
            }
        };
        let (place, script) = (document.place(script.span()), project_path(document, script)?);
        let args: Vec<_> = args.into_iter().map(|arg| arg.0).collect();
        let words: Vec<_> =
            [script.as_str()].into_iter().chain(args.iter().map(String::as_str)).map(quote).collect();
        Ok(Self {
            place,
            text: format!("exec \"$TMPL_SRC\"/{}", words.join(" ")),
            script: Some(script),
            process: Process { args, inputs, exclude, trace: trace.unwrap_or(true), ..plain },
        })
    }
}

// By hand, since an untagged enum would hide what is wrong inside a table.
impl<'de> Deserialize<'de> for RawHook {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrTable;

        impl<'de> Visitor<'de> for TextOrTable {
            type Value = RawHook;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("shell text, or a table such as { script = \"start.sh\" }")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<RawHook, E> {
                text.to_owned().try_into().map(RawHook::Text).map_err(E::custom)
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<RawHook, A::Error> {
                Deserialize::deserialize(MapAccessDeserializer::new(table)).map(RawHook::Script)
            }
        }

        deserializer.deserialize_any(TextOrTable)
    }
}

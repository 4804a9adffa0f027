//! `tmpl.toml`. Every key is optional.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use tmpl_base::error::{Error, Result};
use tmpl_base::target::BackendKind;
use toml::Spanned;

use super::mirrors::Mirrors;
use super::toml_file::Document;
use super::values::{check_name, name_from};

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    project: Option<Spanned<String>>,
    root: Option<Spanned<String>>,
    keep: Option<NonZeroUsize>,
    apt_mirror: Option<OneOrMany>,
    pub backend: Option<BackendKind>,
    /// Licences that the project's owners have accepted.
    pub accept: Vec<String>,
    pub registry: Option<super::RegistryName>,
    pub boat: super::BoatSettings,
    pub mirrors: Mirrors,
    pub docker: super::DockerSettings,
    pub qemu: super::QemuSettings,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "this is neither a string nor a list of strings; put each value in quotes")]
pub enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl From<OneOrMany> for Vec<String> {
    fn from(value: OneOrMany) -> Self {
        match value {
            OneOrMany::One(one) => vec![one],
            OneOrMany::Many(many) => many,
        }
    }
}

impl Settings {
    /// How many builds of a template are kept.
    pub fn keep(&self) -> usize {
        self.keep.map_or(2, NonZeroUsize::get)
    }

    pub fn apt_mirrors(&self) -> Vec<String> {
        self.apt_mirror.clone().map(Vec::from).unwrap_or_default()
    }

    pub(super) fn project_name(&self, document: &Document, folder: &Path) -> Result<String> {
        let Some(name) = &self.project else {
            return Ok(name_from(&folder.file_name().unwrap_or_default().to_string_lossy()));
        };
        check_name(name.get_ref()).map_err(|error| error.at(&document.place(name.span())))?;
        Ok(name.get_ref().clone())
    }

    pub(super) fn root(&self, document: &Document, folder: &Path) -> Result<PathBuf> {
        let Some(root) = &self.root else {
            return Ok(folder.to_owned());
        };
        folder.join(root.get_ref()).canonicalize().ok().filter(|path| path.is_dir()).ok_or_else(|| {
            Error::usage(format!("the root `{}` is not a folder", root.get_ref()))
                .at(&document.place(root.span()))
                .hint("give it relative to the folder of tmpl.toml")
        })
    }
}

//! `registry` in `tmpl.toml`: the host or path below which each template has a repository.

use serde::Deserialize;
use tmpl_base::error::{Error, Result};

use crate::pin::Reference;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct RegistryName(String);

impl RegistryName {
    pub fn is_off(&self) -> bool {
        self.0 == "off"
    }

    pub fn repository(&self, template: &str) -> Result<Reference> {
        Reference::below(&self.0, template).map_err(Error::usage)
    }
}

impl TryFrom<String> for RegistryName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let name = Self(text);
        if !name.is_off() {
            Reference::below(&name.0, "template")?;
        }
        Ok(name)
    }
}

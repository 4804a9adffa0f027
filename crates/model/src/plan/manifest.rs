//! What is hashed. A manifest is nothing but named values in order, so the hash, `why` and `--json`
//! cannot disagree, and a tmpl can explain a receipt with fields that it has never heard of.

use serde::{Deserialize, Serialize};
use tmpl_base::digest::Digest;
use tmpl_base::target::BackendKind;

use super::interned_fields::Fields;
use super::learned_inputs::LISTED;
use crate::fetches;
use crate::guest::Script;

/// Raise a backend's when the same steps would now give another result there, or another verdict. Every template of
/// every user then goes stale once.
pub fn scheme(backend: BackendKind) -> &'static str {
    match backend {
        BackendKind::Local => "4",
        BackendKind::Docker | BackendKind::Qemu | BackendKind::Boat => "3",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub base: Section,
    /// The last is the seal.
    pub steps: Vec<Section>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Section {
    /// For people, and not hashed.
    pub name: String,
    pub fields: Fields,
}

impl Manifest {
    /// The base's key, then each step's, which chains on the one before.
    pub fn keys(&self) -> Vec<Digest> {
        let mut keys = vec![self.base.key("")];
        for step in &self.steps {
            keys.push(step.key(&keys[keys.len() - 1].to_string()));
        }
        keys
    }

    pub fn is_of_another_scheme(&self) -> bool {
        let backend = self.base.fields.get("backend").and_then(|name| BackendKind::named(name));
        self.base.fields.get("scheme").zip(backend).is_some_and(|(then, backend)| then != scheme(backend))
    }

    /// The last key, which covers everything.
    pub fn fingerprint(&self) -> Digest {
        self.keys()[self.steps.len()]
    }
}

pub fn key_of_checks<'a>(checks: impl Iterator<Item = &'a Section>) -> Digest {
    Digest::of_fields(checks.map(|check| check.key("").to_string()))
}

impl Section {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), fields: Fields::default() }
    }

    pub fn set(&mut self, field: impl Into<String>, value: impl ToString) {
        self.fields.insert(field.into(), value.to_string());
    }

    /// An absent value adds no field, so that a new optional key leaves old fingerprints alone.
    pub fn set_some(&mut self, field: &str, value: Option<impl ToString>) {
        if let Some(value) = value {
            self.set(field, value);
        }
    }

    pub fn set_list(&mut self, field: &str, values: &[impl AsRef<str>]) {
        let values: Vec<_> = values.iter().map(AsRef::as_ref).collect();
        self.set_some(field, (!values.is_empty()).then(|| serde_json::Value::from(values)));
    }

    /// Notes the scripts of tmpl's own that take part.
    pub fn uses(&mut self, scripts: &[Script]) {
        for script in scripts {
            self.set(format!("helper:{}", script.name), script.digest());
        }
    }

    /// Of these fields alone, for a layer that is looked up by the very layer beneath it.
    pub fn own_key(&self) -> Digest {
        self.key("own")
    }

    /// The same without the project's files, for a layer that knows which of them it read.
    pub fn key_without_inputs(&self) -> Digest {
        self.key_without(&["input:", LISTED])
    }

    /// Without anything that a run of the step can teach its lock.
    pub fn key_without_lessons(&self) -> Digest {
        self.key_without(&["input:", LISTED, fetches::FIELD])
    }

    fn key_without(&self, classes: &[&str]) -> Digest {
        let fields = self.fields.iter().filter(|(name, _)| !classes.iter().any(|it| name.starts_with(it)));
        let fields = fields.flat_map(|(name, value)| [name.as_str(), value.as_str()]);
        Digest::of_fields(["watched"].into_iter().chain(fields))
    }

    fn key(&self, before: &str) -> Digest {
        let fields = self.fields.iter().flat_map(|(name, value)| [name.as_str(), value.as_str()]);
        Digest::of_fields([before].into_iter().chain(fields))
    }
}

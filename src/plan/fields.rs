//! A section's named values, sorted by name. Equal fields are stored once, since hundreds of templates and
//! their receipts may list the same thousands of inputs.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

type Field = Arc<(String, String)>;

thread_local!(static INTERNED: RefCell<HashSet<Field>> = RefCell::default());

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fields(Vec<Field>);

impl Fields {
    pub fn insert(&mut self, name: String, value: String) {
        match self.position(&name) {
            Ok(index) => self.0[index] = intern((name, value)),
            Err(index) => self.0.insert(index, intern((name, value))),
        }
    }

    pub fn get(&self, name: &str) -> Option<&String> {
        self.position(name).ok().map(|index| &self.0[index].1)
    }

    pub fn contains_key(&self, name: &str) -> bool {
        self.position(name).is_ok()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter().map(|field| (&field.0, &field.1))
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.iter().map(|(name, _)| name)
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|field| field.0.as_str().cmp(name))
    }
}

fn intern(field: (String, String)) -> Field {
    INTERNED.with_borrow_mut(|interned| {
        interned.get(&field).cloned().unwrap_or_else(|| {
            let field = Arc::new(field);
            interned.insert(field.clone());
            field
        })
    })
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(BTreeMap::deserialize(deserializer)?.into_iter().map(intern).collect()))
    }
}

//! A section's named values, sorted by name. Equal fields are stored once, since hundreds of templates and
//! their receipts may list the same thousands of inputs.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::hash_map::{Entry, HashMap};
use std::fmt;
use std::sync::Arc;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

type Field = Arc<(String, String)>;

thread_local!(static INTERNED: RefCell<HashMap<Field, ()>> = RefCell::default());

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
    INTERNED.with_borrow_mut(|interned| match interned.entry(Arc::new(field)) {
        Entry::Occupied(known) => known.key().clone(),
        Entry::Vacant(new) => new.insert_entry(()).key().clone(),
    })
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(FieldsVisitor)
    }
}

/// Every fork reads its template's receipts, so their fields, which are stored in order, are not sorted again.
struct FieldsVisitor;

impl<'de> Visitor<'de> for FieldsVisitor {
    type Value = Fields;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Fields, A::Error> {
        let mut fields: Vec<(String, String)> = Vec::new();
        while let Some(field) = map.next_entry()? {
            fields.push(field);
        }
        if !fields.is_sorted_by(|a, b| a.0 < b.0) {
            fields = BTreeMap::from_iter(fields).into_iter().collect();
        }
        // A table that grows hashes all of its entries again.
        INTERNED.with_borrow_mut(|interned| interned.reserve(fields.len()));
        Ok(Fields(fields.into_iter().map(intern).collect()))
    }
}

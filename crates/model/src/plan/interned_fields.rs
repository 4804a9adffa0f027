//! A section's named values, sorted by name. Equal fields are stored once, since hundreds of templates and
//! their receipts may list the same thousands of inputs.
//!
//! A receipt's are unpacked only when they are first used: every fork reads receipts, and needs none of this.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::{Arc, OnceLock};

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

type Field = Arc<(String, String)>;

thread_local!(static INTERNED: RefCell<HashSet<Field>> = RefCell::default());

#[derive(Clone, Default)]
pub struct Fields {
    packed: Option<Arc<Packed>>,
    unpacked: OnceLock<Vec<Field>>,
}

/// Fields as they were read.
#[derive(Default)]
struct Packed {
    text: String,
    /// Where each field's name begins, where its value does, and where that ends.
    bounds: Vec<[usize; 3]>,
}

impl Fields {
    pub fn insert(&mut self, name: String, value: String) {
        let (position, mut all) = (self.position(&name), self.unpacked.take().unwrap_or_default());
        match position {
            Ok(index) => all[index] = intern((name, value)),
            Err(index) => all.insert(index, intern((name, value))),
        }
        *self = Self { packed: None, unpacked: all.into() };
    }

    pub fn retain(&mut self, keeps: impl Fn(&str) -> bool) {
        let kept: Vec<_> = self.all().iter().filter(|field| keeps(&field.0)).cloned().collect();
        *self = Self { packed: None, unpacked: kept.into() };
    }

    pub fn get(&self, name: &str) -> Option<&String> {
        self.position(name).ok().map(|index| &self.all()[index].1)
    }

    pub fn contains_key(&self, name: &str) -> bool {
        self.position(name).is_ok()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &String)> {
        self.all().iter().map(|field| (&field.0, &field.1))
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.iter().map(|(name, _)| name)
    }

    /// Saves memory where many receipts are held at once, since only unpacked fields are shared.
    pub fn unpack(&mut self) {
        self.all();
        self.packed = None;
    }

    fn all(&self) -> &[Field] {
        self.unpacked.get_or_init(|| {
            let Some(Packed { text, bounds }) = self.packed.as_deref() else { return Vec::new() };
            let sorted: BTreeMap<_, _> =
                bounds.iter().map(|&[name, value, end]| (&text[name..value], &text[value..end])).collect();
            sorted.into_iter().map(|(name, value)| intern((name.into(), value.into()))).collect()
        })
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.all().binary_search_by(|field| field.0.as_str().cmp(name))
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

impl PartialEq for Fields {
    fn eq(&self, other: &Self) -> bool {
        self.all() == other.all()
    }
}

impl fmt::Debug for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let packed = deserializer.deserialize_map(Packed::default())?;
        Ok(Self { packed: Some(Arc::new(packed)), unpacked: OnceLock::new() })
    }
}

impl<'de> Visitor<'de> for Packed {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        /// A bare `Cow` is always copied.
        #[derive(Deserialize)]
        #[serde(transparent)]
        struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

        while let Some((Text(name), Text(value))) = map.next_entry()? {
            let start = self.text.len();
            self.text.push_str(&name);
            self.text.push_str(&value);
            self.bounds.push([start, start + name.len(), self.text.len()]);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_that_were_read_are_sorted_and_can_be_changed() {
        let mut fields: Fields =
            serde_json::from_str(r#"{"é":"a\nb","b":"old","a\"":"","b":"new"}"#).unwrap();
        fields.insert("c".into(), "d".into());
        assert_eq!(serde_json::to_string(&fields).unwrap(), r#"{"a\"":"","b":"new","c":"d","é":"a\nb"}"#);
    }
}

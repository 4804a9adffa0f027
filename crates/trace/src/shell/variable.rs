//! One shell variable: a string or an array, with its attributes and what it hides as a local.

use std::rc::Rc;

use smol_str::SmolStr;

use super::fields::{self, Count, Field};
use super::truth::Truth;
use super::value::{Merge, Value};
use crate::partial_text::{UNSET, has_gap};

/// An index past this is taken as unknown.
const MAX_INDEX: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Data {
    Scalar(Value),
    /// A gap in the indexes is an unset element.
    List(Rc<Vec<Field>>),
    /// A key with a gap in it may be any key.
    Map(Rc<Vec<(SmolStr, Value)>>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Attribute {
    #[default]
    Plain,
    Integer,
    Lower,
    Upper,
    /// `declare -n`
    Reference,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    pub data: Data,
    pub attribute: Attribute,
    pub exported: Truth,
    /// How many processes deep it was set. A child sees its parents' variables only if they are exported.
    pub process: u32,
    /// How many calls deep it was declared; 0 for a global.
    pub scope: u32,
    /// It was declared local on some paths only.
    pub leaks: bool,
    pub hidden: Option<Rc<Variable>>,
}

impl Variable {
    pub fn new(data: Data, process: u32) -> Self {
        let (attribute, exported) = Default::default();
        Self { data, attribute, exported, process, scope: 0, leaks: false, hidden: None }
    }

    pub fn unset(process: u32) -> Self {
        Self::new(Data::Scalar(Value::unset()), process)
    }

    pub fn merge(&self, new: &Self, merge: Merge) -> Self {
        let unset = Self::unset(new.process);
        // What each side holds once the innermost of the two scopes has ended.
        let outer = |side: &'_ Self| -> Self {
            let is_inner = side.scope == self.scope.max(new.scope);
            if is_inner { side.hidden.as_deref().unwrap_or(&unset).clone() } else { side.clone() }
        };
        let same_outer = self.scope == new.scope && self.hidden == new.hidden;
        Self {
            data: self.data.merge(&new.data, merge),
            attribute: if self.attribute == Attribute::Plain { new.attribute } else { self.attribute },
            exported: self.exported.join(new.exported),
            process: new.process,
            scope: self.scope.max(new.scope),
            leaks: self.leaks || new.leaks || self.scope != new.scope,
            hidden: if same_outer {
                self.hidden.clone()
            } else {
                Some(Rc::new(outer(self).merge(&outer(new), merge)))
            },
        }
    }
}

impl Data {
    pub fn scalar(&self) -> Value {
        match self {
            Self::Scalar(value) => value.clone(),
            Self::List(list) => fields::nth(list, 0),
            Self::Map(_) => self.at_key(&"0".into()),
        }
    }

    /// The elements by position, gaps included.
    pub fn slots(&self) -> Vec<Field> {
        match self {
            Self::List(list) => list.to_vec(),
            _ => self.elements(),
        }
    }

    /// `"${name[@]}"`
    pub fn elements(&self) -> Vec<Field> {
        match self {
            Self::Scalar(value) => present(value, Count::One).into_iter().collect(),
            Self::List(list) => list.iter().filter_map(|field| present(&field.value, field.count)).collect(),
            Self::Map(map) => {
                map.iter().filter_map(|(key, value)| present(value, entry_count(map, key))).collect()
            }
        }
    }

    /// `"${!name[@]}"`
    pub fn keys(&self) -> Vec<Field> {
        let key = |key: SmolStr, value, count| {
            Some(Field { value: key.into(), count: present(value, count)?.count })
        };
        match self {
            Self::Map(map) => map
                .iter()
                .filter_map(|(name, value)| key(name.clone(), value, entry_count(map, name)))
                .collect(),
            Self::List(list) if fields::length(list).is_some() => list
                .iter()
                .zip(0..)
                .filter_map(|(field, at)| key(at.to_string().into(), &field.value, Count::One))
                .collect(),
            Self::List(_) => vec![Field::many(Value::unknown())],
            Self::Scalar(value) => key("0".into(), value, Count::One).into_iter().collect(),
        }
    }

    pub fn length(&self) -> Option<usize> {
        match self {
            Self::Map(map) => {
                map.iter().all(|(key, value)| !has_gap(key) && !value.may_be_unset()).then_some(map.len())
            }
            _ => fields::length(&self.elements()),
        }
    }

    pub fn at_index(&self, index: Option<i64>) -> Value {
        let slots = self.slots();
        match position(&slots, index) {
            Some(at) => fields::nth(&slots, at),
            None => fields::any(&slots).union(&Value::unset()),
        }
    }

    pub fn at_key(&self, key: &Value) -> Value {
        let Self::Map(map) = self else { return self.at_index(None) };
        let may_be = |name: &str| has_gap(name) || key.texts().any(|key| key == name || has_gap(key));
        let found = map.iter().filter(|(name, _)| may_be(name)).map(|(_, value)| value.clone());
        let sure = key.texts().all(|key| !has_gap(key) && map.iter().any(|(name, _)| name == key));
        found.chain((!sure).then(Value::unset)).reduce(|a, b| a.union(&b)).unwrap_or_else(Value::unset)
    }

    pub fn set_index(&mut self, index: Option<i64>, value: Value) {
        let mut slots = self.slots();
        match position(&slots, index).filter(|&at| at <= MAX_INDEX && fields::length(&slots).is_some()) {
            Some(at) => {
                slots.resize(slots.len().max(at + 1), Field::new(Value::unset()));
                slots[at] = Field::new(value);
                while slots.last().is_some_and(|last| last.text() == UNSET) {
                    slots.pop();
                }
            }
            None => {
                slots.push(Field::new(value));
                slots = vec![Field::many(fields::any(&slots))];
            }
        }
        *self = Self::List(Rc::new(slots));
    }

    pub fn set_key(&mut self, key: &Value, value: &Value) {
        let Self::Map(map) = self else { return };
        let (map, sure) = (Rc::make_mut(map), key.known().is_some());
        for key in key.texts() {
            match map.iter_mut().find(|(name, _)| name == key) {
                Some((_, old)) => *old = if sure { value.clone() } else { old.union(value) },
                None => {
                    map.push((key.into(), if sure { value.clone() } else { value.union(&Value::unset()) }))
                }
            }
        }
        map.retain(|(_, value)| value.single() != Some(UNSET));
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Scalar(value) => value.bytes(),
            Self::List(list) => list.len() * 8,
            Self::Map(map) => map.len() * 8,
        }
    }

    pub fn merge(&self, new: &Self, merge: Merge) -> Self {
        match (self, new) {
            _ if self == new => self.clone(),
            (Self::Scalar(old), Self::Scalar(new)) => Self::Scalar(old.merge(new, merge)),
            (Self::Map(_), _) | (_, Self::Map(_)) => {
                let entries = |data: &Self| if let Self::Map(map) = data { map.to_vec() } else { Vec::new() };
                let (mut merged, mut new) = (entries(self), entries(new));
                for (key, value) in &mut merged {
                    let other = new.iter().position(|(name, _)| name == key).map(|at| new.remove(at).1);
                    *value = value.merge(&other.unwrap_or_else(Value::unset), merge);
                }
                let mut merged = Self::Map(Rc::new(merged));
                for (key, value) in new {
                    let key = if merge == Merge::Join { key.into() } else { Value::unknown() };
                    merged.set_key(&key, &value.union(&Value::unset()));
                }
                merged
            }
            _ => Self::List(Rc::new(fields::merge(&self.slots(), &new.slots(), merge))),
        }
    }
}

/// Bash lists a map in an order of its own, so any entry may be the one that comes last.
fn entry_count(map: &[(SmolStr, Value)], key: &str) -> Count {
    match map.len() {
        _ if has_gap(key) => Count::Many,
        1 => Count::One,
        _ => Count::Optional,
    }
}

fn present(value: &Value, count: Count) -> Option<Field> {
    if !value.may_be_unset() {
        return Some(Field { value: value.clone(), count });
    }
    Some(Field { value: value.filter(|text| text != UNSET)?, count: count.max(Count::Optional) })
}

/// A negative index counts from the end.
fn position(slots: &[Field], index: Option<i64>) -> Option<usize> {
    usize::try_from(index?).ok().or_else(|| fields::length(slots)?.checked_add_signed(index? as isize))
}

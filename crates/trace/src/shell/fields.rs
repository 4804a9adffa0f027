//! Lists of words whose length may be uncertain: arguments, arrays, the result of an expansion.

use super::value::{Merge, Value};

/// Past this, lists that differ are no longer lined up word by word.
const MAX_ALIGNED: usize = 512;
/// Past this many ways to join a list, only some are spelt out.
const MAX_JOINED: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Count {
    One,
    /// One or none.
    Optional,
    /// Any number, each with any of the value's texts.
    Many,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub value: Value,
    pub count: Count,
}

impl Field {
    pub fn new(value: impl Into<Value>) -> Self {
        Self { value: value.into(), count: Count::One }
    }

    pub fn many(value: Value) -> Self {
        Self { value: value.one(), count: Count::Many }
    }

    pub fn at_least(mut self, count: Count) -> Self {
        self.count = self.count.max(count);
        self
    }

    /// The text of a word that is surely there.
    pub fn known(&self) -> Option<&str> {
        self.value.known().filter(|_| self.count == Count::One)
    }

    /// The word's only text, or nothing. Good for telling options apart.
    pub fn text(&self) -> &str {
        self.value.single().unwrap_or_default()
    }
}

pub fn length(fields: &[Field]) -> Option<usize> {
    fields.iter().all(|field| field.count == Count::One).then_some(fields.len())
}

/// Every text in the list.
pub fn any(fields: &[Field]) -> Value {
    let several = fields.iter().any(|field| field.value.is_several());
    Value::any_of(fields.iter().flat_map(|field| field.value.texts())).several_if(several)
}

/// The word at `index`, which may be unset.
pub fn nth(fields: &[Field], index: usize) -> Value {
    let (mut fewest, mut most) = (0, 0_usize);
    let mut options = Vec::new();
    for field in fields {
        most = if field.count == Count::Many { usize::MAX } else { most.saturating_add(1) };
        if most > index {
            options.push(field.clone());
        }
        fewest += usize::from(field.count == Count::One);
        if fewest > index {
            return if let [only] = &options[..] { only.value.clone() } else { any(&options) };
        }
    }
    options.push(Field::new(Value::unset()));
    any(&options)
}

/// The list without its first `count` words.
pub fn skip(fields: &[Field], count: usize) -> Vec<Field> {
    let sure = fields.iter().take(count).take_while(|field| field.count == Count::One).count();
    let mut left = count - sure;
    let mut rest = fields[sure..].to_vec();
    if left == 1 && rest.first().is_some_and(|first| first.count == Count::Optional) {
        rest.remove(0);
    }
    for field in &mut rest {
        if left > 0 && field.count == Count::One {
            field.count = Count::Optional;
            left -= 1;
        }
    }
    rest
}

/// The words as one string, as in `"$*"`.
pub fn joined(fields: &[Field], separator: &str) -> Value {
    let exact = fields.iter().map(|field| field.value.single().filter(|_| field.count == Count::One));
    if let Some(texts) = exact.collect::<Option<Vec<_>>>() {
        return Value::any_of([texts.join(separator)]);
    }
    let choices = |field: &Field| field.value.texts().len() + usize::from(field.count != Count::One);
    if fields.iter().map(choices).fold(1, usize::saturating_mul) > MAX_JOINED && fields.len() > 1 {
        return samples(fields, separator);
    }
    let (mut text, mut may_be_first) = (None::<Value>, true);
    for field in fields {
        let mut longer = text.as_ref().map(|text| text.concat(&separator.into()).concat(&field.value));
        if may_be_first {
            longer = Some(longer.map_or(field.value.clone(), |longer| longer.union(&field.value)));
        }
        may_be_first &= field.count != Count::One;
        text = match (text, longer) {
            (Some(text), Some(longer)) if field.count != Count::One => Some(text.union(&longer)),
            (_, longer) => longer,
        };
    }
    let text = text.unwrap_or_else(|| "".into());
    let text = if may_be_first { text.union(&"".into()) } else { text };
    text.several_if(fields.iter().any(|field| field.count == Count::Many))
}

/// A few of the strings that the words may make, among which each word follows each of the first ones. They
/// count as several, so that no test is decided by them.
fn samples(fields: &[Field], separator: &str) -> Value {
    let turns = fields.iter().map(|field| field.value.texts().len()).max().unwrap_or(0);
    let firsts = fields.first().map_or(0, |first| first.value.texts().len()).min(4);
    let sample = |first: usize, turn: usize, with_optional: bool| {
        let present =
            fields.iter().enumerate().filter(|(_, field)| with_optional || field.count == Count::One);
        let words = present.filter_map(|(at, field)| {
            field.value.texts().cycle().nth(turn + if at == 0 { first } else { 0 })
        });
        words.collect::<Vec<_>>().join(separator)
    };
    let full = (0..firsts).flat_map(|first| (0..turns).map(move |turn| sample(first, turn, true)));
    Value::any_of(full.chain([sample(0, 0, false)])).several_if(true)
}

/// A list that covers both. `old` is the older one.
pub fn merge(old: &[Field], new: &[Field], merge: Merge) -> Vec<Field> {
    if old.len() == new.len() {
        let both = |(a, b): (&Field, &Field)| Field {
            value: a.value.merge(&b.value, merge),
            count: a.count.max(b.count),
        };
        return old.iter().zip(new).map(both).collect();
    }
    let alike = |(a, b): &(&Field, &Field)| a == b && a.count == Count::One;
    let start = old.iter().zip(new).take_while(alike).count();
    let mut merged = old[..start].to_vec();
    let (old, new) = (&old[start..], &new[start..]);
    if merge > Merge::Join || old.len().max(new.len()) > MAX_ALIGNED {
        merged.push(Field::many(match (old, new) {
            ([], only) | (only, []) => any(only),
            _ => any(old).merge(&any(new), merge),
        }));
        return merged;
    }
    let optional = |field: &Field| field.clone().at_least(Count::Optional);
    let mut rest = old;
    for field in new {
        let Some(at) = rest.iter().position(|other| other.value == field.value) else {
            merged.push(optional(field));
            continue;
        };
        merged.extend(rest[..at].iter().map(optional));
        merged.push(field.clone().at_least(rest[at].count));
        rest = &rest[at + 1..];
    }
    merged.extend(rest.iter().map(optional));
    merged
}

//! Runs a jq query that prints strings, whole numbers and the like.

use std::collections::HashMap;

use serde_json::{Value as Json, json};

use super::jq_syntax::{Query, parse};
use super::{Model, Options, Printed, terminated, work_limit};
use crate::partial_text::{has_gap, is_reserved};

struct Run<'r> {
    variables: &'r HashMap<String, Json>,
    work_left: usize,
    /// It went through an object's entries, whose order the parser has not kept.
    unordered: bool,
}

pub fn model(options: &Options, text: &str) -> Option<Model> {
    options.only("r c M e f arg raw-output compact-output exit-status from-file")?;
    let query = parse(text).filter(|_| !has_gap(text))?;
    let settings = options.values("arg").filter_map(|setting| setting.known()?.split_once('='));
    let variables: HashMap<String, Json> =
        settings.map(|(name, value)| (name.into(), value.into())).collect();
    let raw = options.has("r raw-output");
    Model::new(false, move |input| {
        let mut run = Run { variables: &variables, work_left: work_limit(input), unordered: false };
        let values = run.values(&query, &serde_json::from_str(input).ok()?)?;
        let line =
            |value: &Json| if raw || !value.is_string() { plain(value) } else { Some(value.to_string()) };
        let text = terminated(values.iter().map(line).collect::<Option<Vec<_>>>()?);
        (!text.bytes().any(is_reserved)).then(|| Printed { unordered: run.unordered, ..text.into() })
    })
}

/// A value as it stands in a string. Versions of jq differ on fractions and large numbers.
fn plain(value: &Json) -> Option<String> {
    match value {
        Json::String(text) => Some(text.clone()),
        Json::Number(number) => {
            number.as_i64().filter(|number| i32::try_from(*number).is_ok()).map(|n| n.to_string())
        }
        Json::Null | Json::Bool(_) => Some(value.to_string()),
        Json::Array(_) | Json::Object(_) => None,
    }
}

fn holds(value: &Json) -> bool {
    !matches!(value, Json::Null | Json::Bool(false))
}

fn size(value: &Json) -> usize {
    8 + match value {
        Json::String(text) => text.len(),
        Json::Array(items) => items.iter().map(size).sum(),
        Json::Object(entries) => entries.values().map(size).sum(),
        _ => 0,
    }
}

impl Run<'_> {
    fn charge(&mut self, values: Vec<Json>) -> Option<Vec<Json>> {
        self.work_left = self.work_left.checked_sub(8 + values.iter().map(size).sum::<usize>())?;
        Some(values)
    }

    fn for_each(
        &mut self,
        inputs: &[Json],
        mut run: impl FnMut(&mut Self, &Json) -> Option<Vec<Json>>,
    ) -> Option<Vec<Json>> {
        let mut all = Vec::new();
        for input in inputs {
            let values = run(self, input)?;
            all.extend(self.charge(values)?);
        }
        Some(all)
    }

    fn single(&mut self, query: &Query, input: &Json) -> Option<Json> {
        <[Json; 1]>::try_from(self.values(query, input)?).ok().map(|[only]| only)
    }

    fn items(&mut self, value: &Json) -> Option<Vec<Json>> {
        self.unordered |= value.as_object().is_some_and(|entries| entries.len() > 1);
        value.as_array().cloned().or_else(|| Some(value.as_object()?.values().cloned().collect()))
    }

    /// `None` for an error too.
    fn values(&mut self, query: &Query, input: &Json) -> Option<Vec<Json>> {
        let values = match query {
            Query::Identity => vec![input.clone()],
            Query::Literal(value) => vec![value.clone()],
            Query::Variable(name) => vec![self.variables.get(name)?.clone()],
            Query::Text(pieces) => {
                let pieces = pieces.iter().map(|piece| plain(&self.single(piece, input)?));
                vec![pieces.collect::<Option<String>>()?.into()]
            }
            Query::Index(from, key) => {
                let (from, key) = (self.values(from, input)?, self.single(key, input)?);
                let is_safe = !self.unordered || !key.is_number();
                from.iter().map(|value| index(value, &key).filter(|_| is_safe)).collect::<Option<_>>()?
            }
            Query::Each(from) => {
                let from = self.values(from, input)?;
                self.for_each(&from, Self::items)?
            }
            Query::Try(inner) if let Query::Each(from) = &**inner => {
                let from = self.values(from, input)?;
                self.for_each(&from, |run, value| Some(run.items(value).unwrap_or_default()))?
            }
            Query::Try(inner) => self.values(inner, input)?,
            Query::Array(inner) => vec![self.values(inner, input)?.into()],
            Query::Binary(left, operator, right) => self.binary(left, operator, right, input)?,
            Query::Call(name, argument) => self.call(name, argument.as_deref(), input)?,
        };
        self.charge(values)
    }

    fn binary(&mut self, left: &Query, operator: &str, right: &Query, input: &Json) -> Option<Vec<Json>> {
        let mut lefts = self.values(left, input)?;
        match operator {
            "|" => self.for_each(&lefts, |run, value| run.values(right, value)),
            "," => Some([lefts, self.values(right, input)?].concat()),
            "//" => {
                lefts.retain(holds);
                if lefts.is_empty() { self.values(right, input) } else { Some(lefts) }
            }
            _ => {
                let rights = self.values(right, input)?;
                self.for_each(&rights, |run, b| {
                    run.for_each(&lefts, |_, a| Some(vec![combine(a, operator, b)?]))
                })
            }
        }
    }

    fn call(&mut self, name: &str, argument: Option<&Query>, input: &Json) -> Option<Vec<Json>> {
        let one = |value: Json| Some(vec![value]);
        match (name, argument) {
            ("empty", None) => Some(Vec::new()),
            ("not", None) => one((!holds(input)).into()),
            ("length", None) => one(input.as_array()?.len().into()),
            ("ascii_downcase", None) => one(input.as_str()?.to_ascii_lowercase().into()),
            ("ascii_upcase", None) => one(input.as_str()?.to_ascii_uppercase().into()),
            ("tostring", None) => one(plain(input)?.into()),
            ("ltrimstr" | "rtrimstr", Some(part)) => {
                let (text, part) = (input.as_str()?, self.single(part, input)?);
                let rest = if name == "ltrimstr" {
                    text.strip_prefix(part.as_str()?)
                } else {
                    text.strip_suffix(part.as_str()?)
                };
                one(rest.unwrap_or(text).into())
            }
            ("keys", None) => {
                let mut keys: Vec<&str> = input.as_object()?.keys().map(String::as_str).collect();
                keys.sort_unstable();
                one(keys.into())
            }
            ("to_entries", None) => {
                self.items(input)?;
                one(input
                    .as_object()?
                    .iter()
                    .map(|(key, value)| json!({ "key": key, "value": value }))
                    .collect())
            }
            ("select", Some(test)) => {
                Some(Vec::from_iter(holds(&self.single(test, input)?).then(|| input.clone())))
            }
            ("map", Some(change)) => {
                let items = self.items(input)?;
                one(self.for_each(&items, |run, item| run.values(change, item))?.into())
            }
            ("join", Some(glue)) if !self.unordered => {
                let texts = input.as_array()?.iter().map(Json::as_str).collect::<Option<Vec<_>>>()?;
                let glue = self.single(glue, input)?;
                one(texts.join(glue.as_str().filter(|glue| glue.len() < 16)?).into())
            }
            _ => None,
        }
    }
}

fn index(value: &Json, key: &Json) -> Option<Json> {
    let found = match (value, key) {
        (Json::Null, _) => None,
        (Json::Object(entries), Json::String(key)) => entries.get(key),
        (Json::Array(items), Json::Number(at)) => {
            let at = isize::try_from(at.as_i64()?).ok()?;
            usize::try_from(at).ok().or(items.len().checked_add_signed(at)).and_then(|at| items.get(at))
        }
        _ => return None,
    };
    Some(found.cloned().unwrap_or_default())
}

fn combine(left: &Json, operator: &str, right: &Json) -> Option<Json> {
    Some(match (left, operator, right) {
        (_, "or ", _) => (holds(left) || holds(right)).into(),
        (_, "and ", _) => (holds(left) && holds(right)).into(),
        (Json::Number(a), "==" | "!=", Json::Number(b)) => {
            ((a.as_f64() == b.as_f64()) == (operator == "==")).into()
        }
        (_, "==" | "!=", _) => ((left == right) == (operator == "==")).into(),
        (Json::Null, _, only) | (only, _, Json::Null) => only.clone(),
        (Json::String(a), _, Json::String(b)) => format!("{a}{b}").into(),
        _ => return None,
    })
}

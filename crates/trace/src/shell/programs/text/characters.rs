//! `tr` and `cut`.

use super::{Model, Options, terminated};
use crate::partial_text::{GAPS, NUL, altered, has_gap};
use crate::pattern::Pattern;
use crate::syntax::{Escapes, unescape};

/// The characters of a set, in order.
fn members(set: &str) -> Option<Vec<char>> {
    let set = unescape(set, Escapes::C, NUL);
    let (mut members, mut rest) = (Vec::new(), set.as_str());
    while set.is_ascii() && !rest.is_empty() {
        let length = match *rest.as_bytes() {
            [b'[', b':', ..] => {
                let class = &rest[..rest.find(":]")? + 2];
                let pattern = Pattern::new(&format!("[{class}]"));
                members.extend(('\t'..='~').filter(|c| pattern.matches(&c.to_string())));
                class.len()
            }
            [b'[', b'=', ..] | [b'[', _, b'*', ..] => return None,
            [low, b'-', high, ..] => {
                members.extend((low..=high).map(char::from));
                3
            }
            _ => {
                members.extend(rest.chars().next());
                1
            }
        };
        rest = &rest[length..];
    }
    (set.is_ascii() && members.len() <= 256).then_some(members)
}

/// It works on one character at a time, so a gap goes through it as it is.
pub fn tr(options: &Options) -> Option<Model> {
    options.only("d s c C delete squeeze-repeats complement")?;
    let sets = options.operands.iter().map(|set| members(set.known()?)).collect::<Option<Vec<_>>>()?;
    let (deletes, squeezes) = (options.has("d delete"), options.has("s squeeze-repeats"));
    let (from, to, complement) = (sets.first()?.clone(), sets.get(1).cloned(), options.has("c C complement"));
    if complement && !deletes && to.as_ref().is_some_and(|to| to.len() != 1) {
        return None;
    }
    Model::new(true, move |input| {
        let mut out = String::new();
        for c in input.chars() {
            let position = from.iter().rposition(|&member| member == c);
            let chosen = position.is_some() != complement && !GAPS.contains(&c);
            let c = match &to {
                _ if chosen && deletes => continue,
                Some(to) if chosen => *position.and_then(|at| to.get(at)).or(to.last())?,
                _ => c,
            };
            if !(squeezes && out.ends_with(c) && to.as_ref().map_or(chosen, |to| to.contains(&c))) {
                out.push(c);
            }
        }
        (input.is_ascii() || !complement).then(|| if deletes { out } else { altered(&out) })
    })
}

pub fn cut(options: &Options) -> Option<Model> {
    options.only("d f c b s delimiter fields characters bytes only-delimited")?;
    let range = |range: &str| {
        let (from, to) = range.split_once('-').unwrap_or((range, range));
        let bound = |text: &str, open| if text.is_empty() { Some(open) } else { text.parse().ok() };
        Some(bound(from, 1)?..=bound(to, usize::MAX)?)
    };
    let list = options.value("f c b fields characters bytes")?.known()?;
    let ranges = list.split(',').map(range).collect::<Option<Vec<_>>>()?;
    let delimiter = options.value("d delimiter").map_or(Some("\t"), |given| given.known())?.to_owned();
    let (by_fields, only_delimited) = (options.has("f fields"), options.has("s only-delimited"));
    Model::new(true, move |input| {
        let chosen = |at: usize| ranges.iter().any(|range| range.contains(&(at + 1)));
        let cut = |line: &str| match by_fields {
            true if !line.contains(&delimiter) => (!only_delimited).then(|| line.to_owned()),
            true => {
                let fields = line.split(&delimiter).enumerate().filter(|(at, _)| chosen(*at));
                Some(fields.map(|(_, field)| field).collect::<Vec<_>>().join(&delimiter))
            }
            false => Some(line.char_indices().filter(|(at, _)| chosen(*at)).map(|(_, c)| c).collect()),
        };
        let is_plain = delimiter.len() == 1 && delimiter != "\n" && (by_fields || input.is_ascii());
        (is_plain && !has_gap(input)).then(|| terminated(input.split_terminator('\n').filter_map(cut)))
    })
}

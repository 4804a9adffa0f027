//! The operators of `${…}` that compute text from text. Where the text has gaps, so has the result.

use crate::partial_text::{DEEP, GAPS, HOLE, NUL, UNKNOWN, has_gap, known_start};
use crate::pattern::Pattern;
use crate::shell::condition::MAX_MATCH_COST;
use crate::shell::value::MAX_LENGTH;
use crate::syntax::{Escapes, Operator, ReplaceMode, unescape};

/// Stands for a quoted `&` in a replacement.
pub const PLAIN_AMPERSAND: &str = "\x06";

/// The fuel that [`apply`] takes.
pub fn cost(operator: &Operator, text: &str, pattern: &str) -> usize {
    let restarts = if matches!(operator, Operator::Replace { .. }) && pattern.contains(['*', '(']) {
        text.len()
    } else {
        1
    };
    (text.len() * (pattern.len() + 1)).saturating_mul(restarts).min(MAX_MATCH_COST) / 256
}

/// The texts that may result, or `None` if nothing can be said.
pub fn apply(
    operator: &Operator,
    text: &str,
    pattern: &str,
    with: &str,
    range: Option<(i64, i64)>,
) -> Option<Vec<String>> {
    let one = |text: String| Some(vec![text]);
    match operator {
        Operator::Length if has_gap(text) => one(UNKNOWN.into()),
        Operator::Length => one(text.chars().count().to_string()),
        Operator::Case { upper, all } => one(recased(text, *upper, *all)),
        Operator::Transform(code @ (b'U' | b'u' | b'L')) => one(recased(text, *code != b'L', *code != b'u')),
        Operator::Transform(b'E') => one(unescape(text, Escapes::C, NUL)),
        Operator::Transform(b'Q') => one(quoted(text)),
        Operator::Slice { .. } => one(sliced(text, range?)?),
        // An unknown prefix or suffix may well be absent.
        Operator::Trim { .. } | Operator::Replace { .. } if has_gap(pattern) => None,
        Operator::Trim { suffix: false, longest, .. } => trimmed(text, &Pattern::new(pattern), *longest),
        Operator::Trim { suffix: true, longest, .. } => {
            let results = trimmed(&reversed(text), &Pattern::new(pattern).reversed(), *longest)?;
            Some(results.iter().map(|text| reversed(text)).collect())
        }
        Operator::Replace { reach, .. } => replaced(text, &Pattern::new(pattern), with, *reach),
        _ => None,
    }
}

/// The text as one word of shell. Gaps stay gaps.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn reversed(text: &str) -> String {
    text.chars().rev().collect()
}

fn recased(text: &str, upper: bool, all: bool) -> String {
    let (start, rest) =
        text.split_at(if all { text.len() } else { text.ceil_char_boundary(1.min(text.len())) });
    (if upper { start.to_uppercase() } else { start.to_lowercase() }) + rest
}

fn sliced(text: &str, (offset, length): (i64, i64)) -> Option<String> {
    let chars: Vec<char> = text.chars().collect();
    let (total, known) = (chars.len() as i64, known_start(text).chars().count() as i64);
    let start = if offset < 0 { total.saturating_add(offset) } else { offset };
    let end = if length < 0 { total.saturating_add(length) } else { start.saturating_add(length) };
    let clear_of_gaps =
        offset >= 0 && start <= known && (length == i64::MAX || (length >= 0 && end <= known));
    if has_gap(text) && !clear_of_gaps {
        return None;
    }
    Some(
        chars
            .get(usize::try_from(start).unwrap_or(usize::MAX)..end.clamp(0, total) as usize)
            .unwrap_or_default()
            .iter()
            .collect(),
    )
}

/// Removes a prefix. A suffix is the same with everything reversed.
fn trimmed(text: &str, pattern: &Pattern, longest: bool) -> Option<Vec<String>> {
    let chars: Vec<char> = text.chars().collect();
    if pattern.cost(chars.len()) > MAX_MATCH_COST {
        return None;
    }
    let ends = pattern.ends(&chars, 0);
    let end = if longest { ends.last() } else { ends.first() }.copied();
    let rest = |from: usize| chars[from..].iter().collect::<String>();
    let mut results = vec![rest(end.unwrap_or(0))];
    let is_gap = |at: &usize| GAPS.contains(&chars[*at]);
    // The match could also end inside a gap, unless it must end on a slash, which a hole does not hold.
    let ends_on_slash = pattern.reversed().prefix().starts_with('/');
    let (first_gap, start) = ((0..chars.len()).find(is_gap), pattern.prefix());
    let reaches_gap = first_gap.is_some_and(|at| start.chars().zip(&chars[..at]).all(|(a, b)| a == *b));
    let others = match (end, longest, pattern.literal()) {
        _ if !reaches_gap => 0..0,
        (Some(_), _, Some(_)) => 0..0,
        (None, _, Some(_)) => first_gap.map_or(0..0, |at| at..at + 1),
        (Some(end), false, None) => 0..end,
        (end, ..) => end.unwrap_or(0)..chars.len(),
    };
    let is_whole = |at: usize| chars.len() == 1 || chars[at] == DEEP || end.is_none();
    results.extend(others.filter(is_gap).filter(|&at| !ends_on_slash || is_whole(at)).take(8).map(rest));
    Some(results)
}

fn replaced(text: &str, pattern: &Pattern, with: &str, reach: ReplaceMode) -> Option<Vec<String>> {
    let chars: Vec<char> = text.chars().collect();
    let literal = pattern.literal();
    if literal.is_none()
        && pattern.cost(chars.len()).saturating_mul(if pattern.is_simple() { chars.len() } else { 16 })
            > 16 * MAX_MATCH_COST
    {
        return None;
    }
    let (mut out, mut at, mut done) = (String::new(), 0, false);
    while at <= chars.len() {
        let may_start = !done && (reach != ReplaceMode::Start || at == 0);
        let end =
            may_start.then(|| pattern.ends(&chars, at).last().copied()).flatten().filter(
                |&end| match reach {
                    ReplaceMode::End => end == chars.len(),
                    ReplaceMode::Start => true,
                    ReplaceMode::First | ReplaceMode::All => end > at,
                },
            );
        match end {
            Some(end) => {
                // In bash 5.2 an ampersand stands for the match, and before that for itself.
                out.push_str(&with.replace('&', UNKNOWN).replace(PLAIN_AMPERSAND, "&"));
                (at, done) = (end, reach != ReplaceMode::All);
            }
            None => {
                out.extend(chars.get(at));
                at += 1;
            }
        }
        if out.len() > MAX_LENGTH {
            return None;
        }
    }
    // A wildcard that was matched against a gap may really have matched more or less.
    let inexact = has_gap(text) && (literal.is_none() || reach != ReplaceMode::All);
    let blurred = inexact.then(|| format!("{}{HOLE}", known_start(&out)));
    Some(
        [out]
            .into_iter()
            .chain(blurred.filter(|_| literal.is_none()))
            .chain(inexact.then(|| text.into()))
            .collect(),
    )
}

//! Brace expansion: `{a,b}` and `{01..10}`.

use crate::partial_text::UNKNOWN;
use crate::syntax::{Part, Word};

/// Past this many words, or this many braces in one word, what a brace stands for counts as unknown.
const MAX_WORDS: usize = 10_000;
const MAX_BRACES: usize = 64;

#[derive(Clone, Copy)]
enum Item<'a> {
    Char(char),
    Part(&'a Part),
}

/// `None` if the word has nothing to expand.
pub fn expand(word: &[Part]) -> Option<Vec<Word>> {
    if !word.iter().any(|part| matches!(part, Part::Bare(text) if text.contains('{') && text != "{}")) {
        return None;
    }
    let mut items = Vec::new();
    for part in word {
        match part {
            Part::Bare(text) => items.extend(text.chars().map(Item::Char)),
            other => items.push(Item::Part(other)),
        }
    }
    let most = MAX_WORDS.min((1 << 20) / items.len());
    Some(words(&items, most, &mut { MAX_BRACES }).iter().map(|items| reassembled(items)).collect())
}

/// The globs that one with braces stands for.
pub fn expand_text(glob: &str) -> Vec<String> {
    let Some(words) = expand(&[Part::Bare(glob.into())]) else { return vec![glob.into()] };
    words.iter().map(|word| crate::syntax::bare(word).unwrap_or_default().replace(UNKNOWN, "*")).collect()
}

fn words<'a>(mut items: &[Item<'a>], most: usize, braces_left: &mut usize) -> Vec<Vec<Item<'a>>> {
    let mut out = vec![Vec::new()];
    let unknown = || vec![UNKNOWN.chars().map(Item::Char).collect()];
    while let Some(open) = items.iter().position(|item| matches!(item, Item::Char('{'))) {
        out.iter_mut().for_each(|word| word.extend_from_slice(&items[..open]));
        items = &items[open..];
        let Some(left) = braces_left.checked_sub(1) else {
            out.iter_mut().for_each(|word| word.append(&mut unknown()[0]));
            return out;
        };
        *braces_left = left;
        let (mut options, length) = match split(items) {
            Some((pieces, length)) if pieces.len() > 1 => {
                (pieces.iter().flat_map(|piece| words(piece, most, braces_left)).collect(), length)
            }
            Some((pieces, length)) if let Some(range) = range(pieces[0]) => (range, length),
            _ => (vec![vec![items[0]]], 1),
        };
        if out.len() * options.len() > most {
            options = unknown();
        }
        out = out
            .iter()
            .flat_map(|word| options.iter().map(move |option| [&word[..], option].concat()))
            .collect();
        items = &items[length..];
    }
    out.iter_mut().for_each(|word| word.extend_from_slice(items));
    out
}

/// The comma-separated pieces of the brace that `items` starts with, and its length.
fn split<'i, 'a>(items: &'i [Item<'a>]) -> Option<(Vec<&'i [Item<'a>]>, usize)> {
    let (mut pieces, mut start, mut depth) = (Vec::new(), 1, 0);
    for (at, item) in items.iter().enumerate().skip(1) {
        match item {
            Item::Char('{') => depth += 1,
            Item::Char('}') if depth > 0 => depth -= 1,
            Item::Char(c @ (',' | '}')) if depth == 0 => {
                pieces.push(&items[start..at]);
                start = at + 1;
                if *c == '}' {
                    return Some((pieces, start));
                }
            }
            _ => {}
        }
    }
    None
}

fn range<'a>(items: &[Item<'a>]) -> Option<Vec<Vec<Item<'a>>>> {
    let text = items.iter().map(|item| if let Item::Char(c) = item { Some(*c) } else { None });
    let text: String = text.collect::<Option<_>>()?;
    let (from, to, step) = match text.split("..").collect::<Vec<_>>()[..] {
        [from, to] => (from, to, 1),
        [from, to, step] => (from, to, step.parse::<i64>().ok()?.unsigned_abs().max(1)),
        _ => return None,
    };
    let letter = |text: &str| {
        (text.len() == 1 && text.as_bytes()[0].is_ascii_alphabetic()).then(|| text.as_bytes()[0])
    };
    let letters = letter(from).zip(letter(to)).map(|(from, to)| (i64::from(from), i64::from(to)));
    let (first, last) = letters.or_else(|| from.parse().ok().zip(to.parse().ok()))?;
    let padded = [from, to].iter().any(|end| end.trim_start_matches('-').starts_with('0') && end.len() > 1);
    let width = if padded { from.len().max(to.len()).min(64) } else { 0 };
    let count = (first.abs_diff(last) / step).min(MAX_WORDS as u64);
    let word = |turn: u64| {
        let n = i128::from(first) + i128::from(turn) * i128::from(step) * if last < first { -1 } else { 1 };
        let text = if letters.is_some() { char::from(n as u8).to_string() } else { format!("{n:0width$}") };
        text.chars().map(Item::Char).collect()
    };
    Some((0..=count).map(word).collect())
}

fn reassembled(items: &[Item]) -> Word {
    let mut word = Word::new();
    for run in items.chunk_by(|a, b| matches!((a, b), (Item::Char(_), Item::Char(_)))) {
        word.push(match run[0] {
            Item::Part(part) => part.clone(),
            Item::Char(_) => Part::Bare(
                run.iter()
                    .filter_map(|item| if let Item::Char(c) = item { Some(*c) } else { None })
                    .collect(),
            ),
        });
    }
    word
}

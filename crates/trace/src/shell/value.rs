//! What is known of a string: the texts that it may be. The set is bounded. When it overflows, texts give
//! way to patterns that cover them, so a path in the project is blurred but never lost.

use std::collections::BTreeMap;

use smallvec::SmallVec;
use smol_str::SmolStr;

use super::truth::Truth;
use crate::partial_text::{
    COMPUTED, DEEP, HOLE, PICKED, UNKNOWN, UNSET, UNTOLD, gap_for, has_gap, known_end, known_start,
};

const MAX_TEXTS: usize = 128;
pub const MAX_LENGTH: usize = 64 << 10;
/// What a path with no known folder is blurred to. Anything below `/` would include the project.
const GUEST_PATH: &str = "/\0/\x01";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value {
    /// Sorted, distinct and never empty.
    texts: SmallVec<[SmolStr; 1]>,
    /// The texts are the lines or words of a list, of which any number may be there.
    several: bool,
}

/// How hard two values are pressed into one. A loop goes through these in order until nothing changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Merge {
    Join,
    /// A new word becomes unknown, but a new path is kept.
    Widen,
    /// A new path becomes anything below its folder.
    Blur,
}

impl<T: Into<SmolStr>> From<T> for Value {
    fn from(text: T) -> Self {
        Self { texts: SmallVec::from_buf([text.into()]), several: false }
    }
}

impl Value {
    pub fn unknown() -> Self {
        UNKNOWN.into()
    }

    pub fn gap(gap: char) -> Self {
        gap.to_string().into()
    }

    pub fn unset() -> Self {
        UNSET.into()
    }

    /// One of `texts`, or empty if there is none.
    pub fn any_of<T: Into<SmolStr>>(texts: impl IntoIterator<Item = T>) -> Self {
        // Nearly always there is one, for which `collect` is slow.
        let mut texts = texts.into_iter().map(Into::into);
        let mut value = Self::from(texts.next().unwrap_or_default());
        texts.for_each(|text| value.texts.push(text));
        value.bounded()
    }

    pub fn several_if(mut self, several: bool) -> Self {
        self.several |= several;
        self
    }

    pub fn is_several(&self) -> bool {
        self.several
    }

    /// Exactly one of the texts.
    pub fn one(&self) -> Self {
        Self { texts: self.texts.clone(), several: false }
    }

    pub fn texts(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.texts.iter().map(SmolStr::as_str)
    }

    /// The only text, which may have gaps.
    pub fn single(&self) -> Option<&str> {
        match &self.texts[..] {
            [text] if !self.several => Some(text),
            _ => None,
        }
    }

    pub fn known(&self) -> Option<&str> {
        self.single().filter(|text| !has_gap(text) && *text != UNSET)
    }

    pub fn bytes(&self) -> usize {
        self.texts().map(|text| text.len() + size_of::<SmolStr>()).sum()
    }

    pub fn may_be_unset(&self) -> bool {
        self.texts().any(|text| text == UNSET)
    }

    /// The value as an expansion gives it.
    pub fn or_empty(self) -> Self {
        if self.may_be_unset() { self.map(|text| if text == UNSET { "" } else { text }) } else { self }
    }

    pub fn map<'v, T: Into<SmolStr>>(&'v self, change: impl FnMut(&'v str) -> T) -> Self {
        Self::any_of(self.texts().map(change)).several_if(self.several)
    }

    pub fn flat_map<'v, I: IntoIterator<Item: Into<SmolStr>>>(
        &'v self,
        change: impl FnMut(&'v str) -> I,
    ) -> Self {
        Self::any_of(self.texts().flat_map(change)).several_if(self.several)
    }

    /// The texts that pass, if any does.
    pub fn filter(&self, mut keep: impl FnMut(&str) -> bool) -> Option<Self> {
        let texts: SmallVec<_> = self.texts.iter().filter(|text| keep(text)).cloned().collect();
        (!texts.is_empty()).then_some(Self { texts, several: self.several })
    }

    pub fn test(&self, test: impl FnMut(&str) -> Truth) -> Truth {
        if self.several { Truth::Maybe } else { Truth::of_any(self.texts().map(test)) }
    }

    pub fn union(&self, other: &Self) -> Self {
        if self == other {
            return self.clone();
        }
        Self::any_of(self.texts.iter().chain(&other.texts).cloned()).several_if(self.several || other.several)
    }

    pub fn concat(&self, other: &Self) -> Self {
        if let (Some(_), Some(_)) = (self.single(), other.single()) {
            return Self::from(pair(&self.texts[0], &other.texts[0])).bounded();
        }
        let (mut left, mut right) = (self.clone(), other.clone());
        if left.texts.len() * right.texts.len() > 4 * MAX_TEXTS {
            (left, right) = (left.collapsed(22), right.collapsed(22));
        }
        let pairs = left.texts.iter().flat_map(|a| right.texts.iter().map(move |b| pair(a, b)));
        Self::any_of(pairs).several_if(left.several || right.several)
    }

    /// A value that covers both. `self` is the older one.
    pub fn merge(&self, newer: &Self, merge: Merge) -> Self {
        if merge == Merge::Join || self == newer {
            return self.union(newer);
        }
        let is_new = |text: &&str| !self.texts().any(|old| covers(old, text));
        let several = newer.several || newer.texts().filter(is_new).any(is_list);
        let added = newer.texts().filter(is_new).flat_map(items).filter(is_new).map(|text| {
            match text.rsplit_once('/') {
                _ if text == UNSET => text.into(),
                None if has_gap(text) => gap_for(text).to_string().into(),
                None => UNTOLD.to_string().into(),
                Some(_) if merge == Merge::Blur && has_no_known_folder(text) => GUEST_PATH.into(),
                Some((folder, _)) if merge == Merge::Blur => {
                    format!("{}/{DEEP}", known_start(folder).trim_end_matches('/')).into()
                }
                Some(_) => SmolStr::from(text),
            }
        });
        Self::any_of(self.texts.iter().cloned().chain(added)).several_if(self.several || several)
    }

    fn bounded(mut self) -> Self {
        if self.texts.len() > 1 {
            self.texts.sort_unstable();
            self.texts.dedup();
        }
        let too_long = self.texts().map(str::len).sum::<usize>() > MAX_LENGTH;
        if too_long || self.texts.len() > MAX_TEXTS { self.collapsed(MAX_TEXTS * 3 / 4) } else { self }
    }

    fn collapsed(&self, most: usize) -> Self {
        let several = self.several || self.texts().any(is_list);
        let shortened = |text: &str| match text.floor_char_boundary(512) {
            end if end < text.len() => format!("{}{DEEP}", &text[..end]),
            _ => text.to_owned(),
        };
        let mut texts: Vec<String> = self.texts().flat_map(items).map(shortened).collect();
        distinct(&mut texts);
        // Without the blank that they all end in, the items would run into whatever is added next.
        let end = [" ", "\n"]
            .into_iter()
            .find(|end| several && self.texts().all(|text| text.is_empty() || text.ends_with(end)));
        if texts.len() > most {
            texts = by_folder(&texts, most);
        }
        let deepest = texts.iter().map(|text| text.matches('/').count()).max().unwrap_or(0).min(32);
        for depth in (0..deepest).rev() {
            if texts.len() <= most {
                break;
            }
            for text in &mut texts {
                if let Some((slash, _)) = text.match_indices('/').nth(depth) {
                    *text = if slash > 0 && depth == 0 {
                        DEEP.into()
                    } else {
                        format!("{}/{DEEP}", &text[..slash])
                    };
                }
            }
            distinct(&mut texts);
        }
        if texts.is_empty() {
            texts.push(String::new());
        }
        Self {
            texts: texts.into_iter().map(|text| (text + end.unwrap_or_default()).into()).collect(),
            several,
        }
    }
}

fn pair(left: &SmolStr, right: &SmolStr) -> SmolStr {
    match (left.as_str(), right.as_str()) {
        ("", _) => right.clone(),
        (_, "") => left.clone(),
        (left, right)
            if let Some(gap) =
                [HOLE, UNTOLD, COMPUTED, PICKED].into_iter().find(|&gap| left.ends_with(gap)) =>
        {
            [left, right.trim_start_matches(gap)].concat().into()
        }
        (left, right) => [left, right].concat().into(),
    }
}

fn distinct(texts: &mut Vec<String>) {
    texts.sort_unstable();
    texts.dedup();
}

/// Lines, words, or folders as in `PATH`. One path with a space in it is not a list.
fn is_list(text: &str) -> bool {
    text.contains('\n')
        || (text.contains([' ', '\t'])
            && (!text.starts_with('/') || text.contains(" /") || text.contains(" -")))
        || (text.contains(":/") && !text.contains("://"))
}

fn items(text: &str) -> Vec<&str> {
    if !is_list(text) {
        return vec![text];
    }
    let mut items = Vec::new();
    for line in text.lines() {
        let colons = !line.contains("://");
        let splits = is_list(line);
        items.extend(line.split(|c: char| splits && (c.is_whitespace() || (colons && c == ':'))));
    }
    items.retain(|item| !item.is_empty());
    items
}

fn has_no_known_folder(path: &str) -> bool {
    path.rsplit_once('/').is_some_and(|(folder, _)| {
        known_start(folder).trim_matches('/').is_empty() && !folder.starts_with(DEEP)
    })
}

fn covers(pattern: &str, text: &str) -> bool {
    if pattern == GUEST_PATH {
        return has_no_known_folder(text);
    }
    let middle = || text.strip_prefix(known_start(pattern))?.strip_suffix(known_end(pattern));
    pattern == text
        || (has_gap(pattern)
            && text != UNSET
            && middle().is_some_and(|gap| pattern.contains(DEEP) || !gap.contains('/')))
}

/// Replaces the names of the fullest folders by what they start and end with, until few enough are left.
fn by_folder(texts: &[String], most: usize) -> Vec<String> {
    let mut folders: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for text in texts {
        let folder = if text == UNSET { text } else { &text[..text.rfind('/').map_or(0, |slash| slash + 1)] };
        folders.entry(folder).or_default().push(text);
    }
    let mut groups: Vec<_> = folders.into_values().collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
    let (mut out, mut count) = (Vec::new(), texts.len());
    for group in groups {
        if count <= most || group.len() == 1 {
            out.extend(group.into_iter().map(String::from));
            continue;
        }
        count -= group.len() - 1;
        let first = group[0];
        let shared = |a: &str, b: &str| a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count();
        let start =
            first.floor_char_boundary(group.iter().map(|text| shared(first, text)).min().unwrap_or(0));
        let shared_end = |text: &&str| {
            first[start..].bytes().rev().zip(text[start..].bytes().rev()).take_while(|(a, b)| a == b).count()
        };
        let end = first.ceil_char_boundary(first.len() - group.iter().map(shared_end).min().unwrap_or(0));
        let gap = if group.iter().any(|text| text.contains(DEEP)) { DEEP } else { UNTOLD };
        out.push(format!("{}{gap}{}", &first[..start], &first[end..]));
    }
    distinct(&mut out);
    out
}

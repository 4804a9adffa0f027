//! Field splitting and pathname expansion.

use super::{Piece, Quoting};
use crate::glob::Rules;
use crate::partial_text::{COMPUTED, GAPS, HOLE, PICKED, UNSET, UNTOLD, dirname, has_gap, joined, tidy};
use crate::pattern::{Pattern, escaped, has_wildcard};
use crate::shell::Tracer;
use crate::shell::fields::{self, Count, Field};
use crate::shell::state::Setting;
use crate::shell::truth::Truth;
use crate::shell::value::{Merge, Value};

/// Past this many combinations, a word's pieces are joined before they are split.
const MAX_COMBINATIONS: usize = 128;

/// One word while it is being put together.
#[derive(Default)]
struct Draft {
    text: String,
    pattern: String,
    is_glob: bool,
    /// It stays even if it is empty.
    anchored: bool,
    /// Unknown text in it may split it further.
    may_split: bool,
}

impl Tracer<'_> {
    /// The characters that split words, or `None` if they are not known.
    pub fn separators(&self) -> Option<String> {
        let separators = self.value("IFS").map(|text| if text == UNSET { " \t\n" } else { text });
        // A guest file is assumed to leave `IFS` alone.
        Some(separators.filter(|text| !has_gap(text))?.known()?.to_owned())
    }

    pub(super) fn split(&mut self, pieces: Vec<Piece>, out: &mut Vec<Field>) {
        let (mut group, mut count) = (Vec::new(), Count::One);
        for piece in pieces {
            let (list, quoting) = match piece {
                Piece::Text(text, quoting) => {
                    group.push((text, quoting));
                    continue;
                }
                Piece::List(list, quoting) => (list, quoting),
                Piece::Star(list) => (list, Quoting::Split),
            };
            for (index, element) in list.into_iter().enumerate() {
                if index > 0 {
                    self.split_group(std::mem::take(&mut group), count, out);
                }
                group.push((element.value, quoting));
                count = element.count;
            }
        }
        self.split_group(group, count, out);
    }

    fn split_group(&mut self, mut group: Vec<(Value, Quoting)>, count: Count, out: &mut Vec<Field>) {
        let is_plain = |(value, quoting): &(Value, Quoting)| match quoting {
            Quoting::Quoted => true,
            Quoting::Bare => !value.texts().any(has_wildcard),
            Quoting::Split => false,
        };
        if group.iter().all(is_plain) {
            let anchored =
                group.iter().any(|(value, quoting)| *quoting == Quoting::Quoted || value.known() != Some(""));
            let value = self.concatenated(group.into_iter().map(|(value, _)| value).collect());
            return out.extend(anchored.then_some(Field { value, count }));
        }
        let combinations =
            group.iter().fold(1_usize, |product, (value, _)| product.saturating_mul(value.texts().len()));
        if combinations > MAX_COMBINATIONS {
            group = vec![(
                self.concatenated(group.into_iter().map(|(value, _)| value).collect()),
                Quoting::Split,
            )];
        }
        let mut options: Vec<Vec<(&str, Quoting)>> = vec![Vec::new()];
        for (value, quoting) in &group {
            match value.texts().collect::<Vec<_>>()[..] {
                [text] => options.iter_mut().for_each(|option| option.push((text, *quoting))),
                ref texts => {
                    let longer = |option: &Vec<_>| {
                        texts
                            .iter()
                            .map(|text| [&option[..], &[(*text, *quoting)]].concat())
                            .collect::<Vec<_>>()
                    };
                    options = options.iter().flat_map(longer).collect();
                }
            }
        }
        let separators = self.separators();
        let mut lists = Vec::new();
        for option in &options {
            // With unknown separators, the word may be split in the usual way or not at all.
            for separators in separators.as_deref().map_or(vec![" \t\n", "", ":,"], |known| vec![known]) {
                let drafts = drafts(option, separators);
                self.spend(drafts.len() + option.iter().map(|(text, _)| text.len()).sum::<usize>() / 64);
                if self.stopped() {
                    return;
                }
                lists.push(drafts.into_iter().flat_map(|draft| self.finished(draft)).collect::<Vec<_>>());
            }
        }
        if group.iter().any(|(value, _)| value.is_several()) {
            let all = lists.concat();
            return out.extend((!all.is_empty()).then(|| Field::many(fields::any(&all))));
        }
        // The words that unknown text may add are set aside, so that the sure words before them line up.
        let spill = Field::many(Value::unknown());
        let mut spills = false;
        for list in lists.iter_mut().filter(|list| list.len() > 1) {
            spills |= list.pop_if(|last| *last == spill).is_some();
        }
        lists.sort_by_key(|list| std::cmp::Reverse(list.len()));
        let alike = lists
            .chunk_by(|a, b| a.len() == b.len())
            .map(|lists| lists[1..].iter().fold(lists[0].clone(), |a, b| fields::merge(&a, b, Merge::Join)));
        let merged = alike.reduce(|a, b| fields::merge(&a, &b, Merge::Join)).unwrap_or_default();
        out.extend(merged.into_iter().chain(spills.then_some(spill)).map(|field| field.at_least(count)));
    }

    fn finished(&mut self, draft: Draft) -> Vec<Field> {
        let noglob = self.state.option(Setting::Noglob);
        let is_glob =
            draft.is_glob && noglob != Truth::Yes && Pattern::new(&draft.pattern).literal().is_none();
        let mut literal = vec![Field::new(draft.text.as_str())];
        if draft.may_split {
            // The known start is one word for sure, unless there is none.
            let vague = draft.text.trim_matches(GAPS).is_empty() && !draft.anchored;
            literal[0].count = if vague { Count::Many } else { Count::One };
            literal.extend(
                (!vague && !self.names_project(&draft.text) && !draft.text.contains('/'))
                    .then(|| Field::many(Value::unknown())),
            );
        }
        if !is_glob {
            return literal;
        }
        let mut lists = Vec::from_iter((noglob == Truth::Maybe).then(|| literal.clone()));
        let folders = if draft.text.starts_with(['/', HOLE, UNTOLD, COMPUTED, PICKED]) {
            Value::from("")
        } else {
            self.state.cwd.clone()
        };
        for cwd in folders.texts() {
            let (matches, complete) = self.matches(&draft.pattern, cwd);
            let nullglob = self.state.option(Setting::Nullglob);
            if matches.is_empty() && complete && nullglob != Truth::Yes {
                // A glob that matches nothing is no missing file.
                lists.push(vec![literal[0].clone().at_least(if nullglob.possible() {
                    Count::Optional
                } else {
                    Count::One
                })]);
            } else {
                lists.push(matches);
            }
        }
        lists.into_iter().reduce(|a, b| fields::merge(&a, &b, Merge::Join)).unwrap_or(literal)
    }

    /// `GLOBIGNORE`. Guest files are assumed to leave it alone, and dash has none.
    fn glob_ignore(&self) -> Value {
        let list = self.state.variable("GLOBIGNORE").map_or("".into(), |list| list.data.scalar().or_empty());
        if self.state.posix { list.union(&"".into()) } else { list }
    }

    /// What a glob matches from `cwd`, which is empty for an absolute one, and whether that is exact.
    fn matches(&mut self, pattern: &str, cwd: &str) -> (Vec<Field>, bool) {
        let vague = Field::many(with_gaps(pattern).into());
        let fixed = pattern
            .split_inclusive('/')
            .take_while(|part| part.ends_with('/') && Pattern::new(part).literal().is_some());
        let (head, tail) = pattern.split_at(fixed.map(str::len).sum());
        let head = Pattern::new(head).literal().unwrap_or_default();
        let folder = if cwd.is_empty() { head.clone() } else { joined(cwd, &head) };
        let inside = self.inside(&folder).filter(|folder| !has_gap(folder) && !has_gap(tail));
        let Some(relative) = inside else { return (vec![vague], false) };
        let [dots, deep, nocase] =
            [Setting::Dotglob, Setting::Globstar, Setting::Nocaseglob].map(|it| self.state.option(it));
        let ignored = self.glob_ignore();
        let dots = dots.or(ignored.test(|list| (!list.is_empty()).into()));
        let rules = Rules { dots: dots.possible(), deep: deep.possible(), nocase: nocase.possible() };
        let start: String =
            relative.split('/').filter(|part| !part.is_empty()).map(|part| format!("{part}/")).collect();
        let found = self.collector.glob_words(&(escaped(&start) + tail), rules);
        self.spend(found.len() / 2 + 1);
        let path = tidy(&folder);
        let changes = |change: &crate::shell::guest_files::Change| {
            change.made || change.edited || change.removed || (change.visited && !cwd.is_empty())
        };
        let pattern = Pattern::new(&joined(&escaped(&path), tail));
        let disturbed = self.guest.any(&path, changes)
            || self.guest.starting(&path).any(|(other, change)| {
                changes(change)
                    && (has_gap(other)
                        || tail.contains('/')
                        || (dirname(other) == path && pattern.matches(other)))
            });
        let sure = !disturbed
            && ![dots, deep, nocase].contains(&Truth::Maybe)
            && ignored.known().is_some()
            && !self.collector.site.muted;
        let slash = if tail.ends_with('/') { "/" } else { "" };
        let mut fields = Vec::new();
        for found in found {
            let rest = found.spelt.strip_prefix(&start).unwrap_or_default();
            let word = format!("{head}{rest}{slash}");
            if ignored.known().is_some_and(|list| is_ignored(&word, list)) {
                continue;
            }
            fields.push(Field { value: word.into(), count: if sure { Count::One } else { Count::Optional } });
            self.matched.push(found.found);
        }
        // What the script has put there is not the project's, so a guest path stands for it.
        fields.extend(disturbed.then(|| Field::many(format!("/tmp/{HOLE}").into())));
        (fields, !disturbed)
    }
}

fn is_ignored(path: &str, globs: &str) -> bool {
    let matches = |glob: &str| {
        glob.matches('/').count() == path.matches('/').count()
            && glob.split('/').zip(path.split('/')).all(|(glob, name)| Pattern::new(glob).matches(name))
    };
    !globs.is_empty() && globs.split(':').any(matches)
}

/// The text that a glob's matches have in common.
fn with_gaps(pattern: &str) -> String {
    let part = |part: &str| {
        let pattern = Pattern::new(part);
        let end: String = pattern.reversed().prefix().chars().rev().collect();
        pattern.literal().unwrap_or_else(|| format!("{}{HOLE}{end}", pattern.prefix()))
    };
    pattern.split('/').map(part).collect::<Vec<_>>().join("/")
}

fn drafts(pieces: &[(&str, Quoting)], separators: &str) -> Vec<Draft> {
    let mut drafts = Vec::new();
    let mut current = None::<Draft>;
    // Blanks beside another separator are part of it.
    let mut after_blank = false;
    for &(text, quoting) in pieces {
        if quoting != Quoting::Split {
            if quoting == Quoting::Quoted || !text.is_empty() {
                current.get_or_insert_default().push(text, quoting);
            }
            continue;
        }
        for run in text.split_inclusive(|c| separators.contains(c)) {
            let separator = run.chars().next_back().filter(|&c| separators.contains(c));
            let run = &run[..run.len() - separator.map_or(0, char::len_utf8)];
            if !run.is_empty() {
                current.get_or_insert_default().push(run, quoting);
            }
            match (separator, current.is_some()) {
                (None, _) => {}
                (Some(c), true) => {
                    drafts.extend(current.take());
                    after_blank = c.is_whitespace();
                }
                (Some(c), false) if c.is_whitespace() => {}
                (Some(_), false) => drafts.extend((!std::mem::take(&mut after_blank)).then(Draft::default)),
            }
        }
    }
    drafts.extend(current);
    drafts
}

impl Draft {
    fn push(&mut self, text: &str, quoting: Quoting) {
        self.text.push_str(text);
        if quoting == Quoting::Quoted {
            self.pattern.push_str(&escaped(text));
            self.anchored = true;
        } else {
            self.pattern.push_str(text);
            self.is_glob |= has_wildcard(text);
            self.may_split |= quoting == Quoting::Split && has_gap(text);
        }
    }
}

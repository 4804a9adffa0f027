//! `read` and `mapfile`. Known input is read line by line; of other input, any line may be the next.

use crate::partial_text::{NUL, UNKNOWN, has_gap};
use crate::shell::Tracer;
use crate::shell::fields::{self, Count, Field};
use crate::shell::flow::Flow;
use crate::shell::programs::Options;
use crate::shell::state::Stream;
use crate::shell::truth::Truth;
use crate::shell::value::Value;

/// The lines that `text` may have. One with a gap may be any number of lines.
pub fn lines(text: &Value, end: char) -> Vec<Field> {
    let Some(text) = text.single() else {
        return vec![Field::many(text.flat_map(|text| text.split_terminator(end)))];
    };
    let line = |line| Field {
        value: Value::from(line),
        count: if has_gap(line) { Count::Many } else { Count::One },
    };
    text.split_terminator(end).map(line).collect()
}

fn delimiter(options: &Options) -> Option<char> {
    options.value("d").map_or(Some('\n'), |given| Some(given.known()?.chars().next().unwrap_or(NUL)))
}

/// An escaped ASCII character is moved up by this much, so that it splits nothing.
const ESCAPED: u32 = 0xF_0000;

/// The line that `text` starts with, how many bytes it uses up, and whether it has its end.
fn next_line(text: &str, end: char, most: usize, raw: bool) -> (String, usize, bool) {
    let (mut line, mut chars, mut left) = (String::new(), text.chars(), most);
    while left > 0 {
        match chars.next() {
            None => return (line, text.len(), false),
            Some(c) if c == end => break,
            Some('\\') if !raw => match chars.next() {
                None | Some('\n') => continue,
                Some(c @ '\t'..='~') => line.extend(char::from_u32(ESCAPED + u32::from(c))),
                Some(c) => line.push(c),
            },
            Some(c) => line.push(c),
        }
        left -= 1;
    }
    (line, text.len() - chars.as_str().len(), true)
}

fn unescaped(word: &str) -> String {
    let plain =
        |c: char| u32::from(c).checked_sub(ESCAPED).filter(|&code| code < 128).and_then(char::from_u32);
    word.chars().map(|c| plain(c).unwrap_or(c)).collect()
}

/// At most `most` words. The last one takes all the rest.
fn words<'t>(line: &'t str, separators: &str, most: usize) -> Vec<&'t str> {
    let is_blank = |c: char| c.is_whitespace() && separators.contains(c);
    let (mut words, mut rest) = (Vec::new(), line.trim_matches(is_blank));
    while !rest.is_empty() {
        let (word, after) = rest.split_at(rest.find(|c| separators.contains(c)).unwrap_or(rest.len()));
        let after = after.trim_start_matches(is_blank);
        let after =
            after.strip_prefix(|c| separators.contains(c)).unwrap_or(after).trim_start_matches(is_blank);
        let is_last = words.len() + 1 == most && !after.is_empty();
        words.push(if is_last { rest } else { word });
        rest = if is_last { "" } else { after };
    }
    words
}

impl Tracer<'_> {
    /// The descriptor that is read, its text, and how much of that is used up.
    fn open_input(&mut self, options: &Options) -> (u32, Value, usize) {
        let descriptor = options.value("u").map_or(Some(0), |given| given.known()?.parse().ok());
        match descriptor.and_then(|descriptor| self.state.inputs.get(&descriptor).cloned()) {
            Some(Stream::Text { text, consumed }) => (descriptor.unwrap_or(0), text, consumed),
            Some(file) => (descriptor.unwrap_or(0), self.stream_text(&file), 0),
            None => (0, Value::unknown(), 0),
        }
    }

    pub(super) fn read_line(&mut self, arguments: &[Field]) -> Flow {
        let options = Options::leading(arguments, "a d i n N p t u");
        let (descriptor, text, consumed) = self.open_input(&options);
        let (raw, end) = (options.has("r"), delimiter(&options).filter(|_| !options.has("N")));
        let most = options.value("n").map_or(Some(usize::MAX), |most| most.known()?.parse().ok());
        let next = text
            .single()
            .zip(end)
            .zip(most)
            .map(|((text, end), most)| next_line(&text[consumed..], end, most, raw));
        let (line, found) = match (next, end.filter(|_| !options.has("n"))) {
            (Some((line, length, whole)), _) if !has_gap(&line) => {
                let rest = Stream::Text { text: text.clone(), consumed: consumed + length };
                self.shell().set_input(descriptor, Some(rest));
                (Value::from(line), Truth::from(whole))
            }
            (_, Some(end)) => {
                let rest = text.map(|text| &text[consumed..]);
                self.spend(rest.bytes() / 64);
                let line = fields::any(&lines(&rest, end)).one();
                (line.map(|line| next_line(line, end, usize::MAX, raw).0), Truth::Maybe)
            }
            (_, None) => (self.derived_from(&text), Truth::Maybe),
        };
        self.assign_line(&options, &line);
        let mut flow = self.outcome(found);
        if found == Truth::Maybe {
            // At the end of the input the variables are empty, or hold a last line that has no end.
            self.assign_line(&options, &line.union(&"".into()));
            flow.failed = Some(self.state.clone());
        }
        flow
    }

    fn assign_line(&mut self, options: &Options, line: &Value) {
        let separators = self.separators();
        let split = |text, most| match &separators {
            Some(separators) => words(text, separators, most),
            None => vec![UNKNOWN],
        };
        if let Some(array) = options.value("a") {
            let elements = match line.known() {
                Some(text) if separators.is_some() => {
                    split(text, usize::MAX).into_iter().map(unescaped).map(Field::new).collect()
                }
                _ => vec![Field::many(line.flat_map(|text| split(text, usize::MAX)).map(unescaped))],
            };
            return self.set_list(array.text(), elements);
        }
        if options.operands.is_empty() {
            return self.set("REPLY", line.map(unescaped));
        }
        for (index, name) in options.operands.iter().enumerate() {
            let value = line.flat_map(|text| {
                let words = split(text, options.operands.len());
                // A gap may hold separators, so each word from there on may belong to any variable.
                let gap = words
                    .iter()
                    .position(|word| has_gap(word))
                    .filter(|&gap| gap <= index && options.operands.len() > 1);
                let shifted =
                    gap.map(|gap| words[gap..].iter().copied().chain([UNKNOWN])).into_iter().flatten();
                shifted.chain([words.get(index).copied().unwrap_or_default()]).collect::<Vec<_>>()
            });
            self.set_named(&name.value, &value.map(unescaped));
        }
    }

    pub(super) fn read_lines(&mut self, arguments: &[Field]) -> Flow {
        let options = Options::leading(arguments, "c C d n O s u");
        let (_, text, consumed) = self.open_input(&options);
        let end = delimiter(&options).unwrap_or('\n');
        let mut lines = lines(&text.map(|text| &text[consumed..]), end);
        self.spend(lines.len());
        if !options.has("t") && end != NUL {
            lines.iter_mut().for_each(|line| line.value = line.value.concat(&end.to_string().into()));
        }
        let name = options.operands.first().map_or("MAPFILE", Field::text);
        let number = |name| options.value(name).map_or(Some(0), |given| given.known()?.parse::<usize>().ok());
        if let (Some(skip), Some(most), Some(_), false) =
            (number("s"), number("n"), fields::length(&lines), options.has("O"))
        {
            lines = lines.into_iter().skip(skip).take(if most == 0 { usize::MAX } else { most }).collect();
        } else if options.has("n O s") {
            lines.extend(self.data(name).elements());
            lines = vec![Field::many(fields::any(&lines))];
        }
        self.set_list(name, lines);
        self.outcome(true)
    }
}

//! `echo` and `printf`. A message reads nothing, so these matter only where their output is used.

use crate::partial_text::{NUL, UNKNOWN, has_gap};
use crate::shell::Tracer;
use crate::shell::arithmetic::literal;
use crate::shell::expand::operators::quoted;
use crate::shell::fields::{self, Count, Field};
use crate::shell::flow::Flow;
use crate::shell::value::Value;
use crate::syntax::{Escapes, unescape};

impl Tracer<'_> {
    pub(super) fn echo(&mut self, arguments: &[Field]) -> Flow {
        if self.state.output.is_none() {
            return self.outcome(true);
        }
        let is_option = |text: &str| {
            text.len() > 1 && text.starts_with('-') && text[1..].chars().all(|c| "neE".contains(c))
        };
        let count = arguments.iter().take_while(|argument| is_option(argument.text())).count();
        let has = |letter| arguments[..count].iter().any(|option| option.text().contains(letter));
        let text = fields::joined(&arguments[count..], " ");
        let end = if has('n') { "" } else { "\n" };
        let escaped = text.map(|text| match text.split_once("\\c") {
            Some((start, _)) if !start.ends_with('\\') => unescape(start, Escapes::Echo, NUL),
            _ => unescape(text, Escapes::Echo, NUL) + end,
        });
        let mut text = if has('e') { escaped.clone() } else { text.concat(&end.into()) };
        // Dash always reads escapes, and prints `-e`.
        if self.state.posix {
            text = text.union(&if has('e') { Value::from("-e ").concat(&escaped) } else { escaped });
        }
        self.print(&text);
        self.outcome(true)
    }

    pub(super) fn printf(&mut self, arguments: &[Field]) -> Flow {
        let (variable, arguments) = match arguments {
            [flag, name, rest @ ..] if flag.text() == "-v" => (Some(&name.value), rest),
            _ if self.state.output.is_none() => return self.outcome(true),
            _ => (None, arguments),
        };
        let arguments = if arguments.first().is_some_and(|first| first.text() == "--") {
            &arguments[1..]
        } else {
            arguments
        };
        let Some((format, arguments)) = arguments.split_first() else { return self.outcome(false) };
        let exact = fields::length(arguments).is_some();
        let values = if exact {
            arguments.iter().map(|field| field.value.clone()).collect()
        } else {
            // A conversion for which no argument is left gets an empty one.
            let enough = format.text().matches('%').count() == 1
                && arguments.iter().any(|argument| argument.count == Count::One);
            vec![if enough { fields::any(arguments) } else { fields::any(arguments).union(&"".into()) }]
        };
        let texts: Vec<Value> =
            format.value.texts().map(|format| self.formatted(format, &values, exact)).collect();
        let text =
            texts.into_iter().reduce(|a, b| a.union(&b)).unwrap_or_else(Value::unknown).several_if(!exact);
        match variable {
            Some(name) => self.set_named(name, &text),
            None => self.print(&text),
        }
        self.outcome(true)
    }

    /// Unless `exact`, the one value stands for every argument.
    fn formatted(&mut self, format: &str, values: &[Value], exact: bool) -> Value {
        let (mut out, mut used) = (Value::from(""), 0);
        loop {
            let (mut rest, start) = (format, used);
            while !rest.is_empty() && !self.stopped() {
                self.spend(1 + out.bytes() / 512);
                let (plain, spec) =
                    rest.split_once('%').map_or((rest, None), |(plain, spec)| (plain, Some(spec)));
                out = out.concat(&unescape(plain, Escapes::C, NUL).into());
                let Some(spec) = spec else { break };
                let (modifiers, after) = spec
                    .split_at(spec.find(|c: char| !"-+ #.*0123456789l".contains(c)).unwrap_or(spec.len()));
                let mut after = after.chars();
                let conversion = after.next().unwrap_or('%');
                rest = after.as_str();
                if conversion == '%' {
                    out = out.concat(&"%".into());
                    continue;
                }
                let mut next = || {
                    used += 1;
                    values.get(if exact { used - 1 } else { 0 }).cloned().unwrap_or_else(|| "".into())
                };
                let mut pieces = modifiers.split('*');
                let first = pieces.next().unwrap_or_default().to_owned();
                let modifiers =
                    pieces.fold(first, |so_far, piece| so_far + next().known().unwrap_or(UNKNOWN) + piece);
                let convert =
                    |text| converted(text, &modifiers, conversion).unwrap_or_else(|| UNKNOWN.into());
                out = out.concat(&next().map(convert));
            }
            if used == start || used >= values.len() || self.stopped() {
                return out;
            }
        }
    }
}

fn converted(text: &str, modifiers: &str, conversion: char) -> Option<String> {
    let modifiers = modifiers.trim_end_matches('l');
    let (flags, sizes) =
        modifiers.split_at(modifiers.find(|c| !"-+ #0".contains(c)).unwrap_or(modifiers.len()));
    let size =
        |digits: &str| if digits.is_empty() { Some(0) } else { digits.parse().ok().filter(|&n| n < 4096) };
    let (width, precision) = match sizes.split_once('.') {
        Some((width, precision)) => (size(width), Some(size(precision)?)),
        None => (size(sizes), None),
    };
    let padded_to = |sign: &str| match precision {
        None if flags.contains('0') && !flags.contains('-') => {
            width.unwrap_or(0_usize).saturating_sub(sign.len())
        }
        digits => digits.unwrap_or(0),
    };
    let number = || match text.strip_prefix('-') {
        Some(digits) => literal(digits).map(i64::wrapping_neg),
        None if text.is_empty() => Some(0),
        None => literal(text),
    };
    let body = match (conversion, precision) {
        _ if flags.contains([' ', '#']) => return None,
        ('s', None) => text.into(),
        ('s', Some(most)) if !has_gap(text) => text.chars().take(most).collect(),
        ('b', None) => unescape(text, Escapes::Echo, NUL),
        ('q', None) => backslashed(text),
        ('c', None) => text.chars().take(1).collect(),
        ('d' | 'i', _) => {
            let sign = if number()? < 0 {
                "-"
            } else if flags.contains('+') {
                "+"
            } else {
                ""
            };
            format!("{sign}{:01$}", number()?.unsigned_abs(), padded_to(sign))
        }
        ('u', _) => format!("{:01$}", number()? as u64, padded_to("")),
        ('x', _) => format!("{:01$x}", number()?, padded_to("")),
        ('X', _) => format!("{:01$X}", number()?, padded_to("")),
        ('o', _) => format!("{:01$o}", number()?, padded_to("")),
        _ => return None,
    };
    Some(match width {
        Some(0) => body,
        Some(width) if !has_gap(&body) && flags.contains('-') => format!("{body:<width$}"),
        Some(width) if !has_gap(&body) => format!("{body:>width$}"),
        _ => format!("{UNKNOWN}{body}{UNKNOWN}"),
    })
}

/// The text as `%q` prints it.
fn backslashed(text: &str) -> String {
    if text.is_empty() || text.contains(['\n', '\t', '\r']) {
        return quoted(text);
    }
    let mut out = String::new();
    for (at, c) in text.char_indices() {
        out.extend((" !\"$&'()*,;<>?[\\]^`{|}".contains(c) || (at == 0 && "#~".contains(c))).then_some('\\'));
        out.push(c);
    }
    out
}

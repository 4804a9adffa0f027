//! `echo` and `printf`. A message reads nothing, so these matter only where their output is used.

use crate::trace::shell::Tracer;
use crate::trace::shell::expand::operators::quoted;
use crate::trace::shell::fields::{self, Field};
use crate::trace::shell::flow::Flow;
use crate::trace::shell::value::{MAX_LENGTH, Value};
use crate::trace::syntax::{Escapes, unescape};
use crate::trace::text::{NUL, UNKNOWN, has_gap};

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
        let escaped = text.map(|text| unescape(text, Escapes::Echo, NUL));
        let mut text = if has('e') { escaped.clone() } else { text };
        // Dash always reads escapes, and prints `-e`.
        if self.state.posix {
            text = text.union(&if has('e') { Value::from("-e ").concat(&escaped) } else { escaped });
        }
        self.print(&if has('n') { text } else { text.concat(&"\n".into()) });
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
            vec![fields::any(arguments)]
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
                used += modifiers.matches('*').count();
                let value = values.get(if exact { used } else { 0 }).cloned().unwrap_or_else(|| "".into());
                used += 1;
                out = out
                    .concat(&value.map(|text| {
                        converted(text, modifiers, conversion).unwrap_or_else(|| UNKNOWN.into())
                    }));
            }
            if used == start || used >= values.len() || self.stopped() {
                return out;
            }
        }
    }
}

fn converted(text: &str, modifiers: &str, conversion: char) -> Option<String> {
    let (width, precision) =
        modifiers.split_once('.').map_or((modifiers, None), |(width, precision)| (width, Some(precision)));
    let digits = width.trim_start_matches(['-', '0']).trim_end_matches('l');
    let size = if digits.is_empty() {
        Some(0)
    } else {
        digits.parse::<usize>().ok().filter(|&size| size < MAX_LENGTH)
    };
    // A leading zero would make the number octal.
    let number =
        || if text.is_empty() { Some(0) } else { text.parse::<i64>().ok().filter(|n| n.to_string() == text) };
    let body = match (conversion, precision) {
        ('s', None) => text.into(),
        ('s', Some(most)) if !has_gap(text) => text.chars().take(most.parse().ok()?).collect(),
        ('b', None) => unescape(text, Escapes::Echo, NUL),
        ('q', None)
            if !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "/._-+=:@%".contains(c)) =>
        {
            text.into()
        }
        ('q', None) => quoted(text),
        ('c', None) => text.chars().take(1).collect(),
        ('d' | 'i' | 'u', None) => number()?.to_string(),
        ('x', None) => format!("{:x}", number()?),
        ('o', None) => format!("{:o}", number()?),
        _ => return None,
    };
    let zeros = width.starts_with('0') && conversion != 's';
    Some(match size {
        Some(0) => body,
        Some(size) if !has_gap(&body) && width.starts_with('-') => format!("{body:<size$}"),
        Some(size) if !has_gap(&body) && zeros && !body.starts_with('-') => format!("{body:0>size$}"),
        Some(size) if !has_gap(&body) && !zeros => format!("{body:>size$}"),
        _ => format!("{UNKNOWN}{body}{UNKNOWN}"),
    })
}

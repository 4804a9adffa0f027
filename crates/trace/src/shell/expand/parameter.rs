//! `$name` and `${…}`: finds the parameter, and applies what does not work on its text alone.

use std::rc::Rc;

use super::{Piece, Quoting, operators};
use crate::partial_text::{GAPS, PICKED, UNSET, altered, has_gap};
use crate::shell::Tracer;
use crate::shell::assign::split_subscript;
use crate::shell::fields::{self, Count, Field};
use crate::shell::truth::Truth;
use crate::shell::value::Value;
use crate::shell::variable::Data;
use crate::syntax::{Index, Operator, Parameter, Part, Word, is_name};

/// What a parameter holds before any operator.
enum Held {
    One(Value),
    /// `joined` for `*`.
    All {
        list: Vec<Field>,
        joined: bool,
    },
}

impl Tracer<'_> {
    pub fn element(&mut self, name: &str, index: Option<Value>) -> Value {
        self.collector.read_variable(name);
        self.exports.note_expanded(name);
        if !is_name(name) {
            return self.special(name);
        }
        let data = self.data(name);
        self.spend(data.bytes() / 256);
        match (data, index) {
            (data, None) => data.scalar(),
            (data @ Data::Map(_), Some(key)) => data.at_key(&key),
            (data, Some(index)) => data.at_index(self.arithmetic(&index)),
        }
    }

    fn special(&self, name: &str) -> Value {
        match (name, name.parse::<usize>()) {
            (_, Ok(0)) => self.state.zero.clone(),
            (_, Ok(position)) => fields::nth(&self.state.arguments, position - 1),
            ("#", _) => count(fields::length(&self.state.arguments)),
            ("?", _) => self.status.value(),
            _ => Value::unknown(),
        }
    }

    fn held(&mut self, name: &str, index: Option<&Index>) -> Held {
        match index {
            _ if matches!(name, "@" | "*") => {
                Held::All { list: self.state.arguments.to_vec(), joined: name == "*" }
            }
            Some(Index::All { joined }) => {
                self.collector.read_variable(name);
                let mut list = self.data(name).elements();
                // What a guest file may have set could be an array of any length.
                if let [only] = &mut list[..]
                    && only.count == Count::Optional
                    && only.value.texts().any(has_gap)
                {
                    only.count = Count::Many;
                }
                self.spend(list.len() / 8);
                Held::All { list, joined: *joined }
            }
            Some(Index::At(index)) => {
                let index = self.string(index);
                Held::One(self.element(name, Some(index)))
            }
            None => Held::One(self.element(name, None)),
        }
    }

    fn held_indirectly(&mut self, parameter: &Parameter) -> Held {
        if let Some(Index::All { joined }) = parameter.index {
            return Held::All { list: self.data(&parameter.name).keys(), joined };
        }
        let Held::One(names) = self.held(&parameter.name, parameter.index.as_ref()) else {
            return Held::One(Value::unknown());
        };
        if let Some((name, Some(all @ ("@" | "*")))) = names.known().map(split_subscript) {
            return self.held(name, Some(&Index::All { joined: all == "*" }));
        }
        let mut options = Vec::new();
        for text in names.texts() {
            options.push(match split_subscript(text) {
                (UNSET | "", _) => Value::unset(),
                (_, index) if has_gap(text) || matches!(index, Some("@" | "*")) => {
                    self.spend(16);
                    self.any_of_named(&text.into()).at_index(None)
                }
                (name, index) => self.element(name, index.map(Value::from)),
            });
        }
        Held::One(options.into_iter().reduce(|a, b| a.union(&b)).unwrap_or_else(Value::unknown))
    }

    /// `leads` if the parameter starts a longer word.
    pub(super) fn parameter(
        &mut self,
        parameter: &Parameter,
        quoting: Quoting,
        leads: bool,
        pieces: &mut Vec<Piece>,
    ) {
        let Parameter { name, index, indirect, operator } = parameter;
        let held = match operator.as_deref() {
            Some(Operator::Other(word))
                if *indirect
                    && matches!(&word[..], [Part::Bare(sign) | Part::Quoted(sign)] if sign == "@" || sign == "*") =>
            {
                let mut names = self.state.variables.names();
                names.retain(|other| other.starts_with(name.as_str()));
                names.sort_unstable();
                names.iter().for_each(|name| self.collector.read_variable(name));
                let value_of = |name: &str| self.state.variable(name).map(|variable| variable.data.scalar());
                let listed = |name: smol_str::SmolStr| {
                    let value = value_of(&name).filter(|value| value.single() != Some(UNSET))?;
                    Some(Field::new(name).at_least(if value.may_be_unset() {
                        Count::Optional
                    } else {
                        Count::One
                    }))
                };
                let list = names.into_iter().filter_map(listed);
                return pieces.push(Piece::List(
                    list.chain(self.state.open.then(|| Field::many(Value::unknown()))).collect(),
                    quoting,
                ));
            }
            _ if *indirect => self.held_indirectly(parameter),
            _ => self.held(name, index.as_ref()),
        };
        if let Held::One(value) = &held {
            let leads_unset = leads && operator.is_none() && value.single() == Some(UNSET);
            if (leads_unset || value.texts().any(has_gap)) && self.blamed.len() < 8 {
                self.blamed.push((name.clone(), leads_unset));
            }
        }
        let held = match (operator.as_deref(), held) {
            (None, held) => held,
            (Some(Operator::Default { sign, colon, word }), held) => {
                match self.defaulted(parameter, held, (*sign, *colon), word, quoting, pieces) {
                    Some(held) => held,
                    None => return,
                }
            }
            (Some(Operator::Length), Held::All { list, .. }) => {
                Held::One(count(if is_name(name) { self.data(name).length() } else { fields::length(&list) }))
            }
            (Some(Operator::Slice { offset, length }), Held::All { mut list, joined }) => {
                if !is_name(name) {
                    list.insert(0, Field::new(self.state.zero.clone()));
                } else if !indirect && let Data::List(slots) = self.data(name) {
                    // The offset is an index, so it counts the gaps.
                    list = slots.to_vec();
                }
                Held::All { list: self.sliced(list, offset, length.as_ref()), joined }
            }
            (Some(operator), Held::One(value)) => {
                Held::One(self.operated(operator, vec![value.or_empty()]).remove(0))
            }
            (Some(operator), Held::All { list, joined }) => {
                let values = self.operated(operator, list.iter().map(|field| field.value.clone()).collect());
                let list =
                    values.into_iter().zip(list).map(|(value, Field { count, .. })| Field { value, count });
                Held::All { list: list.collect(), joined }
            }
        };
        pieces.push(match held {
            Held::One(value) => Piece::Text(value.or_empty(), quoting),
            Held::All { list, joined: true } if quoting == Quoting::Quoted => {
                Piece::Text(self.joined_by_separator(&list), quoting)
            }
            Held::All { list, joined: true } => Piece::Star(list),
            Held::All { list, .. } => Piece::List(list, quoting),
        });
    }

    /// `${name:-word}` and its kind. Returns `None` if the word took the parameter's place in `pieces`.
    fn defaulted(
        &mut self,
        parameter: &Parameter,
        held: Held,
        (sign, colon): (u8, bool),
        word: &[Part],
        quoting: Quoting,
        pieces: &mut Vec<Piece>,
    ) -> Option<Held> {
        let is_absent = |text: &str| match text {
            UNSET => Truth::Yes,
            _ if colon && text.trim_matches(GAPS).is_empty() => Truth::from(text.is_empty()).or(Truth::Maybe),
            _ => Truth::No,
        };
        let absent = match &held {
            Held::One(value) => value.test(is_absent),
            Held::All { list, .. } if list.len() > 1 && fields::length(list).is_some() => Truth::No,
            Held::All { list, .. } => fields::nth(list, 0).test(is_absent),
        };
        let uses_word = if sign == b'+' { !absent } else { absent };
        let own = match &held {
            _ if sign == b'+' => Some("".into()),
            Held::One(value) => value.filter(|text| is_absent(text) != Truth::Yes),
            Held::All { list, .. } => Some(fields::joined(list, " ")),
        };
        match (uses_word, sign, held) {
            (Truth::No, b'+', Held::All { joined, .. }) => Some(Held::All { list: Vec::new(), joined }),
            (Truth::No, b'+', _) => Some(Held::One("".into())),
            (Truth::No, _, held) | (_, b'?', held @ Held::All { .. }) => Some(held),
            // The script stops here unless it is set, so what follows runs only with some value.
            (_, b'?', _) => {
                let value = own.unwrap_or_else(Value::unknown);
                if is_name(&parameter.name) && parameter.index.is_none() && !parameter.indirect {
                    self.state = self.narrowed(Some(&parameter.name), &value);
                }
                self.blamed.push((parameter.name.clone(), false));
                Some(Held::One(value))
            }
            (Truth::Yes, b'-' | b'+', _) => {
                pieces.push(Piece::Text("".into(), quoting));
                let start = pieces.len();
                self.pieces(word, quoting, pieces);
                if matches!(pieces.get(start), Some(Piece::List(..))) {
                    pieces.remove(start - 1);
                }
                None
            }
            (_, b'-' | b'+', Held::All { mut list, joined: false }) => {
                let mut inner = Vec::new();
                self.pieces(word, quoting, &mut inner);
                list.truncate(if sign == b'-' { list.len() } else { 0 });
                self.split(inner, &mut list);
                pieces.push(Piece::List(
                    list.into_iter().map(|field| field.at_least(Count::Optional)).collect(),
                    Quoting::Quoted,
                ));
                None
            }
            _ => {
                let given =
                    self.doubtful(uses_word == Truth::Maybe, |tracer| tracer.flattened(word, quoting, None));
                let value =
                    own.filter(|_| uses_word == Truth::Maybe).map_or(given.clone(), |own| own.union(&given));
                if sign == b'=' && is_name(&parameter.name) {
                    let names = if parameter.indirect {
                        self.value(&parameter.name)
                    } else {
                        parameter.name.clone().into()
                    };
                    self.set_named(&names, &value);
                }
                Some(Held::One(value))
            }
        }
    }

    fn sliced(&mut self, list: Vec<Field>, offset: &Word, length: Option<&Word>) -> Vec<Field> {
        let (offset, length) =
            (self.arithmetic_word(offset), length.map(|length| self.arithmetic_word(length)));
        let from_end = |offset: i64| {
            Some(fields::length(&list)?.checked_add_signed(offset as isize).unwrap_or(list.len()))
        };
        let Some(start) = offset.and_then(|offset| usize::try_from(offset).ok().or_else(|| from_end(offset)))
        else {
            return Data::List(Rc::new(list))
                .elements()
                .into_iter()
                .map(|field| field.at_least(Count::Optional))
                .collect();
        };
        let mut rest = Data::List(Rc::new(fields::skip(&list, start))).elements();
        match length.map(|length| length.and_then(|length| usize::try_from(length).ok())) {
            None => {}
            Some(Some(length)) if fields::length(&rest[..length.min(rest.len())]).is_some() => {
                rest.truncate(length)
            }
            Some(_) => rest = rest.into_iter().map(|field| field.at_least(Count::Optional)).collect(),
        }
        rest
    }

    /// Applies an operator on text to each of `values`. Its operands are expanded once.
    fn operated(&mut self, operator: &Operator, values: Vec<Value>) -> Vec<Value> {
        let none = || Value::from("");
        let (pattern, with, range) = match operator {
            Operator::Trim { pattern, .. } => (self.pattern(pattern), none(), None),
            Operator::Replace { pattern, with, .. } => {
                let protect = |text: &str| text.replace('&', operators::PLAIN_AMPERSAND);
                (self.pattern(pattern), self.flattened(with, Quoting::Bare, Some(protect)), None)
            }
            Operator::Slice { offset, length } => {
                let length = length.as_ref().map_or(Some(i64::MAX), |length| self.arithmetic_word(length));
                (none(), none(), self.arithmetic_word(offset).zip(length))
            }
            Operator::Other(word) => (self.string(word), none(), None),
            _ => (none(), none(), None),
        };
        let mut operate = |value: Value| {
            let mut texts = Vec::new();
            for text in value.texts() {
                for (pattern, with) in
                    pattern.texts().flat_map(|pattern| with.texts().map(move |with| (pattern, with)))
                {
                    self.spend(operators::cost(operator, text, pattern));
                    match (!self.stopped())
                        .then(|| operators::apply(operator, text, pattern, with, range))
                        .flatten()
                    {
                        Some(results) if text.contains(PICKED) => {
                            texts.extend(results.iter().map(|text| altered(text)))
                        }
                        Some(results) => texts.extend(results),
                        None if self.stopped() => return Value::unknown(),
                        None => texts.extend(self.derived_from(&text.into()).texts().map(String::from)),
                    }
                }
            }
            Value::any_of(texts).several_if(value.is_several())
        };
        values.into_iter().map(&mut operate).collect()
    }
}

fn count(length: Option<usize>) -> Value {
    length.map_or_else(Value::unknown, |length| length.to_string().into())
}

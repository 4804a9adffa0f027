//! `test`, `[` and `[[`, and what an undecided one shows of a variable on each way out.

use std::rc::Rc;

use regex::RegexBuilder;

use super::Tracer;
use super::assign::split_subscript;
use super::branch::plain_variable;
use super::builtins::settings::setting;
use super::fields::{self, Count, Field};
use super::flow::Flow;
use super::state::Setting;
use super::truth::Truth;
use super::value::Value;
use crate::partial_text::{GAPS, UNSET, has_gap, known_end, known_start};
use crate::pattern::{Pattern, escaped};
use crate::syntax::{Condition, Word, bare};

/// A match that could take more steps than this counts as undecided.
pub const MAX_MATCH_COST: usize = 1 << 20;

const BINARY: [&str; 14] =
    ["=", "==", "!=", "<", ">", "-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-nt", "-ot", "-ef"];

/// Whether text matches a pattern, where either may have gaps.
pub fn pattern_match(text: &str, pattern: &str) -> Truth {
    let compiled = Pattern::new(&pattern.replace(GAPS, "*"));
    match (has_gap(text), has_gap(pattern)) {
        _ if compiled.cost(text.len()) > MAX_MATCH_COST => Truth::Maybe,
        (false, false) => compiled.matches(text).into(),
        (false, true) if !pattern.contains(['[', '(']) => {
            Truth::from(compiled.matches(text)).and(Truth::Maybe)
        }
        (true, false) if compiled.is_simple() && compiled.matches(text) => Truth::Yes,
        _ => {
            let agree = |a: &str, b: &str| a.bytes().zip(b.bytes()).all(|(a, b)| a == b);
            let end: String = known_end(text).chars().rev().collect();
            let may =
                agree(known_start(text), &compiled.prefix()) && agree(&end, &compiled.reversed().prefix());
            let fits =
                compiled.literal().is_none_or(|word| text.split(GAPS).all(|piece| word.contains(piece)));
            Truth::from(may && fits).and(Truth::Maybe)
        }
    }
}

fn is_empty(text: &str) -> Truth {
    if text.trim_matches(GAPS).is_empty() { Truth::from(text.is_empty()).or(Truth::Maybe) } else { Truth::No }
}

impl Tracer<'_> {
    /// The operands of `test`, without any closing bracket.
    pub fn test(&mut self, operands: &[Field]) -> Truth {
        if fields::length(operands).is_some() {
            return self.test_exactly(operands, 0);
        }
        let mut doubtful = operands.iter().enumerate().filter(|(_, operand)| operand.count != Count::One);
        if let (Some((at, Field { value, count: Count::Optional })), None) =
            (doubtful.next(), doubtful.next())
        {
            let with = [&operands[..at], &[Field::new(value.clone())], &operands[at + 1..]].concat();
            let without = [&operands[..at], &operands[at + 1..]].concat();
            return self.test_exactly(&with, 0).join(self.test_exactly(&without, 0));
        }
        // With words that may be missing it could mean anything, but the files in it are still looked at.
        for pair in
            operands.windows(2).filter(|pair| pair[0].text().starts_with('-') && pair[0].text().len() == 2)
        {
            self.unary(pair[0].text(), &pair[1].value);
        }
        Truth::Maybe
    }

    fn test_exactly(&mut self, operands: &[Field], depth: usize) -> Truth {
        let mut open = 0;
        let mut outside = |at: usize, word: &str| {
            open += i32::from(operands[at].text() == "(") - i32::from(operands[at].text() == ")");
            open == 0 && operands[at].text() == word && at > 0 && at + 1 < operands.len()
        };
        let or = (0..operands.len()).filter(|&at| outside(at, "-o")).last();
        let and = (0..operands.len()).filter(|&at| outside(at, "-a")).last();
        match (operands, or.or(and)) {
            _ if depth > 64 => Truth::Maybe,
            ([], _) => Truth::No,
            ([only], _) => self.unary("-n", &only.value),
            // These are errors: `[ $unset = x ]` and `[ "" -eq 1 ]`.
            ([operator, _], _) if depth == 0 && BINARY.contains(&operator.text()) => Truth::No,
            ([left, operator, right], _) if depth == 0 && BINARY[5..11].contains(&operator.text()) => {
                let may_be_number = |text: &str| has_gap(text) || text.trim().parse::<i64>().is_ok();
                let [a, b] = [left, right].map(|side| side.value.filter(may_be_number));
                let Some((a, b)) = a.zip(b) else { return Truth::No };
                let truth = self.binary(&a, operator.text(), &b, &b);
                if (&a, &b) == (&left.value, &right.value) { truth } else { truth.and(Truth::Maybe) }
            }
            ([left, operator, right], _) if BINARY.contains(&operator.text()) => {
                let truth =
                    self.binary(&left.value, operator.text(), &right.value.map(escaped), &right.value);
                // Dash knows no `==`, and fails.
                if operator.text() == "==" && self.state.posix { truth.and(Truth::Maybe) } else { truth }
            }
            (_, Some(at)) => {
                let left = self.test_exactly(&operands[..at], depth + 1);
                let right = self.test_exactly(&operands[at + 1..], depth + 1);
                if or.is_some() { left.or(right) } else { left.and(right) }
            }
            ([not, rest @ ..], _) if not.text() == "!" => !self.test_exactly(rest, depth + 1),
            ([open, inner @ .., close], _) if open.text() == "(" && close.text() == ")" => {
                self.test_exactly(inner, depth + 1)
            }
            ([flag, operand], _) => self.unary(flag.text(), &operand.value),
            _ => Truth::Maybe,
        }
    }

    fn unary(&mut self, flag: &str, operand: &Value) -> Truth {
        match flag {
            "-z" => operand.test(is_empty),
            "-n" => !operand.test(is_empty),
            "-o" => {
                operand.known().and_then(setting).map_or(Truth::Maybe, |setting| self.state.option(setting))
            }
            "-v" => {
                let Some((name, index)) = operand.known().map(split_subscript) else { return Truth::Maybe };
                self.collector.read_variable(name);
                if matches!(index, Some("@" | "*")) {
                    return self.data(name).length().map(|length| length > 0).into();
                }
                self.element(name, index.map(Value::from)).test(|text| (text != UNSET).into())
            }
            "-a" | "-b" | "-c" | "-d" | "-e" | "-f" | "-g" | "-h" | "-k" | "-p" | "-r" | "-s" | "-u"
            | "-w" | "-x" | "-G" | "-L" | "-N" | "-O" | "-S" => self.file_test(flag, operand),
            _ => Truth::Maybe,
        }
    }

    /// `pattern` is the right side as `=` takes it.
    fn binary(&mut self, left: &Value, operator: &str, pattern: &Value, right: &Value) -> Truth {
        self.spend(left.bytes() * pattern.bytes() / 4096);
        if self.stopped() {
            return Truth::Maybe;
        }
        let number = |text: &str| text.trim().parse::<i64>().ok();
        let compare = |holds: fn(&i64, &i64) -> bool| {
            left.test(|a| right.test(|b| number(a).zip(number(b)).map(|(a, b)| holds(&a, &b)).into()))
        };
        match operator {
            "=" | "==" => left.test(|text| pattern.test(|pattern| pattern_match(text, pattern))),
            "!=" => !self.binary(left, "=", pattern, right),
            "-eq" => compare(i64::eq),
            "-ne" => compare(i64::ne),
            "-lt" => compare(i64::lt),
            "-le" => compare(i64::le),
            "-gt" => compare(i64::gt),
            "-ge" => compare(i64::ge),
            "<" => left.known().zip(right.known()).map(|(a, b)| a < b).into(),
            ">" => left.known().zip(right.known()).map(|(a, b)| a > b).into(),
            _ => {
                self.file_test("-e", left);
                self.file_test("-e", right);
                Truth::Maybe
            }
        }
    }

    pub fn double_brackets(&mut self, condition: &Condition) -> Flow {
        let before = self.state.clone();
        let mut flow = self.condition(condition);
        // Dash has no `[[`, so under `sh` it may just fail.
        if before.posix {
            flow.failed = self.join_states(flow.failed, Some(before));
        }
        flow
    }

    fn condition(&mut self, condition: &Condition) -> Flow {
        match condition {
            Condition::Not(inner) => self.condition(inner).negated(),
            Condition::All(parts) | Condition::Any(parts) => {
                let is_any = matches!(condition, Condition::Any(_));
                let oriented = |flow: Flow| if is_any { flow.negated() } else { flow };
                let mut flow = self.outcome(true);
                for part in parts {
                    let settled = flow.only_failed();
                    if !self.resume(flow.only_ok()) {
                        break;
                    }
                    let next = oriented(self.condition(part));
                    flow = self.join(settled, next);
                }
                oriented(flow)
            }
            Condition::Unary(flag, word) => {
                let operand = self.string(word);
                let truth = self.unary(flag, &operand);
                self.narrowed_by_emptiness(self.outcome(truth), word, flag, &operand)
            }
            Condition::Binary(left, operator, right) => self.comparison(left, operator, right),
        }
    }

    fn comparison(&mut self, word: &Word, operator: &str, right: &Word) -> Flow {
        let left = self.string(word);
        let truth = match operator {
            "=~" => {
                let regex = self.regex(right);
                self.regex_match(&left, &regex)
            }
            "=" | "==" | "!=" => {
                let pattern = self.pattern(right);
                let flow = self.narrowed_by_match(plain_variable(word), &left, pattern);
                return if operator == "!=" { flow.negated() } else { flow };
            }
            "<" | ">" | "-nt" | "-ot" | "-ef" => {
                let right = self.string(right);
                self.binary(&left, operator, &right, &right)
            }
            _ => {
                let right = self.string(right);
                let [left, right] = [left, right].map(|side| match side.known() {
                    Some(_) => {
                        self.arithmetic(&side).map_or_else(Value::unknown, |number| number.to_string().into())
                    }
                    None => {
                        side.map(|text| if text.starts_with('0') && text.len() > 1 { "\0" } else { text })
                    }
                });
                self.binary(&left, operator, &right, &right)
            }
        };
        self.outcome(truth)
    }

    fn regex_match(&mut self, text: &Value, regex: &Value) -> Truth {
        let exact = regex.known().filter(|_| !self.state.option(Setting::Nocase).possible());
        // These mean one thing to POSIX and another to the crate.
        let portable = |regex: &&str| {
            !["\\d", "\\D", "(?", "&&", "--", "~~", "[\\", "\\]", "[^\\"]
                .iter()
                .any(|odd| regex.contains(odd))
        };
        let exact = exact.filter(portable).filter(|_| text.texts().any(|text| !has_gap(text)));
        self.spend(if exact.is_some_and(|regex| !self.regexes.contains_key(regex)) { 100 } else { 1 });
        let compile = |regex: &String| {
            RegexBuilder::new(regex).dot_matches_new_line(true).size_limit(1 << 18).build().ok().map(Rc::new)
        };
        let compiled =
            exact.and_then(|regex| self.regexes.entry(regex.into()).or_insert_with_key(compile).clone());
        let truth = text.test(|text| {
            compiled.as_ref().filter(|_| !has_gap(text)).map(|regex| regex.is_match(text)).into()
        });
        // POSIX takes the longest of several alternatives, and the crate takes the first.
        let ambiguous = exact
            .is_some_and(|regex| regex.contains('|') && !(regex.starts_with('^') && regex.ends_with('$')));
        let captures =
            compiled.zip(text.known()).filter(|_| !ambiguous).and_then(|(regex, text)| regex.captures(text));
        let groups = match captures {
            Some(captures) => {
                captures.iter().map(|group| Field::new(group.map_or("", |group| group.as_str()))).collect()
            }
            None if truth == Truth::No => Vec::new(),
            None => vec![Field::many(self.derived_from(text))],
        };
        self.set_list("BASH_REMATCH", groups);
        truth
    }

    fn narrowed_by_match(&mut self, name: Option<&str>, subject: &Value, pattern: Value) -> Flow {
        let (matching, rest) = self.sift(subject, &[pattern]);
        let name = name.filter(|_| matching.is_some() && rest.is_some());
        let mut state = |value: Option<Value>| {
            value.map(|value| self.narrowed(name.filter(|_| value != *subject), &value))
        };
        Flow { ok: state(matching), failed: state(rest), code: Some(1) }
    }

    fn narrowed_by_emptiness(&mut self, flow: Flow, word: &Word, flag: &str, operand: &Value) -> Flow {
        match (
            flag,
            plain_variable(word).filter(|_| flow.truth() == Truth::Maybe && operand.single().is_none()),
        ) {
            ("-z", name @ Some(_)) => self.narrowed_by_match(name, operand, "".into()),
            ("-n", name @ Some(_)) => self.narrowed_by_match(name, operand, "".into()).negated(),
            _ => flow,
        }
    }

    /// Learns from an undecided `[ "$name" = word ]` or `[ -z "$name" ]` what the variable is on each way.
    pub fn narrowed_by_test(&mut self, flow: Flow, words: &[Word], operands: &[Field]) -> Flow {
        let closed = usize::from(words.last().and_then(|word| bare(word)) == Some("]"));
        let exact =
            words.len() == operands.len() && operands.iter().all(|operand| operand.count == Count::One);
        if !exact || self.state.function("test").is_some() || self.state.option(Setting::Nocase).possible() {
            return flow;
        }
        match &operands[..operands.len() - closed] {
            [flag, operand] => self.narrowed_by_emptiness(flow, &words[1], flag.text(), &operand.value),
            [left, operator, right]
                if matches!(operator.text(), "=" | "!=")
                    || (operator.text() == "==" && !self.state.posix) =>
            {
                let flow =
                    self.narrowed_by_match(plain_variable(&words[0]), &left.value, right.value.map(escaped));
                if operator.text() == "!=" { flow.negated() } else { flow }
            }
            _ => flow,
        }
    }
}

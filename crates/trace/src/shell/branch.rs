//! `if` and `case`. An arm is dropped only when known values decide against it.

use super::Tracer;
use super::condition::pattern_match;
use super::flow::{Flow, Status};
use super::state::{Setting, State};
use super::truth::Truth;
use super::value::Value;
use super::variable::{Attribute, Data};
use crate::partial_text::{UNSET, has_gap};
use crate::pattern::Pattern;
use crate::syntax::{Arm, ArmEnd, List, Part, Statement, Word};

/// The variable that a word consists of: `$name` or `"${name}"`.
pub fn plain_variable(word: &[Part]) -> Option<&str> {
    match word {
        [Part::Double(inside)] => plain_variable(inside),
        [Part::Parameter(p)] if p.index.is_none() && p.operator.is_none() && !p.indirect => Some(&p.name),
        _ => None,
    }
}

fn first_line(list: &[Statement]) -> Option<u32> {
    Some(list.first()?.first.commands.first()?.line)
}

impl Tracer<'_> {
    pub fn branches(&mut self, arms: &[(List, List)], otherwise: &[Statement]) -> Flow {
        let (mut result, mut doubtful) = (Flow::default(), false);
        for (index, (condition, body)) in arms.iter().enumerate() {
            let line = first_line(condition).unwrap_or(self.collector.site.line);
            let test =
                self.doubtful(doubtful, |tracer| tracer.testing(true, |tracer| tracer.list(condition)));
            doubtful |= test.truth() == Truth::Maybe;
            let failed = test.only_failed();
            if self.resume(Flow { failed: None, ..test }) {
                let flow = self.doubtful(doubtful, |tracer| tracer.list(body));
                result = self.join(result, flow);
            } else {
                self.ruled_out(line, |tracer| tracer.list(body));
            }
            if !self.resume(failed) {
                self.ruled_out(line, |tracer| tracer.branches(&arms[index + 1..], otherwise));
                return result;
            }
        }
        let flow = self.doubtful(doubtful, |tracer| tracer.list(otherwise));
        self.join(result, flow)
    }

    pub fn case(&mut self, line: u32, subject: &Word, arms: &[Arm]) -> Flow {
        let (name, status, whole) = (plain_variable(subject), self.status, self.string(subject));
        // What the subject may be, and the state, where no arm has ended the command yet.
        let mut unmatched = Some((whole.clone(), self.state.clone()));
        let (mut result, mut falling, mut doubtful) = (Flow::default(), Flow::default(), false);
        for arm in arms {
            let mut entry = std::mem::take(&mut falling);

            if let Some((subject, state)) = unmatched.take() {
                (self.state, self.collector.site.line) = (state, arm.line);
                let patterns: Vec<Value> = arm.patterns.iter().map(|pattern| self.pattern(pattern)).collect();
                let (matching, rest) = self.sift(&subject, &patterns);
                doubtful |= matching.is_some() && rest.is_some();
                let ok = matching.map(|matching| self.narrowed(name.filter(|_| doubtful), &matching));
                entry = self.join(entry, Flow { ok, ..Flow::default() });
                unmatched = rest.map(|rest| (rest, self.state.clone()));
            }
            if !self.resume(entry) {
                self.ruled_out(line, |tracer| tracer.list(&arm.body));
                continue;
            }
            self.status = if arm.end == ArmEnd::Stop { status } else { Status::UNKNOWN };
            let flow = self.doubtful(doubtful, |tracer| tracer.list(&arm.body));
            match arm.end {
                ArmEnd::FallThrough => falling = flow,
                ArmEnd::TestNext => {
                    let after = self.join_states(flow.ok, flow.failed);
                    let state = self.join_states(unmatched.take().map(|(_, state)| state), after);
                    unmatched = state.map(|state| (whole.clone(), state));
                }
                ArmEnd::Stop => result = self.join(result, flow),
            }
        }
        let mut rest = Flow { ok: unmatched.map(|(_, state)| state), ..Flow::default() };
        if arms.iter().any(|arm| arm.end == ArmEnd::TestNext) {
            rest.failed = rest.ok.clone();
        }
        let rest = self.join(rest, falling);
        self.join(result, rest)
    }

    /// The texts of `subject` that may match one of `patterns`, and those that may match none.
    pub fn sift(&mut self, subject: &Value, patterns: &[Value]) -> (Option<Value>, Option<Value>) {
        let nocase = self.state.option(Setting::Nocase);
        let loose = subject.is_several() || nocase == Truth::Maybe;
        let matches = |text: &str, pattern: &str| match nocase {
            Truth::Yes if pattern.contains("[:") => Truth::Maybe,
            Truth::Yes => pattern_match(&text.to_lowercase(), &pattern.to_lowercase()),
            _ => pattern_match(text, pattern),
        };
        let literals = || {
            patterns
                .iter()
                .map(|pattern| Pattern::new(pattern.known()?).literal())
                .collect::<Option<Vec<_>>>()
        };
        let (mut matching, mut rest) = (Vec::new(), Vec::new());
        for text in subject.texts() {
            self.spend(
                patterns.iter().map(|pattern| pattern.bytes() * text.len() / 4096).sum::<usize>()
                    + patterns.len() / 4,
            );
            let any = patterns.iter().map(|pattern| pattern.test(|pattern| matches(text, pattern))).max();
            let truth = any.unwrap_or_default();
            match literals {
                _ if loose => matching.push(text.to_owned()),
                // Unknown text that matched a plain word is that word.
                _ if truth == Truth::Maybe
                    && has_gap(text)
                    && nocase == Truth::No
                    && let Some(words) = literals() =>
                {
                    matching.extend(words)
                }
                _ => matching.extend(truth.possible().then(|| text.to_owned())),
            }
            rest.extend((truth != Truth::Yes || subject.is_several()).then(|| text.to_owned()));
        }
        let value = |texts: Vec<String>| {
            (!texts.is_empty()).then(|| Value::any_of(texts).several_if(subject.is_several()))
        };
        (value(matching), value(rest))
    }

    /// The current state, in which a test has shown that the variable expands to `value`.
    pub fn narrowed(&mut self, name: Option<&str>, value: &Value) -> State {
        let before = self.state.clone();
        let Some(name) = name.filter(|_| !value.is_several()) else { return before };
        if let Ok(position @ 1..) = name.parse::<usize>() {
            let mut arguments = self.state.arguments.to_vec();
            if arguments.get(..position).and_then(super::fields::length).is_some() {
                arguments[position - 1].value = value.clone();
                self.shell().arguments = arguments.into();
            }
        } else if crate::syntax::is_name(name) && !super::assign::is_computed(name) {
            let mut variable = self.variable_or_unset(name);
            if let (Data::Scalar(_), Attribute::Plain) = (&variable.data, variable.attribute) {
                let stays_unset = self.value(name).may_be_unset() && value.texts().any(str::is_empty);
                variable.data =
                    Data::Scalar(if stays_unset { value.union(&UNSET.into()) } else { value.clone() });
                self.shell().variables.set(name, Some(variable));
            }
        }
        std::mem::replace(&mut self.state, before)
    }
}

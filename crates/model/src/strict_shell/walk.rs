//! Looks into the words and commands of a parsed text.

use tmpl_trace::syntax::{
    Assign, Assigned, Command, Condition, Kind, Operator, Part, Redirection, Statement, Word,
};

use super::expected_failures::{bodies, pipelines};

/// The text of a word that is one literal, quoted or not.
pub fn literal(word: &Word) -> Option<&str> {
    match &word[..] {
        [Part::Bare(text) | Part::Quoted(text)] => Some(text),
        _ => None,
    }
}

pub fn name_of(command: &Command) -> Option<&str> {
    let Kind::Simple { words, .. } = &command.kind else { return None };
    literal(words.first()?)
}

/// The lists that a compound command runs to decide something.
pub fn conditions(command: &Command) -> Vec<&[Statement]> {
    match &command.kind {
        Kind::If { arms, .. } => arms.iter().map(|arm| &*arm.0).collect(),
        Kind::While(repeat) => vec![&repeat.condition],
        _ => Vec::new(),
    }
}

/// Calls `visit` with the literal words of each simple command, at any depth.
pub fn each_simple<'a>(list: &'a [Statement], visit: &mut impl FnMut(&[&'a str])) {
    for mut command in list.iter().flat_map(pipelines).flat_map(|pipeline| &pipeline.commands) {
        while let Kind::Function { body, .. } = &command.kind {
            command = body;
        }
        if let Kind::Simple { words, .. } = &command.kind {
            visit(&words.iter().map(|word| literal(word).unwrap_or("?")).collect::<Vec<_>>());
        }
        let inner = substitutions(command).into_iter().map(|found| found.list);
        inner.chain(conditions(command)).chain(bodies(command)).for_each(|list| each_simple(list, visit));
    }
}

pub struct Substitution<'a> {
    pub list: &'a [Statement],
    /// `<(…)` or `>(…)`.
    pub process: bool,
}

/// The outermost substitutions in a command's own words and redirections, in order.
pub fn substitutions(command: &Command) -> Vec<Substitution<'_>> {
    let mut found = Vec::new();
    match &command.kind {
        Kind::Simple { assigns, words } => {
            assigns.iter().for_each(|assign| in_assign(assign, &mut found));
            words.iter().for_each(|word| in_parts(word, &mut found));
        }
        Kind::For(each) => each.words.iter().flatten().for_each(|word| in_parts(word, &mut found)),
        Kind::Case { subject: word, .. } | Kind::Arithmetic(word) => in_parts(word, &mut found),
        Kind::Test(condition) => in_condition(condition, &mut found),
        Kind::Group(_) | Kind::Subshell(_) | Kind::If { .. } | Kind::While(_) | Kind::Function { .. } => {}
    }
    for redirect in &command.redirects {
        match &redirect.kind {
            Redirection::Read(word)
            | Redirection::Write { target: word, .. }
            | Redirection::Duplicate(word)
            | Redirection::HereString(word) => in_parts(word, &mut found),
            Redirection::HereDocument(body) => {
                body.get().into_iter().for_each(|word| in_parts(word, &mut found))
            }
        }
    }
    found
}

fn in_assign<'a>(assign: &'a Assign, found: &mut Vec<Substitution<'a>>) {
    match &assign.value {
        Assigned::Scalar(word) => in_parts(word, found),
        Assigned::Array(elements) => elements.iter().for_each(|(_, word)| in_parts(word, found)),
    }
}

fn in_condition<'a>(condition: &'a Condition, found: &mut Vec<Substitution<'a>>) {
    match condition {
        Condition::All(all) | Condition::Any(all) => all.iter().for_each(|it| in_condition(it, found)),
        Condition::Not(inner) => in_condition(inner, found),
        Condition::Unary(_, word) => in_parts(word, found),
        Condition::Binary(left, _, right) => [left, right].into_iter().for_each(|word| in_parts(word, found)),
    }
}

fn in_parts<'a>(parts: &'a [Part], found: &mut Vec<Substitution<'a>>) {
    for part in parts {
        match part {
            Part::Bare(_) | Part::Quoted(_) => {}
            Part::Command(list) => found.push(Substitution { list, process: false }),
            Part::Process(list) => found.push(Substitution { list, process: true }),
            Part::Double(parts) => in_parts(parts, found),
            Part::Arithmetic(word) => in_parts(word, found),
            Part::Assign(assign) => in_assign(assign, found),
            Part::Parameter(parameter) => match parameter.operator.as_deref() {
                Some(Operator::Default { word, .. } | Operator::Trim { pattern: word, .. }) => {
                    in_parts(word, found)
                }
                Some(Operator::Replace { pattern, with, .. }) => {
                    [pattern, with].into_iter().for_each(|word| in_parts(word, found));
                }
                _ => {}
            },
        }
    }
}

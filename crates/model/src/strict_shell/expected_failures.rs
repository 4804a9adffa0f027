//! Which commands ask something, so that a status other than 0 is their answer and no failure.

use std::collections::HashMap;

use tmpl_trace::syntax::{Command, Kind, Part, Pipeline, Redirection, Statement};

use super::walk::{literal, name_of};

#[derive(Clone, Copy, PartialEq)]
pub enum ExpectedFailure {
    /// It only has a status, as `test` does. Where nothing acts on the answer, it is an assertion.
    Test,
    /// It prints what it finds, as `grep` does. This status means "nothing"; others are errors.
    Search(&'static str),
    /// It prints what differs. A reader that merely shows that has not asked.
    Comparison,
}

impl ExpectedFailure {
    /// The status for "no", as `__tmpl_watch` takes it.
    pub fn no(self) -> &'static str {
        match self {
            Self::Test => "0",
            Self::Search(status) => status,
            Self::Comparison => "1",
        }
    }
}

/// The text's own functions.
#[derive(Default)]
pub struct Functions<'a>(HashMap<&'a str, Function>);

#[derive(Clone, Copy)]
pub struct Function {
    /// It does nothing but ask.
    pub asks: bool,
    /// The status that its last command may leave without having failed.
    pub no: &'static str,
    /// It ends in `exit`, as a `die` does.
    pub leaves: bool,
}

impl<'a> Functions<'a> {
    pub fn define(&mut self, name: &'a str, body: &Command) -> Function {
        let no = self.trailing_answer(body);
        let function = Function {
            asks: self.asks(body),
            no,
            leaves: ends_with(body, &|it| name_of(it) == Some("exit")),
        };
        self.0.insert(name, function);
        function
    }

    pub fn called_by(&self, command: &Command) -> Option<Function> {
        self.0.get(name_of(command)?).copied()
    }

    /// Whether a pipeline's status is an answer.
    pub fn is_question(&self, pipeline: &Pipeline) -> bool {
        pipeline.negated || pipeline.commands.last().is_none_or(|last| self.asks(last))
    }

    pub fn asks(&self, command: &Command) -> bool {
        let inert = |pipeline: &Pipeline| {
            self.is_question(pipeline)
                || pipeline.commands.last().is_some_and(|last| {
                    matches!(name_of(last), Some("return" | "local" | "shift")) || sets_flag(last)
                })
        };
        let all = |list: &[Statement]| list.iter().flat_map(pipelines).all(inert);
        match &command.kind {
            Kind::Simple { .. } => self.called_by(command).map_or(question(command).is_some(), |it| it.asks),
            Kind::Test(_) | Kind::Arithmetic(_) => true,
            Kind::Function { .. } => false,
            _ => bodies(command).into_iter().all(all),
        }
    }

    /// The status with which a command says that it found nothing.
    pub fn no(&self, command: &Command) -> &'static str {
        self.called_by(command).map_or_else(|| question(command).map_or("0", ExpectedFailure::no), |it| it.no)
    }

    fn trailing_answer(&self, command: &Command) -> &'static str {
        let of = |statement: &Statement| {
            let mut all: Vec<_> = pipelines(statement).collect();
            let last = all.pop().and_then(|pipeline| pipeline.commands.last());
            if all.iter().any(|pipeline| self.is_question(pipeline)) {
                "1"
            } else {
                last.map_or("0", |last| self.trailing_answer(last))
            }
        };
        let mut answers = bodies(command).into_iter().filter_map(<[_]>::last).map(of);
        answers.find(|no| *no != "0").unwrap_or(self.no(command))
    }

    /// Whether a command only acts on an answer, as in `curl … && break` and `make && built=1`.
    pub fn is_verdict(&self, command: &Command) -> bool {
        sets_flag(command)
            || ends_with(command, &|last| {
                matches!(name_of(last), Some("break" | "continue" | "return" | "exit" | "false"))
                    || self.called_by(last).is_some_and(|function| function.leaves)
            })
    }
}

pub fn pipelines(statement: &Statement) -> impl Iterator<Item = &Pipeline> {
    [&statement.first].into_iter().chain(statement.rest.iter().map(|(_, pipeline)| pipeline))
}

/// The lists of a compound command that can give it its status.
pub fn bodies(command: &Command) -> Vec<&[Statement]> {
    match &command.kind {
        Kind::Group(list) | Kind::Subshell(list) => vec![list],
        Kind::If { arms, otherwise } => arms.iter().map(|arm| &*arm.1).chain([&**otherwise]).collect(),
        Kind::For(each) => vec![&each.body],
        Kind::While(repeat) => vec![&repeat.body],
        Kind::Case { arms, .. } => arms.iter().map(|arm| &*arm.body).collect(),
        Kind::Simple { .. } | Kind::Function { .. } | Kind::Arithmetic(_) | Kind::Test(_) => Vec::new(),
    }
}

fn ends_with(command: &Command, wanted: &dyn Fn(&Command) -> bool) -> bool {
    let Kind::Group(list) = &command.kind else { return wanted(command) };
    let last = list.last().filter(|last| last.rest.is_empty()).and_then(|last| last.first.commands.last());
    last.is_some_and(|last| ends_with(last, wanted))
}

fn sets_flag(command: &Command) -> bool {
    use tmpl_trace::syntax::Assigned::Scalar;
    let Kind::Simple { assigns, words } = &command.kind else { return false };
    words.is_empty()
        && assigns.iter().all(|it| matches!(&it.value, Scalar(value) if literal(value).is_some()))
}

pub fn question(command: &Command) -> Option<ExpectedFailure> {
    let words = match &command.kind {
        Kind::Simple { words, .. } => words,
        Kind::Test(_) => return Some(ExpectedFailure::Test),
        _ => return None,
    };
    let words: Vec<_> = words.iter().map(|word| literal(word).unwrap_or("?")).collect();
    let silenced = command.redirects.iter().any(
        |it| matches!(&it.kind, Redirection::Write { target, .. } if literal(target) == Some("/dev/null")),
    );
    program(&words, silenced)
}

/// Whether a pipeline is a lone variable, as in `$DEBUG && set -x`. It asks if its value is `false`.
pub fn is_variable(pipeline: &Pipeline) -> bool {
    let [Command { kind: Kind::Simple { assigns, words }, redirects, .. }] = &pipeline.commands[..] else {
        return false;
    };
    let ([], [word], []) = (&assigns[..], &words[..], &redirects[..]) else { return false };
    let parts = if let [Part::Double(parts)] = &word[..] { parts } else { &word[..] };
    matches!(parts, [Part::Parameter(_)])
}

/// `silenced` says that the text throws the program's output or its complaints away.
fn program(words: &[&str], silenced: bool) -> Option<ExpectedFailure> {
    use ExpectedFailure::{Comparison, Search, Test};
    let (name, args) = words.split_first()?;
    let has = |wanted: &[&str]| args.iter().any(|arg| wanted.contains(arg));
    let flag = |letter| {
        args.iter().any(|arg| arg.starts_with('-') && !arg.starts_with("--") && arg.contains(letter))
    };
    let operand = || {
        args.iter().position(|arg| {
            arg.starts_with(|c: char| c.is_alphabetic() || "/[".contains(c)) && !arg.contains('=')
        })
    };
    let verb = operand().map_or("", |at| args[at]);
    let found = match name.rsplit('/').next()? {
        "[" | "test" => Test,
        "grep" | "egrep" | "fgrep" | "zgrep" | "rg" if flag('q') || has(&["--quiet"]) => Test,
        "cmp" if flag('s') => Test,
        "grep" | "egrep" | "fgrep" | "zgrep" | "rg" if silenced || flag('s') => Search("any"),
        "grep" | "egrep" | "fgrep" | "zgrep" | "rg" | "pgrep" | "pidof" | "lsof" | "fuser" => Search("1"),
        "true" | ":" | "read" | "let" | "expr" | "which" | "hash" | "id" | "printenv" | "tty" => Search("1"),
        "cmp" | "diff" => Comparison,
        "command" if flag('v') && operand() == Some(1) || has(&["-v", "-V"]) && operand().is_none() => {
            Search("missing")
        }
        "type" => Search("missing"),
        "getent" | "mountpoint" | "findmnt" | "dpkg-query" => Search("any"),
        "ls" | "stat" | "readlink" if silenced => Search("any"),
        "kill" if has(&["-0"]) => Test,
        "jq" if flag('e') => Search("1"),
        "dpkg" if has(&["-s", "--status", "-l", "--list", "-S", "--compare-versions"]) => Search("1"),
        "rpm" if flag('q') => Search("any"),
        "apk" if verb == "info" && flag('e') => Search("any"),
        "pip" | "pip3" if verb == "show" => Search("1"),
        "systemctl" if verb.starts_with("is-") => Search("any"),
        "git" if verb == "grep" || has(&["--quiet", "--exit-code"]) && verb.starts_with("diff") => {
            Search("1")
        }
        "xargs" => return program(&args[operand()?..], silenced).map(|_| Search("123")),
        "sudo" | "env" | "command" | "busybox" | "timeout" | "nice" => {
            return program(&args[operand()?..], silenced);
        }
        _ => return None,
    };
    Some(found)
}

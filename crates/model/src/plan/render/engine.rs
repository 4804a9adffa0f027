//! Evaluates one text. It reads no file itself, so that it can run in a worker too.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior, Value, context};
use serde::{Deserialize, Serialize};
use tmpl_base::error::{Error, Place, Result, nearest};
use tmpl_base::target::Target;
use tmpl_trace::tree::ProjectPath;

use super::undefined::{add_guards, guard_expression, guard_file, without_guards};
use crate::project::Env;

const NAMES: [&str; 6] = ["backend", "arch", "size", "cores", "gib", "env"];
const HINT: &str = "the values are backend, arch, size, cores, gib and env.NAME; \
                    write `env.NAME | default('…')` for one that may be absent";

/// A unit is an operation, or 64 bytes that are made or read.
const FILE_FUEL: u64 = 1_000_000;
const WHEN_FUEL: u64 = 20_000;
const MAX_OUTPUT: usize = 16 << 20;
pub const SIMPLIFY: &str = "simplify it, or leave the work to a script";

/// bash's `${#list[@]}` would open a comment, so it is set aside while a file is rendered.
const LENGTH: &str = "${#";
const LENGTH_ASIDE: &str = "$\u{f8f0}\u{f8f1}";

#[derive(Serialize, Deserialize)]
pub struct Task {
    pub subject: Subject,
    pub target: Target,
    pub env: Env,
}

#[derive(Serialize, Deserialize)]
pub enum Subject {
    /// Its result is empty if it does not hold.
    Condition(String, Place),
    File(ProjectPath),
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Question {
    /// Which file this names.
    Include { includer: String, name: String },
    /// What a file holds.
    Text(String),
}

/// `None` if there is no such file.
pub type Answer = Result<Option<String>, String>;
type Ask = Arc<dyn Fn(Question) -> Answer + Send + Sync>;

impl Task {
    pub fn evaluate(&self, ask: Ask) -> Result<String> {
        match &self.subject {
            Subject::Condition(text, _) => Ok(if self.holds(text)? { "true" } else { "" }.to_owned()),
            Subject::File(path) => self.render(path, ask),
        }
    }

    pub fn refusal(&self, why: &str) -> Error {
        match &self.subject {
            Subject::Condition(text, place) => {
                Error::usage(format!("cannot decide `{}`: {why}", console::truncate_str(text, 160, "…")))
                    .at(place)
            }
            Subject::File(path) => {
                Error::usage(format!("cannot render this: {why}")).at(&Place::new(path.as_str(), 1))
            }
        }
    }

    fn holds(&self, text: &str) -> Result<bool> {
        let engine = engine(WHEN_FUEL);
        let expression = guard_expression(text)
            .and_then(|guarded| engine.compile_expression_owned(guarded))
            .map_err(|error| {
                self.refusal(&wording(&error)).hint("write an expression such as \"backend != 'boat'\"")
            })?;
        // Looked for first, since a misspelling behind `or` might never be evaluated on this target.
        if let Some(name) =
            expression.undeclared_variables(false).into_iter().filter(|n| !NAMES.contains(&&**n)).min()
        {
            let hint = nearest(&name, NAMES).map_or(HINT.into(), |near| format!("did you mean `{near}`?"));
            return Err(self.refusal(&format!("`{name}` is not defined")).hint(hint));
        }
        match expression.eval(values(self.target, &self.env)) {
            Ok(value) if value.is_undefined() => Err(self.refusal("undefined value").hint(HINT)),
            Ok(value) => Ok(value.is_true()),
            Err(error) if error.kind() == ErrorKind::OutOfFuel => {
                Err(self.refusal("it passes the limit of 20,000 operations").hint(SIMPLIFY))
            }
            Err(error) => Err(self.refusal(&wording(&error)).hint(HINT)),
        }
    }

    fn render(&self, path: &ProjectPath, ask: Ask) -> Result<String> {
        let mut engine = engine(FILE_FUEL);
        // A loop may include one file many times.
        let (find, found) = (ask.clone(), Mutex::new(HashMap::new()));
        engine.set_path_join_callback(move |name, includer| {
            let question = Question::Include { includer: includer.to_owned(), name: name.to_owned() };
            let mut found = found.lock().unwrap_or_else(PoisonError::into_inner);
            let path = found.entry(question.clone()).or_insert_with(|| find(question).unwrap_or_default());
            path.clone().map_or(name.into(), Into::into)
        });
        engine.set_loader(move |name: &str| {
            let text = ask(Question::Text(name.to_owned()));
            let text = text.map_err(|why| minijinja::Error::new(ErrorKind::InvalidOperation, why))?;
            text.map(|text| guard_file(&source(&text), name)).transpose()
        });
        let text =
            engine.get_template(path.as_str()).and_then(|file| file.render(values(self.target, &self.env)));
        match text.map_err(|error| located(&error, path))? {
            text if text.len() > MAX_OUTPUT => {
                Err(self.refusal("its output passes the limit of 16 MiB").hint(SIMPLIFY))
            }
            text => Ok(text.replace(LENGTH_ASIDE, LENGTH)),
        }
    }
}

/// A file's text as minijinja gets it.
pub fn source(text: &str) -> String {
    text.replace(LENGTH, LENGTH_ASIDE)
}

fn values(target: Target, env: &Env) -> Value {
    context! {
        backend => target.backend.as_str(),
        arch => target.arch.as_str(),
        size => target.size.to_string(),
        cores => target.size.cores,
        gib => target.size.gib,
        env => Value::from(Serde(env)),
    }
}

fn engine(fuel: u64) -> Environment<'static> {
    let mut engine = Environment::new();
    engine.set_fuel(Some(fuel));
    engine.set_undefined_behavior(UndefinedBehavior::Strict);
    add_guards(&mut engine);
    engine.set_auto_escape_callback(|_| AutoEscape::None);
    let syntax = SyntaxConfig::builder().keep_trailing_newline(true).build();
    engine.set_syntax(syntax.expect("the delimiters are the default ones"));
    engine
}

fn located(mut error: &minijinja::Error, path: &ProjectPath) -> Error {
    while let Some(cause) = std::error::Error::source(error).and_then(|cause| cause.downcast_ref()) {
        error = cause;
    }
    let place = Place::new(error.name().unwrap_or(path.as_str()), error.line().unwrap_or(1) as u32);
    if error.kind() == ErrorKind::OutOfFuel {
        let message = "cannot render this: it passes the limit of a million operations";
        return Error::usage(message).at(&place).hint(SIMPLIFY);
    }
    Error::usage(format!("cannot render this: {}", wording(error))).at(&place).hint(match error.kind() {
        ErrorKind::UndefinedError => HINT,
        ErrorKind::TemplateNotFound => "name it relative to this file or to the project's root",
        _ if error.detail().is_some_and(|it| it.contains("recursion") || it.contains("too ")) => SIMPLIFY,
        _ => "put text that only looks like a tag between {% raw %} and {% endraw %}",
    })
}

fn wording(error: &minijinja::Error) -> String {
    let kind = error.kind();
    error.detail().map_or(kind.to_string(), |detail| format!("{kind}: {}", without_guards(detail)))
}

//! minijinja, for `when` and for rendered files. An undefined value is an error.

mod undefined;

use std::sync::{Arc, Mutex, PoisonError};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior, Value, context};

use self::undefined::{add_guards, guard_expression, guard_file, without_guards};
use super::nesting::excess;
use crate::error::{Error, Place, Result, nearest};
use crate::project::{Env, Located};
use crate::target::Target;
use crate::trace::on_own_stack;
use crate::tree::{ProjectPath, Tree, normalised};

const NAMES: [&str; 6] = ["backend", "arch", "size", "cores", "gib", "env"];
const HINT: &str = "the values are backend, arch, size, cores, gib and env.NAME; \
                    write `env.NAME | default('…')` for one that may be absent";

/// A unit is an operation, or 64 bytes that are made or read.
const FILE_FUEL: u64 = 1_000_000;
const WHEN_FUEL: u64 = 20_000;
const SIMPLIFY: &str = "simplify it, or leave the work to a script";

/// bash's `${#list[@]}` would open a comment, so it is set aside while a file is rendered.
const LENGTH: &str = "${#";
const LENGTH_ASIDE: &str = "$\u{f8f0}\u{f8f1}";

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

pub fn holds(when: &Located<String>, target: Target, env: &Env) -> Result<bool> {
    let shown = || console::truncate_str(&when.value, 160, "…");
    let fault = |why: &str| Error::usage(format!("cannot decide `{}`: {why}", shown())).at(&when.place);
    if let Some((_, limit)) = excess(&when.value, true) {
        return Err(fault(limit).hint(SIMPLIFY));
    }
    let engine = engine(WHEN_FUEL);
    let expression = guard_expression(&when.value)
        .and_then(|guarded| engine.compile_expression_owned(guarded))
        .map_err(|error| fault(&wording(&error)).hint("write an expression such as \"backend != 'boat'\""))?;
    // Looked for first, since a misspelling behind `or` might never be evaluated on this target.
    if let Some(name) =
        expression.undeclared_variables(false).into_iter().filter(|n| !NAMES.contains(&&**n)).min()
    {
        let hint = nearest(&name, NAMES).map_or(HINT.into(), |near| format!("did you mean `{near}`?"));
        return Err(fault(&format!("`{name}` is not defined")).hint(hint));
    }
    match expression.eval(values(target, env)) {
        Ok(value) if value.is_undefined() => Err(fault("undefined value").hint(HINT)),
        Ok(value) => Ok(value.is_true()),
        Err(error) if error.kind() == ErrorKind::OutOfFuel => {
            Err(fault("it passes the limit of 20,000 operations or 1 MiB of text").hint(SIMPLIFY))
        }
        Err(error) => Err(fault(&wording(&error)).hint(HINT)),
    }
}

pub struct Rendered {
    pub text: String,
    /// In order: each includer, the name that it gives, and the file that this is.
    pub includes: Vec<(ProjectPath, String, ProjectPath)>,
}

pub fn render(tree: &Arc<Tree>, path: &ProjectPath, target: Target, env: &Env) -> Result<Rendered> {
    // A loop can nest a value as deeply as its fuel allows, and dropping that value recurses.
    on_own_stack(|| render_here(tree, path, target, env))
}

fn render_here(tree: &Arc<Tree>, path: &ProjectPath, target: Target, env: &Env) -> Result<Rendered> {
    tree.read(path)?;
    let includes = Arc::new(Mutex::new(Vec::new()));
    let mut engine = engine(FILE_FUEL);
    let (files, noted) = (tree.clone(), includes.clone());
    // An include is looked for beside its includer, then from the root.
    engine.set_path_join_callback(move |name, includer| {
        let Some(includer) = ProjectPath::new(includer) else { return name.into() };
        let places = [includer.parent().and_then(|folder| folder.join(name)), ProjectPath::new(name)];
        let Some(path) = places.into_iter().flatten().find(|path| exists(&files, path)) else {
            return name.into();
        };
        noted.lock().unwrap_or_else(PoisonError::into_inner).push((includer, name.to_owned(), path.clone()));
        path.to_string().into()
    });
    let files = tree.clone();
    engine.set_loader(move |name: &str| {
        let Some(path) = ProjectPath::new(name).filter(|path| exists(&files, path)) else {
            return Ok(None);
        };
        let refuse = |why: String| minijinja::Error::new(ErrorKind::InvalidOperation, why);
        let bytes = files.read(&path).map_err(|error| refuse(error.to_string()))?;
        let text = String::from_utf8(normalised(&bytes).into_owned())
            .map_err(|_| refuse(format!("`{path}` is not UTF-8 text")))?;
        let text = text.replace(LENGTH, LENGTH_ASIDE);
        let Some((offset, limit)) = excess(&text, false) else { return guard_file(&text, name).map(Some) };
        let error = Error::usage(format!("cannot render this: {limit}")).hint(SIMPLIFY);
        Err(refuse(limit.into()).with_source(error.at(&Place::at_offset(name, &text, offset))))
    });
    let text = engine.get_template(path.as_str()).and_then(|file| file.render(values(target, env)));
    let text = text.map_err(|error| located(&error, path))?.replace(LENGTH_ASIDE, LENGTH);
    let includes = includes.lock().unwrap_or_else(PoisonError::into_inner).clone();
    Ok(Rendered { text, includes })
}

fn exists(tree: &Tree, path: &ProjectPath) -> bool {
    // An error is left for the read to report.
    tree.resolve(path).map_or(true, |found| found.entry.is_some())
}

fn located(mut error: &minijinja::Error, path: &ProjectPath) -> Error {
    while let Some(cause) = std::error::Error::source(error).and_then(|cause| cause.downcast_ref()) {
        error = cause;
    }
    if let Some(own) = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<Error>()) {
        return own.clone();
    }
    let place = Place::new(error.name().unwrap_or(path.as_str()), error.line().unwrap_or(1) as u32);
    if error.kind() == ErrorKind::OutOfFuel {
        let message = "cannot render this: it passes the limit of a million operations or 64 MiB of text";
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

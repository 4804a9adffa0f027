//! minijinja, for `when` and for rendered files. An undefined value is an error, and no text can run away.

mod engine;
mod undefined;
mod worker;

use std::sync::{Arc, Mutex, PoisonError};

use tmpl_base::error::Result;
use tmpl_base::target::Target;
use tmpl_trace::tree::{ProjectPath, Tree, normalised};

use self::engine::{Answer, Question, Subject, Task};
use crate::project::{Env, Located};

pub use worker::become_worker_if_asked;

pub fn holds(when: &Located<String>, target: Target, env: &Env) -> Result<bool> {
    let subject = Subject::Condition(when.value.clone(), when.place.clone());
    let task = Task { subject, target, env: env.clone() };
    Ok(!evaluate(&task, worker::is_plain(&when.value, true), |_| Ok(None))?.is_empty())
}

pub struct Rendered {
    pub text: String,
    /// In order: each includer, the name that it gives, and the file that this is.
    pub includes: Vec<(ProjectPath, String, ProjectPath)>,
}

pub fn render(tree: &Arc<Tree>, path: &ProjectPath, target: Target, env: &Env) -> Result<Rendered> {
    let is_plain = worker::is_plain(&engine::source(&String::from_utf8_lossy(&tree.read(path)?)), false);
    let includes = Arc::new(Mutex::new(Vec::new()));
    let (tree, noted) = (tree.clone(), includes.clone());
    let answer = move |question| match question {
        Question::Text(name) => text_of(&tree, &name),
        Question::Include { includer, name } => Ok(ProjectPath::new(&includer).and_then(|includer| {
            let path = included(&tree, &includer, &name)?;
            noted.lock().unwrap_or_else(PoisonError::into_inner).push((includer, name, path.clone()));
            Some(path.to_string())
        })),
    };
    let task = Task { subject: Subject::File(path.clone()), target, env: env.clone() };
    let text = evaluate(&task, is_plain, answer)?;
    let includes = includes.lock().unwrap_or_else(PoisonError::into_inner).clone();
    Ok(Rendered { text, includes })
}

fn evaluate(
    task: &Task,
    is_plain: bool,
    answer: impl Fn(Question) -> Answer + Send + Sync + 'static,
) -> Result<String> {
    if is_plain { task.evaluate(Arc::new(answer)) } else { worker::evaluate(task, &answer) }
}

/// An include is looked for beside its includer, then from the root.
fn included(tree: &Tree, includer: &ProjectPath, name: &str) -> Option<ProjectPath> {
    let places = [includer.parent().and_then(|folder| folder.join(name)), ProjectPath::new(name)];
    places.into_iter().flatten().find(|path| exists(tree, path))
}

fn text_of(tree: &Tree, name: &str) -> Answer {
    let Some(path) = ProjectPath::new(name).filter(|path| exists(tree, path)) else { return Ok(None) };
    let bytes = tree.read(&path).map_err(|error| error.to_string())?;
    String::from_utf8(normalised(&bytes).into_owned())
        .map(Some)
        .map_err(|_| format!("`{path}` is not UTF-8 text"))
}

fn exists(tree: &Tree, path: &ProjectPath) -> bool {
    // An error is left for the read to report.
    tree.resolve(path).map_or(true, |found| found.entry.is_some())
}

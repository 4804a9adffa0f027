//! Expands the variables in an `env` table, as a Dockerfile's `ENV` does. Unlike there, a value is no shell
//! word, so quotes are text, and a name that nothing has set is refused: it may be part of a password.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use tmpl_base::error::{Error, Result};
use tmpl_base::target::Target;

use crate::dockerfile::Lexer;
use crate::project::{Assignment, Env};

const MAX_CHAIN: usize = 64;
/// Linux passes no longer variable to a program.
const MAX_VALUE: usize = 128 << 10;
/// Every job holds a copy of them all.
const MAX_VARIABLES: usize = 1000;
const MAX_BYTES: usize = 256 << 10;
const ESCAPE: &str = r"for a dollar itself, write '\$' in single quotes";

/// What is not text as it stands: an escaped dollar, several dollars, `$NAME`, or the start of `${…}`.
static SPECIAL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\\\$|\$\$+|\$[A-Za-z_][A-Za-z0-9_]*|\$\{").expect("a constant"));

#[derive(Clone, Copy)]
pub struct Expander<'a> {
    pub target: Target,
    /// `TMPL_SRC`, which only a job has.
    pub mount: Option<&'a str>,
    /// Until the base is locked, any name may be among its variables.
    pub knows_base: bool,
}

struct Table<'a> {
    expander: Expander<'a>,
    before: &'a Env,
    /// Each with its position in the file.
    assignments: BTreeMap<&'a str, (usize, &'a Assignment)>,
    done: RefCell<Env>,
}

impl Expander<'_> {
    pub fn overlay(self, env: &mut Env, table: &[Assignment]) -> Result<()> {
        if table.is_empty() {
            return Ok(());
        }
        let assignments = table.iter().enumerate().map(|entry| (entry.1.name.as_str(), entry)).collect();
        let work = Table { expander: self, before: env, assignments, done: RefCell::default() };
        let (mut count, mut size) = (env.len(), env.values().map(String::len).sum::<usize>());
        for assignment in table {
            let old = env.get(&assignment.name);
            count += usize::from(old.is_none());
            size = size - old.map_or(0, String::len) + work.value_of(assignment, 0)?.len();
            if count > MAX_VARIABLES || size > MAX_BYTES {
                let error = Error::usage("the variables pass the limit of 1,000, or of 256 KiB in all");
                return Err(error.at(&assignment.place).hint("put some in a file"));
            }
        }
        let done = work.done.into_inner();
        env.extend(done);
        Ok(())
    }

    fn own(self, name: &str) -> Option<String> {
        match name {
            "TMPL_BACKEND" => Some(self.target.backend.to_string()),
            "TMPL_ARCH" => Some(self.target.arch.to_string()),
            "TMPL_SRC" => self.mount.map(Into::into),
            _ => None,
        }
    }
}

impl Table<'_> {
    fn value_of(&self, assignment: &Assignment, depth: usize) -> Result<String> {
        if let Some(value) = self.done.borrow().get(&assignment.name) {
            return Ok(value.clone());
        }
        let value = self.expand(assignment, depth).map_err(|error| error.at(&assignment.place))?;
        self.done.borrow_mut().insert(assignment.name.clone(), value.clone());
        Ok(value)
    }

    fn expand(&self, assignment: &Assignment, depth: usize) -> Result<String> {
        let Assignment { name, value, .. } = assignment;
        let (mut result, mut rest) = (String::new(), value.as_str());
        while let Some(found) = rest.contains('$').then(|| SPECIAL.find(rest)).flatten() {
            result += &rest[..found.start()];
            rest = &rest[found.start()..];
            let length = if found.as_str() == "${" { braced_length(rest) } else { found.len() };
            match &rest[..length] {
                r"\$" => result.push('$'),
                dollars if dollars.starts_with("$$") => result += dollars,
                reference => result += &self.substitute(reference, name, depth)?,
            }
            rest = &rest[length..];
            if result.len() > MAX_VALUE {
                break;
            }
        }
        match result.len() + rest.len() > MAX_VALUE {
            true => {
                Err(Error::usage(format!("`{name}` passes the limit of 128 KiB"))
                    .hint("put long text in a file"))
            }
            false => Ok(result + rest),
        }
    }

    /// `reference` is one `$NAME` or `${…}` in the value of `owner`.
    fn substitute(&self, reference: &str, owner: &str, depth: usize) -> Result<String> {
        let fault = RefCell::new(None);
        let variables = |name: &str| {
            let has_default =
                ["-", ":-", "+", ":+"].iter().any(|it| reference.contains(&format!("${{{name}{it}")));
            let value = self.look_up(name, owner, depth).and_then(|value| match value {
                // A list such as `LD_LIBRARY_PATH` may be added to before it has anything.
                None if name != owner && !has_default && self.expander.knows_base => Err(Error::usage(
                    format!("`{owner}` names `${name}`, which neither the base nor the template sets"),
                )
                .hint(format!("set it, or give it a default as in `${{{name}:-…}}`; {ESCAPE}"))),
                value => Ok(value),
            });
            value.map_err(|error| *fault.borrow_mut() = Some(error)).ok().flatten()
        };
        let expanded = Lexer::DEFAULT.expand(reference, &variables);
        match (fault.into_inner(), expanded) {
            (Some(error), _) => Err(error),
            (None, Err(_)) if !self.expander.knows_base => Ok(String::new()),
            (None, expanded) => expanded.map_err(|why| {
                Error::usage(format!("cannot expand `{owner}`: {why}")).hint(format!("correct it; {ESCAPE}"))
            }),
        }
    }

    fn look_up(&self, name: &str, owner: &str, depth: usize) -> Result<Option<String>> {
        let Some(&(position, assignment)) = self.assignments.get(name).filter(|_| name != owner) else {
            return Ok(self.before.get(name).cloned().or_else(|| self.expander.own(name)));
        };
        // By the lines' order this is the old value, but TOML gives a table's keys no order.
        if position > self.assignments[owner].0 && self.before.contains_key(name) {
            return Err(Error::usage(format!(
                "`{owner}` names `${name}`, which this table changes further down"
            ))
            .hint(format!("move `{name}` above `{owner}`; for the old value, write that out")));
        }
        if depth == MAX_CHAIN {
            return Err(Error::usage(format!(
                "`{name}` is made from itself, or through over {MAX_CHAIN} variables"
            ))
            .hint("write one of them out"));
        }
        self.value_of(assignment, depth + 1).map(Some)
    }
}

/// Of the `${…}` that `text` begins with. All of it, if that is never closed.
fn braced_length(text: &str) -> usize {
    let (mut open, mut last) = (0, ' ');
    for (at, character) in text.char_indices() {
        match (last, character) {
            ('$', '{') => open += 1,
            ('\\', _) => {}
            (_, '}') if open == 1 => return at + 1,
            (_, '}') => open -= 1,
            _ => {}
        }
        last = character;
    }
    text.len()
}

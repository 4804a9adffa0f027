//! Code that is followed only in case it runs. One guess leads to the next, so each kind has a bound.

use std::collections::{HashMap, HashSet};
use std::mem::replace;

use super::Tracer;
use super::fields::Field;
use super::flow::Flow;
use super::state::{Body, State};
use super::value::Value;
use super::word_to_files::Target;
use crate::tree::ProjectPath;

const MAX_GUESSED_RUNS: usize = 4;

#[derive(Default)]
pub struct GuessedRuns {
    /// The running scripts that were followed again, each by its path, arguments and working directory.
    seen: HashSet<String>,
    /// How often each script was reached through a guess.
    times: HashMap<ProjectPath, usize>,
    /// The work that has gone into scripts that were running already.
    spent_on_reruns: usize,
    in_rerun: bool,
    /// Strings that were run as code and changed nothing in the shell, each with its working directory.
    plain_commands: HashSet<String>,
    /// How many programs in other languages the current command was started through.
    pub depth: usize,
    pub in_filtered_code: bool,
    pub in_any_function: bool,
}

impl Tracer<'_> {
    /// Scripts that each run a glob of the others have as many orders as there are permutations. Once that has
    /// taken some work, a script that is only a guess is followed a few times and no more.
    pub fn is_guessed_enough(&mut self, script: &ProjectPath) -> bool {
        let times = self.guessed_runs.times.entry(script.clone()).or_default();
        *times += usize::from(!self.collector.is_quiet());
        *times > MAX_GUESSED_RUNS && self.spent > self.fuel / 8
    }

    /// Runs the string `code`. A wrapper such as `retry() { eval "$*"; }` meets the same commands over and over, so
    /// once that has taken some work, one that expands nothing and sets nothing is not traced again.
    pub fn once_if_costly(&mut self, code: &str, run: impl FnOnce(&mut Self) -> Flow) -> Flow {
        let first = code.split_whitespace().next().unwrap_or_default();
        let is_plain = !code.contains(['$', '`', ';', '\n']) && self.state.function(first).is_none();
        if !is_plain || self.spent < self.fuel / 8 || self.collector.is_quiet() {
            return run(self);
        }
        let key = format!("{code} {:?}", self.state.cwd);
        if self.guessed_runs.plain_commands.contains(&key) {
            return self.opaque();
        }
        let before = self.state.clone();
        let flow = run(self);
        let is_same = |after: &State| {
            after.variables == before.variables && after.cwd == before.cwd && after.options == before.options
        };
        if flow.ok.as_ref().is_some_and(is_same) {
            self.guessed_runs.plain_commands.insert(key);
        }
        flow
    }

    pub fn is_running(&self, script: &Target) -> bool {
        self.calls.iter().any(|call| call.file == script.found.path.as_str())
    }

    /// Follows a script that an unknown program is given, and may run. `$0` is mostly given for a message, at
    /// many lines and each time for a whole trace of its own, so such runs get a small share of the work.
    pub fn guess_run(&mut self, target: &Target, arguments: &[Field]) {
        let is_rerun = self.is_running(target);
        let runs = &mut self.guessed_runs;
        if is_rerun && (runs.in_rerun || runs.spent_on_reruns > self.fuel / 16) {
            return;
        }
        let key = format!("{} {arguments:?} {:?}", target.found.path, self.state.cwd);
        if is_rerun && !self.collector.is_quiet() && !runs.seen.insert(key) {
            return;
        }
        let (spent, outer) = (self.spent, runs.in_rerun);
        runs.in_rerun |= is_rerun;
        self.perhaps(|tracer| tracer.following(target, |tracer| tracer.execute_in_case(target, arguments)));
        self.guessed_runs.in_rerun = outer;
        self.guessed_runs.spent_on_reruns += if is_rerun { self.spent - spent } else { 0 };
    }

    /// Follows a string in case a program hands it to a shell. It may be no code, so nothing is said of it.
    pub fn guess_command(&mut self, code: &Value) {
        let settled = replace(&mut self.collector.site.settled, true);
        let command = [Field::new("-c"), Field::new(code.clone())];
        self.perhaps(|tracer| {
            tracer.captured(|tracer| tracer.nested(|tracer| tracer.interpret("bash", &command)));
            tracer.outcome(true)
        });
        self.collector.site.settled = settled;
    }

    /// A function that is called only as a guess makes no such guess itself, which would multiply the work.
    pub fn call_any_function(&mut self, name: &str, body: &Body, arguments: &[Field]) -> Flow {
        let outer = replace(&mut self.guessed_runs.in_any_function, true);
        let flow = self.call_function(name, body, arguments);
        self.guessed_runs.in_any_function = outer;
        flow
    }
}

//! Lists, and-or lists, pipelines and compound commands.

use std::mem::replace;
use std::rc::Rc;

use tmpl_base::error::Place;

use super::Tracer;
use super::flow::{Boundary, Flow, Status};
use super::state::{Body, Function, Setting, Stream};
use super::truth::Truth;
use super::value::Value;
use crate::input_collector::DECLARE;
use crate::syntax::{AndOrOperator, Command, Kind, Pipeline, Statement, bare};

/// Calls times nesting could pass what the stack holds, though each is within its own limit.
const MAX_DEPTH: usize = 1000;
/// How often the code that one line rules out is traced for an explanation.
const MAX_EXPLORATIONS: usize = 64;

impl Tracer<'_> {
    pub fn list(&mut self, list: &[Statement]) -> Flow {
        let Some((last, earlier)) = list.split_last() else { return self.outcome(true) };
        for (index, statement) in earlier.iter().enumerate() {
            let followed = replace(&mut self.followed, true);
            let flow = self.statement(statement);
            self.followed = followed;
            if !self.resume(flow) {
                if let Some((file, line)) = self.last_jump.clone().filter(|_| self.exploring) {
                    self.explore(Place::new(file, line), |tracer| tracer.list(&list[index + 1..]));
                }
                return Flow::default();
            }
        }
        self.statement(last)
    }

    /// Traces code that `line` rules out, if an explanation is wanted. It leaves no mark on the answer.
    pub fn ruled_out(&mut self, line: u32, run: impl FnOnce(&mut Self) -> Flow) {
        if self.exploring {
            self.explore(Place::new(self.collector.site.file.as_str(), line), run);
        }
    }

    fn explore(&mut self, by: Place, run: impl FnOnce(&mut Self) -> Flow) {
        let times = self.explored.entry(by.clone()).or_default();
        *times += 1;
        if *times > MAX_EXPLORATIONS {
            return;
        }
        let saved = (
            self.state.clone(),
            self.status,
            self.guest.clone(),
            self.collector.site.clone(),
            self.last_jump.clone(),
        );
        self.collector.site.ruled_out.get_or_insert(by);
        self.spend(self.guest.len() / 16);
        self.push_frame(Boundary::Subshell);
        self.nested(run);
        self.frames.pop();
        (self.state, self.status, self.guest, self.collector.site, self.last_jump) = saved;
    }

    pub fn nested(&mut self, run: impl FnOnce(&mut Self) -> Flow) -> Flow {
        self.spend(1);
        if self.stopped() {
            return Flow::default();
        }
        if self.nesting >= MAX_DEPTH {
            self.collector.take_everything("calls and nesting go too deep to follow", DECLARE);
            return self.outcome(Truth::Maybe);
        }
        self.nesting += 1;
        let flow = run(self);
        self.nesting -= 1;
        flow
    }

    pub fn testing(&mut self, tested: bool, run: impl FnOnce(&mut Self) -> Flow) -> Flow {
        let outer = self.tested;
        self.tested |= tested;
        let flow = run(self);
        self.tested = outer;
        flow
    }

    /// Whether the step fails if the current command does.
    pub fn failure_is_fatal(&self) -> bool {
        !self.survived && (!self.followed || self.state.option(Setting::Errexit) == Truth::Yes)
    }

    /// Runs code whose failure goes unnoticed, if `survived`.
    pub fn surviving<T>(&mut self, survived: bool, run: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.survived;
        self.survived |= survived;
        let result = run(self);
        self.survived = outer;
        result
    }

    fn statement(&mut self, statement: &Statement) -> Flow {
        self.under_directives(&statement.directives, |tracer| {
            if !statement.background {
                return tracer.and_or(statement);
            }
            let flow = tracer.subshell(|tracer| tracer.and_or(statement));
            tracer.resume(flow);
            tracer.outcome(true)
        })
    }

    fn and_or(&mut self, statement: &Statement) -> Flow {
        let mut flow = self.testing(!statement.rest.is_empty(), |tracer| tracer.pipeline(&statement.first));
        let mut line =
            statement.first.commands.first().map_or(self.collector.site.line, |command| command.line);
        let surely_run = links_to_last_cd(statement);
        for (index, (joint, pipeline)) in statement.rest.iter().enumerate() {
            let (mut taken, mut bypass) = (flow.only_ok(), flow.only_failed());
            if *joint == AndOrOperator::Or {
                (taken, bypass) = (bypass, taken);
            }
            let doubtful = flow.truth() == Truth::Maybe;
            if !self.tested && taken.ok.is_some() && index < surely_run {
                bypass = Flow::default();
            }
            if !self.resume(taken) {
                self.ruled_out(line, |tracer| tracer.pipeline(pipeline));
                continue;
            }
            let tested = index + 1 < statement.rest.len();
            let ran =
                self.doubtful(doubtful, |tracer| tracer.testing(tested, |tracer| tracer.pipeline(pipeline)));
            flow = self.join(bypass, ran);
            line = pipeline.commands.first().map_or(line, |command| command.line);
        }
        flow
    }

    fn pipeline(&mut self, pipeline: &Pipeline) -> Flow {
        let flow = self.testing(pipeline.negated, |tracer| match &pipeline.commands[..] {
            [] => tracer.outcome(true),
            [command] => tracer.command(command),
            [earlier @ .., last] => tracer.piped(earlier, last),
        });
        match &pipeline.commands[..] {
            _ if pipeline.negated => flow.negated(),
            [
                Command {
                    kind: Kind::Group(_) | Kind::If { .. } | Kind::Case { .. } | Kind::For(_) | Kind::While(_),
                    ..
                },
            ] => flow,
            [.., last] if flow.failed.is_some() && !self.tested => self.unhandled_failure(flow, last),
            _ => flow,
        }
    }

    /// Applies `set -e`, and remembers the state for any trap.
    fn unhandled_failure(&mut self, mut flow: Flow, command: &Command) -> Flow {
        let Some(failed) = flow.failed.clone() else { return flow };
        let (frame, errexit) = (self.shell_frame(), failed.option(Setting::Errexit));
        self.frames[frame].aborted |= errexit.possible();
        if failed.traps.iter().any(Option::is_some) {
            let current = replace(&mut self.state, failed);
            self.gather_in(frame, |frame| &mut frame.trapped);
            self.state = current;
        }
        // Were the tracer wrong that a command must fail, stopping here would miss all that follows.
        let is_false = matches!(&command.kind, Kind::Simple { words, .. } if words.first().and_then(|word| bare(word)) == Some("false"));
        if errexit == Truth::Yes && (flow.ok.is_some() || is_false) {
            flow.failed = None;
            self.last_jump = Some((self.collector.site.file.clone(), command.line));
        }
        flow
    }

    fn piped(&mut self, earlier: &[Command], last: &Command) -> Flow {
        let outer_input = self.state.inputs.get(&0).cloned();
        let mut all_ok = Truth::Yes;
        for command in earlier {
            let survived = self.state.option(Setting::Pipefail) != Truth::Yes;
            let (text, status) =
                self.surviving(survived, |tracer| tracer.captured(|tracer| tracer.command(command)));
            all_ok = all_ok.and(status.ok);
            Rc::make_mut(&mut self.shell().inputs).insert(0, Stream::of(text));
        }
        let pipefail = self.state.option(Setting::Pipefail);
        let in_this_shell = self.state.option(Setting::Lastpipe).possible();
        let mut flow =
            if in_this_shell { self.command(last) } else { self.subshell(|tracer| tracer.command(last)) };
        if pipefail.and(!all_ok).possible() {
            (flow.failed, flow.code) = (self.join_states(flow.failed, flow.ok.clone()), None);
            flow.ok.take_if(|_| pipefail.and(!all_ok) == Truth::Yes);
        }
        flow.changed(|shell| shell.set_input(0, outer_input.clone()))
    }

    /// Runs a subshell and returns what it prints.
    pub fn captured(&mut self, run: impl FnOnce(&mut Self) -> Flow) -> (Value, Status) {
        let outer = self.state.clone();
        self.shell().output = Some("".into());
        let flow = self.with_own_output(|tracer| tracer.subshell(run));
        let status = Status { ok: flow.truth(), code: flow.code };
        let printed = if self.resume(flow) { self.state.output.clone() } else { None };
        self.state = outer;
        (printed.unwrap_or_else(Value::unknown), status)
    }

    /// Adds to the standard output, if anything will read it.
    pub fn print(&mut self, text: &Value) {
        if let Some(so_far) = &self.state.output {
            let output = so_far.concat(text);
            self.spend(output.bytes() / 512);
            self.shell().output = Some(output);
        }
    }

    pub fn command(&mut self, command: &Command) -> Flow {
        self.collector.site.line = command.line;
        self.nested(|tracer| match &command.kind {
            Kind::Simple { assigns, words } => tracer.simple(assigns, words, command),
            _ => tracer.redirected(&command.redirects, |tracer| tracer.compound(command)),
        })
    }

    fn compound(&mut self, command: &Command) -> Flow {
        self.blamed.clear();
        match &command.kind {
            Kind::Simple { .. } => unreachable!("a simple command is expanded before it is redirected"),
            Kind::Group(list) => self.list(list),
            Kind::Subshell(list) => self.subshell(|tracer| tracer.list(list)),
            Kind::If { arms, otherwise } => self.branches(arms, otherwise),
            Kind::Case { subject, arms } => self.case(command.line, subject, arms),
            Kind::For(each) => self.for_loop(each),
            Kind::While(repeat) => self.while_loop(repeat),
            Kind::Test(condition) => self.double_brackets(condition),
            Kind::Arithmetic(expression) => {
                let number = self.arithmetic_word(expression);
                self.outcome(number.map(|number| number != 0))
            }
            Kind::Function { name, body } => {
                let body = Body {
                    command: body.clone(),
                    file: self.collector.site.file.clone(),
                    source: self.current_source(),
                };
                let exported = self.state.option(Setting::Allexport).possible()
                    || self.state.function(name).is_some_and(|old| old.exported);
                let function =
                    Function { bodies: [body].into(), sure: true, exported, process: self.state.process };
                self.shell().functions.set(name, Some(function));
                self.outcome(true)
            }
        }
    }
}

/// In `mkdir x && cd x && make`, the lines that follow count on the `cd`, so it and what prepares it are taken to
/// succeed. Returns how many of the `&&` that holds for.
fn links_to_last_cd(statement: &Statement) -> usize {
    const PREPARING: &str = "cd pushd mkdir rm tar unzip git curl wget cp mv chmod chown echo";
    let name = |pipeline: &'_ Pipeline| {
        let command = pipeline.commands.last().filter(|_| !pipeline.negated)?;
        let Kind::Simple { words, .. } = &command.kind else { return None };
        let name = words.iter().map(|word| bare(word)).find(|name| *name != Some("sudo"))??;
        // A `cd` whose complaint is thrown away is allowed to fail.
        PREPARING.split(' ').find(|listed| *listed == name && (name != "cd" || command.redirects.is_empty()))
    };
    if statement.rest.is_empty() || statement.rest.iter().any(|(joint, _)| *joint == AndOrOperator::Or) {
        return 0;
    }
    let pipelines = [&statement.first].into_iter().chain(statement.rest.iter().map(|(_, pipeline)| pipeline));
    let names: Vec<&str> = pipelines.map_while(name).collect();
    names.iter().rposition(|name| matches!(*name, "cd" | "pushd")).map_or(0, |at| at + 1)
}

//! Subshells and child processes: what goes in, the little that comes back, and the traps at their end.

use std::mem::replace;
use std::rc::Rc;

use super::Tracer;
use super::fields::Field;
use super::flow::{Boundary, Flow, Status};
use super::state::State;
use super::truth::Truth;
use super::value::Value;

impl Tracer<'_> {
    pub fn subshell(&mut self, run: impl FnOnce(&mut Self) -> Flow) -> Flow {
        self.apart(Boundary::Subshell, run)
    }

    /// Runs a child process, which sees only what is exported.
    pub fn in_process(&mut self, run: impl FnOnce(&mut Self) -> Flow) -> Flow {
        let tested = replace(&mut self.tested, false);
        // The child cannot tell that its failure is handled, but a file that it lacks may be no mistake.
        let flow = self.doubtful(tested, |tracer| {
            tracer.apart(Boundary::Process, |tracer| {
                tracer.shell().process += 1;
                run(tracer)
            })
        });
        self.tested = tested;
        if self.resume(flow) { self.outcome(Truth::Maybe) } else { Flow::default() }
    }

    fn apart(&mut self, boundary: Boundary, run: impl FnOnce(&mut Self) -> Flow) -> Flow {
        let (outer, line) = (self.state.clone(), self.collector.site.line);
        if outer.traps[0].is_some() {
            self.shell().traps[0] = None;
        }
        self.push_frame(boundary);
        let (survived, followed) = (!self.failure_is_fatal(), replace(&mut self.followed, false));
        let flow = self.surviving(survived, run);
        self.followed = followed;
        let (flow, frame) = self.pop_frame(flow);
        let mut status = Status { ok: flow.truth(), code: flow.code };
        if frame.aborted {
            status = Status { ok: status.ok.and(Truth::Maybe), code: None };
        }
        let mut end = self.join_states(flow.ok, flow.failed);
        self.collector.site.line = line;
        let sets_traps = |state: &State| state.traps[0].is_some() || state.traps[1] != outer.traps[1];
        let trapped = frame.trapped.state.filter(|state| frame.aborted || state.traps[1].is_some());
        if let Some(last) = self.join_states(end.clone(), trapped).filter(sets_traps) {
            self.fire_traps(last);
            (status, end) = (Status::UNKNOWN, Some(self.state.clone()));
        }
        self.state = outer;
        match end {
            Some(end) if end.output != self.state.output || end.inputs != self.state.inputs => {
                let shell = self.shell();
                (shell.output, shell.inputs) = (end.output.clone(), end.inputs.clone());
            }
            Some(_) => {}
            None if self.stopped() => return Flow::default(),
            None => self.print(&Value::unknown()),
        }
        self.with_status(status)
    }

    fn fire_traps(&mut self, mut state: State) {
        let [on_exit, on_others] = std::mem::take(&mut Rc::make_mut(&mut state).traps);
        self.state = state;
        for (code, doubtful) in [(on_others, true), (on_exit, false)] {
            let (Some(code), before) = (code, self.state.clone()) else { continue };
            self.status = Status::UNKNOWN;
            self.push_frame(Boundary::Subshell);
            let flow = self.doubtful(doubtful, |tracer| tracer.trap_code(&code));
            let (flow, _) = self.pop_frame(flow);
            let after = self.join_states(flow.ok, flow.failed);
            self.state = self.join_states(doubtful.then(|| before.clone()), after).unwrap_or(before);
        }
    }

    /// Turns the current process into a fresh shell.
    pub fn start_shell(&mut self, posix: bool, zero: Value, arguments: &[Field]) {
        let shell = self.shell();
        (shell.posix, shell.zero, shell.arguments) = (posix, zero, arguments.into());
        (shell.options, shell.traps, shell.folders) = Default::default();
        self.status = Status::OK;
        for name in ["IFS", "OPTIND", "PWD"] {
            if self.state.variables.get(name).is_some() {
                self.shell().variables.set(name, None);
            }
        }
        if !posix && self.state.variable("BASH_ENV").is_some() {
            let startup = self.value("BASH_ENV").or_empty();
            let flow = self.source(&[Field::new(startup)]);
            self.resume(flow);
        }
    }

    /// Forgets the environment, as `sudo` and `env -i` do.
    pub fn clear_environment(&mut self) {
        let root = self.state.variable("TMPL_SRC").map(|root| root.data.scalar());
        let shell = self.shell();
        (shell.floor, shell.open) = (shell.process, false);
        // Should sudo be set up to keep it, every path under it counts.
        if let Some(root) = root {
            self.export("TMPL_SRC", root.union(&Value::unset()));
        }
    }
}

//! Calls of functions and scripts. Each call is traced anew with its own arguments, until recursion sets in.

use std::collections::HashMap;
use std::mem::{replace, take};
use std::rc::Rc;
use std::sync::Arc;

use smol_str::SmolStr;

use super::Tracer;
use super::fields::{self, Field};
use super::flow::{Boundary, Flow};
use super::state::{Body, Shell, State};
use super::truth::Truth;
use super::value::{Merge, Value};
use super::variable::Variable;

use crate::input_collector::DECLARE;

const MAX_CALLS: usize = 64;
/// How often code may call itself with new arguments under an undecided condition.
const MAX_DOUBTFUL_REENTRIES: usize = 6;

pub struct Call {
    /// The address of the syntax tree, which tells one piece of code from another.
    code: usize,
    /// For `FUNCNAME` and `BASH_SOURCE`.
    pub name: SmolStr,
    pub source: Value,
    pub file: SmolStr,
    entry: State,
    uncertainty: usize,
    /// It was entered in a state that stands for all deeper calls.
    summary: bool,
}

/// The last call of each piece of code: the state before, whether it was tested, and what came of it.
pub type Recent = HashMap<usize, (State, bool, Flow)>;

/// What a call is of.
pub struct Callee<'c> {
    pub code: usize,
    pub name: &'c str,
    pub file: &'c str,
    pub source: Value,
    pub verb: &'static str,
    pub object: &'c str,
}

impl Tracer<'_> {
    pub fn current_source(&self) -> Value {
        self.calls.last().map_or_else(|| "".into(), |call| call.source.clone())
    }

    pub fn call_function(&mut self, name: &str, body: &Body, arguments: &[Field]) -> Flow {
        let outer = replace(&mut self.shell().arguments, arguments.into());
        let code = Arc::as_ptr(&body.command).addr();
        let callee =
            Callee { code, name, file: &body.file, source: body.source.clone(), verb: "calls", object: name };
        let flow = self.call(callee, |tracer| {
            tracer.push_frame(Boundary::Function);
            let scope = tracer.scope();
            let flow = tracer.command(&body.command);
            // A `RETURN` trap sees the locals.
            if tracer.state.traps[1].is_some() {
                tracer.gather_in(tracer.shell_frame(), |frame| &mut frame.trapped);
            }
            let (flow, frame) = tracer.pop_frame(flow);
            if frame.locals.is_empty() {
                return flow;
            }
            flow.changed(|shell| frame.locals.iter().for_each(|name| shell.end_local(name, scope)))
        });
        flow.changed(|shell| shell.arguments = outer.clone())
    }

    /// How many functions deep the current process is.
    pub fn scope(&self) -> u32 {
        let own = self.frames.iter().rev().take_while(|frame| frame.boundary != Boundary::Process);
        own.filter(|frame| frame.boundary == Boundary::Function).count() as u32
    }

    /// Runs `body` as a call, with the arguments already in place.
    pub fn call(&mut self, callee: Callee, body: impl FnOnce(&mut Self) -> Flow) -> Flow {
        let Callee { code, name, file, source, verb, object } = callee;
        let Some(summary) = self.admit(code) else {
            self.print(&Value::unknown());
            return self.outcome(Truth::Maybe);
        };
        let remembers = self.hurried() && !self.collector.is_quiet();
        if remembers
            && let Some((before, tested, flow)) = self.recent.get(&code)
            && *before == self.state
            && *tested == self.tested
        {
            return flow.clone();
        }
        let (entry, uncertainty) = (self.state.clone(), self.uncertainty());
        self.calls.push(Call {
            code,
            name: name.into(),
            source,
            file: file.into(),
            entry,
            uncertainty,
            summary,
        });
        let (site, declared) = (self.collector.enter(file, verb, object), take(&mut self.declared));
        // A directive on a call answers for what the function does with its arguments.
        if verb == "calls" {
            (self.collector.site.settled, self.declared) = (site.settled, declared.clone());
        }
        let flow = self.doubtful(summary, body);
        (self.collector.site, self.declared) = (site, declared);
        if let Some(call) = self.calls.pop().filter(|_| remembers) {
            self.recent.insert(code, (call.entry, self.tested, flow.clone()));
        }
        flow
    }

    /// Whether to go in, and if so whether the state was widened to stand for all deeper calls.
    fn admit(&mut self, code: usize) -> Option<bool> {
        let earlier: Vec<&Call> = self.calls.iter().filter(|call| call.code == code).collect();
        let depth = self.calls.len();
        let Some(&last) = earlier.last() else {
            if depth > MAX_CALLS {
                let because = format!("calls and `source` go deeper than the limit of {MAX_CALLS}");
                self.collector.take_everything(&because, DECLARE);
                return None;
            }
            return Some(false);
        };
        if last.summary {
            return None;
        }
        let repeats = earlier.iter().any(|call| call.entry.arguments == self.state.arguments);
        let doubtful =
            self.uncertainty() > last.uncertainty && (repeats || earlier.len() >= MAX_DOUBTFUL_REENTRIES);
        let stuck = last.entry == self.state;
        // Room is left for what the summary itself calls.
        let too_deep = depth >= MAX_CALLS - 8;
        if !(doubtful || stuck || too_deep || self.hurried() || self.runaways.contains(&code)) {
            return Some(false);
        }
        let before = last.entry.clone();
        if too_deep {
            self.runaways.insert(code);
        }
        self.widen_since(&before, if doubtful && repeats { Merge::Widen } else { Merge::Blur });
        Some(true)
    }

    /// Makes unknown whatever has changed since an outer call of the same code began.
    fn widen_since(&mut self, before: &Shell, merge: Merge) {
        let now = self.state.clone();
        let (merged, work) = before.merge(&now, None, merge);
        self.spend(work);
        let arguments = fields::merge(&merged.arguments, &now.arguments, Merge::Join).into();
        self.state =
            Rc::new(Shell { arguments, inputs: now.inputs.clone(), output: now.output.clone(), ..merged });
    }
}

impl Shell {
    fn end_local(&mut self, name: &str, scope: u32) {
        while let Some(local) =
            self.variables.get(name).filter(|v| v.scope >= scope && v.process == self.process)
        {
            let mut outer = local.hidden.as_deref().cloned();
            if local.leaks {
                let outer = outer.get_or_insert_with(|| Variable::unset(local.process));
                outer.data = outer.data.merge(&local.data, Merge::Join);
            }
            self.variables.set(name, outer);
        }
    }
}

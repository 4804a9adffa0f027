//! How control leaves a command: by success, by failure, or by a jump to some enclosing frame.

use std::rc::Rc;

use smol_str::SmolStr;

use super::Tracer;
use super::state::{Shell, State};
use super::truth::Truth;
use super::value::{Merge, Value};

/// The states in which a command may succeed and fail. With neither, control never gets past it.
#[derive(Clone, Default)]
pub struct Flow {
    pub ok: Option<State>,
    pub failed: Option<State>,
    /// The status of the failure, if it is known.
    pub code: Option<u8>,
}

impl Flow {
    pub fn truth(&self) -> Truth {
        match (&self.ok, &self.failed) {
            (Some(_), None) => Truth::Yes,
            (None, Some(_)) => Truth::No,
            _ => Truth::Maybe,
        }
    }

    pub fn negated(self) -> Self {
        Self { ok: self.failed, failed: self.ok, code: Some(1) }
    }

    pub fn only_ok(&self) -> Self {
        Self { ok: self.ok.clone(), ..Self::default() }
    }

    pub fn only_failed(&self) -> Self {
        Self { ok: None, ..self.clone() }
    }

    /// Changes both states, which stay shared if they were.
    pub fn changed(mut self, change: impl Fn(&mut Shell)) -> Self {
        let shared = matches!((&self.ok, &self.failed), (Some(a), Some(b)) if Rc::ptr_eq(a, b));
        self.failed.take_if(|_| shared);
        self.ok.iter_mut().chain(&mut self.failed).for_each(|state| change(Rc::make_mut(state)));
        if shared {
            self.failed = self.ok.clone();
        }
        self
    }
}

/// `$?`
#[derive(Clone, Copy)]
pub struct Status {
    pub ok: Truth,
    pub code: Option<u8>,
}

impl Status {
    pub const OK: Self = Self { ok: Truth::Yes, code: None };
    pub const UNKNOWN: Self = Self { ok: Truth::Maybe, code: None };

    pub fn value(self) -> Value {
        match (self.ok, self.code) {
            (Truth::Yes, _) => "0".into(),
            (Truth::No, Some(code)) => code.to_string().into(),
            _ => Value::unknown(),
        }
    }
}

/// States that arrive one by one. Each is merged only where it differs from the one before.
#[derive(Default)]
pub struct Gathered {
    pub state: Option<State>,
    last: Option<State>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Boundary {
    Process,
    Subshell,
    Function,
    Source,
    Loop,
}

/// Something that can be jumped out of, and the jumps so far.
pub struct Frame {
    pub boundary: Boundary,
    region: usize,
    /// By `exit`, `return` or `break`.
    pub left_ok: Gathered,
    pub left_failed: Gathered,
    pub code: Option<u8>,
    pub continued: Gathered,
    /// The states in which a command failed while a trap was set.
    pub trapped: Gathered,
    /// `set -e` may have ended it.
    pub aborted: bool,
    /// How many jumps have come here.
    pub jumps: usize,
    pub locals: Vec<SmolStr>,
    /// How many redirections were in force outside it.
    pub redirections: usize,
}

impl Frame {
    /// Whether a build that succeeds may have jumped past the current command.
    fn is_bypassed(&self) -> bool {
        let by_failure = !self.is_shell() && self.left_failed.state.is_some();
        by_failure || self.left_ok.state.is_some() || self.continued.state.is_some()
    }

    pub fn is_shell(&self) -> bool {
        matches!(self.boundary, Boundary::Process | Boundary::Subshell)
    }
}

impl Tracer<'_> {
    /// Goes on in the current state, with success or failure.
    pub fn outcome(&self, ok: impl Into<Truth>) -> Flow {
        let ok = ok.into();
        self.with_status(Status { ok, code: (ok == Truth::No).then_some(1) })
    }

    pub fn with_status(&self, Status { ok, code }: Status) -> Flow {
        let state = |possible: bool| possible.then(|| self.state.clone());
        Flow { ok: state(ok.possible()), failed: state((!ok).possible()), code }
    }

    /// Makes the end of `flow` the current state. False if it has none.
    pub fn resume(&mut self, flow: Flow) -> bool {
        let status = Status { ok: flow.truth(), code: flow.code };
        let Some(state) = self.join_states(flow.ok, flow.failed) else { return false };
        (self.state, self.status) = (state, status);
        true
    }

    pub fn merge_states(
        &mut self,
        old: &State,
        new: &State,
        absorbed: Option<&Shell>,
        merge: Merge,
    ) -> State {
        if Rc::ptr_eq(old, new) {
            return old.clone();
        }
        let (merged, work) = old.merge(new, absorbed, merge);
        self.spend(work);
        if merged == **old { old.clone() } else { Rc::new(merged) }
    }

    pub fn join_states(&mut self, a: Option<State>, b: Option<State>) -> Option<State> {
        match (a, b) {
            (Some(a), Some(b)) => Some(self.merge_states(&a, &b, None, Merge::Join)),
            (a, b) => a.or(b),
        }
    }

    pub fn join(&mut self, a: Flow, b: Flow) -> Flow {
        let codes = [&a, &b].map(|flow| flow.failed.as_ref().map(|_| flow.code));
        let code = codes.into_iter().flatten().reduce(|a, b| a.filter(|_| a == b)).flatten();
        let shared = |flow: &Flow| flow.ok.as_ref().map(Rc::as_ptr) == flow.failed.as_ref().map(Rc::as_ptr);
        let both_shared = shared(&a) && shared(&b);
        let ok = self.join_states(a.ok, b.ok);
        Flow { failed: if both_shared { ok.clone() } else { self.join_states(a.failed, b.failed) }, ok, code }
    }

    pub fn gather(&mut self, mut into: Gathered, state: Option<State>) -> Gathered {
        let Some(state) = state else { return into };
        into.state = Some(match &into.state {
            Some(so_far) => self.merge_states(so_far, &state, into.last.as_deref(), Merge::Join),
            None => state.clone(),
        });
        into.last = Some(state);
        into
    }

    pub fn doubtful<T>(&mut self, doubtful: bool, run: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.doubts.len();
        self.regions += 1;
        self.doubts.extend(doubtful.then_some(self.regions));
        let result = run(self);
        self.doubts.truncate(outer);
        result
    }

    /// Runs each option from the current state, and joins what comes of them.
    pub fn each_of<T>(&mut self, options: Vec<T>, mut run: impl FnMut(&mut Self, T) -> Flow) -> Flow {
        let mut options = match <[T; 1]>::try_from(options) {
            Ok([only]) => return run(self, only),
            Err(options) => options.into_iter(),
        };
        let (start, status) = (self.state.clone(), self.status);
        let (mut ok, mut failed) = Default::default();
        while let Some(option) = options.next().filter(|_| !self.stopped()) {
            (self.state, self.status) = (start.clone(), status);
            let flow = self.doubtful(true, |tracer| run(tracer, option));
            (ok, failed) = (self.gather(ok, flow.ok), self.gather(failed, flow.failed));
        }
        Flow { ok: ok.state, failed: failed.state, code: None }
    }

    /// How far from sure it is that a build which succeeds gets here.
    pub fn uncertainty(&self) -> usize {
        self.doubts.len() + self.frames.iter().filter(|frame| frame.is_bypassed()).count()
    }

    /// The branch or frame in whose remainder the current command has surely run, or 0 for everywhere.
    pub fn region(&self) -> usize {
        let bypassed = self.frames.iter().filter(|frame| frame.is_bypassed()).map(|frame| frame.region);
        bypassed.chain(self.doubts.last().copied()).max().unwrap_or(0)
    }

    pub fn is_within(&self, region: usize) -> bool {
        // A loop's next turn may follow one that was cut short.
        let is_open = |frame: &Frame| frame.region == region && frame.boundary != Boundary::Loop;
        region == 0 || self.doubts.contains(&region) || self.frames.iter().any(is_open)
    }

    pub fn push_frame(&mut self, boundary: Boundary) {
        self.regions += 1;
        self.frames.push(Frame {
            boundary,
            region: self.regions,
            left_ok: Gathered::default(),
            left_failed: Gathered::default(),
            code: None,
            continued: Gathered::default(),
            trapped: Gathered::default(),
            aborted: false,
            jumps: 0,
            locals: Vec::new(),
            redirections: self.redirections.len(),
        });
    }

    /// Ends the innermost frame, and joins the jumps out of it to `flow`.
    pub fn pop_frame(&mut self, flow: Flow) -> (Flow, Frame) {
        let mut frame = self.frames.pop().expect("frames are pushed and popped in pairs");
        let jumped =
            Flow { ok: frame.left_ok.state.take(), failed: frame.left_failed.state.take(), code: frame.code };
        (self.join(flow, jumped), frame)
    }

    /// The innermost frame that `exit` would end.
    pub fn shell_frame(&self) -> usize {
        self.frames.iter().rposition(Frame::is_shell).unwrap_or(0)
    }

    /// Jumps to the end of a frame with `status`, or without one to the next turn of a loop.
    pub fn jump(&mut self, frame: usize, status: Option<Status>) -> Flow {
        self.undo_redirections_for_jump(self.frames[frame].redirections);
        self.last_jump = Some((self.collector.site.file.clone(), self.collector.site.line));
        self.frames[frame].jumps += 1;
        let Some(status) = status else {
            self.gather_in(frame, |frame| &mut frame.continued);
            return Flow::default();
        };
        if status.ok.possible() {
            self.gather_in(frame, |frame| &mut frame.left_ok);
        }
        if (!status.ok).possible() {
            let target = &mut self.frames[frame];
            target.code =
                status.code.filter(|_| target.left_failed.state.is_none() || target.code == status.code);
            self.gather_in(frame, |frame| &mut frame.left_failed);
        }
        Flow::default()
    }

    pub fn gather_in(&mut self, frame: usize, slot: fn(&mut Frame) -> &mut Gathered) {
        let so_far = std::mem::take(slot(&mut self.frames[frame]));
        // Only a trap could see the variables of a shell that has ended, and merging them is most of the work.
        let is_over = self.frames[frame].is_shell() && self.state.traps.iter().all(Option::is_none);
        let state = match so_far.state.as_ref().filter(|_| is_over) {
            Some(earlier) => {
                let (variables, functions) = (earlier.variables.clone(), earlier.functions.clone());
                Rc::new(Shell { variables, functions, ..(*self.state).clone() })
            }
            None => self.state.clone(),
        };
        *slot(&mut self.frames[frame]) = self.gather(so_far, Some(state));
    }
}

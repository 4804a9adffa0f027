//! Loops. Known turns are taken one by one. An unknown number of them is taken until nothing new comes of it.

use std::mem::take;
use std::rc::Rc;

use super::Tracer;
use super::fields::{self, Count, Field};
use super::flow::{Boundary, Flow, Gathered};
use super::state::{State, Stream};
use super::truth::Truth;
use super::value::{Merge, Value};
use crate::syntax::{For, Statement, While};

/// How many turns that use up no input are taken one by one: in all, and of those that a jump may have made the last.
const MAX_TURNS: usize = 2000;
const MAX_DOUBTFUL_TURNS: usize = 12;

impl Tracer<'_> {
    pub fn for_loop(&mut self, each: &For) -> Flow {
        let mut words = match &each.words {
            Some(words) => self.fields_that_count(words),
            None => self.state.arguments.to_vec(),
        };
        if each.menu {
            words = vec![Field::many(fields::any(&words).union(&"".into()))];
            self.set("REPLY", Value::unknown());
        }
        self.push_frame(Boundary::Loop);
        let mut flow = self.outcome(true);
        let mut words = words.into_iter();
        while let Some(mut word) = words.next() {
            if self.hurried() && words.len() > 1 {
                let rest: Vec<Field> = std::iter::once(word).chain(words.by_ref()).collect();
                word = Field::many(fields::any(&rest));
            }
            let skipped = if word.count == Count::One { Flow::default() } else { flow.clone() };
            if !self.resume(take(&mut flow)) {
                break;
            }
            let turn = |tracer: &mut Self| {
                tracer.set(&each.name, word.value.clone());
                tracer.turn(&each.body)
            };
            let taken = match word.count {
                Count::Many => self.until_stable(turn),
                count => self.doubtful(count != Count::One, turn),
            };
            flow = self.join(skipped, taken);
        }
        self.pop_frame(flow).0
    }

    pub fn while_loop(&mut self, repeat: &While) -> Flow {
        self.push_frame(Boundary::Loop);
        let (mut ended, mut last_turn, line) = (Gathered::default(), Truth::Yes, self.collector.site.line);
        // Returns whether the condition was decided, too.
        let mut turn = |tracer: &mut Self| {
            let test = tracer.testing(true, |tracer| tracer.turn(&repeat.condition));
            let test = if repeat.until { test.negated() } else { test };
            let decided = test.truth() != Truth::Maybe;
            ended = tracer.gather(take(&mut ended), test.failed);
            if !tracer.resume(Flow { ok: test.ok, ..Flow::default() }) {
                tracer.ruled_out(line, |tracer| tracer.list(&repeat.body));
                return (Flow::default(), decided);
            }
            let flow = tracer.doubtful(!decided, |tracer| tracer.turn(&repeat.body));
            last_turn = last_turn.join(flow.truth());
            (if tracer.resume(flow) { tracer.list(&repeat.step) } else { Flow::default() }, decided)
        };
        let (mut turns, mut doubtful_turns) = (0, 0);
        loop {
            let before = (self.state.clone(), self.guest.version, self.jumps());
            let (flow, decided) = turn(self);
            if !self.resume(flow) || (self.state == before.0 && self.guest.version == before.1) {
                break;
            }
            if !self.has_read_since(&before.0) {
                turns += 1;
                doubtful_turns += usize::from(self.jumps() > before.2);
            }
            if !decided || turns >= MAX_TURNS || doubtful_turns >= MAX_DOUBTFUL_TURNS || self.hurried() {
                self.until_stable(|tracer| turn(tracer).0);
                break;
            }
        }
        let failed = ended.state.clone().filter(|_| last_turn != Truth::Yes);
        self.pop_frame(Flow { ok: ended.state, failed, code: None }).0
    }

    fn jumps(&self) -> usize {
        self.frames.iter().map(|frame| frame.jumps).sum()
    }

    /// A loop that uses up known input or arguments will end by itself.
    fn has_read_since(&self, before: &State) -> bool {
        let consumed = |state: &State| -> usize {
            state
                .inputs
                .values()
                .map(|stream| if let Stream::Text { consumed, .. } = stream { *consumed } else { 0 })
                .sum()
        };
        consumed(&self.state) > consumed(before) || self.state.arguments.len() < before.arguments.len()
    }

    fn turn(&mut self, body: &[Statement]) -> Flow {
        let flow = self.list(body);
        let continued = self.frames.last_mut().and_then(|frame| take(&mut frame.continued).state);
        self.join(flow, Flow { ok: continued, ..Flow::default() })
    }

    /// Any number of turns, none included.
    pub fn until_stable(&mut self, mut turn: impl FnMut(&mut Self) -> Flow) -> Flow {
        let mut head = self.state.clone();
        for round in if self.hurried() { 2 } else { 0 }..12 {
            let version = self.guest.version;
            let flow = self.doubtful(true, &mut turn);
            if !self.resume(flow) {
                break;
            }
            let merge = match round {
                0..2 => Merge::Join,
                2..6 => Merge::Widen,
                _ => Merge::Blur,
            };
            let next = self.merge_states(&head, &self.state.clone(), None, merge);
            if Rc::ptr_eq(&next, &head) && (self.guest.version == version || round > 1) {
                break;
            }
            (self.state, head) = (next.clone(), next);
        }
        self.state = head;
        self.outcome(Truth::Maybe)
    }
}

//! What the tracer says beside its answer. Each cause is said once, at the first line that has it.

use std::collections::HashSet;

use tmpl_base::error::{Error, Place};

use crate::Warning;
use crate::input_collector::InputCollector;
use crate::tree::ProjectPath;

#[derive(Default)]
pub struct Causes {
    warnings: Vec<Warning>,
    said: HashSet<String>,
    /// A line in a loop or a function meets one cause under many names. The hint tells causes apart.
    lines: HashSet<(Place, String)>,
}

impl Causes {
    pub fn into_warnings(self) -> Vec<Warning> {
        self.warnings
    }
}

impl InputCollector<'_> {
    pub fn warn(&mut self, message: String, hint: &str) {
        let place = self.site.place();
        if self.is_first(&message) && self.causes.lines.insert((place.clone(), hint.into())) {
            self.causes.warnings.push(Warning { place, message, hint: hint.into() });
        }
    }

    /// Says that something cannot be known, unless a directive has answered for it.
    pub fn unsure(&mut self, message: String, hint: &str) {
        match (self.site.settled, self.request.strict) {
            (true, _) => {}
            (false, true) => self.fail(Error::usage(message).hint(hint)),
            // The line that took the whole project has been named, and no other can add to that.
            (false, false) if self.has_whole(&ProjectPath::root()) => {}
            (false, false) => self.warn(message, hint),
        }
    }

    /// Whether `cause` is met for the first time in code that counts.
    pub fn is_first(&mut self, cause: &str) -> bool {
        !self.is_quiet() && self.causes.said.insert(cause.into())
    }
}

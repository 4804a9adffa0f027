//! Gives an input that a lock brings its reason, as the tracer gives one to each of its own.

use tmpl_base::error::Place;

use crate::tree::{ProjectPath, Role};
use crate::{Chain, Input, Trace, Widened};

/// The line of a lock that makes a path an input.
pub struct LockLine {
    pub place: Place,
    pub verb: &'static str,
    pub object: ProjectPath,
    /// Why all that is below `object` is taken, if it is.
    pub widens: Option<&'static str>,
}

impl Trace {
    pub fn add_learned(&mut self, path: &ProjectPath, role: Role, line: &LockLine) {
        let LockLine { place, verb, object, widens } = line;
        let chain = Chain::default().then(place.clone(), verb, object.as_str());
        let widened = widens.filter(|_| path != object).map(|because| Widened {
            place: place.clone(),
            pattern: object.child("**").to_string(),
            because: because.into(),
        });
        self.inputs.insert(path.clone(), Input { role, chain, widened });
    }
}

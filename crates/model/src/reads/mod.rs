//! What a step or check really reads, as opposed to what the tracer predicts.
//!
//! A watch in the machine pauses each call that touches the project, and asks an [`Observer`]. That supplies what the
//! job was not given, and keeps a [`ReadSet`]. The layer carries the whole set, which tells whether the step must run
//! again. The [`TemplateLock`] gets the part that the tracer would not notice, so that fingerprints cover it.

mod lessons;
mod observer;
mod protocol;
mod read_set;
mod template_lock;
mod unrecorded;
mod view;

pub use lessons::lessons;
pub use observer::Observer;
pub use protocol::{Access, Answer, Placeholder, Program, Question};
pub use read_set::ReadSet;
pub use template_lock::{Fact, Facts, JobKind, Lesson, TemplateLock};
pub use unrecorded::Unrecorded;
pub use view::View;

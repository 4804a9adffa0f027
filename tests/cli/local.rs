//! The conformance suite on `local`, for root (where the tests run as root) and for an ordinary user.

use crate::conformance::Subject;
use crate::support::{Project, leftovers};

pub fn subject(project: Project) -> Subject {
    let leftovers = |project: &Project| {
        leftovers::machines(project).iter().map(|path| path.display().to_string()).collect()
    };
    Subject { project, every_step: true, lacks: &[], leftovers: Box::new(leftovers), _fixtures: Box::new(()) }
}

mod caller {
    fn subject() -> super::Subject {
        super::subject(super::Project::new())
    }

    crate::conformance!(subject);
}

mod ordinary_user {
    fn subject() -> super::Subject {
        super::subject(super::Project::new().for_ordinary_user())
    }

    crate::conformance!(subject);
}

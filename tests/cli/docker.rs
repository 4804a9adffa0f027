//! The conformance suite on the machine's Docker Engine, and what only Docker has.

use std::rc::Rc;

use crate::conformance::Subject;
use crate::support::Project;
use crate::support::docker::Daemon;

pub fn subject_on(daemon: &Rc<Daemon>) -> Subject {
    let mut project = Project::new();
    let (tenant, daemon) = (daemon.host(&mut project), daemon.clone());
    Subject {
        project,
        every_step: true,
        isolates_network: true,
        leftovers: Box::new(move |project| daemon.inventory(&project.name())),
        _fixtures: Box::new(tenant),
    }
}

mod conformance {
    fn subject() -> super::Subject {
        super::subject_on(&super::Daemon::of_machine())
    }

    crate::conformance!(subject);
}

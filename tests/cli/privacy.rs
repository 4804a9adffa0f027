//! Secrets, caches and keys stay where they were put.

mod caches;
pub mod exports;
mod outputs;
mod secrets;

use std::any::Any;

use crate::support::Project;
use crate::support::boat::Boat;
use crate::support::docker::Daemon;

const TOKEN: &str = "tok/9f3a+Zq\"7 &x";
/// A part of it that no escape changes.
const TRACE: &str = "9f3a";

/// A project on one backend, with `TOKEN` set, and what must live as long as it does.
pub fn on(backend: &str) -> (Project, Box<dyn Any>) {
    let (mut project, fixture): (_, Box<dyn Any>) = match backend {
        "local" => (Project::new(), Box::new(())),
        "ordinary_user" => (Project::new().for_ordinary_user(), Box::new(())),
        "qemu" => (crate::qemu::tiny::project(), Box::new(())),
        "docker" => {
            let mut project = Project::new();
            let tenant = Daemon::of_machine().host(&mut project);
            (project, Box::new(tenant))
        }
        "boat" => {
            let boat = Boat::start(serde_json::json!({}));
            (boat.project(""), Box::new(boat))
        }
        other => panic!("no backend {other}"),
    };
    project.set_env("TOKEN", TOKEN);
    (project, fixture)
}

/// Declares a test of a story for each of these backends.
macro_rules! on_each {
    ($story:ident: $($backend:ident)*) => {
        mod $story {
            $(#[test]
            fn $backend() {
                let (mut project, _fixture) = crate::privacy::on(stringify!($backend));
                super::$story(&mut project);
            })*
        }
    };
}
pub(crate) use on_each;

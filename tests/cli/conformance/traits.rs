//! The suite at the level of the traits, which the backend in memory passes too.

use std::path::Path;
use std::process::Command;

use super::Subject;
use crate::support::Output;
use crate::support::registry::Registry;

pub fn the_traits_keep_their_contract(project: &mut Subject) {
    project.app("");
    project.tmpl("build app").ok();
    let backend = project.tmpl("resolve app --json").ok().json()["backend"].clone();
    let registry = Registry::start();
    let suite = Path::new(env!("CARGO_BIN_EXE_tmpl")).with_file_name("examples/trait-conformance");
    assert!(suite.exists(), "`scripts/test` builds {}", suite.display());
    // Where an ordinary user can run it.
    let copy = project.beside("trait-conformance");
    assert!(Command::new("cp").arg(suite).arg(&copy).status().unwrap().success());
    let mut command = project.program(copy);
    command.args([backend.as_str().unwrap(), "app", &format!("{}/team", registry.host)]);
    Output::from(command.output().unwrap()).ok();
}

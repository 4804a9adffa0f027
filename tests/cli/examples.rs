//! Runs each of `examples/` as its reader would, on real Debian.

use std::path::Path;
use std::process::Command;

use crate::support::docker::Daemon;
use crate::support::{Checked, Output, Project};

fn copy_of(example: &str) -> Project {
    let project = Project::empty();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(example).join(".");
    assert!(Command::new("cp").arg("-R").arg(source).arg(&project.folder).status().unwrap().success());
    project
}

fn story(project: &Project) -> Checked {
    Output::from(project.program(project.path("try.sh")).output().unwrap()).ok()
}

#[test]
fn the_monorepos_toolchain_depends_on_the_lock_alone() {
    let project = copy_of("monorepo");
    story(&project).says("ops/warm.sh\nservices/api/requirements.lock\nxn--bcher-kva.example\n");
    project.write("services/api/app.py", "");
    project.tmpl("-C ops/tmpl status --check").ok();
    project.write("services/web/requirements.lock", "");
    project.tmpl("-C ops/tmpl why toolchain").ok().says("added: services/web/requirements.lock");
}

#[test]
fn a_cache_lasts_between_runs_and_seeds_a_branch() {
    let told = story(&copy_of("cache")).stdout;
    assert_eq!(told, "main: cache_miss\nmain: direct_cache_hit\ntopic: direct_cache_hit\n");
}

#[test]
fn a_check_uses_a_database_beside_its_fork() {
    let mut project = copy_of("database");
    for file in ["tmpl.toml", "compose.yaml"] {
        project.replace(file, "example-database", &project.name());
    }
    let tenant = Daemon::of_machine().host(&mut project);
    assert!(story(&project).says("✓ worker: check stores a job").stdout.ends_with("\n1\n1\n"));
    assert_eq!(tenant.daemon.inventory(&project.name()), [""; 0]);
}

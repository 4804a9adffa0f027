//! Whose a project's name is, and whose a repository in a registry.

use std::fs;

use serde_json::json;

use super::{build, named, on_every_team, version};
use crate::support::git::git;
use crate::support::registry::Registry;
use crate::support::{ARCH, Project, busybox};

#[test]
fn init_gives_folders_of_one_name_projects_of_their_own() {
    let first = Project::empty();
    let mut second = Project::empty();
    second.home.clone_from(&first.home);
    for (project, value) in [(&first, "first"), (&second, "second")] {
        project.write("setup.sh", "");
        project.tmpl("init --from setup.sh").ok();
        project.write("images/busybox.toml", "rootfs = 'images/busybox.tar'");
        project.write("images/busybox.tar", &*busybox::ROOTFS);
        build(project, value, "");
    }
    let fork = first.tmpl("fork app --cache /opt/cache").ok().stdout.trim().to_owned();
    first.tmpl(&format!("exec {fork} -- touch /opt/cache/first")).ok();
    assert_eq!(second.tmpl("run app --cache /opt/cache -- ls /opt/cache").ok().stdout, "");
    second.tmpl("rm --all").ok();
    second.tmpl("gc --keep 1").ok();
    assert_eq!(first.in_fork("cat /opt/value"), "first\n");
    first.tmpl(&format!("rm {fork}")).ok();
}

/// The same files as the first commit of another repository.
fn unrelated(project: &Project) -> Project {
    let other = project.on_another_runner();
    fs::remove_dir_all(other.path(".git")).unwrap();
    version(&other, "stranger");
    other.commit();
    other
}

#[test]
fn a_name_that_an_unrelated_repository_has_in_this_home_is_refused() {
    let project = Project::new();
    project.commit();
    let published = build(&project, "one", "");
    let mut other = unrelated(&project);
    other.home.clone_from(&project.home);
    for words in
        ["build", "gc --max-size 0", "rm --all", "run app --cache /opt/cache -- true", "rollback app"]
    {
        other.tmpl(words).exits(2).says(project.folder.to_str().unwrap()).says("set another `project`");
    }
    other.write("tmpl.toml", "project = 'another'");
    other.tmpl("build").ok();
    assert_eq!(named(&project), published);

    // A clone, a worktree and a rewritten history are all the same project.
    project.commit();
    let mut clone = Project::empty();
    clone.home.clone_from(&project.home);
    git(&clone.folder, &format!("clone --quiet {} .", project.folder.display()));
    clone.tmpl("build").ok().says("nothing to do");
    git(&project.folder, "worktree add --quiet ../worktree");
    project.tmpl("-C ../worktree build").ok().says("nothing to do");
    fs::remove_dir_all(project.path(".git")).unwrap();
    project.commit();
    project.tmpl("build").ok().says("nothing to do");
}

#[test]
fn a_name_that_is_only_the_folders_is_not_shared_by_chance() {
    let project = Project::new();
    project.write("tmpl.toml", "");
    build(&project, "one", "");
    let mut other = project.on_another_runner();
    other.home.clone_from(&project.home);
    other.tmpl("build").exits(2).says("the project name `project` belongs to");

    // It may move, though.
    fs::remove_dir_all(&project.folder).unwrap();
    other.tmpl("build").ok().says("nothing to do");
}

fn an_unrelated_repository_cannot_take_a_shared_name(project: &Project) {
    project.commit();
    let (first, second) = (build(project, "one", ""), build(project, "two", ""));
    let other = unrelated(project);
    for words in ["build", "rollback app", "run app -- true", "run app --build -- true"] {
        other.tmpl(words).exits(2).says("an unrelated repository");
    }
    let fork = project.tmpl("fork app").ok().stdout.trim().to_owned();
    // These refuse where the backend itself is shared.
    other.tmpl("gc --keep 1").exits_with_one_of(&[0, 2]);
    other.tmpl("rm --all").exits_with_one_of(&[0, 2]);
    project.tmpl(&format!("rm {fork}")).ok();
    assert_eq!(named(project), second);
    project.tmpl("rollback app").ok().says(&first);
}
on_every_team!(an_unrelated_repository_cannot_take_a_shared_name);

#[test]
fn somebody_elses_latest_is_never_replaced() {
    let (project, registry) = (Project::new(), Registry::start());
    version(&project, "one");
    project.tmpl("build").ok();
    registry.share(&project);
    let theirs = registry.put_image("team/app", "latest", ARCH, &[], &[&busybox::layer(&["theirs"])]);
    let refused = |why: &str| {
        let before = registry.tagged("team/app", "latest");
        registry.requests();
        for words in ["build", "build --no-publish", "push"] {
            project.tmpl(words).exits(2).says("team/app:latest").says(why);
        }
        assert_eq!(project.tmpl("build --force").exits(2).steps_run(), [""; 0]);
        assert_eq!(registry.writes(), [""; 0]);
        assert_eq!(registry.tagged("team/app", "latest"), before);
    };
    refused("was not made by tmpl");
    registry.put_manifest("team/app", "latest", "index", json!({ "manifests": [theirs] }));
    refused("was not made by tmpl");

    // Another project's, which has published for another backend or architecture.
    let other_project = Project::new();
    other_project.write(
        "tmpl.toml",
        format!("registry = '{}/team'\n{}", registry.host, other_project.read("tmpl.toml")),
    );
    registry.untag("team/app", "latest");
    build(&other_project, "two", "");
    registry.untag("team/app", &format!("local-{ARCH}"));
    refused("belongs to the project");
}

//! What tmpl writes in a project is no input of its own builds.

use crate::support::Project;
use crate::support::busybox::ROOTFS;
use crate::support::docker::Daemon;
use crate::support::registry::Registry;
use crate::support::{ARCH, Checked};

/// Builds, writes the lists, and finds the build current after each.
#[track_caller]
fn assert_settles(project: &Project) -> Checked {
    project.tmpl("build app").ok();
    assert_eq!(project.status("app")["state"], "current");
    project.tmpl("inputs --write").ok();
    project.tmpl("inputs --check").ok();
    project.tmpl("build app").ok().says("nothing to do");
    project.tmpl("inputs app").ok()
}

fn at_home_inside(mut project: Project) -> Project {
    project.home = project.path(".cache/deep/tmpl");
    project
}

#[test]
fn a_copy_of_the_whole_project_leaves_out_locks_lists_and_the_home() {
    let registry = Registry::start();
    registry.put_image("base", "1", ARCH, &[], &[&ROOTFS]);
    let steps = "step = [{ copy = { from = '.', to = '/opt/all' } }, { run = 'ls $TMPL_SRC/*/* >/opt/ls' }]";
    for in_git in [false, true] {
        let project = at_home_inside(Project::with_app(steps));
        project.write("images/busybox.toml", format!("oci = '{}/base:1'", registry.host));
        project.write("images/mine.lock", "");
        if in_git {
            project.commit();
        }
        assert_settles(&project).says("images/mine.lock").never_says("busybox.lock");
        assert_eq!(project.in_fork("ls -A /opt/all"), "images\ntemplates\ntmpl.toml\n");

        project.write("fingerprints/notes.txt", "");
        project.write(".cache/notes.txt", "");
        let why = project.tmpl("why app").ok().stdout;
        assert_eq!(why, "added: .cache\nadded: .cache/notes.txt\nadded: fingerprints/notes.txt\n");
    }
}

#[test]
fn a_dockerfile_that_copies_its_context_is_current_after_its_first_build() {
    let registry = Registry::start();
    registry.put_image("base", "1", ARCH, &[], &[&ROOTFS]);
    let mut project = at_home_inside(Project::with_app(""));
    let _docker = Daemon::of_machine().host(&mut project);
    project.write("Dockerfile", format!("FROM {}/base:1\nCOPY . /opt/all\n", registry.host));
    project.write("images/busybox.toml", "dockerfile = 'Dockerfile'");
    project.write("images/other.toml", format!("oci = '{}/base:1'", registry.host));
    assert_settles(&project);
    project.tmpl("lock").ok();
    assert_eq!(project.status("app")["state"], "current");
}

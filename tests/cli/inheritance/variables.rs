//! No script of tmpl's own changes a template's variable, or is changed by one.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use crate::privacy::on_each;
use crate::support::Project;
use crate::support::apt::Archive;
use crate::support::debs::shell;
use crate::support::docker::Daemon;

/// These steer the shell itself, or apt on purpose.
const MEANINGFUL: &str =
    "_ IFS PATH PWD BASH_ENV LC_ALL LANGUAGE DEBIAN_FRONTEND DEBCONF_NONINTERACTIVE_SEEN APT_CONFIG";

/// Every name that the scripts assign, read or loop over, and some that they once did.
static NAMES: LazyLock<BTreeSet<String>> = LazyLock::new(|| {
    let files = "$(find crates/model/src/guest crates/drivers/src/docker -name '*sh' -type f) crates/engine/src/start_and_ready.rs";
    let text = shell(env!("CARGO_MANIFEST_DIR").as_ref(), &format!("cat {files}"));
    let uses =
        Regex::new(r"[\s(;']([A-Za-z_]\w*)=|\bread(?: -[du] \S+| -\w)*((?: \w+)+)|\bfor (\w+)").unwrap();
    let found =
        uses.captures_iter(&text).flat_map(|found| found.iter().skip(1).flatten().collect::<Vec<_>>());
    let past = "shell start ready status unit work tmpl_user tmpl_name __name __line __pair";
    let names = found.flat_map(|words| words.as_str().split_whitespace()).chain(past.split(' '));
    let is_free = |name: &&str| {
        !MEANINGFUL.split(' ').any(|it| it == *name)
            && !name.starts_with(|c: char| c.is_ascii_digit())
            && !name.starts_with("TMPL_")
    };
    let names: BTreeSet<_> = names.filter(is_free).map(String::from).collect();
    assert!(["a", "user", "mount", "to", "folder", "uid"].iter().all(|name| names.contains(*name)));
    names
});

fn table() -> String {
    NAMES.iter().map(|name| format!("{name} = 'own {name}'\n")).collect()
}

#[track_caller]
fn assert_unchanged(env: &str, times: usize) {
    let count = |name: &&String| env.lines().filter(|line| *line == format!("{name}=own {name}")).count();
    assert_eq!(NAMES.iter().filter(|name| count(name) != times).collect::<Vec<_>>(), [""; 0], "{env}");
}

fn app(project: &Project) {
    let fork = "user = 'box'\nstart = 'env >/run/start'\nready = 'env >/run/ready'";
    project
        .app(&format!("step = [{{ run = ': >/etc/machine-id' }}]\n[fork]\n{fork}\n[fork.env]\n{}", table()));
    project.tmpl("build app").ok();
}

const LOOK: &str = "sh -c 'test $(id -un) = box && cat /run/start /run/ready && env'";

on_each!(start_ready_and_commands_have_them: local docker qemu boat);
fn start_ready_and_commands_have_them(project: &mut Project) {
    app(project);
    assert_unchanged(&project.tmpl(&format!("run app -e TOKEN -- {LOOK}")).ok().stdout, 3);
}

#[test]
fn the_image_passes_them_on() {
    let mut project = Project::new();
    let docker = Daemon::of_machine().host(&mut project);
    app(&project);
    let image = project.tmpl("resolve app").ok().stdout;
    assert_unchanged(&docker.docker(&format!("run --rm --network none {image} {LOOK}")).ok().stdout, 3);
}

#[test]
fn the_package_manager_has_them() {
    let mut archive = Archive::new();
    let script = "printf '#!/bin/sh\\nenv >/installed\\n' >DEBIAN/postinst; chmod 755 DEBIAN/postinst";
    archive.add_filled("one", "tool", "1", "", script);
    archive.publish(-10);
    let project = archive.project(&format!("[[step]]\npackages = ['tool']\n[step.env]\n{}", table()));
    project.tmpl("build app").ok();
    assert_unchanged(&project.in_fork("cat /installed"), 1);
}

#[test]
fn a_path_without_the_systems_tools_stops_nothing() {
    let fork =
        "user = 'box'\nenv.PATH = '/opt'\nstart = '(/bin/sleep 0.2; : >/run/up) &'\nready = '[ -e /run/up ]'";
    let mut project = Project::new();
    let docker = Daemon::of_machine().host(&mut project);
    // BusyBox's shell finds its applets without a PATH.
    shell(
        &project.folder,
        "mkdir tools; cp -L --parents /usr/bin/dash $(ldd /usr/bin/dash | grep -o '[[:space:]]/[^ ]*') tools",
    );
    let steps = "{ copy = { from = 'tools', to = '/' } }, { run = 'ln -sf /usr/bin/dash /bin/sh' }";
    project.app(&format!("step = [{steps}]\n[fork]\n{fork}"));
    project.tmpl("build app").ok();
    let image = project.tmpl("resolve app").ok().stdout;
    let look = "/bin/sh -c '[ -e /run/tmpl-ready ] && echo $PATH $(/bin/id -un)'";
    assert_eq!(docker.docker(&format!("run --rm --network none {image} {look}")).ok().stdout, "/opt box\n");
}

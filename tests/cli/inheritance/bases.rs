//! What forks, checks and exports take from a base: its `USER`, `WORKDIR` and `ENV`, and an image of tmpl's `[fork]`.

use crate::support::busybox::{ROOTFS, layer};
use crate::support::docker::Daemon;
use crate::support::registry::Registry;
use crate::support::{ARCH, Project};

const WHERE: &str = "sh -c 'echo $(id -un) $PWD $HOME'";

#[test]
fn forks_and_checks_have_the_user_and_the_folder_of_an_image_and_steps_do_not() {
    let (registry, mut project) = (Registry::start(), Project::with_app(""));
    let config = serde_json::json!({ "User": "box", "WorkingDir": "/srv/unmade" });
    registry.put_configured("base", "1", ARCH, config, &[&ROOTFS]);
    project.set_env("DOCKER_HOST", format!("unix://{}", project.beside("no-daemon").display()));
    project.write("images/busybox.toml", format!("oci = '{}/base:1'", registry.host));
    // As tmpl 0.1 wrote it.
    let digest = registry.tagged("base", "1").unwrap();
    let pin = format!("reference = '{}/base:1'\ndigest = '{digest}'\ndetect_apt = true", registry.host);
    project.write("images/busybox.lock", format!("version = 1\n[[image]]\n{pin}\n[image.env.{ARCH}]\n"));
    let is = |wanted: &str| format!("run = 'test \"$(id -un) $PWD\" = \"{wanted}\"'");
    project.write("as-box.sh", "");
    project.app(&format!(
        "[[step]]\n{}\n[[check]]\nname = 'seat'\n{}
        [[check]]\nname = 'traced'\nrun = 'if [ $USER != root ]; then . $TMPL_SRC/as-box.sh; fi'",
        is("root /"),
        is("box /srv/unmade")
    ));
    let replaced = format!("[[check]]\nname = 'seat'\n{}", is("root /srv/unmade"));
    project.write("templates/child.toml", format!("from = 'app'\nfork.user = 'root'\n{replaced}"));
    project.write("templates/twin.toml", "from = 'busybox'\nfork.cwd = '/opt'");
    project.tmpl("build --locked").ok();
    let seen = |what: &str| project.tmpl(&format!("run {what} -- {WHERE}")).ok().stdout;
    assert_eq!(seen("app"), "box /srv/unmade /home/box\n");
    assert_eq!(seen("child"), "root /srv/unmade /root\n");
    assert_eq!(seen("twin"), "box /opt /home/box\n");
    assert_eq!(seen(&format!("--image {}/base:1", registry.host)), "box /srv/unmade /home/box\n");
    assert_eq!(project.tmpl("resolve app --json").ok().json()["user"], "box");

    drop(registry);
    let id = project.tmpl("fork app").ok().stdout;
    let checked = project.tmpl(&format!("check --fork {id}"));
    project.tmpl(&format!("rm {id}")).ok();
    checked.ok();
    project.tmpl("check app").ok();
}

#[test]
fn a_user_that_the_image_lacks_is_refused_and_a_folder_in_tmp_is_made() {
    let (registry, project) = (Registry::start(), Project::with_app(""));
    let config = serde_json::json!({ "User": "ghost", "WorkingDir": "/tmp/work/" });
    registry.put_configured("base", "1", ARCH, config, &[&ROOTFS]);
    project.write("images/busybox.toml", format!("oci = '{}/base:1'", registry.host));
    project.tmpl("build").exits(1).says("no user `ghost`").says("is the base's USER");
    project.app("fork.user = 'box'");
    project.tmpl("build").ok();
    assert_eq!(project.in_fork("pwd"), "/tmp/work\n");
}

#[test]
fn a_dockerfile_and_an_image_of_the_daemon_give_theirs() {
    let mut project = Project::empty();
    let (docker, base) = (Daemon::of_machine().host(&mut project), format!("127.0.0.1:1/{}", project.name()));
    std::fs::write(project.beside("root.tar"), &*ROOTFS).unwrap();
    let changes = "--change 'USER box' --change 'WORKDIR /home'";
    docker.docker(&format!("import {changes} {} {base}", project.beside("root.tar").display())).ok();
    project.write("Dockerfile", format!("FROM {base}\nWORKDIR box\n"));
    project.tmpl("init --from Dockerfile").ok();
    project.write("tmpl.toml", format!("project = '{}'", project.name()));
    project.tmpl("build").ok();
    assert_eq!(project.tmpl(&format!("run app -- {WHERE}")).ok().stdout, "box /home/box /home/box\n");
    assert_eq!(project.tmpl(&format!("run --image {base} -- {WHERE}")).ok().stdout, "box /home /home/box\n");
}

#[test]
fn an_image_that_tmpl_made_starts_as_it_was_proved() {
    let registry = Registry::start();
    let project = Project::with_app(
        "env = { WORD = 'first', PATH = '/opt/bin:$PATH' }
        [fork]\nuser = 'box'\ncwd = '/home/box'\nstart.script = 'start.sh'\nready = 'test -s /run/log'",
    );
    project.write("start.sh", "(sleep 0.2; echo $WORD $(cat $TMPL_SRC/word) >>/run/log) &");
    project.write("word", "baked");
    registry.share(&project);
    project.tmpl("build").ok();
    let image = project.tmpl("resolve app").ok().stdout.trim().to_owned();
    project.tmpl("export app --format rootfs -o root.tar").ok();
    let look = "sh -c 'test -e /run/tmpl-ready && echo $(id -un) $PWD ${PATH%%:*} $(cat /run/log)'";
    let nowhere = Project::empty();
    let seen = nowhere.tmpl(&format!("run --image {image} -- {look}")).ok().stdout;
    assert_eq!(seen, "box /home/box /opt/bin first baked\n");

    project.write("images/pushed.toml", format!("oci = '{image}'"));
    project.write("images/flat.toml", "rootfs = 'root.tar'");
    project.write("word", "anew");
    for base in ["pushed", "flat"] {
        let more =
            "fork.start = 'echo $(cat $TMPL_SRC/word) >>/run/log'\ncheck = [{ run = 'test $WORD = first' }]";
        project.write("templates/more.toml", format!("from = '{base}'\n{more}"));
        let seen = project.tmpl(&format!("run more --build -- {look}")).ok().stdout;
        assert_eq!(seen, "box /home/box /opt/bin first baked anew\n");
    }
}

#[test]
fn a_bases_variables_reach_login_shells_and_a_flat_export() {
    let (registry, mut project) = (Registry::start(), Project::with_app(""));
    let (docker, name) = (Daemon::of_machine().host(&mut project), project.name());
    let env = ["PATH=/opt/bin:/usr/bin:/bin", "KIT=it's $here", "HOME=/root", "UID=7", "not.a.name=1"];
    let tool = layer(&["opt/", "opt/bin/", "opt/bin/tool=#!/bin/sh\necho \"$KIT\""]);
    registry.put_image("base", "1", ARCH, &env, &[&ROOTFS, &tool]);
    project.set_env("TMPL_BACKEND", "local");
    project.write("images/busybox.toml", format!("oci = '{}/base:1'", registry.host));
    project.app("[fork]\nuser = 'box'\ncwd = '/opt'\nstart = 'tool >/run/said'");
    project.tmpl("build").ok();
    let login = project.tmpl("run app --sudo -u root -- su - box -c 'echo $(tool) $HOME'").ok().stdout;
    assert_eq!(login, "it's $here /home/box\n");

    let look = "sh -c 'echo $(cat /run/said) $(tool) $PATH $PWD $HOME $USER'";
    let proved = project.tmpl(&format!("run app -- {look}")).ok().stdout;
    assert_eq!(proved, "it's $here it's $here /opt/bin:/usr/bin:/bin /opt /root box\n");
    project.tmpl("export app --format rootfs -o root.tar").ok();
    project.tmpl(&format!("export app --tag {name}:whole -o image.tar")).ok();
    docker.docker(&format!("import {} {name}:flat", project.path("root.tar").display())).ok();
    docker.docker(&format!("load -i {}", project.path("image.tar").display())).ok();
    let run = |words: &str| docker.docker(&format!("run --rm --network none {words}")).ok().stdout;
    assert_eq!(run(&format!("{name}:flat /etc/tmpl/enter {look}")), proved);
    assert_eq!(run(&format!("{name}:whole {look}")), proved);
    let own = run(&format!(
        "-e KIT=mine -e PATH=/bin -w / {name}:whole sh -c 'echo $(cat /run/said) $KIT $PATH $PWD'"
    ));
    assert_eq!(own, "mine mine /bin /\n");
}

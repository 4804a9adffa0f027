//! The agent in a container: its volume, its socket, and what a guest can and cannot do to it.

use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde_json::json;
use tmpl_base::target::Arch;
use tmpl_linux::agent_binary;

use super::{hosted, subject_on};
use crate::conformance::Subject;
use crate::support::docker::Daemon;
use crate::support::http::{Reply, Server};
use crate::support::{Output, Project, wait_for_line, wait_until};

fn built(daemon: &Rc<Daemon>) -> Subject {
    let project = subject_on(daemon);
    project.app("");
    project.tmpl("build").ok();
    project
}

fn fork(project: &Project, flags: &str) -> String {
    project.tmpl(&format!("fork app {flags}")).ok().stdout.trim().to_owned()
}

pub fn is_sound_on(daemon: &Rc<Daemon>) {
    let project = built(daemon);
    is_out_of_a_commands_reach(&project);
    ends_only_the_command_that_timed_out(&project);
    mounts_and_caches_without_a_shell(&project);
    carries_much_through_the_daemon(&project);
    project.assert_tidy();
}

fn is_out_of_a_commands_reach(project: &Project) {
    let id = fork(project, "");
    let refused = [
        "rm /dev/.tmpl-agent/tmpl-agent",
        "touch /dev/.tmpl-agent/other",
        "mv /dev/.tmpl-agent /dev/moved",
        "touch /dev/.tmpl-handover/socket",
        "ls /dev/.tmpl-handover/socket",
        "kill -KILL 1",
        "kill -STOP $PPID",
        "kill -KILL $PPID",
        "true </proc/1/mem",
        "true </proc/1/fd/4",
        "for fd in /proc/1/fd/* /proc/$PPID/fd/*; do readlink $fd | grep -q host: && true <$fd && exit; done",
    ];
    // A later call from another home has the daemon start an agent.
    for caller in [project, &project.on_another_runner()] {
        let script =
            refused.map(|line| format!("if ({line}) 2>/dev/null; then echo '{line}'; fi\n")).concat();
        let mut exec = caller.command(&format!("exec {id} --user root -- sh -c"));
        assert_eq!(
            Output::from(exec.arg(script + "kill -KILL -1; echo done").output().unwrap()).ok().stdout,
            "done\n"
        );
    }
    project.tmpl(&format!("exec {id} -- true")).ok();
    project.tmpl(&format!("rm {id}")).ok();
}

fn ends_only_the_command_that_timed_out(project: &Project) {
    let id = fork(project, "--sudo");
    let daemon = |seconds| format!("(setsid sleep {seconds} &) >/dev/null 2>&1");
    let sleepers =
        || project.tmpl(&format!("exec {id} -- sh -c 'ps -o args | grep ^sleep | sort | xargs'")).ok().stdout;
    project.tmpl(&format!("exec {id} -- sh -c '{}'", daemon(601))).ok();
    let mut beside =
        project.spawn(&format!("exec {id} -- sh -c '{}; echo up; tail -f /dev/null'", daemon(602)));
    wait_for_line(beside.stdout.as_mut().unwrap(), "up");
    wait_until("both daemons run", || sleepers() == "sleep 601 sleep 602\n");

    let line = format!("{}; su box -c \"{}\"; echo up; sleep 605", daemon(603), daemon(604));
    let mut killed = project.spawn(&format!("exec {id} -- sh -ec '{line}'"));
    wait_for_line(killed.stdout.as_mut().unwrap(), "up");
    wait_until("all of them run", || sleepers().split(' ').count() == 10);
    killed.kill().and_then(|()| killed.wait()).unwrap();
    wait_until("only its own have ended", || sleepers() == "sleep 601 sleep 602\n");
    project.tmpl(&format!("exec {id} --timeout 2s -- sh -ec '{line}'")).exits(124);
    assert_eq!(sleepers(), "sleep 601 sleep 602\n");
    beside.kill().and_then(|()| beside.wait()).unwrap();
    project.tmpl(&format!("rm {id}")).ok();
}

fn mounts_and_caches_without_a_shell(project: &Project) {
    let fill = "cd /opt/c; mkdir -m 750 d; echo text >d/file; ln d/file hard; ln -s d link; \
        truncate -s 8M holes; chown -h 12:34 d/file link; chmod 640 d/file; touch -d 2001-02-03 d/file d";
    let list = "stat -c '%n %A %u:%g %h %Y %b' /opt/c/d /opt/c/d/file /opt/c/hard /opt/c/link /opt/c/holes";
    let made =
        project.tmpl(&format!("run app --sudo --cache /opt/c,key=main -- sh -ec \"{fill}; {list}\"")).ok();

    // An empty folder covers every program of the guest's.
    fs::create_dir(project.path("nothing")).unwrap();
    project.write("work/busybox", fs::read("/bin/busybox").unwrap());
    project.chmod("work/busybox", 0o755);
    crate::support::debs::shell(&project.folder, "chown -R 1234:2345 work");
    let flags =
        "--sudo --user box --mount nothing:/bin --mount work:/work:rw --cache /opt/c,key=new,fallback=main";
    let id = fork(project, flags);
    let run = |flags: &str, words: &str| {
        project.tmpl(&format!("exec {id} {flags} -- /work/busybox {words}")).ok().stdout
    };
    assert_eq!(run("--user root", list), made.stdout);
    run("--user box", "touch /work/new /opt/c/new /home/box/new");
    assert_eq!(run("--user box", "stat -c %U:%u /work/new /home/box"), "box:1234\nbox:1234\n");
    project.tmpl(&format!("rm {id}")).ok();

    project.write("images/empty.toml", "rootfs = 'images/empty.tar'");
    project.write("images/empty.tar", crate::support::busybox::layer(&["opt/"]));
    let bare = "run --image empty --mount work:/work:rw --mount nothing:/ro --cache /c -- /work/busybox";
    project.tmpl(&format!("{bare} touch /c/kept /work/by-bare")).ok();
    assert_eq!(project.tmpl(&format!("{bare} ls /c")).ok().stdout, "kept\n");
    assert!(project.path("work/by-bare").exists());
}

fn carries_much_through_the_daemon(project: &Project) {
    let (id, other) = (fork(project, ""), project.on_another_runner());
    let script = "head -c 100000001 /dev/urandom >large
        tmpl cp large $0:/tmp/; tmpl cp $0:/tmp/large back; cmp large back
        tmpl exec $0 -- cat <large | cmp - large";
    Output::from(other.program("bash").args(["-eo", "pipefail", "-c", script, &id]).output().unwrap()).ok();
    project.tmpl(&format!("rm {id}")).ok();
}

#[test]
fn it_is_out_of_reach_ends_what_it_should_and_needs_no_shell() {
    is_sound_on(&Daemon::of_machine());
}

fn volumes(daemon: &Daemon) -> Vec<String> {
    daemon.lines("volume ls --quiet").into_iter().filter(|name| name.starts_with("tmpl-agent-")).collect()
}

pub fn its_volume_is_made_again_on(daemon: &Rc<Daemon>) {
    let project = built(daemon);
    let [volume] = &volumes(daemon)[..] else { panic!("{:?}", volumes(daemon)) };
    daemon.docker("volume create --label tmpl.agent tmpl-agent-0123456789abcdef").ok();
    project.tmpl("gc").ok().says("tmpl-agent-0123456789abcdef").never_says(volume);
    let id = fork(&project, "");
    project.tmpl("gc --max-size 0").ok().never_says(volume);
    project.tmpl(&format!("rm {id}")).ok();
    project.tmpl("gc --max-size 0 --dry-run").ok().says(volume);
    assert_eq!(volumes(daemon), [&**volume]);
    project.tmpl("gc --max-size 0").ok().says(volume);
    assert_eq!(volumes(daemon), [""; 0]);

    let runs = [(); 5].map(|()| project.spawn("run app -- echo first"));
    for run in runs {
        assert_eq!(Output::from(run.wait_with_output().unwrap()).ok().stdout, "first\n");
    }

    let folder = daemon.lines(&format!("volume inspect --format {{{{.Mountpoint}}}} {volume}")).remove(0);
    for damage in ["rm ./*", "rm $(readlink tmpl-agent)", "truncate -s 0 tmpl-agent"] {
        crate::support::debs::shell(Path::new(&folder), damage);
        let id = fork(&project, "");
        project.tmpl(&format!("exec {id} -- true")).ok();
        assert_eq!(sockets(&project).len(), 1, "{damage}");
        project.tmpl(&format!("rm {id}")).ok();
    }
    project.assert_tidy();
}

#[test]
fn its_volume_is_made_again_and_goes_with_gc() {
    its_volume_is_made_again_on(&Daemon::dockerd(|_| json!({})));
}

/// The folders in the home that have a fork's socket.
fn sockets(project: &Project) -> Vec<PathBuf> {
    let folder = project.home.join("docker").join(project.name()).join("forks");
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn it_leaves_no_trace_and_dockers_own_commands_work() {
    // A step with a secret is read through the daemon.
    let (mut project, docker) = hosted("step = [{ run = 'touch /opt/built', secrets = ['TOKEN'] }]");
    project.set_env("TOKEN", "tok-51c7e0");
    project.tmpl("build").ok();
    let id = fork(&project, "");
    project.tmpl(&format!("exec {id} -- touch /opt/own")).ok();
    project.tmpl(&format!("cp tmpl.toml {id}:/opt/")).ok();
    docker.docker(&format!("diff tmpl-{id}")).ok().says("/opt/own").never_says("/dev").never_says("agent");
    project.write("given", "text\n");
    docker.docker(&format!("cp {} tmpl-{id}:/opt/given", project.path("given").display())).ok();
    assert_eq!(docker.lines(&format!("exec tmpl-{id} cat /opt/given")), ["text"]);
    project.tmpl(&format!("exec {id} -- cp /opt/given /opt/made")).ok();
    docker.docker(&format!("cp tmpl-{id}:/opt/made {}", project.path("made").display())).ok();
    assert_eq!(project.read("made"), "text\n");

    let saved = project.beside("saved.tar");
    docker.docker(&format!("save -o {} tmpl.local/{}/app:latest", saved.display(), project.name())).ok();
    // The image's history names the container's first process. Its layers must not.
    let names = "for file in $(tar -tf ../saved.tar); do
        tar -xOf ../saved.tar $file | gzip -dcf | tar -t 2>/dev/null || :
    done";
    let names = crate::support::debs::shell(&project.folder, names);
    assert!(names.contains("opt/built") && !names.contains("agent") && !names.contains(".tmpl"), "{names}");

    assert_eq!(sockets(&project).len(), 1);
    project.tmpl(&format!("rm {id}")).ok();
    assert_eq!(sockets(&project).len(), 0);
    fork(&project, "--lease 2s");
    wait_until("the fork ends by itself", || docker.leftovers().is_empty());
    project.tmpl("build").ok();
    assert_eq!(sockets(&project).len(), 0);
}

#[test]
fn doctor_tells_of_a_daemon_that_it_was_not_compiled_for() {
    let mut project = Project::with_app("");
    project.set_env("TMPL_BACKEND", "docker");
    let said =
        [("amd64", Arch::Amd64), ("arm64", Arch::Arm64)].map(|(name, arch)| {
            match agent_binary::binary(arch) {
                Ok(_) => (name, "✓ docker: Docker's guest agent"),
                Err(_) => (name, "compiled without its guest agent"),
            }
        });
    for (arch, text) in said.into_iter().chain([("riscv64", "no guest agent for riscv64")]) {
        let daemon = Server::start(move |request| match request.target.split('?').next().unwrap() {
            path if path.ends_with("/version") => {
                Reply::ok(json!({ "ApiVersion": "1.41", "Arch": arch }).to_string())
            }
            _ => Reply::ok("{}"),
        });
        project.set_env("DOCKER_HOST", daemon.url.replace("http", "tcp"));
        project.tmpl("doctor").exits(1).says(text);
    }
}

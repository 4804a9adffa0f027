//! Forks that the tmpl from before the agent started, used with this one. `scripts/test-upgrade` builds that tmpl.

use std::fs;
use std::io::Read;
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use rustix::process::Signal;
use serde_json::json;

use crate::qemu::tiny;
use crate::support::debs::shell;
use crate::support::docker::Daemon;
use crate::support::{Checked, Output, Project, leftovers, signal, wait_for_line, wait_until};

const APP: &str = r#"
    fork.user = 'box'
    fork.start = '[ ! -d /work ] || touch /work/by-start || :'
    check = [{ name = 'evidence', run = 'echo seen >"$TMPL_EVIDENCE/seen"' }]
"#;

/// Removed when dropped, so that a test that fails leaves none running.
struct Fork<'a>(&'a Project, String);

impl<'a> Fork<'a> {
    fn start(project: &'a Project, flags: &str) -> Self {
        Self(project, released(project, &format!("fork app --lease 20m {flags}")).stdout.trim().to_owned())
    }

    fn exec(&self, words: &str) -> Output {
        self.0.tmpl(&format!("exec {} {words}", self.1))
    }
}

impl Drop for Fork<'_> {
    fn drop(&mut self) {
        let removed = self.0.tmpl(&format!("rm {}", self.1));
        assert!(std::thread::panicking() || removed.code() == Some(0), "{removed}");
    }
}

#[track_caller]
fn released(project: &Project, words: &str) -> Checked {
    let copy = project.beside("released");
    if !copy.exists() {
        // An ordinary user may not be able to reach it. `cp` leaves no handle open in this process.
        shell(&project.folder, r#"cp "${TMPL_RELEASED:?run scripts/test-upgrade}" ../released"#);
    }
    Output::from(project.program(copy).args(words.split_whitespace()).output().unwrap()).ok()
}

#[track_caller]
fn on_host(project: &Project, line: &str) -> Checked {
    Output::from(project.program("sh").args(["-ec", line]).output().unwrap()).ok()
}

/// For a confined fork of BusyBox whose user is `box`.
pub fn has_all_that_a_new_fork_has(project: &Project, id: &str) {
    let exec = |words: &str| project.tmpl(&format!("exec {id} {words}"));
    // The first commands come at once.
    let first =
        [(); 3].map(|()| project.spawn(&format!("exec {id} -- sh -c 'id -un; echo err >&2; exit 3'")));
    for command in first {
        let ran = Output::from(command.wait_with_output().unwrap()).exits(3);
        assert_eq!((&*ran.stdout, &*ran.stderr), ("box\n", "err\n"));
    }
    project.tmpl("ps").ok().says(id);
    exec("-- absent").exits(127).says("command not found");
    on_host(project, &format!("script -qec 'tmpl exec {id} -- sh -c tty' /dev/null")).says("/dev/pts/");

    let copies = format!(
        "mkdir -p ../sent; cd ../sent; head -c 9000000 /dev/urandom >large; ln -sf large link; cd ../project
        tmpl cp ../sent {id}:/tmp/tree; tmpl cp {id}:/tmp/tree ../back; diff -r ../sent ../back; rm -r ../back
        tmpl exec {id} -- sh -c cat <../sent/large | cmp - ../sent/large"
    );
    on_host(project, &copies);
    project.tmpl(&format!("cp {id}:/absent ../back")).exits(2).says("/absent");

    let sleepers = || exec("-- sh -c 'ps | grep -c \"[s]leep 777\"'").exits_with_one_of(&[0, 1]).stdout;
    exec("--timeout 2s -- sh -c 'setsid sleep 777 & wait'").exits(124);
    assert_eq!(sleepers(), "0\n");

    let server =
        "nc -ll -p 8080 -e echo hello & until nc 127.0.0.1 8080 2>&- | grep -q .; do sleep 0.1; done";
    let mut serving = project.spawn(&format!("exec {id} -p 0:8080 -- sh -c '{server}; echo up; sleep 777'"));
    let line = wait_for_line(serving.stderr.as_mut().unwrap(), "127.0.0.1:");
    wait_for_line(serving.stdout.as_mut().unwrap(), "up");
    let (port, mut answer) = (line.rsplit(':').next().unwrap().trim_end_matches('/'), String::new());
    TcpStream::connect(format!("127.0.0.1:{port}")).unwrap().read_to_string(&mut answer).unwrap();
    signal(&serving, Signal::KILL);
    serving.wait().unwrap();
    assert_eq!(answer, "hello\n");
    wait_until("the command has gone with its caller", || sleepers() == "0\n");

    // A confined root cannot reach the program that runs with privileges.
    exec("-u root -- sh -c 'touch /tmp/own && chown 1234 /tmp/own'").exits(1).says("not permitted");
    let swap = r#"for folder in /dev/.tmpl-* /tmp/.tmpl-*; do
        program=$folder/tmpl-agent
        chmod 777 "$program" || rm "$program" || chmod 777 "$folder" || mv "$folder" "$folder.moved" || continue
        exit
    done; exit 9"#;
    exec(&format!("-u root -- sh -c '{swap}'")).exits(9);
}

fn built(project: &Project) {
    project.app(APP);
    released(project, "build app");
}

fn is_used(project: &Project, flags: &str) {
    let fork = Fork::start(project, flags);
    has_all_that_a_new_fork_has(project, &fork.1);
    if !flags.contains("--read-only") {
        project.tmpl(&format!("check app --fork {}", fork.1)).ok().says("evidence");
    }
}

fn writes_to_a_mount_under_its_guards(project: &Project) {
    on_host(project, "mkdir work");
    let (fork, owner) = (Fork::start(project, "--mount work:/work:rw"), |path| {
        fs::metadata(project.path(path)).unwrap().uid()
    });
    fork.exec("-- sh -ec 'id -un; touch made'").ok();
    for user in ["box", "root"] {
        for bit in ["u+s", "g+s"] {
            let line = format!("touch /tmp/{user} && chmod {bit} /tmp/{user}");
            fork.exec(&format!("-u {user} -- sh -c '{line}'")).exits(1).says("not permitted");
        }
    }
    on_host(project, &format!("tmpl cp tmpl.toml {}:/work/copied", fork.1));
    drop(fork);
    assert_eq!(["work/made", "work/copied"].map(owner), [owner("work"); 2]);
}

fn on_local(project: &Project) {
    built(project);
    ["", "--read-only"].into_iter().for_each(|flags| is_used(project, flags));
    writes_to_a_mount_under_its_guards(project);
    Fork::start(project, "--sudo").exec("-u root -- chown box /opt").ok();

    on_host(project, "mkdir -m 2775 group");
    let in_group = Fork::start(project, "--mount group:/work:rw");
    in_group.exec("-- sh -ec 'mkdir folder; chmod 2775 folder'").ok();
    in_group.exec("-- chmod u+s folder").exits(1).says("not permitted");
    drop(in_group);
    leftovers::assert_none(project);
}

#[test]
#[ignore = "run by scripts/test-upgrade"]
fn on_local_as_the_caller() {
    on_local(&Project::new());
}

#[test]
#[ignore = "run by scripts/test-upgrade"]
fn on_local_as_an_ordinary_user() {
    on_local(&Project::with_app(APP).for_ordinary_user());
}

#[test]
#[ignore = "run by scripts/test-upgrade"]
fn a_mount_point_goes_with_the_last_fork_of_either_version() {
    let (project, flags) = (Project::new(), "--mount work:/work:rw --cache /work/cache");
    built(&project);
    on_host(&project, "mkdir work");
    let [first, second] = [(); 2].map(|()| Fork::start(&project, flags));
    let new = Fork(&project, project.tmpl(&format!("fork app {flags}")).ok().stdout.trim().to_owned());
    drop(first);
    second.exec("-- grep -q /work/cache /proc/self/mountinfo").ok();
    drop(second);
    new.exec("-- grep -q /work/cache /proc/self/mountinfo").ok();
    drop(new);
    assert!(!project.path("work/cache").exists());
}

fn on_docker(daemon: &Rc<Daemon>, mut project: Project) {
    let _tenant = daemon.host(&mut project);
    built(&project);
    ["", "--read-only"].into_iter().for_each(|flags| is_used(&project, flags));
    writes_to_a_mount_under_its_guards(&project);
    // What root wrote has been handed back.
    let owner = |path| fs::metadata(project.path(path)).unwrap().uid();
    assert_eq!(owner("work/by-start"), owner("work"));

    let fork = Fork::start(&project, "");
    released(&project, &format!("exec {} -u root -- rm /bin/sh", fork.1));
    fork.exec("-- true").exits(125).says("an earlier tmpl started this fork").says("/bin/sh");
    drop(fork);
    assert_eq!(daemon.inventory(&project.name()), [""; 0]);
}

#[test]
#[ignore = "run by scripts/test-upgrade"]
fn on_docker_as_an_ordinary_user() {
    let daemon = Daemon::dockerd(|folder| {
        shell(folder, "chmod 755 .");
        json!({ "group": "tmpl-test" })
    });
    on_docker(&daemon, Project::with_app(APP).for_ordinary_user());
}

#[test]
#[ignore = "run by scripts/test-upgrade"]
fn on_gvisor() {
    on_docker(&Daemon::with_gvisor(), Project::new());
}

#[test]
#[ignore = "run by scripts/test-upgrade"]
fn on_podman() {
    on_docker(&Daemon::podman(), Project::new());
}

#[test]
#[ignore = "run by scripts/test-upgrade"]
fn on_qemu() {
    let project = tiny::project();
    fs::remove_dir_all(project.home.join("qemu/memory")).unwrap();
    built(&project);
    is_used(&project, "");
    // The released tmpl's memory snapshot has its own protocol, and is not resumed.
    assert_eq!(tiny::names(&project, "memory").len(), 1);
    assert_eq!(project.in_fork("id -un"), "box\n");
    assert_eq!(tiny::names(&project, "memory").len(), 2);
    tiny::assert_tidy(&project);
}

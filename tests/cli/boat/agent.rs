//! The guest agent on boat: where it lives, and what becomes of a command or a copy that is cut off.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::boat::Boat;
use crate::support::{Output, Project, signal, wait_for_line, wait_until};

struct Fork {
    project: Project,
    boat: Boat,
    id: String,
}

impl Fork {
    fn of(app: &str) -> Self {
        let boat = Boat::start(json!({}));
        let project = boat.project(app);
        project.tmpl("build").ok();
        let id = project.tmpl("fork app --sudo").ok().stdout.trim().to_owned();
        Self { project, boat, id }
    }

    fn tmpl(&self, words: &str) -> Output {
        self.project.tmpl(&words.replace("ID", &self.id))
    }

    fn shell(&self, script: &str) -> Output {
        self.tmpl(&format!("exec ID -- sh -c {}", shlex::try_quote(script).unwrap()))
    }

    /// Looks from outside, since a command would find its own files.
    fn await_empty_spool(&self) {
        let names = || self.boat.order("list_folder", json!([self.id, "/tmp"])).to_string();
        wait_until("the spool is empty", || !names().contains(".tmpl-"));
    }

    /// It takes two pieces.
    fn write_large(&self) -> Vec<u8> {
        let bytes = Vec::from_iter(0..251).repeat(70_000);
        self.project.write("large", &bytes);
        bytes
    }
}

#[test]
fn the_agent_is_installed_once_for_root_alone_and_again_after_a_resize() {
    let fork = Fork::of("");
    let installs = || {
        let uploads = fork.boat.calls("/upload-url$");
        uploads.iter().filter(|call| call["body"]["path"].as_str().unwrap().ends_with(".agent")).count()
    };
    fork.shell("true").ok();
    fork.tmpl("exec ID --user box -- ls /run/tmpl-boat/agent").exits(2).says("Permission denied");
    // The build's sandbox, and this one.
    assert_eq!(installs(), 2);
    // No process but the command has its words, or `pkill -f` would end the agent.
    assert_eq!(fork.shell("exec grep -ls 4321 /proc/[0-9]*/cmdline").ok().stdout.lines().count(), 1);

    fork.tmpl("resize ID --size large").ok();
    fork.tmpl("cp ID:/etc/passwd passwd").ok();
    fork.tmpl("exec ID -- true").ok();
    assert_eq!(installs(), 3);
    for build in fork.boat.order("dump", Value::Null).as_array().unwrap() {
        assert!(build["disk"]["tar"].as_str().unwrap().len() < 500_000, "a snapshot has the agent");
    }
}

#[test]
fn a_copy_survives_lost_answers_and_one_that_is_interrupted_is_undone() {
    let fork = Fork::of("");
    let (bytes, Fork { boat, project, id }) = (fork.write_large(), &fork);
    let faults = ["^PUT /signed", "^GET /signed", "^DELETE .*/files", "^GET .*/commands/"];
    boat.turn(json!({ "faults": faults.map(|on| json!({ "on": on, "do": "lose", "skip": 1 })) }));
    fork.tmpl("cp large ID:/opt/large").ok();
    fork.tmpl("cp ID:/opt/large back").ok();
    assert!(fs::read(project.path("back")).unwrap() == bytes);
    assert_eq!(boat.list("unstruck"), [] as [Value; 0]);
    fork.await_empty_spool();

    fork.shell("mkdir /opt/old; echo old >/opt/old/large").ok();
    project.write("old/large", "old\n");
    let copies =
        [(format!("large {id}:/opt/old"), r"\.in\.1"), (format!("{id}:/opt/large old"), r"\.out\.1")];
    for (paths, piece) in copies {
        let copy = boat.hold(project, &format!("cp {paths}"), json!({ "on": format!("-url .*{piece}") }));
        signal(&copy, Signal::INT);
        Output::from(copy.wait_with_output().unwrap()).exits(130);
        boat.release();
        let last_path = |call| boat.calls(call).pop().unwrap()["body"]["path"].as_str().unwrap().to_owned();
        let hang_up = last_path("^PUT .*/files$");
        assert!(last_path("-url$").starts_with(hang_up.strip_suffix("end").unwrap()), "{hang_up}");
        wait_until("it is undone", || {
            fork.shell("ls -A /opt/old; cat /opt/old/*").with_any_code().stdout == "large\nold\n"
        });
        fork.await_empty_spool();
    }
    assert_eq!(
        (project.read("old/large"), fs::read_dir(project.path("old")).unwrap().count()),
        ("old\n".into(), 1)
    );
}

#[test]
fn what_is_uploaded_before_tmpl_hears_of_a_commands_end_is_removed() {
    let fork = Fork::of("");
    let Fork { boat, project, id } = &fork;
    let mut exec =
        project.spawn(&format!("exec {id} -- sh -c 'echo up; until [ -e /go ]; do sleep 0.1; done'"));
    wait_for_line(exec.stdout.as_mut().unwrap(), "up");
    boat.turn(json!({ "faults": [{ "on": "^GET .*/commands/", "do": "hold", "polls": true }] }));
    wait_until("a poll is held", || boat.holding());
    fork.shell("touch /go").ok();

    let uploads = || boat.calls("^PUT /signed").len();
    let before = uploads();
    wait_until("a heartbeat has come", || uploads() > before);
    boat.release();
    assert!(exec.wait().unwrap().success());
    fork.await_empty_spool();
}

#[test]
fn a_full_disk_is_named_and_a_command_can_still_make_room() {
    let fork = Fork::of("");
    fork.write_large();
    fork.tmpl("cp large ID:/opt/large").ok();
    fork.shell("mount -o remount,size=4m /tmp").ok();
    for copy in ["cp large ID:/opt/other", "cp ID:/opt/large other"] {
        fork.tmpl(copy).exits(1).says("No space left");
        fork.await_empty_spool();
    }
    assert!(!fork.project.path("other").exists());
    fork.shell("test ! -e /opt/other").ok();

    // This hides the command's own log.
    let logs = "/home/user/.ascii/processes";
    fork.shell(&format!("mount -t tmpfs -o size=1m,uid=1000 small {logs}")).exits(125);
    fork.shell(&format!("cat /dev/zero >{logs}/fill; seq 9999")).exits(125).says("cannot keep the output");
    assert_eq!(fork.shell(&format!("rm {logs}/fill; echo freed")).ok().stdout, "freed\n");
}

#[test]
fn what_boat_loses_under_a_command_is_the_forks_failure() {
    let Fork { boat, project, .. } = &Fork::of("");
    let forget = |_: &str| boat.turn(json!({ "agent_forgets": true, "commands_die": true }));
    let stop = |id: &str| _ = boat.order("stop", id.into());
    let remove = |id: &str| _ = project.tmpl(&format!("rm {id}")).ok();
    let losses = [
        (&stop as &dyn Fn(&str), "the fork was stopped"),
        (&remove, "the fork was removed"),
        (&|_| boat.age(3 * 3600), "the fork's lease ended"),
        (&forget, "lost a command's outcome"),
    ];
    for (lose, cause) in losses {
        let id = project.tmpl("fork app --lease 2h").ok().stdout.trim().to_owned();
        let mut exec = project.spawn(&format!("exec {id} -- sh -c 'echo up; sleep 600'"));
        wait_for_line(exec.stdout.as_mut().unwrap(), "up");
        lose(&id);
        Output::from(exec.wait_with_output().unwrap()).exits(125).says(cause);
    }
}

#[test]
fn what_boat_keeps_of_a_check_has_none_of_its_evidence() {
    let boat = Boat::start(json!({}));
    boat.project("check = [{ run = 'seq 100000 >$TMPL_EVIDENCE/numbers' }]").tmpl("build").ok();
    let longest = boat.list("commands").iter().map(|command| command["output"].as_str().unwrap().len()).max();
    assert!(longest.unwrap() < 100_000);
}

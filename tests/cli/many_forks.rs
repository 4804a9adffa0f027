//! What a command on one fork does must not grow with the other forks, the templates or the inputs. These tests
//! look at the calls that tmpl makes, and at no clock.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::support::boat::Boat;
use crate::support::docker::Daemon;
use crate::support::{Output, Project, leftovers, wait_until};

const OPEN_FILES: usize = 48;

fn with_few_files(project: &Project, words: &str) -> Output {
    let line = format!("ulimit -n {OPEN_FILES} && exec tmpl {words}");
    project.program("sh").args(["-c", &line]).output().unwrap().into()
}

/// The system calls of a command that name a file or send something.
fn calls(project: &Project, words: &str) -> String {
    let (log, mut strace) = (project.beside("calls"), project.program("strace"));
    strace.args(["-f", "-s", "200", "-e", "trace=%file,write,writev,sendto,sendmsg", "-o"]).arg(&log);
    Output::from(strace.arg("tmpl").args(words.split(' ')).output().unwrap()).ok();
    fs::read_to_string(log).unwrap()
}

/// Removes them when dropped, so that a test that fails leaves none running.
struct Forks<'a> {
    project: &'a Project,
    ids: Vec<String>,
}

impl<'a> Forks<'a> {
    fn start(project: &'a Project, count: usize, flags: impl Fn(usize) -> String) -> Self {
        let mut forks = Self { project, ids: Vec::new() };
        for number in 0..count {
            let started = project.tmpl(&format!("fork app --lease 10m {}", flags(number))).ok();
            forks.ids.push(started.stdout.trim().to_owned());
        }
        forks
    }
}

impl Drop for Forks<'_> {
    fn drop(&mut self) {
        _ = self.project.tmpl("rm --all");
    }
}

fn built(toml: &str) -> Project {
    let project = Project::with_app(toml);
    project.tmpl("build").ok();
    project
}

#[test]
fn every_command_works_with_more_forks_than_open_files() {
    let project = built("check = [{ run = 'true' }]");
    let forks = Forks::start(&project, OPEN_FILES + 4, |number| format!("--cache /opt/c,key=k{number}"));
    let (ids, tmpl) = (&forks.ids, |words: &str| with_few_files(&project, words).ok());
    assert_eq!(tmpl("ps").stdout.lines().count(), ids.len());
    tmpl(&format!("cp tmpl.toml {}:/tmp/copy", ids[0]));
    assert_eq!(tmpl(&format!("exec {} -- cat /tmp/copy", &ids[0][..9])).stdout, project.read("tmpl.toml"));
    tmpl(&format!("check --fork {}", ids[1]));
    for words in ["run app -- true", "fork app", "build --force", "gc"] {
        tmpl(words);
    }
    assert_eq!(tmpl(&format!("rm {} {} {}", ids[0], &ids[1][..9], ids[1])).stdout.lines().count(), 2);
    assert_eq!(tmpl("rm --all").stdout.lines().count(), ids.len() - 1);
    assert_eq!(tmpl("gc --max-size 0").stdout.matches("removed cache").count(), ids.len());
    leftovers::assert_none(&project);
}

#[test]
fn more_ended_machines_than_open_files_are_swept() {
    let project = built("");
    for backend in ["local", "qemu"] {
        let machines = project.home.join(backend).join("machines");
        for number in 0..2 * OPEN_FILES {
            fs::create_dir_all(machines.join(format!("{number:012x}"))).unwrap();
            File::create(machines.join(format!("{number:012x}.lock"))).unwrap();
        }
        with_few_files(&project, &format!("ps --backend {backend}")).ok();
        assert_eq!(fs::read_dir(machines).unwrap().count(), 0);
    }
}

#[test]
fn a_command_on_one_fork_looks_at_no_other_and_at_no_template() {
    let project = built("");
    fs::create_dir(project.path("work")).unwrap();
    let forks = Forks::start(&project, 4, |_| "--mount work:/work:rw --cache /work/cache".into());
    let [a, b, c, other] = &forks.ids[..] else { panic!() };
    for words in [format!("exec {a} -- true"), format!("exec {} -- true", &a[..9]), format!("rm {a} {b}")] {
        let calls = calls(&project, &words);
        assert!(calls.contains(a) && !calls.contains(other), "{words}: {calls}");
        assert!(!calls.contains("/templates") && !calls.contains("/images"), "{words}: {calls}");
    }
    // The place of their cache goes with the last of them.
    project.tmpl(&format!("rm {c}")).ok();
    project.tmpl(&format!("exec {other} -- grep -q ' /work/cache ' /proc/self/mountinfo")).ok();
    project.tmpl(&format!("rm {other}")).ok();
    assert_eq!(fs::read_dir(project.path("work")).unwrap().count(), 0);
}

#[test]
fn only_a_running_fork_of_this_project_is_found_by_its_id() {
    let (project, mut other) = (built(""), Project::with_app(""));
    other.set_env("TMPL_HOME", &project.home);
    let forks = Forks::start(&project, 1, |_| String::new());
    let id = &forks.ids[0];
    other.tmpl(&format!("rm {id}")).exits(2).says("no running fork");
    for wrong in
        ["''".to_owned(), format!("../machines/{id}"), format!("{id}/"), format!("{id}0"), "é".into()]
    {
        project.tmpl(&format!("rm {id} {wrong}")).exits(2).says("no running fork");
    }
    project.tmpl(&format!("exec {id} -- true")).ok();
}

#[test]
fn among_many_forks_a_start_sweeps_once_a_minute() {
    let project = built("");
    let forks = Forks::start(&project, 18, |_| String::new());
    let (marker, ended) =
        (project.home.join("local/swept"), project.home.join("local/machines/0123456789ab.lock"));
    let swept_at = |time| File::open(&marker).unwrap().set_modified(time).unwrap();
    File::create(&ended).unwrap();
    swept_at(SystemTime::now());
    assert!(!calls(&project, "run app -- true").contains(&forks.ids[0]));
    assert!(ended.exists());

    // A clock that was ahead puts nothing off.
    for time in [SystemTime::now() - Duration::from_secs(61), SystemTime::now() + Duration::from_secs(3600)] {
        File::create(&ended).unwrap();
        swept_at(time);
        project.tmpl("run app -- true").ok();
        assert!(!ended.exists());
    }
}

#[test]
fn docker_is_asked_for_no_listing_to_find_a_whole_id() {
    let (daemon, mut project, mut other) =
        (Daemon::of_machine(), Project::with_app(""), Project::with_app(""));
    let _tenants = [daemon.host(&mut project), daemon.host(&mut other)];
    project.tmpl("build").ok();
    let forks = Forks::start(&project, 2, |_| String::new());
    let [a, b] = &forks.ids[..] else { panic!() };
    other.tmpl(&format!("rm {a}")).exits(2).says("no running fork");
    for words in [format!("exec {a} -- true"), format!("rm {a}")] {
        let calls = calls(&project, &words);
        assert!(calls.contains(&format!("/containers/tmpl-{a}/json")), "{words}: {calls}");
        assert!(!calls.contains("/containers/json"), "{words}: {calls}");
    }
    project.tmpl(&format!("exec {} -- true", &b[..9])).ok();
    daemon.docker(&format!("kill tmpl-{b}")).ok();
    project.tmpl(&format!("rm {b}")).exits(2).says("no running fork");
}

#[test]
fn boat_is_asked_for_no_listing_to_find_a_whole_id() {
    let boat = Boat::start(json!({}));
    let project = boat.project("");
    project.tmpl("build").ok();
    let forks = Forks::start(&project, 2, |_| String::new());
    let asked = || boat.calls(&format!("^GET /sandboxes$|{}", forks.ids[1])).len();
    let before = asked();
    project.tmpl(&format!("exec {} -- true", forks.ids[0])).ok();
    assert_eq!(asked(), before);
}

/// Runs `app` until that reads no input, and returns whether it is then called stale. Each run must agree.
#[track_caller]
fn is_stale(project: &Project) -> bool {
    let judge = || {
        let run = project.tmpl("run app --json -- true").ok();
        let stale = run.json()["stale"].as_bool().unwrap();
        assert_eq!(run.stderr.contains("`app` is stale"), stale, "{run}");
        stale
    };
    let first = judge();
    let is_read = |call: &str| call.contains("open") && call.contains("/data/kept");
    wait_until("no input is read", || !calls(project, "run app -- true").lines().any(is_read));
    assert_eq!(judge(), first);
    first
}

#[test]
fn a_fork_reads_no_input_and_still_notices_every_change() {
    let project = Project::new();
    let parent = "from = 'busybox'\nstep = [{ copy = { from = 'data', to = '/opt/data' } }]";
    project.write("templates/parent.toml", parent);
    project.write("templates/app.toml", "from = 'parent'\nstep = [{ script = 'main.sh', cwd = '.' }]");
    project.write("main.sh", "sleep 0.2; if [ -f flag ]; then cat flag; fi");
    project.write(".gitignore", "*.log");
    for file in ["data/kept", "data/deep/one", "data/old.log"] {
        project.write(file, "a");
    }
    project.commit();
    project.tmpl("build app").ok();
    assert!(!is_stale(&project));

    let rewrite = |text: &str| {
        let time = fs::metadata(project.path("data/deep/one")).unwrap().modified().unwrap();
        project.write("data/deep/one", text);
        File::open(project.path("data/deep/one")).unwrap().set_modified(time).unwrap();
    };
    let remove = |file: &str| fs::remove_file(project.path(file)).unwrap();
    let limit = |old, new| project.replace("templates/app.toml", old, new);
    type Change<'a> = &'a dyn Fn();
    let changes: [(Change, Change); 7] = [
        (&|| rewrite("b"), &|| rewrite("a")),
        (&|| project.write("data/deep/two", ""), &|| remove("data/deep/two")),
        (&|| project.write("flag", ""), &|| remove("flag")),
        (&|| project.chmod("data/deep/one", 0o755), &|| project.chmod("data/deep/one", 0o644)),
        (&|| project.write(".gitignore", ""), &|| project.write(".gitignore", "*.log")),
        (&|| limit("cwd", "timeout = '100ms', cwd"), &|| limit("timeout = '100ms', cwd", "cwd")),
        (&|| drop(project.tmpl("build parent --force").ok()), &|| drop(project.tmpl("build app").ok())),
    ];
    for (number, (change, undo)) in changes.iter().enumerate() {
        change();
        assert!(is_stale(&project), "change {number}");
        undo();
        assert!(!is_stale(&project), "change {number}, undone");
    }

    remove("main.sh");
    let run = project.tmpl("run app --json -- true").ok().says("cannot tell whether `app` is current");
    assert_eq!(run.json()["stale"], json!(null));
}

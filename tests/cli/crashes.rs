//! Kills, passing errors, crowds, full disks, damage and lost power. `scripts/test-crashes` runs the long form.

mod injection;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::conformance::Subject;
use crate::support::boat::Boat;
use crate::support::disk::Disk;
use crate::support::docker::Daemon;
use crate::support::registry::Registry;
use crate::support::{Checked, Output, Project, leftovers, wait_until};
use crate::{docker, local};

/// A build is whole if its files agree, and verified if its number is not a multiple of five.
fn version(project: &Project, number: u64) {
    project.app(&format!(
        "step = [{{ run = 'mkdir /opt/v; seq 2000 >/opt/v/fixed' }},
                 {{ run = 'for n in $(seq 20); do echo {number} >/opt/v/$n; done; sleep 60{} &' }},
                 {{ run = 'echo {number} >/opt/v/last' }}]
         check = [{{ run = 'test $(( $(cat /opt/v/last) % 5 )) != 0' }}]",
        marker(project)
    ));
}

/// Digits that tell this project's processes from all others.
fn marker(project: &Project) -> u64 {
    project.name().bytes().fold(0, |sum: u64, byte| (sum * 31 + u64::from(byte)) % 1_000_000_007)
}

const READ: &str = "cd /opt/v; cat [0-9]* last | uniq -c | xargs; wc -l <fixed";

/// The number of the published build, which must be whole and verified.
#[track_caller]
fn published(project: &Project) -> u64 {
    let seen = project.in_fork(READ);
    let number = seen.strip_prefix("21 ").and_then(|rest| rest.strip_suffix("\n2000\n")?.parse::<u64>().ok());
    number.filter(|number| number % 5 != 0).unwrap_or_else(|| panic!("not a whole, verified build: {seen}"))
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[track_caller]
fn assert_tidy(project: &Project) {
    leftovers::assert_none(project);
    assert_eq!(leftovers::processes_with(&format!("sleep 60{}", marker(project))), [""; 0]);
    let files = walkdir::WalkDir::new(&project.home).max_depth(6).into_iter().flatten();
    let names = files.map(walkdir::DirEntry::into_path);
    let temporary = |path: &PathBuf| path.file_name().unwrap().to_string_lossy().starts_with(".tmp");
    assert_eq!(names.filter(temporary).collect::<Vec<_>>(), [] as [PathBuf; 0]);
}

/// Kills each kind of call at random moments of its usual length, and looks at what is left.
fn survives_kills(project: &Subject, kills: u64, calls: &[&str], between: impl Fn(&Project, u64)) {
    let seed = setting("TMPL_TEST_SEED", 1);
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut number, mut landed) = (1, 0);
    version(project, number);
    project.tmpl("build app").ok();
    let mut lengths = vec![Duration::from_secs(60); calls.len()];
    while landed < kills {
        let pick = random.usize(..calls.len());
        number += 1;
        version(project, number);
        between(project, number);
        // The template is stale, so its build must be named.
        let words = match calls[pick] {
            "check app" => format!("check app@{}", project.status("app")["build"].as_str().unwrap()),
            words => words.to_owned(),
        };
        let (started, mut call) = (Instant::now(), project.spawn(&words));
        let moment = lengths[pick].mul_f64(random.f64());
        while started.elapsed() < moment && call.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_micros(200));
        }
        let cgroups = leftovers::cgroups(project);
        call.kill().unwrap();
        match call.wait().unwrap().code() {
            Some(_) => lengths[pick] = started.elapsed().mul_f64(1.2),
            None => landed += 1,
        }
        println!("seed {seed}: `{}` of version {number}, after {moment:?}", calls[pick]);

        assert!(published(project) <= number);
        let next = project.tmpl("build app").exits(i32::from(number % 5 == 0));
        assert!(number % 5 == 0 || published(project) == number, "{next}");
        // A killed run's machine ends by itself, which on a busy host may outlast the next run.
        wait_until("all is swept up", || {
            project.tmpl("ps").ok().stdout.is_empty() && (project.leftovers)(project).is_empty()
        });
        assert_tidy(project);
        assert!(cgroups.iter().all(|cgroup| !cgroup.exists()), "{cgroups:?}");
    }
}

const CALLS: [&str; 5] = ["build app", "build app", "build app --force", "check app", "gc --max-size 0"];

/// One of five equal shares of the kills.
fn share() -> u64 {
    setting("TMPL_TEST_KILLS", 20) / 5
}

#[test]
fn a_kill_at_any_moment_leaves_a_whole_template() {
    survives_kills(&local::subject(Project::new()), 2 * share(), &CALLS, |_, _| ());
    survives_kills(&local::subject(Project::new().for_ordinary_user()), share(), &CALLS, |_, _| ());
}

#[test]
fn a_kill_on_docker_leaves_a_whole_template_and_no_container() {
    survives_kills(&docker::subject_on(&Daemon::of_machine()), share(), &CALLS, |_, _| ());
}

#[test]
fn a_kill_on_boat_leaves_a_whole_template() {
    let boat = Rc::new(Boat::start(serde_json::json!({})));
    let project = boat.project("");
    // No plan has this many starts in an hour.
    let leftovers = Box::new(move |_: &Project| {
        boat.order("forgive", serde_json::Value::Null);
        boat.leftovers()
    });
    let subject = Subject { leftovers, ..local::subject(project) };
    survives_kills(&subject, share().div_ceil(4), &CALLS, |_, _| ());
}

#[test]
fn eight_processes_share_one_store() {
    let project = Project::new();
    version(&project, 1);
    project.tmpl("build app").ok();
    for number in (2..2 + share()).filter(|number| number % 5 != 0) {
        version(&project, number);
        let fork = format!("run app -- sh -ec 'sleep 0.3; {READ}'");
        let calls =
            ["build app", &fork, "gc --keep 1", "build app", &fork, "gc --max-size 0", "build app", &fork];
        let outputs = calls
            .map(|call| project.spawn(call))
            .map(|call| Output::from(call.wait_with_output().unwrap()).ok());
        let ran: Vec<_> = outputs.iter().flat_map(Checked::steps_run).collect();
        assert_eq!((ran.len(), ran.iter().collect::<BTreeSet<_>>().len()), (2, 2), "{ran:?}");
        for fork in [&outputs[1], &outputs[4], &outputs[7]] {
            assert!(fork.stdout.starts_with("21 ") && fork.stdout.ends_with("\n2000\n"), "{fork}");
        }
        assert_eq!(published(&project), number);
    }
    assert_tidy(&project);
}

#[test]
fn a_full_disk_at_any_stage_costs_nothing_that_was_published() {
    let mut project = Project::new();
    let disk = Disk::new(&project.beside("disk"), 48 << 20);
    project.home = disk.folder.join("home");
    version(&project, 1);
    project.tmpl("build app").ok();
    // Each version runs out of room a little later than the one before.
    let (mut last_good, mut refused) = (1, 0);
    for (number, room) in
        (1..).map(|n| n * 5 + 1).zip([0, 8, 24, 64, 256, 4096, 4200, 4300, 4400, 4600, 16384])
    {
        version(&project, number);
        disk.fill_but(room << 10);
        let tried = project.tmpl("build app");
        match tried.code() {
            Some(0) => last_good = number,
            _ => {
                let tried = tried.exits(1).never_says("panicked");
                assert!(
                    tried.stderr.contains("No space left") || tried.stderr.contains("disk is full"),
                    "{tried}"
                );
                refused += 1;
            }
        }
        disk.unfill();
        assert_eq!(published(&project), last_good);
    }
    assert!(refused > 5 && last_good == 56);

    project.app("step = [{ run = 'head -c 99000000 /dev/zero >/opt/big 2>&- || true' }]");
    project.tmpl("build app").exits(1).says("the disk is full");
    project.app("step = [{ run = 'head -c 9000000 /dev/zero >/opt/big' }, { run = 'false' }]");
    project.tmpl("build app").exits(1);
    disk.fill_but(0);
    project.tmpl("gc").ok().says("freed 8.");
    assert_eq!(published(&project), 56);
    assert_tidy(&project);
}

#[test]
fn a_full_disk_on_one_runner_is_no_verdict_on_a_shared_build() {
    let (project, registry) = (Project::new(), Registry::start());
    registry.share(&project);
    project.app("check = [{ run = 'head -c 6000000 /dev/zero >$TMPL_EVIDENCE/dump' }]");
    project.tmpl("build").ok();
    let mut runner = project.on_another_runner();
    let disk = Disk::new(&project.beside("disk"), 48 << 20);
    runner.home = disk.folder.join("home");
    runner.tmpl("pull").ok();
    // It runs out in the check itself, and then at each stage of bringing the evidence home.
    let mut failures = 0;
    for room in [1, 4, 8, 11, 24] {
        disk.fill_but(room << 20);
        let checked = runner.tmpl("check");
        disk.unfill();
        if checked.code() != Some(0) {
            checked.exits(1).says("No space left");
            failures += 1;
        }
        for machine in [&project, &runner] {
            assert_eq!(machine.status("app")["state"], "current", "with {room} MiB");
        }
    }
    assert!((2..5).contains(&failures), "{failures}");
}

#[test]
fn power_lost_just_after_publishing_loses_nothing() {
    let mut project = Project::new();
    let disk = Disk::new(&project.beside("disk"), 48 << 20);
    project.home = disk.folder.join("home");
    for number in [1, 2] {
        version(&project, number);
        project.tmpl("build app").ok();
    }
    let after = disk.as_if_power_were_cut(&project.beside("after"));
    project.home = after.folder.join("home");
    assert_eq!(published(&project), 2);
    project.tmpl("check app").ok();
    project.tmpl("build app").ok().says("nothing to do");
}

fn in_layers(project: &Project, file: &str) -> PathBuf {
    let layers = fs::read_dir(project.home.join("local/layers")).unwrap();
    layers
        .map(|layer| layer.unwrap().path().join("fs").join(file))
        .filter(|path| path.exists())
        .max()
        .unwrap()
}

#[test]
fn a_layer_whose_files_have_changed_is_made_again() {
    for project in [Project::new(), Project::new().for_ordinary_user()] {
        version(&project, 1);
        project.tmpl("build app").ok();
        fs::write(in_layers(&project, "opt/v/fixed"), "cut").unwrap();
        version(&project, 2);
        assert_eq!(
            project.tmpl("build app").ok().says("have changed since it was made").steps_run().len(),
            3
        );
        assert_eq!(published(&project), 2);

        // Rot changes neither size nor time, so only a check, which reads everything, can see it.
        let file = in_layers(&project, "opt/v/7");
        let time = fs::metadata(&file).unwrap().modified().unwrap();
        fs::write(&file, "9\n").unwrap();
        fs::File::open(&file).unwrap().set_modified(time).unwrap();
        project.tmpl("check app").exits(1).says("have changed since it was made");
        project.tmpl("resolve app").exits(2);
        assert_eq!(project.tmpl("build app").ok().steps_run().len(), 2);
        project.tmpl("gc").ok();
        assert_eq!(published(&project), 2);
        assert_eq!(
            fs::read_dir(project.home.join("local/layers")).unwrap().count(),
            6,
            "five, and their index"
        );
    }
}

#[test]
fn a_store_that_was_copied_is_still_whole() {
    let mut project = Project::new();
    version(&project, 1);
    project.tmpl("build app").ok();
    let copy = project.beside("copy");
    let keep = "--preserve=mode,ownership,links,xattr";
    assert!(
        Command::new("cp")
            .args([Path::new("-Rd"), Path::new(keep), &project.home, &copy])
            .status()
            .unwrap()
            .success()
    );
    project.home = copy;
    version(&project, 2);
    assert_eq!(project.tmpl("build app").ok().never_says("warning").steps_run().len(), 2);
}

#[test]
fn a_step_that_forks_without_end_or_leaves_a_daemon_on_its_pipe_is_ended() {
    let project = Project::new();
    let sleep = format!("sleep 60{}", marker(&project));
    project.app(&format!("step = [{{ run = 'setsid {sleep} & (trap \"\" TERM HUP; while :; do echo noise; done) & sleep 0.1' }}]"));
    project.tmpl("build app").ok();
    assert_tidy(&project);
    project.app(&format!(
        "step = [{{ run = 'while :; do sh -c \"while :; do {sleep} & done\" || :; done', timeout = '3s' }}]"
    ));
    project.tmpl("build app").exits(1).says("templates/app.toml:2");
    assert_tidy(&project);
}

#[test]
fn a_kill_in_a_pull_or_a_push_leaves_a_whole_template() {
    let (project, registry) = (Project::new(), Registry::start());
    registry.share(&project);
    project.app("");
    let other = project.on_another_runner();
    // Two times in three, the other runner has built it already.
    let build_elsewhere = |project: &Project, number| {
        other.write("templates/app.toml", project.read("templates/app.toml"));
        if number % 3 != 0 {
            other.tmpl("build app").exits(i32::from(number % 5 == 0));
        }
    };
    survives_kills(&local::subject(project), share(), &["pull app", "build app"], build_elsewhere);
}

//! The process that carries the network of a fork that lasts.

use std::fs;
use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{built, refused, shell, site};
use crate::network::lan::{Lan, OUTSIDE};
use crate::support::docker::Daemon;
use crate::support::{Project, leftovers, wait_until};

fn id(fork: &Value) -> &str {
    fork["id"].as_str().unwrap()
}

fn log(fork: &Value) -> &Path {
    fork["refusal_log"].as_str().unwrap().as_ref()
}

fn server(id: &str) -> Option<Pid> {
    let is_it = |entry: &fs::DirEntry| {
        fs::read(entry.path().join("cmdline"))
            .is_ok_and(|words| words == format!("tmpl-network\0{id}\0").as_bytes())
    };
    Pid::from_raw(fs::read_dir("/proc").unwrap().flatten().find(is_it)?.file_name().to_str()?.parse().ok()?)
}

#[track_caller]
pub fn assert_gone(fork: &Value) {
    wait_until("the server has ended", || server(id(fork)).is_none());
    assert!(!log(fork).exists());
}

#[test]
fn refusals_are_told_to_their_command_and_kept_in_a_log() {
    let _lan = Lan::enter();
    let project = built("[fork]\nstart = 'wget -q http://early.test/ || :'");
    let fork = project.tmpl("fork app --json --allow a.test,*.b.test:443").ok().json();
    assert_eq!(refused(&fork), ["early.test:80"]);
    let exec = |script| refused(&shell(&project, &format!("exec --json {}", id(&fork)), script).ok().json());
    assert_eq!(exec("true"), [""; 0]);
    for _ in 0..2 {
        assert_eq!(exec("! wget -q http://c.b.test/"), ["c.b.test:80"]);
    }
    let lines = fs::read_to_string(log(&fork)).unwrap();
    let hosts = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["host"].clone());
    assert_eq!(hosts.collect::<Vec<_>>(), ["early.test", "c.b.test", "c.b.test"]);
    project.tmpl("ps").ok().says("allows a.test,*.b.test:443");
    assert_eq!(project.tmpl("ps --json").ok().json()["forks"][0]["allow"], json!(["a.test", "*.b.test:443"]));
    project.tmpl("rm --all").ok();
}

#[test]
fn it_ends_with_the_lease_and_a_fork_that_loses_it_has_no_network() {
    let (lan, project) = (Lan::enter(), built(""));
    let site = site(&lan, "");
    let short = project.tmpl(&format!("fork app --json --allow {OUTSIDE} --lease 3s")).ok().json();
    let fork = project.tmpl(&format!("fork app --json --allow {OUTSIDE}")).ok().json();
    kill_process(server(id(&fork)).unwrap(), Signal::KILL).unwrap();
    wait_until("it is dead", || fs::File::open(log(&fork)).unwrap().try_lock().is_ok());
    let fetch = format!("timeout 1 wget -q {}", site.url);
    shell(&project, &format!("exec {}", id(&fork)), &fetch).fails().says("this fork has no network");
    assert_eq!(site.requests().len(), 0);
    project.tmpl(&format!("rm {}", id(&fork))).ok();
    assert_gone(&fork);
    assert_gone(&short);
}

#[test]
fn a_start_that_fails_or_is_killed_leaves_nothing() {
    let _lan = Lan::enter();
    let start = "[ ! -d /run/tmpl-host ] || { wget -q http://needed.test/ 2>&1 | grep -q 424; sleep 600; }";
    let project = built(&format!("[fork]\nstart = '{start}'"));
    project
        .tmpl("fork app --allow other.test")
        .exits(1)
        .says("it was refused needed.test:80: it is not allowed");
    leftovers::assert_none(&project);

    let mut child = project.spawn("fork app --allow needed.test");
    let logs = || leftovers::files_with(&project.home.join("refusals"), "needed.test");
    wait_until("`start` has run", || !logs().is_empty());
    child.kill().and_then(|()| child.wait()).unwrap();
    wait_until("the server has tidied up", || logs().is_empty());
    leftovers::assert_none(&project);
}

#[test]
fn it_reaches_a_container_through_the_daemon_alone() {
    let mut project = Project::with_app("").with_no_proxy();
    let daemon = Daemon::dockerd(|_| json!({}));
    let _tenant = daemon.host(&mut project);
    let lan = Lan::enter();
    project.set_env("DOCKER_HOST", daemon.relay());
    project.tmpl("build app").ok();
    let site = site(&lan, "far");
    let fork = project.tmpl(&format!("fork app --json --allow {OUTSIDE}")).ok().json();
    let script = format!("test ! -e /dev/.tmpl-handover && wget -qO- {0} {0} http://other.test/", site.url);
    let report = shell(&project, &format!("exec --json {}", id(&fork)), &script).exits(1).json();
    assert_eq!((&report["stdout"], refused(&report)), (&json!("farfar"), vec!["other.test:80".into()]));
    project.tmpl("rm --all").ok();
    assert_gone(&fork);
}

//! Whatever tmpl waits for may never answer. It then says so, gives up in time, and hears Ctrl-C meanwhile.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Child;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::boat::Boat;
use crate::support::docker::Daemon;
use crate::support::http::{Reply, Server};
use crate::support::{Output, Project, signal, wait_for_line, wait_until};

const HEAD: &str = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 1000000\r\n\r\n";

/// `127.0.0.1:PORT` of a server that answers with `start` and then a byte now and then, or with nothing at all.
fn stalling(start: Option<&'static str>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            thread::spawn(move || -> std::io::Result<()> {
                _ = stream.read(&mut [0; 4096])?;
                let Some(start) = start else { return stream.read_to_end(&mut Vec::new()).map(drop) };
                stream.write_all(start.as_bytes())?;
                loop {
                    thread::sleep(Duration::from_millis(200));
                    stream.write_all(b"x")?;
                }
            });
        }
    });
    address
}

/// A call whose clock runs `speed` times as fast.
fn hastened(project: &Project, speed: u32, words: &str) -> Child {
    let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    assert!(fs::exists(&library).unwrap(), "scripts/setup installs libfaketime");
    let variables = [("FAKETIME", format!("+0 x{speed}")), ("FAKETIME_DONT_FAKE_MONOTONIC", "0".into())];
    project.command(words).env("LD_PRELOAD", library).envs(variables).spawn().unwrap()
}

/// The bound is there only so that a broken test ends.
#[track_caller]
fn ended(mut child: Child) -> Output {
    let started = Instant::now();
    while child.try_wait().unwrap().is_none() {
        if started.elapsed() > Duration::from_secs(90) {
            child.kill().unwrap();
        }
        thread::sleep(Duration::from_millis(20));
    }
    child.wait_with_output().unwrap().into()
}

/// Puts a program that never ends on the `PATH`. It writes its id to `NAME.pid`, beside the project.
fn hanging_program(project: &mut Project, name: &str) {
    let (bin, pid) = (project.beside("bin"), project.beside(&format!("{name}.pid")));
    fs::create_dir(&bin).unwrap();
    let script = format!("#!/bin/sh\necho $$ >{}\nexec sleep 120 2>&-\n", pid.display());
    let install = ["-c", r#"printf %s "$1" >"$0" && chmod +x "$0""#];
    assert!(project.program("sh").args(install).arg(bin.join(name)).arg(script).status().unwrap().success());
    project.prepend_to_path(&bin);
}

#[test]
fn a_local_build_runs_while_its_registry_is_silent_or_drips() {
    let project = Project::with_app("");
    project.write("templates/child.toml", "from = 'app'");
    project.tmpl("build").ok();
    let hosts = [None, Some(HEAD), Some("HTTP/1.1 200 OK\r\nX-Endless: ")].map(stalling);
    let runs =
        hosts.each_ref().map(|host| project.spawn(&format!("run child --registry {host}/team -- echo ran")));
    for (run, host) in runs.into_iter().zip(&hosts) {
        let output = ended(run).ok().says(&format!("waiting for the registry {host}"));
        assert_eq!(output.says("going by this machine's builds").stdout, "ran\n");
    }
}

#[test]
fn a_command_that_needs_the_registry_gives_up_on_it() {
    let mut project = Project::with_app("");
    let tokens = stalling(None);
    let challenge = format!("Bearer realm=\"http://{tokens}/token\"");
    let locked = Server::start(move |_| Reply::status(401).header("WWW-Authenticate", &challenge));
    let locked = format!("127.0.0.1:{}", locked.port());
    let hosts = [stalling(None), stalling(Some(HEAD)), locked.clone()];
    let calls = hosts.map(|host| hastened(&project, 10, &format!("build --registry {host}/team")));

    hanging_program(&mut project, "docker-credential-stuck");
    project.set_docker_config(&json!({ "credHelpers": { &locked: "stuck" } }));
    let helped = ended(hastened(&project, 10, &format!("build --registry {locked}/team")));
    helped
        .exits(1)
        .says("waiting for docker-credential-stuck")
        .says("docker-credential-stuck did not answer");
    for call in calls {
        ended(call).exits(1).says("waiting for the registry").says("next to nothing moved for 25 s");
    }
}

#[test]
fn a_download_keeps_to_its_timeout_and_gives_up_on_a_stalled_server_before_that() {
    let download = |start, timeout| {
        let (host, sha256) = (stalling(start), "0".repeat(64));
        Project::with_app(&format!(
            "[[step]]\ndownload = {{ url = 'http://{host}/x', sha256 = '{sha256}', to = '/opt/x' }}\ntimeout = '{timeout}'"
        ))
    };
    let projects = [(None, "1s"), (Some(HEAD), "1s"), (Some(HEAD), "1h")]
        .map(|(start, timeout)| download(start, timeout));
    for project in &projects[..2] {
        let output = ended(project.spawn("build")).exits(1).says("templates/app.toml:3: ");
        output.says("timed out after 1.0 s").says("`timeout`");
    }
    ended(hastened(&projects[2], 20, "build")).exits(1).says("next to nothing moved for 60 s");
}

#[test]
fn a_docker_daemon_that_hangs_is_given_up_on() {
    let (mut project, host) = (Project::with_app(""), stalling(None));
    project.set_env("DOCKER_HOST", format!("tcp://{host}"));
    let calls = ["status", "build", "gc", "ps", "doctor"];
    let calls = calls.map(|call| hastened(&project, 10, &format!("{call} --backend docker")));

    let mut gc = project.spawn("gc --backend docker");
    wait_for_line(gc.stderr.as_mut().unwrap(), "waiting for Docker");
    signal(&gc, Signal::INT);
    ended(gc).exits(130).never_says("before the clean-up ended");
    for call in calls {
        ended(call).fails().says(&format!("Docker at tcp://{host} (from DOCKER_HOST) does not answer"));
    }
}

#[test]
fn a_docker_fork_that_is_paused_is_given_up_on() {
    let mut project = Project::with_app("");
    let docker = Daemon::of_machine().host(&mut project);
    project.tmpl("build").ok();
    let id = project.tmpl("fork app").ok().stdout.trim().to_owned();
    let mut timed = project.spawn(&format!("exec {id} --timeout 5s -- sh -c 'echo up; sleep 600'"));
    crate::support::wait_for_line(timed.stdout.as_mut().unwrap(), "up");
    docker.docker(&format!("pause tmpl-{id}")).ok();
    let (timed, later) = (ended(timed), project.tmpl(&format!("exec {id} -- true")));
    docker.docker(&format!("unpause tmpl-{id}")).ok();
    timed.exits(124);
    later.exits(125).says("no running fork");
    project.tmpl("rm --all").ok();
    assert_eq!(docker.leftovers(), [""; 0]);
}

#[test]
fn a_local_fork_that_is_stopped_is_given_up_on() {
    let project = Project::with_app("");
    project.tmpl("build").ok();
    let id = project.tmpl("fork app").ok().stdout.trim().to_owned();
    let has_its_lock = |process: &fs::DirEntry| {
        let mut files = fs::read_dir(process.path().join("fd")).into_iter().flatten().flatten();
        files.any(|file| fs::read_link(file.path()).is_ok_and(|it| it.to_string_lossy().contains(&id)))
    };
    let init = fs::read_dir("/proc").unwrap().flatten().find(has_its_lock).unwrap().file_name();
    let init = Pid::from_raw(init.to_str().unwrap().parse().unwrap()).unwrap();
    kill_process(init, Signal::STOP).unwrap();
    let timed = ended(project.spawn(&format!("exec {id} --timeout 1s -- sleep 600")));
    let untimed = ended(hastened(&project, 200, &format!("exec {id} -- true")));
    kill_process(init, Signal::CONT).unwrap();
    timed.exits(124);
    untimed.exits(125).says("has not answered for 10 min").says("resume");
    wait_until("what was given up on does not run", || {
        !project.tmpl(&format!("exec {id} -- ps")).ok().stdout.contains("sleep")
    });
    project.tmpl("rm --all").ok();
}

#[test]
fn a_download_from_boat_that_drips_is_tried_again() {
    let boat = Boat::start(json!({}));
    let project = boat.project("");
    project.tmpl("build").ok();
    let id = project.tmpl("fork app").ok().stdout.trim().to_owned();
    project.tmpl(&format!("exec {id} -- sh -c 'echo whole >/tmp/file'")).ok();
    boat.turn(json!({ "faults": [{ "on": "^GET /signed", "do": "drip" }] }));
    ended(hastened(&project, 10, &format!("cp {id}:/tmp/file file"))).ok();
    assert_eq!((project.read("file"), boat.list("unstruck")), ("whole\n".into(), vec![]));
}

#[test]
fn services_that_never_become_healthy_keep_to_the_forks_timeout() {
    let (project, docker) = crate::compose::with_service(&Daemon::of_machine(), "sleep 600");
    project.replace("templates/app.toml", "fork.compose", "fork.timeout = '2s'\nfork.compose");
    project.replace("compose.yml", ":600", ":6000");
    ended(project.spawn("build")).exits(1).says("are not healthy after 2.0 s").says("`timeout` under [fork]");
    assert_eq!(docker.leftovers(), [""; 0]);
}

#[test]
fn ctrl_c_ends_a_wait_for_git_and_git_with_it() {
    let mut project = Project::with_app("");
    project.write(".git/HEAD", "ref: refs/heads/main\n");
    hanging_program(&mut project, "git");
    let build = project.spawn("build");
    let pid = || fs::read_to_string(project.beside("git.pid")).unwrap_or_default();
    wait_until("git runs", || pid().ends_with('\n'));
    signal(&build, Signal::TERM);
    ended(build).exits(130).never_says("before the clean-up ended");
    assert!(!fs::exists(format!("/proc/{}", pid().trim())).unwrap());
}

#[test]
fn a_lock_that_is_never_given_up_ends_in_an_error_or_at_ctrl_c() {
    let project = Project::with_app("");
    project.tmpl("build").ok();
    let layers = fs::read_dir(project.home.join("local/layers")).unwrap().flatten();
    let locks: Vec<_> =
        layers.filter_map(|layer| fs::File::open(layer.path().join("layer.json")).ok()).collect();
    locks.iter().for_each(|lock| lock.lock().unwrap());

    let (build, status) = (project.spawn("build"), hastened(&project, 200, "status"));
    ended(status).exits(1).says("layer.json locked for 10 min").says("lslocks");
    wait_until("the build has opened the lock", || {
        let mut files = fs::read_dir(format!("/proc/{}/fd", build.id())).unwrap().flatten();
        files.any(|file| fs::read_link(file.path()).is_ok_and(|target| target.ends_with("layer.json")))
    });
    signal(&build, Signal::INT);
    ended(build).exits(130).never_says("before the clean-up ended");
}

#[test]
fn a_run_that_cannot_hear_ctrl_c_ends_all_the_same() {
    let project = Project::with_app("");
    let pipe = project.path("templates/pipe.toml");
    assert!(project.program("mkfifo").arg(&pipe).status().unwrap().success());
    let (mut asked_twice, asked_once) = (project.spawn("run app"), hastened(&project, 10, "run app"));
    // With this open, both read for ever.
    let _writer = fs::File::options().write(true).open(&pipe).unwrap();
    for run in [&asked_twice, &asked_once] {
        wait_until("it reads the pipe", || {
            let mut files = fs::read_dir(format!("/proc/{}/fd", run.id())).unwrap().flatten();
            files.any(|file| fs::read_link(file.path()).is_ok_and(|target| target == pipe))
        });
        signal(run, Signal::INT);
    }
    wait_for_line(asked_twice.stderr.as_mut().unwrap(), "press Ctrl-C again");
    signal(&asked_twice, Signal::INT);
    for run in [asked_twice, asked_once] {
        ended(run).exits(130).says("interrupted before the clean-up ended");
    }
}

//! Memory snapshots, and what a user can do with a fork.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Stdio;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::process::Signal;

use super::tiny::{self, assert_tidy};
use crate::support::debs::shell;
use crate::support::{Output, Project, signal, wait_for_line, wait_until};

const RESTORED: &str = "restored from a memory snapshot";

fn snapshots(project: &Project) -> Vec<String> {
    tiny::names(project, "memory")
}

/// Stands for systemd and a service that makes a secret as it starts. tmpl waits for the last file.
const INIT: &str = "#!/bin/sh
cd /run
cat /proc/sys/kernel/random/boot_id >seen
head -c 16 /dev/urandom | md5sum >>seen
grep -F '[stack]' /proc/$$/maps >>seen
touch tmpl-booted
exec sleep 6000
";

#[test]
fn a_restored_fork_has_the_time_and_an_identity_of_its_own() {
    let project = tiny::project();
    project.write("init", INIT);
    project.app(
        "step = [{ run = 'mkdir -p /sbin /lib/systemd; cp $TMPL_SRC/init /sbin; echo : >/sbin/systemctl; chmod +x /sbin/*; touch /etc/machine-id /lib/systemd/systemd' }]\n\
         fork.start = 'cat /etc/machine-id >>/run/seen'",
    );
    let built = project.tmpl("build app").ok();
    let receipt = project.tmpl("show app --json").ok().json();
    let runtime = &receipt["proofs"][0]["checks"][0]["isolation"]["runtime"];
    assert!(runtime == "qemu-emulated" || runtime == "qemu-kvm", "{runtime}");
    assert_eq!(built.stderr.matches("guests are emulated").count(), usize::from(runtime == "qemu-emulated"));

    // The guest's clock has stood still since the snapshot.
    std::thread::sleep(Duration::from_secs(3));
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let [first, second] = [(); 2].map(|()| {
        let before = now();
        let look = "date +%s; cat /run/seen; head -c 16 /dev/urandom | md5sum";
        let seen = project.tmpl(&format!("run app --verbose -- sh -ec '{look}'")).ok();
        let seen = seen.says(RESTORED).never_says("booting cold").stdout;
        let seen: Vec<_> = seen.lines().map(String::from).collect();
        assert!((before - 1..=now()).contains(&seen[0].parse().unwrap()), "{seen:?} at {before}");
        seen
    });
    assert_eq!((first.len(), first[4].len()), (6, 32), "{first:?}");
    assert!(first.iter().zip(&second).skip(1).all(|(one, other)| one != other), "{first:?} {second:?}");
    project.tmpl("check app --verbose").ok().never_says(RESTORED);
}

#[test]
fn a_memory_snapshot_is_only_a_cache() {
    let project = tiny::built("");
    let made = snapshots(&project);
    assert_eq!(made.len(), 1);

    fs::write(project.home.join("qemu/memory").join(&made[0]).join("state"), "cut short").unwrap();
    project.tmpl("run app --verbose -- true").ok().says("booting cold").never_says(RESTORED);
    assert_eq!(snapshots(&project), [""; 0]);
    project.tmpl("run app --verbose -- true").ok().says(RESTORED);
    assert_eq!(snapshots(&project), made);

    // The home may hold files of the user's.
    fs::create_dir(project.home.join("qemu/memory/kernel.notes")).unwrap();
    project.tmpl("gc --max-size 0").ok().says("removed memory snapshot kernel.");
    assert_eq!(snapshots(&project), ["kernel.notes"]);
    project.tmpl("status app --check").ok();
    assert_tidy(&project);
}

#[test]
fn an_ordinary_user_has_ports_signals_terminals_and_leases() {
    let project = tiny::project().for_ordinary_user();
    project.app("[fork]\nstart = 'echo hello >/opt/page; httpd -h /opt'\nready = 'wget -qO- 127.0.0.1/page'");
    project.tmpl("build app").ok();
    let id = project.tmpl("fork app").ok().stdout.trim().to_owned();

    let waits = "sh -c 'trap \"echo bye; exit 9\" TERM; echo up; sleep 600 & wait'";
    let mut exec = project.spawn(&format!("exec {id} -p 0:80 -- {waits}"));
    let line = wait_for_line(exec.stderr.as_mut().unwrap(), "port 80: ");
    let address = line.split("//").nth(1).unwrap().trim_end_matches('/');
    let (mut stream, mut page) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(b"GET /page HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut page).unwrap();
    assert!(page.ends_with("\r\n\r\nhello\n"), "{page}");
    wait_for_line(exec.stdout.as_mut().unwrap(), "up");

    // While that waits, more than the channel's window goes both ways.
    let bytes = "0123456789".repeat(300_000);
    let mut cat = project.command(&format!("exec {id} -- cat")).stdin(Stdio::piped()).spawn().unwrap();
    let (mut stdin, sent) = (cat.stdin.take().unwrap(), bytes.clone());
    std::thread::spawn(move || stdin.write_all(sent.as_bytes()));
    assert!(cat.wait_with_output().unwrap().stdout == bytes.as_bytes());
    signal(&exec, Signal::TERM);
    assert_eq!(Output::from(exec.wait_with_output().unwrap()).exits(9).stdout, "bye\n");

    project.tmpl(&format!("exec {id} --timeout 100ms -- sleep 600")).exits(124);
    project.tmpl(&format!("exec {id} -- no-such-program")).exits(127).says("command not found");
    project.tmpl(&format!("exec {id} -- mount -t tmpfs none /opt")).exits(1).says("permission denied");
    let (home, tmpl) = (project.home.display(), env!("CARGO_BIN_EXE_tmpl"));
    let on_terminal =
        format!("TMPL_HOME='{home}' script -qec \"'{tmpl}' --backend qemu exec {id} -- tty\" /dev/null");
    assert!(shell(&project.folder, &on_terminal).contains("/dev/pts/0"));
    project.tmpl(&format!("rm {id}")).ok();

    let routes = project.tmpl("run app --network --verbose -- ip route").ok().says(RESTORED);
    assert!(routes.stdout.starts_with("default via "), "{routes}");
    project.tmpl("run app --mount .:/work -- true").exits(2).says("has no mounts").says("tmpl cp");
    project.tmpl("fork app --lease 1s").ok();
    wait_until("the fork ends by itself", || tiny::processes(&project).is_empty());
    assert_eq!(project.tmpl("ps").ok().stdout, "");
    assert_tidy(&project);
}

#[test]
fn a_cache_lasts_from_step_to_step_and_enters_no_layer() {
    let project = tiny::built(
        "[[step]]\nrun = 'echo one >/var/kept/list'\ncache = ['/var/kept,key=main']\n\
         [[step]]\nrun = 'cp /var/kept/list /opt'\ncache = ['/var/kept,key=branch,fallback=main']",
    );
    assert_eq!(project.in_fork("cat /opt/list; ls -A /var/kept"), "one\n");
    project.tmpl("gc --max-size 0").ok().says("removed cache ");
}

#[test]
fn a_cache_has_a_forks_last_writes_when_its_lease_ends() {
    let project = tiny::built("fork.start = 'mkdir -p /var/kept; echo run >>/var/kept/list'");
    project.tmpl("fork app --cache /var/kept --lease 1s").ok();
    wait_until("the fork ends by itself", || tiny::processes(&project).is_empty());
    assert_eq!(project.tmpl("run app --cache /var/kept -- cat /var/kept/list").ok().stdout, "run\nrun\n");
}

//! Two runners at once. One is stopped before each of its requests in turn, while the other rolls back.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicIsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use super::{build, in_registry, named, on_boat, on_docker};
use crate::support::{Output, Project, wait_until};

/// A relay that holds back one of the requests that match.
struct Gate {
    address: String,
    /// How many of those pass first. It is negative once one has been held.
    passing: Arc<AtomicIsize>,
    barrier: Arc<Mutex<()>>,
}

impl Gate {
    fn before(server: &str, pattern: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let gate = Self { address, passing: Arc::new(AtomicIsize::new(-1)), barrier: Arc::default() };
        let (passing, barrier, server) = (gate.passing.clone(), gate.barrier.clone(), server.to_owned());
        let pattern = regex::bytes::Regex::new(pattern).unwrap();
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let socket: OwnedFd = match server.starts_with('/') {
                    true => UnixStream::connect(&server).unwrap().into(),
                    false => TcpStream::connect(&server).unwrap().into(),
                };
                // Either kind of socket reads, writes and shuts down alike.
                let mut to = UnixStream::from(socket);
                let (mut from, mut back) = (to.try_clone().unwrap(), client.try_clone().unwrap());
                thread::spawn(move || {
                    io::copy(&mut from, &mut back).and_then(|_| back.shutdown(std::net::Shutdown::Write))
                });
                let (passing, barrier, pattern) = (passing.clone(), barrier.clone(), pattern.clone());
                thread::spawn(move || {
                    let mut bytes = vec![0; 1 << 16];
                    while let length @ 1.. = client.read(&mut bytes)? {
                        if pattern.is_match(&bytes[..length]) && passing.fetch_sub(1, SeqCst) == 0 {
                            drop(barrier.lock());
                        }
                        to.write_all(&bytes[..length])?;
                    }
                    to.shutdown(std::net::Shutdown::Write)
                });
            }
        });
        gate
    }

    /// Runs `meanwhile` while `slow` is held before its request `number`. `None` if it makes fewer.
    fn interleave<T>(
        &self,
        number: isize,
        slow: &Project,
        words: &str,
        meanwhile: impl FnOnce() -> T,
    ) -> Option<(Output, T)> {
        let closed = self.barrier.lock().unwrap();
        self.passing.store(number, SeqCst);
        let mut call = slow.spawn(words);
        wait_until("the request is held", || {
            self.passing.load(SeqCst) < 0 || call.try_wait().unwrap().is_some()
        });
        let result = (self.passing.swap(-1, SeqCst) < 0).then(meanwhile);
        drop(closed);
        let output = Output::from(call.wait_with_output().unwrap());
        result.map(|result| (output, result))
    }
}

/// `slow` checks the published build and then the one before, each time with a check that is new.
fn a_proof_undoes_no_rollback(project: &Project, gate: &Gate, reroute: impl Fn(&mut Project)) {
    let (first, second) = (build(project, "one", ""), build(project, "two", ""));
    let mut slow = project.on_another_runner();
    reroute(&mut slow);
    for checked in [&second, &first] {
        for number in 0.. {
            slow.replace("templates/app.toml", "test -s", ": && test -s");
            let rollback = || project.tmpl("rollback app").ok();
            let Some((check, _)) = gate.interleave(number, &slow, &format!("check app@{checked}"), rollback)
            else {
                assert!(number > 0, "the check wrote nothing");
                break;
            };
            check.ok();
            project.on_another_runner().tmpl("build").ok().says("held by a rollback");
            assert_eq!(named(project), first);
            project.tmpl(&format!("promote app@{second}")).ok();
        }
    }
}

const DOCKER_SOCKET: &str = "/var/run/docker.sock";

#[test]
fn a_proof_undoes_no_rollback_in_a_registry() {
    let project = &in_registry().project;
    let settings = project.read("tmpl.toml");
    let host = settings.split(['"', '/']).nth(1).unwrap();
    let gate = Gate::before(host, "^PUT ");
    a_proof_undoes_no_rollback(project, &gate, |slow| {
        slow.set_env("TMPL_REGISTRY", format!("{}/team", gate.address))
    });
}

#[test]
fn a_proof_undoes_no_rollback_on_docker() {
    let gate = Gate::before(DOCKER_SOCKET, r"^POST \S*/images/load");
    a_proof_undoes_no_rollback(&on_docker().project, &gate, |slow| {
        slow.set_env("DOCKER_HOST", format!("tcp://{}", gate.address))
    });
}

#[test]
fn a_proof_undoes_no_rollback_on_boat() {
    let project = &on_boat().project;
    let base = project.env["BOAT_API_BASE"].to_str().unwrap();
    let host = base.split('/').nth(2).unwrap();
    let gate = Gate::before(host, " built pub:");
    a_proof_undoes_no_rollback(project, &gate, |slow| {
        slow.set_env("BOAT_API_BASE", base.replace(host, &gate.address))
    });
}

#[test]
fn gc_from_another_home_spares_what_a_rollback_publishes_meanwhile() {
    let project = &on_docker().project;
    let gate = Gate::before(DOCKER_SOCKET, r"^(GET|DELETE) \S*/images/");
    let (mut last, mut saved) = (build(project, "0", ""), 0);
    let mut slow = project.on_another_runner();
    slow.set_env("DOCKER_HOST", format!("tcp://{}", gate.address));
    for number in 0.. {
        let (before, newest) = (last, build(project, &(number + 1).to_string(), ""));
        let (gc, rollback) =
            gate.interleave(number, &slow, "gc --keep 1", || project.tmpl("rollback app")).unwrap();
        gc.ok();
        last = named(project);
        // Once the image is gone the rollback fails, and the name stays.
        assert_eq!(last, if rollback.code() == Some(0) { before } else { newest }, "{rollback}");
        project.tmpl("gc").ok();
        assert_eq!(project.in_fork("test -s /opt/value && echo whole"), "whole\n");
        if rollback.code() != Some(0) {
            break;
        }
        saved += 1;
    }
    assert!(saved > 1);
}

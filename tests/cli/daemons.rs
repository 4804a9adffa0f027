//! Daemons other than the machine's own: a dockerd that has gVisor, Podman's socket, and both kinds over TCP.

use std::rc::Rc;

use rustix::process::{Pid, Signal, kill_process};

use crate::conformance::{Feature, Subject};
use crate::docker::{self, subject_on};
use crate::support::docker::Daemon;
use crate::support::{wait_for_line, wait_until};

mod gvisor {
    use super::*;

    fn subject() -> Subject {
        Subject {
            lacks: &[Feature::MemoryKillOfOneProcess, Feature::SharedTimes],
            ..subject_on(&Daemon::with_gvisor())
        }
    }

    crate::conformance!(
        #[ignore = "run by scripts/test-daemons"]
        subject
    );

    #[test]
    #[ignore = "run by scripts/test-daemons"]
    fn forks_and_checks_use_gvisor_unless_told_otherwise() {
        let project = subject();
        project.app("step = [{ run = 'touch /opt/kept' }]\ncheck = [{ run = 'test -e /opt/kept' }]");
        project.tmpl("build").ok();
        let host = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
        let receipt = project.tmpl("show app --json").ok().json();
        let checked = &receipt["proofs"][0]["checks"][1]["isolation"];
        assert_eq!([&receipt["steps"][1]["isolation"]["runtime"], &checked["runtime"]], ["runc", "runsc"]);
        assert_ne!(checked["kernel"], host.trim());
        assert_eq!(checked["kernel"], project.in_fork("uname -r").trim());
        project.tmpl("run app -- dmesg").ok().says("gVisor");
        project.tmpl("run app --allow a.test -- true").exits(2).says("which gVisor withholds");

        assert_eq!(project.tmpl("run app --runtime runc -- uname -r").ok().stdout, host);
        project.write("tmpl.toml", project.read("tmpl.toml") + "docker.runtime = 'runc'");
        assert_eq!(project.in_fork("uname -r"), host);
        project.assert_tidy();
    }

    #[test]
    #[ignore = "run by scripts/test-daemons"]
    fn a_fork_has_what_it_asks_for() {
        docker::forks_have_what_they_ask_for(&subject());
    }

    #[test]
    #[ignore = "run by scripts/test-daemons"]
    fn mounts_are_safe() {
        docker::mounts::are_safe_on(&Daemon::with_gvisor());
    }

    #[test]
    #[ignore = "run by scripts/test-daemons"]
    fn the_agent_is_sound() {
        docker::agent::is_sound_on(&Daemon::with_gvisor());
    }

    #[test]
    #[ignore = "run by scripts/test-daemons"]
    fn the_limit_on_processes_counts_the_guests_and_not_gvisors() {
        let project = subject();
        project.app("");
        project.tmpl("build").ok();
        let flood = "for n in $(seq 600); do sleep 600 >/dev/null 2>&1 & echo $n; done";
        let flooded = project.tmpl(&format!("run app -- sh -c '{flood}'")).exits(2).says("can't fork");
        let started = flooded.stdout.lines().count();
        assert!((500..512).contains(&started), "{started}");
        project.assert_tidy();
    }

    #[test]
    #[ignore = "run by scripts/test-daemons"]
    fn a_sandbox_that_crashes_ends_its_command() {
        let daemon = Daemon::with_gvisor();
        let project = subject_on(&daemon);
        project.app("");
        project.tmpl("build").ok();
        let mut run = project.spawn("run app -- sh -c 'echo up; sleep 600'");
        wait_for_line(run.stdout.as_mut().unwrap(), "up");
        let container = &daemon.lines("ps --quiet")[0];
        let sandbox = daemon.lines(&format!("inspect --format {{{{.State.Pid}}}} {container}"));
        kill_process(Pid::from_raw(sandbox[0].parse().unwrap()).unwrap(), Signal::KILL).unwrap();
        wait_until("tmpl has ended", || run.try_wait().unwrap().is_some());
        assert!(!run.wait().unwrap().success());
        project.assert_tidy();
    }

    #[test]
    #[ignore = "run by scripts/test-daemons"]
    fn services_are_reached() {
        crate::compose::services_come_and_go_with_a_fork(&Daemon::with_gvisor());
    }
}

/// A later call then has no socket, and the daemon starts an agent for it.
fn over_tcp(daemon: &Rc<Daemon>) -> Subject {
    let mut subject = subject_on(daemon);
    subject.set_env("DOCKER_HOST", daemon.relay());
    subject
}

/// On the containerd store. `engines` has the same daemon on overlay2.
mod remote_docker {
    use super::*;

    fn subject() -> Subject {
        over_tcp(&Daemon::containerd())
    }

    crate::conformance!(
        #[ignore = "run by scripts/test-daemons"]
        subject
    );
}

mod remote_podman {
    use super::*;

    fn subject() -> Subject {
        Subject { lacks: &[Feature::RemovalWhileStalled], ..over_tcp(&Daemon::podman()) }
    }

    crate::conformance!(
        #[ignore = "run by scripts/test-daemons"]
        subject
    );
}

mod podman {
    use super::*;

    fn subject() -> Subject {
        subject_on(&Daemon::podman())
    }

    crate::conformance!(
        #[ignore = "run by scripts/test-daemons"]
        subject
    );

    #[test]
    #[ignore = "run by scripts/test-daemons"]
    fn a_fork_has_what_it_asks_for() {
        docker::forks_have_what_they_ask_for(&subject());
    }

    #[test]
    #[ignore = "run by scripts/test-daemons"]
    fn mounts_are_safe() {
        docker::mounts::are_safe_on(&Daemon::podman());
    }

    #[test]
    #[ignore = "run by scripts/test-daemons"]
    fn the_agent_is_sound() {
        docker::agent::is_sound_on(&Daemon::podman());
    }

    #[test]
    #[ignore = "run by scripts/test-daemons"]
    fn the_agents_volume_is_made_again() {
        docker::agent::its_volume_is_made_again_on(&Daemon::podman());
    }

    #[test]
    #[ignore = "run by scripts/test-daemons"]
    fn a_dockerfile_is_built() {
        crate::dockerfiles::stages_are_built_on_pinned_images(&Daemon::podman());
    }

    #[test]
    #[ignore = "run by scripts/test-daemons"]
    fn an_images_triggers_see_the_context() {
        let daemon = Daemon::podman();
        crate::dockerfiles::pins::triggers_come_from_a_registry(&daemon);
        crate::dockerfiles::pins::a_local_image_wins_over_the_registrys(&daemon);
    }

    #[test]
    #[ignore = "run by scripts/test-daemons"]
    fn an_image_runs_by_itself_and_gc_spares_another_projects_cache() {
        let daemon = Daemon::podman();
        let (ours, theirs) = (subject_on(&daemon), subject_on(&daemon));
        ours.app(r#"fork = { user = "box", cwd = "/home/box", env = { SAID = "it's \\$x, \\ \"y\" z" } }"#);
        ours.tmpl("build").ok();
        let run = format!("run --rm --pull never --network none tmpl.local/{}/app sh -c", ours.name());
        let ran = daemon.command(&run).arg(r#"echo "$(id -un) $PWD $SAID""#).output().unwrap();
        assert_eq!(ran.stdout, b"box /home/box it's $x, \\ \"y\" z\n", "{ran:?}");

        theirs.app("");
        theirs.tmpl("build").ok();
        theirs.tmpl("run app --cache /opt/c -- touch /opt/c/kept").ok();
        ours.tmpl("gc --max-size 0").ok();
        theirs.tmpl("run app --cache /opt/c -- test -e /opt/c/kept").ok();
    }

    #[test]
    #[ignore = "run by scripts/test-daemons"]
    fn a_build_is_adopted() {
        let (registry, first) = (crate::support::registry::Registry::start(), subject());
        first.app("step = [{ run = 'echo kept >/opt/value; rm /bin/vi' }]");
        registry.share(&first);
        first.tmpl("build").ok();
        let mut second = first.on_another_runner();
        let _tenant = Daemon::podman().host(&mut second);
        assert_eq!(second.in_fork("test ! -e /bin/vi; cat /opt/value"), "kept\n");
    }
}

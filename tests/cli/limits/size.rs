//! A guest knows its size, and cannot be ended by what it writes to memory's file systems.

use std::path::Path;

use crate::qemu::tiny;
use crate::support::debs::shell;
use crate::support::docker::Daemon;
use crate::support::{Output, Project, leftovers, wait_until};

const GIB: u64 = 1 << 30;

fn built(project: Project, toml: &str) -> Project {
    project.app(&format!("size = '1x1'\n{toml}"));
    project.tmpl("build app").ok();
    project
}

fn for_both_users(toml: &str) -> [Project; 2] {
    [Project::new(), Project::new().for_ordinary_user()].map(|project| built(project, toml))
}

#[track_caller]
fn as_root(project: &Project, options: &str, script: &str) -> String {
    let mut run = project.command(&format!("run app --sudo {options} -- sh -ec"));
    Output::from(run.arg(script).output().unwrap()).ok().stdout
}

#[test]
fn a_guest_reads_its_own_limits_and_changes_none() {
    let script = r#"
        cd /sys/fs/cgroup
        limit=memory.max; [ -e $limit ] || limit=memory/memory.limit_in_bytes
        cat $limit
        cut -d : -f 3 /proc/self/cgroup | sort -u
        find . -name 'tmpl-*'
        for change in "echo 1 >$limit" "mkdir $(dirname $limit)/mine" 'touch mine'; do
            sh -c "$change" 2>&1 | grep -q 'Read-only file system' || echo "could: $change"
        done"#;
    for project in for_both_users("") {
        let other = project.tmpl("fork app").ok().stdout;
        let seen = [as_root(&project, "", script), as_root(&project, "--size 1x2", script)];
        project.tmpl(&format!("rm {other}")).ok();
        assert_eq!(seen, [GIB, 2 * GIB].map(|bytes| format!("{bytes}\n/\n")));
    }
}

#[test]
fn java_and_node_plan_for_the_forks_memory() {
    // The guest borrows the host's programs, with their libraries and settings.
    let folders = ["/usr", "/lib", "/lib64", "/etc"].into_iter().filter(|folder| Path::new(folder).exists());
    let mounts: String = folders.map(|folder| format!("--mount {folder}:{folder} ")).collect();
    let script = r#"
        java -XX:+PrintFlagsFinal -version | awk '$2 == "MaxHeapSize" { print $4 }'
        node -p 'require("v8").getHeapStatistics().heap_size_limit'"#;
    for project in for_both_users("") {
        let seen = as_root(&project, &mounts, script);
        let heaps: Vec<u64> = seen.lines().map(|line| line.parse().unwrap()).collect();
        assert_eq!(heaps[0], GIB / 4);
        assert!(heaps[1] < GIB * 3 / 4, "{seen}");
    }
}

/// Fills each folder, all at once, and then needs some memory of its own.
fn outlives_full(project: &Project, folders: &[&str]) {
    let id = project.tmpl("fork app --sudo").ok().stdout.trim().to_owned();
    let exec = |script: &str| {
        Output::from(project.command(&format!("exec {id} -- sh -c")).arg(script).output().unwrap())
    };
    let filled: Vec<_> = folders
        .iter()
        .map(|folder| exec(&format!("dd if=/dev/zero of={folder}/full bs=1M count=1100")))
        .collect();
    let after = exec("dd if=/dev/zero of=/dev/null bs=64M count=1 && du -m /dev/shm/full | cut -f 1");
    project.tmpl(&format!("rm {id}")).ok();
    filled.into_iter().for_each(|output| _ = output.exits(1).says("No space left on device"));
    let mebibytes: u32 = after.ok().stdout.trim().parse().unwrap();
    assert!((450..=512).contains(&mebibytes), "{mebibytes}");
}

#[test]
fn a_local_fork_outlives_its_full_tmpfs() {
    for project in for_both_users("") {
        outlives_full(&project, &["/dev/shm", "/run", "/dev"]);
        let files = "cd /dev/shm; seq 100000 | xargs touch 2>&1 | head -n 1";
        assert!(project.in_fork(files).ends_with("No space left on device\n"));
    }
}

#[test]
fn a_service_that_writes_without_end_takes_no_memory_and_lives() {
    let script = r#"
        until [ "$(sed -n 's/^wchar: //p' /proc/$(cat /run/pid)/io)" -gt 1200000000 ]; do sleep 0.1; done
        kill -STOP $(cat /run/pid)
        until [ $(stat -c %s /run/tmpl-start.log) -le 16777216 ]; do sleep 0.1; done
        df -m /run | awk 'END { print $3 }'"#;
    for project in for_both_users("fork.start = 'dd if=/dev/zero bs=64k & echo $! >/run/pid'") {
        assert_eq!(as_root(&project, "--timeout 2m", script), "0\n");
    }
}

#[test]
fn a_detached_fork_ends_when_its_unit_is_stopped() {
    let service = format!("sleep 8{}", std::process::id());
    let project = built(Project::new(), &format!("fork.start = '{service} &'"));
    let id = project.tmpl("fork app --sudo").ok().stdout.trim().to_owned();
    project.tmpl(&format!("exec {id} -- kill 1")).ok();
    project.tmpl(&format!("exec {id} -- true")).ok();
    // systemd sends this to each process, and waits a minute and a half for those that ignore it.
    let init = format!("kill $(busybox ps -o ppid,args | sed -n 's/ {service}$//p')");
    shell(&project.folder, &init);
    wait_until("the fork has ended", || project.tmpl("ps").ok().stdout.is_empty());
    assert_eq!(leftovers::processes_with(&service), [""; 0]);
}

#[test]
fn a_docker_fork_outlives_its_full_tmpfs() {
    let mut project = Project::new();
    let _tenant = Daemon::of_machine().host(&mut project);
    outlives_full(&built(project, ""), &["/dev/shm", "/dev"]);
}

#[test]
fn a_qemu_fork_outlives_its_full_tmpfs() {
    outlives_full(&tiny::built(""), &["/dev/shm", "/run", "/dev"]);
}

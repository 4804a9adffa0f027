//! `--mount` on Docker. Each daemon is the test's own, so that file systems can be mounted beside it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use rustix::process::Signal;
use serde_json::json;

use crate::conformance::Subject;
use crate::docker::subject_on;
use crate::support::debs::shell;
use crate::support::docker::Daemon;
use crate::support::{Project, signal, wait_for_line, wait_until};

fn built(daemon: &Rc<Daemon>) -> Subject {
    let project = subject_on(daemon);
    project.app(
        "step = [{ run = 'touch ~/old; chmod 600 ~/old; chmod 700 ~', user = 'box' }]\nfork.user = 'box'",
    );
    project.tmpl("build").ok();
    project
}

fn plain_daemon() -> Rc<Daemon> {
    Daemon::dockerd(|_| json!({ "group": "tmpl-test" }))
}

/// The owner, the group and the permissions.
fn stat(project: &Project, path: &str) -> (u32, u32, u32) {
    let file = fs::symlink_metadata(project.path(path)).unwrap();
    (file.uid(), file.gid(), file.mode() & 0o7777)
}

pub fn are_safe_on(daemon: &Rc<Daemon>) {
    let project = built(daemon);
    stay_read_only_throughout(daemon, &project);
    are_the_folder_itself(&project);
    get_no_set_id_file(&project);
    assert_eq!(daemon.lines("volume ls --quiet").iter().filter(|it| !it.starts_with("tmpl-")).count(), 0);
}

fn stay_read_only_throughout(daemon: &Daemon, project: &Project) {
    let mount = r#"for disk in "ro/a disk" "ro/a disk/deeper"; do
        mkdir -p "$disk"; mount -t tmpfs -o mode=777 none "$disk"; echo mine >"$disk/file"
    done"#;
    daemon.run_beside(project, mount).ok();
    let attack = "cd a*; cat file deeper/file; rm -f file deeper/file";
    let ran = daemon.run_beside(project, &format!("tmpl run app --mount ro:/work -- sh -c '{attack}'"));
    assert_eq!(ran.exits(1).says("Read-only file system").stdout, "mine\nmine\n");
    // From here, tmpl cannot see what the daemon has mounted there.
    project.write("ro/a disk/file", "");
    shell(&project.folder, "touch -d 2020-01-01 ro/*");
    daemon.run_beside(project, "touch -d 2020-01-01 ro/*").ok();
    let blind = project.tmpl(&format!("run app --mount ro:/work -- sh -c '{attack}'"));
    blind.fails().says("-only");
    let kept = daemon.run_beside(project, "cat ro/*/file ro/*/deeper/file; umount --lazy ro/*").ok();
    assert_eq!(kept.stdout, "mine\nmine\n");

    project.tmpl("run app --mount ro:/work --cache /work/new -- true").exits(2).says("create it first");
    assert!(!project.path("ro/new").exists());
}

/// Returns the groups of the command.
fn are_the_folder_itself(project: &Project) -> String {
    for file in ["rw/edited", "rw/deps/mine", "lone"] {
        project.write(file, "host\n");
    }
    shell(&project.folder, "chown -R 1234:2345 rw lone");
    let line = "echo guest | tee -a edited /etc/lone; mkdir -m 700 private; rm -rf deps/*; cat ~/old; \
        echo $(id -un) $HOME $(id -G); sleep 600";
    let flags = "--mount rw:/home/box/src:rw --mount lone:/etc/lone:rw \
        --cache /home/box/src/deps --cache /home/box/src/new/cache";
    let mut run = project.spawn(&format!("run app {flags} -- sh -ec '{line}'"));
    let identity = wait_for_line(run.stdout.as_mut().unwrap(), "/home/box");
    // Both sides change one file, and then tmpl is killed.
    shell(&project.folder, "echo again >>rw/edited");
    signal(&run, Signal::KILL);
    run.wait().unwrap();
    let groups = identity.strip_prefix("box /home/box ").expect(&identity);
    assert_eq!(
        ["rw/edited", "lone", "rw/deps/mine"].map(|file| project.read(file)),
        ["host\nguest\nagain\n", "host\nguest\n", "host\n"]
    );
    assert_eq!(stat(project, "rw/private"), (1234, 2345, 0o700));
    for path in ["rw/edited", "lone", "rw/new", "rw/new/cache"] {
        assert_eq!(stat(project, path).0, 1234, "{path}");
    }

    let id = project.tmpl("fork app --mount rw:/work:rw").ok().stdout;
    let id = id.trim();
    project.tmpl(&format!("exec {id} -- touch by-box")).ok();
    project.tmpl(&format!("exec {id} --user root -- touch by-root")).ok();
    project.tmpl(&format!("cp lone {id}:/work/by-cp")).ok();
    project.tmpl(&format!("rm {id}")).ok();
    project.tmpl("run app --mount rw:/work:rw --read-only -- touch by-read-only").ok();
    for path in ["rw/by-box", "rw/by-root", "rw/by-cp", "rw/by-read-only"] {
        assert_eq!(stat(project, path), (1234, 2345, 0o644), "{path}");
    }
    project.tmpl("run app --mount rw:/a:rw --mount images:/b:rw -- true").exits(2).says("different owners");
    project.tmpl("run app --mount rw:/run:rw -- true").exits(2).says("cannot cover /run");
    groups.to_owned()
}

fn get_no_set_id_file(project: &Project) {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/docker/set-id.c");
    shell(&project.folder, &format!("mkdir roots; gcc -static -o roots/set-id '{source}'"));
    let set_id = || {
        let files = fs::read_dir(project.path("roots")).unwrap();
        files.filter(|file| file.as_ref().unwrap().metadata().unwrap().mode() & 0o6000 != 0).count()
    };
    project.tmpl("run app --mount roots:/work:rw --user root -- ./set-id").ok();
    assert_eq!(set_id(), 0);

    let id = project.tmpl("fork app --mount roots:/work:rw").ok().stdout;
    let exec = |line: &str| project.tmpl(&format!("exec {} -- sh -ec '{line}'", id.trim()));
    assert_eq!(exec("rm made-*; ./set-id; cat ~/old; id -un").ok().stdout, "box\n");
    exec("rm /dev/.tmpl-agent/tmpl-agent").exits(1).says("Read-only file system");
    exec("mknod null c 1 3").exits(1);
    project.tmpl(&format!("rm {id}")).ok();
    assert_eq!(set_id(), 0);

    project.tmpl("run app --mount roots:/work:rw --sudo -- sh -c 'rm made-*; ./set-id'").ok();
    assert!(set_id() > 0);
}

#[test]
fn a_read_only_mount_is_so_throughout() {
    let daemon = plain_daemon();
    stay_read_only_throughout(&daemon, &built(&daemon));
}

#[test]
fn a_writable_mount_is_the_folder_itself_and_keeps_its_owner() {
    assert_eq!(are_the_folder_itself(&built(&Daemon::of_machine())), "2345 50 1000");
}

#[test]
fn a_fork_without_sudo_leaves_no_set_id_file() {
    let project = built(&Daemon::of_machine());
    get_no_set_id_file(&project);
    project.assert_tidy();
}

#[test]
fn an_ordinary_user_gets_no_file_of_roots() {
    let start = "[ -d /work ] || exit 0; mktemp /work/by-start.XXXXXX; chmod u+s /work/by-start.* || :";
    let mut project = Project::with_app(&format!("fork.start = '{start}'"));
    project.write("work/in", "");
    project = project.for_ordinary_user();
    let docker = plain_daemon().host(&mut project);
    let (uid, gid, _) = stat(&project, "work");
    let all_theirs = || {
        let mut files = walkdir::WalkDir::new(project.path("work")).into_iter();
        files.all(|file| {
            let file = fs::symlink_metadata(file.unwrap().path()).unwrap();
            (file.uid(), file.gid(), file.mode() & 0o6000) == (uid, gid, 0)
        })
    };

    let run = "run app --build --mount work:/work:rw --cache /work/cache";
    assert_eq!(project.tmpl(&format!("{run} -- sh -ec 'touch new ~/own; id -un'")).ok().stdout, "root\n");
    assert!(all_theirs() && project.path("work/new").exists());
    project.tmpl(&format!("{run} --sudo -- true")).exits(2).says("as root").says("tmpl cp");

    let mut killed = project.spawn(&format!("{run} --user box -- sh -c 'touch more; echo up; sleep 600'"));
    wait_for_line(killed.stdout.as_mut().unwrap(), "up");
    signal(&killed, Signal::KILL);
    killed.wait().unwrap();
    wait_until("the container has gone by itself", || docker.leftovers().is_empty());
    assert!(all_theirs());
    assert_eq!(fs::read_dir(project.path("work")).unwrap().count(), 6);

    // Without its socket, a fork is reached as on another host.
    let id = project.tmpl("fork app --build --mount work:/work:rw").ok().stdout;
    fs::remove_dir_all(project.home.join("docker").join(project.name()).join("forks")).unwrap();
    assert!(!all_theirs());
    project.tmpl(&format!("rm {id}")).ok();
    assert!(all_theirs());
}

#[test]
fn a_mount_that_the_daemon_cannot_give_is_refused() {
    let daemon = Daemon::dockerd(|_| json!({ "userns-remap": "tmpl-test" }));
    let project = built(&daemon);
    project.write("work/in", "given\n");
    project.tmpl("run app --mount work:/work -- cat in").ok().says("given");
    project.tmpl("run app --mount work:/work:rw -- true").exits(2).says("remaps users").says("tmpl cp");

    // As a daemon on another host does, it now has its own folder of that name.
    daemon.run_beside(&project, "mount -t tmpfs none work").ok();
    for mount in ["work:/work", "work:/work:rw", "work/in:/in:rw"] {
        project
            .tmpl(&format!("run app --mount {mount} -- true"))
            .exits(2)
            .says("does not see")
            .says("tmpl cp");
    }
    daemon.run_beside(&project, "umount work").ok();
    project.assert_tidy();
}

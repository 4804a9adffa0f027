//! Whatever befalls a guest or its QEMU, there is a clear message, nothing is left, and the name stays.

use std::process::{Child, Command};

use rustix::process::{Signal, kill_process};

use super::tiny::{self, assert_tidy, configure};
use crate::support::{Output, Project, signal, wait_for_line, wait_until};

fn under_way(project: &Project) -> Child {
    project.app("step = [{ run = 'echo \"under\" way; sleep 6000' }]");
    let mut build = project.spawn("build app --verbose");
    wait_for_line(build.stderr.as_mut().unwrap(), "under way");
    build
}

#[test]
fn no_fault_leaves_a_qemu_or_moves_the_name() {
    let project = tiny::built("step = [{ run = 'echo one >/opt/value' }]");
    let reference = project.tmpl("resolve app").ok().stdout;
    let fail = |step: &str| {
        project.app(&format!("step = [{{ run = '{step}' }}]"));
        let failed = project.tmpl("build app").exits(1).says("templates/app.toml:2: ");
        assert_tidy(&project);
        failed
    };

    fail("echo c >/proc/sysrq-trigger").says("the guest's kernel panicked: sysrq triggered crash");
    project.tmpl("log app").ok().says("Kernel panic - not syncing");
    fail("reboot -f").says("the guest shut down or rebooted");
    fail("cat /dev/zero >/opt/all || :").says("the guest's disk is full").says("larger `disk`");
    configure(&project, "silence_timeout = '1s'");
    fail("echo \"last\" words >/dev/console; sleep 1; kill -STOP -1")
        .says("the guest hung")
        .says("│ last words");
    configure(&project, "");

    for (victim, message) in
        [("qemu-system-x86_64", "QEMU was killed by signal 9"), ("tmpl-supervisor", "ended unexpectedly")]
    {
        let build = under_way(&project);
        let (pid, _) = tiny::processes(&project).into_iter().find(|(_, name)| name == victim).unwrap();
        kill_process(pid, Signal::KILL).unwrap();
        Output::from(build.wait_with_output().unwrap()).exits(1).says(message);
        wait_until("QEMU has ended", || tiny::leftovers(&project).is_empty());
    }

    let mut build = under_way(&project);
    signal(&build, Signal::KILL);
    build.wait().unwrap();
    wait_until("QEMU ends by itself", || tiny::processes(&project).is_empty());
    assert_eq!(project.tmpl("resolve app").ok().stdout, reference);
    assert_eq!(project.in_fork("cat /opt/value"), "one\n");
    assert_tidy(&project);
}

#[test]
fn a_full_disk_on_the_host_stops_the_guest() {
    let project = tiny::project();
    project.app("step = [{ run = 'yes | head -c 90000000 >/opt/large; sync' }]");
    let script = r#"
        mkdir small
        mount -t tmpfs -o "size=$(($(du -sm "$TMPL_HOME" | cut -f1) + 20))m" none small
        cp -a "$TMPL_HOME/." small
        TMPL_HOME=$PWD/small "$0" build app || echo "exit $?"
        ls -A small/qemu/machines"#;
    let build = project.command("");
    let mut confined = Command::new("unshare");
    confined.args(["--map-root-user", "--mount", "sh", "-ec", script]).arg(build.get_program());
    confined
        .envs(build.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .current_dir(&project.folder);
    let output = Output::from(confined.output().unwrap()).ok().says("the host's disk is full");
    assert_eq!(output.stdout.lines().last(), Some("exit 1"), "{output}");
}

#[test]
fn a_guest_that_does_not_boot_is_shown_with_its_last_lines() {
    let project = tiny::project();
    project.write("init", "#!/bin/sh\necho \"no\" system here >/dev/console\nsleep 1\nexit 3\n");
    project.app(
        "step = [{ run = 'mkdir -p /sbin /lib/systemd; cp $TMPL_SRC/init /sbin; chmod +x /sbin/init; touch /lib/systemd/systemd' }]",
    );
    project
        .tmpl("build app")
        .exits(1)
        .says("Attempted to kill init")
        .says("│ no system here")
        .says("console: ");
    project.tmpl("log app start").ok().says("no system here");
    configure(&project, "boot_timeout = '10ms'");
    project.tmpl("build app").exits(1).says("the guest did not boot within").says("`boot_timeout`");
    project.tmpl("resolve app").exits(2);
    assert_tidy(&project);
}

#[test]
fn without_qemu_its_package_is_named() {
    let mut project = Project::with_app("");
    project.set_env("PATH", project.path("nothing"));
    project.tmpl("build app --backend qemu").exits(2).says("apt-get install qemu-system-x86");
    project.tmpl("doctor --backend qemu").exits(1).says("apt-get install qemu-system-x86");
    // A file that cannot be run is not the program.
    project.write("nothing/qemu-system-x86_64", "");
    project.prepend_to_path(&project.path("nothing"));
    project.tmpl("doctor --backend qemu").ok().says("✓ qemu: QEMU: QEMU emulator version");
}

#[test]
fn nothing_stays_of_a_secret_that_a_step_wrote_out_and_removed() {
    let mut project = tiny::project();
    project.set_env("TOKEN", "tok-71c2-secret");
    project.app(
        "[[step]]\nsecrets = ['TOKEN']\nrun = 'echo $TOKEN | tee /opt/netrc /tmp/netrc >/dev/console; sync; rm /opt/netrc'\n\
         [[step]]\nsecrets = ['TOKEN']\nrun = 'touch /opt/$TOKEN'",
    );
    project.tmpl("build app").exits(1).says("✓ app [1/3]").says("left the secret TOKEN in a file's name");
    project.tmpl("log app 1").ok().says("***");
    assert_eq!(
        crate::support::leftovers::files_with(&project.home, "tok-71c2"),
        [] as [std::path::PathBuf; 0]
    );
}

//! Guests of the other architecture on `local`, under the real qemu-user-static.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use crate::support::site::Site;
use crate::support::{ARCH, OTHER_ARCH, Output, Project, leftovers};

const CPU: &str = if cfg!(target_arch = "aarch64") { "x86_64" } else { "aarch64" };

/// Puts a copy of `program` first on the project's `PATH`, as the emulator.
fn lend_emulator(project: &mut Project, program: &str, rest_of_path: &str) -> PathBuf {
    let (folder, name) = (project.beside("bin"), format!("qemu-{CPU}-static"));
    fs::create_dir(&folder).unwrap();
    fs::copy(which::which(program).unwrap(), folder.join(&name)).unwrap();
    project.set_env("PATH", format!("{}{rest_of_path}", folder.display()));
    folder.join(name)
}

#[test]
fn an_emulator_that_needs_the_hosts_libraries_will_not_do() {
    let mut project = Project::with_app("");
    lend_emulator(&mut project, "git", "");
    let refused = project.tmpl(&format!("build app --arch {OTHER_ARCH}")).exits(2);
    refused.says(&format!("this machine is {ARCH}, and cannot run {OTHER_ARCH}")).says("qemu-user-static");
}

#[test]
fn a_template_that_needs_kvm_is_not_emulated() {
    let project = Project::with_app("requires = ['kvm']");
    project.tmpl(&format!("build app --arch {OTHER_ARCH}")).exits(2).says("guest cannot use");
}

#[test]
#[ignore = "run by scripts/test-arm64"]
fn linux_is_built_and_proved() {
    let mut project = Project::shipped();
    project.set_env("TMPL_ARCH", OTHER_ARCH);
    let built = project.tmpl("build linux --audit").ok().says("is emulated").never_says("warning");
    built.says("✓ linux: check box is an ordinary user with sudo").says("✓ linux: check compiles and runs C");
    project.tmpl("build linux --locked").ok().says("nothing to do");

    let receipt = project.tmpl("show linux --json").ok().json();
    assert_eq!(receipt["arch"], OTHER_ARCH);
    assert_eq!(receipt["steps"][1]["isolation"]["runtime"], "namespaces-emulated");
    let said = project.bash("linux --sudo", "uname -m; dpkg --print-architecture; id -u; sudo id -u").ok();
    assert_eq!(said.stdout, format!("{CPU}\n{OTHER_ARCH}\n1000\n0\n"));
    project.tmpl("run linux -- sudo true").exits(1);
    // The same lock serves the host's architecture, which has no build yet.
    let native = project.tmpl(&format!("status linux --json --arch {ARCH}")).ok().json();
    assert_eq!(native["templates"][0]["state"], "missing");
    leftovers::assert_none(&project);
}

/// Gives the project's base the other architecture's BusyBox, from Debian's archive.
fn replace_busybox(project: &Project) {
    let script = format!(
        "set -eu; cd \"$0\"; . scripts/lib/host.sh; . scripts/lib/debian.sh; cd \"$1\"
        open_suite $DEBIAN_SUITE {OTHER_ARCH}; unpack_packages foreign busybox-static:{OTHER_ARCH}
        tar --delete --file \"$2\" bin/busybox; tar --append --file \"$2\" -C foreign bin/busybox"
    );
    let work = tempfile::tempdir().unwrap();
    let mut bash = Command::new("bash");
    bash.args(["-c", &script, env!("CARGO_MANIFEST_DIR")])
        .arg(work.path())
        .arg(project.path("images/busybox.tar"));
    Output::from(bash.output().unwrap()).ok();
}

fn builds_and_forks(mut project: Project, network: &str) {
    replace_busybox(&project);
    let path = format!(":{}", std::env::var("PATH").unwrap());
    let emulator = lend_emulator(&mut project, &format!("qemu-{CPU}-static"), &path);
    project.set_env("TMPL_ARCH", OTHER_ARCH);
    project.app(
        "step = [{ run = 'uname -m >/opt/cpu; chown 1000:50 /opt/cpu; rm /bin/yes; mkdir /opt/gone', network = true },
                 { run = 'rmdir /opt/gone; sleep 3', timeout = '2s', network = false },
                 { run = 'wget -qO /opt/got http://files.example.org/a' }]
        check = [{ run = 'test ! -e /bin/yes -a ! -e /opt/gone' }]",
    );
    let site = Site::start();
    site.file("/a", "a");
    site.serve(&project);
    project.chmod("templates", 0o777);
    project.tmpl("build app").ok().says("recorded http://files.example.org/a");
    assert_eq!(project.in_fork("cat /opt/cpu; stat -c %u:%g /opt/cpu"), format!("{CPU}\n1000:50\n"));

    let steps = project.tmpl("show app --json").ok().json()["steps"].take();
    assert_eq!(steps[1]["isolation"]["network"], network);

    // A fork keeps its emulator after tmpl has gone.
    let id = project.tmpl("fork app").ok().stdout;
    assert_eq!(project.tmpl(&format!("exec {id} -- uname -m")).ok().stdout, format!("{CPU}\n"));
    project.tmpl(&format!("rm {id}")).ok();

    project.write("work/kept", "");
    project.tmpl("run app --mount work:/work:rw -- touch /work/made").ok();
    assert!(project.path("work/made").exists());

    project.app("step = [{ run = 'chmod 700 /proc/$$/exe; true' }]");
    project.tmpl("build app").exits(1).says("Read-only file system");
    assert_eq!(fs::metadata(emulator).unwrap().permissions().mode() & 0o777, 0o755);
    leftovers::assert_none(&project);
}

#[test]
#[ignore = "run by scripts/test-arm64"]
fn a_guest_of_roots_builds_forks_and_cannot_change_its_emulator() {
    builds_and_forks(Project::new(), "pasta");
}

#[test]
#[ignore = "run by scripts/test-arm64"]
fn so_does_one_of_an_ordinary_users() {
    let project = Project::new();
    project.write("work/kept", "");
    // udev opens the device to all, and a machine without udev keeps it for root.
    let has_tun = fs::metadata("/dev/net/tun").unwrap().permissions().mode() & 0o006 == 0o006;
    builds_and_forks(project.for_ordinary_user(), if has_tun { "pasta" } else { "proxy" });
}

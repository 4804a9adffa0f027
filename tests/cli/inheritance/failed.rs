//! What a user has to go by after a failure: its log, its state, and the word that the sandbox refused it.

use std::fs;

use crate::privacy::on_each;
use crate::support::Project;
use crate::support::apt::Archive;
use crate::support::debs::shell;

#[test]
fn a_failed_start_is_in_the_log_and_its_state_is_kept() {
    let project =
        Project::with_app("[fork]\nuser = 'box'\nstart = 'seq 100; echo half | tee /opt/a >/tmp/b; false'");
    project.tmpl("build --keep-failed").exits(1).says("check-00-start-a-fork.log").says("app --failed");
    project.tmpl("log app start").ok().says("1\n2\n3\n").says("100\n").says("failed with exit code 1");
    let seen = project.tmpl("run app --failed -- sh -c 'echo $(id -un) $(cat /opt/a /tmp/b)'").ok().stdout;
    assert_eq!(seen, "root half half\n");

    project.app("[fork]\nready = 'echo not yet; false'\ntimeout = '2s'");
    project.tmpl("build").exits(1).says("was not ready");
    project.tmpl("log app start").ok().says("not yet");
}

on_each!(the_failed_shell_has_all_that_the_step_had: local ordinary_user docker qemu boat);
fn the_failed_shell_has_all_that_the_step_had(project: &mut Project) {
    let pem = "-----BEGIN CERTIFICATE-----\nSG9zdA\n-----END CERTIFICATE-----\n";
    fs::write(project.beside("host.pem"), pem).unwrap();
    project.set_env("TMPL_CA_BUNDLE", project.beside("host.pem"));
    project.app(
        r#"[[step]]
        user = 'box'
        secrets = ['TOKEN']
        cache = ['/opt/cache']
        run = '''test ! -e /opt/cache/scribble || exit 9
        echo cached >/opt/cache/file; mkdir /tmp/work; echo scratch >/tmp/work/file
        echo "$TOKEN" >/tmp/work/token; ln /tmp/work/token /tmp/work/twin; exit 3'''"#,
    );
    project.tmpl("build --keep-failed").exits(1).says("lacks /tmp/work/token").says("app --failed");
    let look = r#"echo $(cat /opt/cache/file /tmp/work/*) $(grep -c . $SSL_CERT_FILE) ${#TOKEN}
        touch /opt/cache/scribble /tmp/work/mine /tmp/mine"#;
    let seen = project.tmpl(&format!("run app --failed -- sh -ec '{look}'")).ok().stdout;
    assert_eq!(seen, format!("cached scratch 3 {}\n", project.env["TOKEN"].len()));
    let found = shell(&project.folder, &format!("grep -rlF '9f3a+Zq' {} || :", project.home.display()));
    assert_eq!(found, "");
    project.tmpl("build").exits(1).says("exit code 3");
}

on_each!(the_sandbox_says_what_it_refused: local docker);
fn the_sandbox_says_what_it_refused(project: &mut Project) {
    for (toml, what) in [
        ("step = [{ run = 'mount -t tmpfs none /opt' }]", "`mount`"),
        ("check = [{ run = 'unshare -m true' }]", "a new namespace"),
        ("fork.start = 'mount -o bind /etc /opt'", "`mount`"),
    ] {
        project.app(toml);
        project.tmpl("build").exits(1).says(&format!("the sandbox refused {what}")).says("--backend qemu");
    }
    project.app("");
    project.tmpl("build").ok();
    project.tmpl("run app -- unshare -U true").exits(1).says("the sandbox refused a new namespace");
    project.tmpl("run app -u box -- touch /mount").exits(1).says("Permission denied").never_says("sandbox");
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_32_bit_program_is_named_as_the_cause() {
    let project = Project::with_app("step = [{ copy = { from = 'old', to = '/bin/' } }]");
    project.write("old.s", ".globl _start\n_start: movl $1, %eax\nxorl %ebx, %ebx\nint $0x80\n");
    shell(&project.folder, "gcc -m32 -nostdlib -static old.s -o old && ./old");
    project.tmpl("run app --build -- old").exits(159).says("the sandbox refused a 32-bit program");
    project.write("templates/child.toml", "from = 'app'\nstep = [{ run = 'old || exit 1' }]");
    project.tmpl("build child").exits(1).says("refused a 32-bit program").says("--backend docker");
}

#[test]
fn the_failed_shell_can_install_from_the_pin() {
    let mut archive = Archive::new();
    archive.add("one", "tool", "1", "");
    archive.publish(-10);
    let project = archive.project("step = [{ run = 'test -e /usr/share/tool' }]");
    project.tmpl("build app --keep-failed").exits(1).says("app --failed");
    let install = "apt-get update >&2; apt-get install --yes tool >&2; cat /usr/share/tool";
    assert_eq!(project.tmpl(&format!("run app --failed -- sh -ec '{install}'")).ok().stdout, "1\n");
}

//! The rule for failures in a real guest. `crates/model/src/strict_shell/tests.rs` has its many cases, on three shells.

use crate::support::Project;

#[test]
fn each_hidden_failure_names_its_line_and_publishes_nothing() {
    let project = Project::new();
    project.write("broken.sh", "#!/bin/sh\necho half\nexit 3\n");
    project.write("sums", format!("{}  broken.sh\n", "0".repeat(64)));
    for (table, text, code) in [
        ("step", "./broken.sh | tee install.log", 3),
        ("step", "sha256sum -c sums && install broken.sh /usr/bin; echo done", 1),
        ("step", "echo \"version $(./broken.sh)\" >/etc/version", 3),
        ("check", "! grep -q root /etc/passwd; test -d /etc", 1),
    ] {
        project
            .app(&format!("[[{table}]]\ncwd = '.'\nrun = '''\ncat /etc/passwd | cat\n{text}\necho done'''"));
        project.tmpl("build app").exits(1).says(&format!("exit code {code}")).says("templates/app.toml:6");
        assert_eq!(project.status("app")["state"], "failed", "{text}");
    }
}

#[test]
fn a_ready_whose_pipe_breaks_is_not_ready() {
    let project = Project::with_app("[fork]\nready = 'cat /run/pid | head -n 1'\ntimeout = '1s'");
    project.tmpl("build app").exits(1).says("was not ready");
    project.app("[fork]\nstart = '(sleep 0.2; echo 1 >/run/pid) &'\nready = 'cat /run/pid | head -n 1'");
    project.tmpl("build app").ok();
    assert_eq!(project.in_fork("cat /run/pid; find /run -name 'tmpl-0*' -size +0"), "1\n");
}

#[test]
fn a_script_keeps_its_own_options() {
    let project = Project::with_app(
        "[[step]]\nscript = 'a.sh'\n[[step]]\nrun = '. \"$TMPL_SRC/b.sh\" && cat /opt/a | cat'",
    );
    project.write("a.sh", "#!/bin/sh\nfalse\nfalse | cat\necho a >/opt/a\n");
    project.write("b.sh", "false | cat\n");
    project.tmpl("build app").ok();
}

#[test]
fn the_scripts_that_run_a_step_set_none_of_its_variables() {
    let project = Project::with_app(
        "env = { flags = 'F', kind = 'K' }\n[[step]]\nscript = 'a.sh'\n[[step]]\nrun = 'echo $flags$kind | cat >>/opt/seen'",
    );
    project.write("a.sh", "#!/bin/sh -e\necho $flags$kind$# >/opt/seen\n");
    project.tmpl("build app").ok();
    assert_eq!(project.in_fork("cat /opt/seen"), "FK0\nFK\n");
}

#[test]
fn a_here_document_in_an_lf_script_keeps_its_returns() {
    let project = Project::with_app("[[step]]\nscript = 'a.sh'");
    project.write(
        "a.sh",
        "#!/bin/sh\ncat >/opt/run.bat <<'END'\n@echo off\r\nexit\r\nEND\nmkdir /opt/pasted\r\n",
    );
    project.tmpl("build app").ok();
    assert_eq!(project.in_fork("cat /opt/run.bat; ls -d /opt/pasted"), "@echo off\r\nexit\r\n/opt/pasted\n");
    project.replace("a.sh", "off\r", "off");
    assert_eq!(project.status("app")["state"], "stale");
}

//! A mistake gets one message with its place and a next move, exits 2, and changes nothing.

use crate::support::Project;

#[track_caller]
fn refused(project: &Project, call: &str, error: &str, hint: &str) {
    let output = project.tmpl(call).exits(2).says(&format!("error: {error}")).says(hint);
    assert_eq!(output.stderr.matches("error:").count(), 1, "{output}");
    assert!(output.stdout.is_empty() && output.stderr.contains("hint: "), "{output}");
    assert!(!project.home.exists(), "{output}");
}

#[test]
fn a_mistake_in_a_template_is_named_with_its_line() {
    let project = Project::new();
    project.write("setup.sh", "#!/bin/sh\n. \"$TMPL_SRC/lbi.sh\"\n");
    project.write("lib.sh", "");
    project.write("page.j2", "one\n{{ env.ABSENT }}\n");
    let sha256 = "0".repeat(64);
    let mistakes = [
        ("szie = '2x4'", "2: unknown key `szie`", "did you mean `size`?"),
        ("[[step]]\nscirpt = 'a'", "3: unknown key `scirpt`", "did you mean `script`?"),
        ("[[steps]]\nrun = 'a'", "2: unknown key `steps`", "did you mean `step`?"),
        ("[step]\nrun = 'a'", "2: invalid type", "double brackets"),
        ("size = '4 cores'", "2: `4 cores` is not a size", "such as 4x8"),
        ("size = '1x1'\nmin_size = '2x2'", "3: `app` needs at least 2x2", "2x2 or more"),
        ("[[step]]\nrun = 'a'\ntimeout = 'soon'", "4: `soon` is not a duration", "such as 90s"),
        ("[[step]]\nrun = 'a'\ntimeout = 30", "4: invalid type", "in quotes"),
        ("[[step]]\nname = 'idle'", "2: this step does nothing", "packages, script"),
        (
            "[[step]]\nrun = 'a'\npackages = ['b']",
            "4: this step does more than one thing",
            "another [[step]]",
        ),
        ("[[step]]\npackages = ['git curl']", "3: `git curl` is not a package's name", "a string of its own"),
        ("[[step]]\npackages = ['git']\nuser = 'box'", "3: `user` has no effect", "remove it"),
        ("[[step]]\nscript = 'setpu.sh'", "3: `setpu.sh` does not exist", "setup.sh"),
        ("[[step]]\nscript = '../x.sh'", "3: `../x.sh` is not inside the project", "`root`"),
        ("[[step]]\ncopy = { from = 'lib.sh', to = '/tmp/x' }", "3: nothing under /tmp survives", "/opt"),
        (
            "[[step]]\ndownload = { url = 'http://127.0.0.1/', sha256 = 'abc', to = '/x' }",
            "3: `abc` is not a SHA-256",
            "sha256sum",
        ),
        (
            &format!("[[step]]\ndownload = {{ url = 'x.tgz', sha256 = '{sha256}', to = '/x' }}"),
            "3: `url` is not",
            "`copy` step",
        ),
        ("[[step]]\nrun = 'a'\nwhen = 'true or bakend'", "4: cannot decide", "did you mean `backend`?"),
        ("[[step]]\nrun = 'a'\nwhen = 'env.ABSENT == \"x\"'", "4: cannot decide", "default("),
        ("[env]\n'A B' = 'c'", "3: `A B` cannot be a variable's name", "letters"),
        ("requires = ['gpu']", "2: `gpu` is not a requirement", "license:NAME"),
        ("size = '2x4'\rmount = '/a'", "2: this line ends in a bare CR", "LF or CRLF"),
        ("size =\u{a0}'2x4'", "2: this line has an unusual space, U+00A0", "ordinary space"),
        ("size\u{a0}= '2x4'", "2: this line has an unusual space, U+00A0", "ordinary space"),
        ("description = 'open", "2: ", "hint: "),
    ];
    for (toml, error, hint) in mistakes {
        project.app(toml);
        refused(&project, "build", &format!("templates/app.toml:{error}"), hint);
    }
    project.app("step = [{ script = 'setup.sh' }]");
    refused(&project, "build", "setup.sh:2: ", "lib.sh");
    project.write("setup.sh", "#!/bin/sh\r# a comment\rtrue\r");
    refused(
        &project,
        "build",
        "templates/app.toml:2: the lines of `setup.sh` end in a bare CR",
        "LF or CRLF",
    );
    project.app("step = [{ copy = { from = 'page.j2', to = '/x', render = true } }]");
    refused(&project, "build", "page.j2:2: cannot render this", "default(");
}

#[test]
fn a_wrong_parent_is_named() {
    let project = Project::new();
    project.write("templates/a.toml", "from = 'b'");
    project.write("templates/b.toml", "\nfrom = 'a'");
    refused(
        &project,
        "build a",
        "templates/b.toml:2: `from` goes in a circle: a → b → a",
        "start from an image",
    );
    project.write("templates/b.toml", "from = 'busybx'");
    refused(&project, "build a", "templates/b.toml:1: `busybx` is neither", "did you mean `busybox`?");
    project.write("templates/b.toml", "from = { boat = 'busybox' }");
    refused(&project, "build a", "templates/b.toml:1: `from` names nothing for the local backend", "default");
}

#[test]
fn a_wrong_image_or_setting_is_named() {
    let project = Project::with_app("");
    project.write("images/busybox.toml", "rootfs = 'images/absent.tar'");
    refused(&project, "build", "images/busybox.toml:1: ", "absent.tar");
    project.write("images/busybox.toml", "");
    refused(&project, "build", "images/busybox.toml:1: an image has exactly one source", "rootfs");
    project.write("tmpl.toml", "backend = 'dokcer'");
    refused(&project, "build", "tmpl.toml:1: unknown value `dokcer`", "did you mean `docker`?");
    project.write("tmpl.toml", b"# caf\xe9\n");
    refused(&project, "build", "tmpl.toml:1: this is not UTF-8", "save the file as UTF-8");
}

#[test]
fn a_wrong_call_is_named() {
    refused(&Project::empty(), "build", "no tmpl.toml in", "tmpl init");
    let project = Project::with_app("");
    for command in [
        "build",
        "status",
        "why",
        "check",
        "run",
        "show",
        "log",
        "inputs",
        "fingerprint",
        "resolve",
        "rollback",
    ] {
        refused(&project, &format!("{command} ap"), "there is no template `ap`", "did you mean `app`?");
    }
    project.tmpl("run app").exits(125).says("`app` has no published build").says("tmpl build app");
    refused(&project, "run app --mount absent:/work", "cannot mount absent", "create it");
    refused(&project, "run app -e NOT_SET_ANYWHERE", "the variable NOT_SET_ANYWHERE is not set", "export it");
    project.tmpl("build --size huge").exits(2).says("such as 4x8");
    assert_eq!(project.tmpl("build ap --json").exits(2).json()["error"]["hints"][0], "did you mean `app`?");
}

#[test]
fn control_characters_stay_text() {
    let project = Project::with_app(
        "[[step]]\nname = \"a\\u001b]0;title\\u0007\"\nrun = \"printf '\\\\033[2J\\\\007'; false\"",
    );
    project.tmpl("build --verbose").exits(1).never_says("\x1b").never_says("\x07");
    project.tmpl("status").ok().never_says("\x1b");
}

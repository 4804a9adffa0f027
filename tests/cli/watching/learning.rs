//! A file that the tracer misses reaches its step all the same, and the fingerprint covers it from then on.

use super::{LOCK, WHERE, project, unseen};
use crate::support::docker::Daemon;
use crate::support::{ARCH, Output, Project};

const OPTIONAL: &str = "if [ -f conf/site ]; then cat conf/site; else echo default; fi";

#[test]
fn a_missed_file_is_learned_in_one_run_and_then_covered() {
    for is_root in [true, false] {
        let project = project(OPTIONAL, &[("conf/site", "one\n"), ("conf/other", "")]);
        let mut project = if is_root { project } else { project.for_ordinary_user() };
        let built =
            project.build_app().says("learned that step `work` reads `conf/site`").never_says("cached");
        assert_eq!(built.steps_run(), ["where", "work"]);
        assert_eq!(project.out(), "one\n");
        let lock = project.read(LOCK);
        assert!(
            lock.ends_with(&format!("version = 1\n\n[step.work.files.{ARCH}]\n\"conf/site\" = \"read\"\n")),
            "{lock}"
        );
        assert_eq!(project.tmpl("inputs app").ok().stdout, "conf/site\n");
        let why = project.tmpl("why app conf/site").ok().stdout;
        assert_eq!(
            why,
            "conf/site is an input of step `work` of app:\n  templates/app.lock:5  reads conf/site\n"
        );
        let steps = project.tmpl("show app --json").ok().stdout;
        assert!(!steps.contains("\"cached\": true") && !steps.contains("\"cached\":true"), "{steps}");

        project.write("conf/other", "edited");
        project.tmpl("build app").ok().says("nothing to do");
        project.write("conf/site", "two\n");
        assert_eq!(project.tmpl("why app").ok().stdout, "changed: conf/site\n");
        assert_eq!(project.build_app().never_says("learned").steps_run(), ["work"]);
        assert_eq!(project.out(), "two\n");

        // Another machine agrees from the checkout alone.
        let fingerprint = project.status("app")["fingerprint"].clone();
        project.home = project.beside("other-home");
        assert_eq!(project.status("app")["fingerprint"], fingerprint);
        project.tmpl("build app --locked").ok();
        assert_eq!((project.out(), project.read(LOCK)), ("two\n".into(), lock));
    }
}

#[test]
fn a_file_that_was_looked_for_makes_the_template_stale_when_it_appears() {
    let project = project(OPTIONAL, &[]);
    project.build_app();
    assert_eq!((project.out(), project.learned()), ("default\n".into(), vec!["conf = absent".to_owned()]));
    project.write("conf/other", "");
    project.build_app();
    assert_eq!(project.learned(), ["conf/site = absent"]);
    project.write("conf/third", "");
    project.tmpl("build app").ok().says("nothing to do");
    project.write("conf/site", "new\n");
    assert_eq!(project.tmpl("why app").ok().stdout, "added: conf/site\n");
    assert_eq!(project.build_app().steps_run(), ["work"]);
    assert_eq!(project.out(), "new\n");
}

#[test]
fn what_the_tracer_finds_or_would_find_needs_no_lock() {
    let script = "cd $TMPL_SRC; if [ -f a ]; then cat a; elif [ -f b/c ]; then cat b/c; fi\n\
                  for f in conf/*.conf; do cat $f; done; cp -r tree /opt; echo >made; t=$(mktemp -p .); rm $t\n\
                  cd /; rm -rf $TMPL_SRC\n";
    let project = Project::with_app("[[step]]\nscript = 'run.sh'");
    for (path, text) in
        [("run.sh", script), ("conf/a.conf", ""), ("conf/README", ""), ("tree/x/y", ""), ("b/d", "")]
    {
        project.write(path, text);
    }
    project.build_app().never_says("learned");
    assert!(!project.path(LOCK).exists(), "{}", project.read(LOCK));
    project.write("conf/NOTES", "");
    project.tmpl("build app").ok().says("nothing to do");
}

#[test]
fn an_entry_that_is_no_longer_used_is_dropped() {
    let project = project("cat a b", &[("a", ""), ("b", "")]);
    project.build_app();
    project.replace("templates/app.toml", "cat a b", "cat b");
    project.build_app();
    assert_eq!(project.learned(), ["b = read"]);
    project.replace("templates/app.toml", "cat b", "true");
    project.build_app();
    assert!(!project.path(LOCK).exists());
}

#[test]
fn a_step_that_fails_adds_to_the_lock_and_drops_nothing() {
    let project = project("cat a", &[("a", ""), ("b", "no")]);
    project.build_app();
    project.replace("templates/app.toml", "cat a", "grep -q yes b; cat a");
    project.tmpl("build app").exits(1).says("reads `b`");
    assert_eq!(project.learned(), ["a = read", "b = read"]);
    assert_eq!(project.status("app")["state"], "failed");
    project.write("b", "yes");
    assert_eq!(project.status("app")["state"], "stale");
}

#[test]
fn checks_learn_too() {
    let project = Project::with_app(&format!("{WHERE}{}", unseen("check", "same", "grep -q good expected")));
    project.write("expected", "good");
    project.write("templates/child.toml", "from = 'app'");
    project.tmpl("build --locked").exits(1).says("check `same` of app looks for `expected`");
    assert_eq!(project.status("app")["state"], "unverified");
    project.tmpl("check app --locked").exits(1).says("`expected`");
    project.tmpl("check app").ok().says("learned that check `same` reads `expected`");
    project.tmpl("build").ok();
    project.tmpl("build --locked").ok().says("nothing to do");
    project.write("expected", "bad");
    for name in ["app", "child"] {
        assert_eq!(project.status(name)["state"], "unverified");
    }
    assert_eq!(project.tmpl("build app").exits(1).steps_run(), [""; 0]);
}

#[test]
fn a_child_is_current_after_the_build_in_which_its_parent_learned() {
    let project = project("cat a", &[("a", "a\n"), ("b", "b\n")]);
    project
        .write("templates/child.toml", format!("from = 'app'\n{}", unseen("step", "more", "cat b >>/out")));
    assert_eq!(project.tmpl("build --force").ok().steps_run(), ["where", "work", "more"]);
    project.tmpl("build").ok().says("nothing to do");
    assert_eq!(project.tmpl("run child -- cat /out").ok().never_says("stale").stdout, "a\nb\n");
}

#[test]
fn a_learned_script_is_shipped_as_a_traced_one_would_be() {
    let lines = "f=$(echo aGVscGVyLnNo | base64 -d); . ./$f; ./$(echo dG9vbA== | base64 -d); cat data";
    let files = [
        ("helper.sh", "echo sourced $TMPL_SIZE\r\n"),
        ("tool", "#!/bin/sh\r\necho run\r\n"),
        ("data", "raw\r\n"),
    ];
    let project = project(lines, &files);
    project.tmpl("build app --size 1x1").ok();
    assert_eq!(project.out(), "sourced 1x1\nrun\nraw\r\n");
    assert_eq!(project.learned(), ["data = read", "helper.sh = sourced", "tool = run"]);
    project.tmpl("build app --size 1x1").ok().says("nothing to do");
}

#[test]
fn what_is_ignored_private_excluded_or_outside_is_never_shown() {
    let lines = "ls -A . dir; for f in ignored dir/ignored private excluded out/secret .git/HEAD templates/app.lock; do \
                 cat $f 2>/dev/null || echo no; done";
    let project = project(lines, &[(".gitignore", "ignored\n"), ("excluded", "SECRET"), ("dir/seen", "")]);
    project.replace("templates/app.toml", "name = 'work'", "name = 'work'\nexclude = ['excluded']");
    std::fs::write(project.beside("secret"), "SECRET").unwrap();
    std::os::unix::fs::symlink("..", project.path("out")).unwrap();
    project.commit();
    ["ignored", "dir/ignored", "private"].iter().for_each(|path| project.write(path, "SECRET"));
    project.chmod("private", 0o600);
    let shown = ".:\n.gitignore\ndir\nimages\nout\ntemplates\ntmpl.toml\nunrelated\n\ndir:\nseen\n"
        .to_owned()
        + &"no\n".repeat(7);
    project.build_app();
    assert_eq!(project.out(), shown);
    let is_hidden = |line: &&String| {
        ["ignored", "private", "excluded", "secret", "HEAD", ".lock"].iter().any(|it| line.contains(it))
    };
    assert_eq!(project.learned().iter().find(is_hidden), None);

    // Nor does a lock that names them bring them.
    project.write(
        LOCK,
        project.read(LOCK) + "ignored = 'read'\nprivate = 'read'\nexcluded = 'read'\n'out/secret' = 'read'\n",
    );
    project.tmpl("build app --force --locked").ok();
    assert_eq!(project.out(), shown);
}

#[test]
fn trace_false_turns_learning_off() {
    let project = project(OPTIONAL, &[("conf/site", "one\n")]);
    project.build_app();
    project.replace("templates/app.toml", "name = 'work'", "name = 'work'\ntrace = false");
    assert_eq!(project.tmpl("inputs app").ok().stdout, "");
    project.build_app();
    assert_eq!(project.out(), "default\n");
    assert!(!project.path(LOCK).exists());
}

#[test]
fn docker_builds_with_what_local_has_learned() {
    let lines =
        format!("{OPTIONAL}; for f in parts/*; do cat $f; done; cat later/x 2>/dev/null || echo none");
    let mut project = project(&lines, &[("conf/site", "one\n"), ("conf/other", ""), ("parts/a", "a\n")]);
    project.build_app();
    let _docker = Daemon::of_machine().host(&mut project);
    project.set_env("TMPL_BACKEND", "docker");
    project.write("parts/b", "b\n");
    project.write("later/x", "x\n");
    // Even once the step has another name.
    project.replace("templates/app.toml", "'work'", "'renamed'");
    assert_eq!(project.tmpl("inputs app").ok().stdout, "conf/site\nlater/x\nparts/a\nparts/b\n");
    project.tmpl("why app parts/b").ok().says("widened to `parts/**` by templates/app.lock");
    project.build_app();
    assert_eq!(project.out(), "one\na\nb\nx\n");
}

#[test]
fn a_secret_that_is_tried_as_a_file_reaches_no_lock_or_layer() {
    let mut project = project(
        "[ -f \"$KEY\" ] || [ -f \"keys/$KEY.pem\" ] || [ -f plain ] || touch \"$KEY\" || true",
        &[("keys/other", "")],
    );
    project.replace("templates/app.toml", "name = 'work'", "name = 'work'\nsecrets = ['KEY']");
    project.set_env("KEY", "firstHalf/secondHalf");
    project.tmpl("build app --verbose").ok().never_says("Half");
    assert_eq!(project.learned(), ["plain = absent"]);
    assert_eq!(project.files_with("Half"), "");
}

#[test]
fn a_failure_in_a_learned_script_names_its_line() {
    let project = project("exec sh -e $PWD/$(echo bGliLnNo | base64 -d)", &[("lib.sh", "\nnosuch\n")]);
    project.tmpl("build app").exits(1).says("error: lib.sh:2:").never_says("not shipped");
}

#[test]
fn an_audit_fails_on_a_missed_file_and_learns_nothing() {
    let project = project("[ -f tested ]; cat opened", &[("tested", ""), ("opened", "")]);
    let failed = project.tmpl("build app --audit").exits(1).never_says("learned");
    failed.says("`work` opens opened").says("`work` tests for tested");
    assert!(!project.path(LOCK).exists());
    project.build_app();
    project.tmpl("build app --audit").ok();
}

#[test]
fn a_host_with_no_watch_says_so_and_widens() {
    let project = Project::with_app(
        "[[step]]\nnetwork = false\ncwd = 'kit'\nrun = 'f=$(echo c2l0ZQ== | base64 -d); [ ! -f $f ] || cp $f /out'",
    );
    project.write("kit/site", "there\n");
    let without = |words: &str| {
        let mut command = project.program("setpriv");
        command
            .args(["--bounding-set", "-sys_ptrace", "--inh-caps", "-sys_ptrace", "tmpl"])
            .args(words.split(' '));
        Output::from(command.output().unwrap())
    };
    without("build app").ok().says("steps cannot be watched, since root lacks CAP_SYS_PTRACE");
    assert_eq!(project.out(), "there\n");
    assert!(!project.path(LOCK).exists());
    without("build app --audit").exits(2).says("tmpl doctor");
}

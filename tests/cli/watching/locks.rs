//! `--locked`, and a template's lock as people and git leave it.

use super::{LOCK, project};
use crate::support::git::git;
use crate::support::{OTHER_ARCH, Project};

#[test]
fn under_locked_a_step_never_gets_the_bytes_and_the_error_names_the_file() {
    let project = project("cat site >/cache/copy || echo went on", &[("site", "BYTES")]);
    project.replace("templates/app.toml", "name = 'work'", "name = 'work'\ncache = ['/cache']");
    let refused = |project: &Project| {
        let failed = project.tmpl("build app --locked --verbose").exits(1).never_says("BYTES");
        assert!(!project.path(LOCK).exists());
        failed.says("`site`, which is not in templates/app.lock").says("without `--locked`")
    };
    refused(&project);
    assert_eq!(project.files_with("BYTES"), "");

    // A layer that has read the file is no way round that.
    project.build_app();
    std::fs::remove_file(project.path(LOCK)).unwrap();
    assert_eq!(refused(&project).steps_run(), [""; 0]);
    assert_eq!(project.build_app().steps_run(), [""; 0]);
    assert_eq!(project.learned(), ["site = read"]);
}

#[test]
fn under_locked_a_build_does_not_outlive_a_file_that_it_looked_for() {
    let project = project("[ ! -f site ] || cat site", &[]);
    project.tmpl("build app --locked").ok();
    assert!(!project.path(LOCK).exists());
    project.tmpl("build app --locked").ok().says("nothing to do");
    project.write("site", "new\n");
    assert_eq!(project.tmpl("why app").ok().stdout, "changed: site\n");
    project.tmpl("build app --locked").exits(1).says("`site`");
    project.build_app();
    assert_eq!(project.out(), "new\n");
}

#[test]
fn a_bad_lock_gets_one_message_and_is_left_as_it_is() {
    let project = project("cat a", &[("a", "")]);
    project.build_app();
    let good = project.read(LOCK);
    for (text, place, message, hint) in [
        (good.replace("version = 1", "version = 2"), 2, "written by a newer tmpl", "upgrade tmpl"),
        (
            good.clone() + "<<<<<<< HEAD\n=======\n>>>>>>> b\n",
            6,
            "merge conflict",
            "git checkout --ours templates/app.lock",
        ),
        (good.replace("\"read\"", "\"rea"), 5, "this lock is damaged", "delete it and run `tmpl build"),
        (good.replace("\na =", "\n'../a' ="), 5, "not inside the project", "restore it"),
        (String::new(), 1, "this lock is damaged", "restore it"),
    ] {
        project.write(LOCK, &text);
        let refused =
            project.tmpl("build app").exits(2).says(&format!("{LOCK}:{place}:")).says(message).says(hint);
        assert_eq!(refused.stderr.matches("error:").count(), 1, "{refused}");
        assert_eq!(project.read(LOCK), text);
    }
    project.write(LOCK, format!("\u{feff}{}", good.replace('\n', "\r\n")));
    project.tmpl("build app").ok().says("nothing to do");
}

#[test]
fn another_architectures_entries_count_and_are_kept() {
    let project = project("cat a", &[("a", ""), ("b", "")]);
    project.write(LOCK, format!("version = 1\n[step.work.files.{OTHER_ARCH}]\nb = 'read'\n"));
    project.build_app();
    assert_eq!(project.tmpl("inputs app").ok().stdout, "a\nb\n");
}

#[test]
fn since_knows_of_learned_files() {
    let project = project("cat a; [ ! -e b ] || cat b", &[("a", "")]);
    project.build_app();
    project.commit();
    let commit = git(&project.folder, "rev-parse HEAD");
    let since = || project.tmpl(&format!("status --since {commit}")).ok();
    since().never_says("stale");
    project.write("b", "");
    since().says("added: b");
}

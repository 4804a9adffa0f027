//! `status --since`: what a change affects, from git alone.

use std::fs;

use serde_json::json;

use crate::support::Project;
use crate::support::git::git;

fn committed() -> Project {
    let project =
        Project::with_app("step = [{ script = 'app/setup.sh' }]\ncheck = [{ script = 'app/check.sh' }]");
    project.write("app/setup.sh", "cd \"$TMPL_SRC/app\"\n. ./lib.sh\ncat conf.d/*.conf\n");
    for file in ["app/lib.sh", "app/check.sh", "app/conf.d/a.conf", "app/conf.d/b.conf", "other.sh"] {
        project.write(file, "true\n");
    }
    project.write("templates/child.toml", "from = 'app'");
    project.write("templates/other.toml", "from = 'busybox'\nstep = [{ script = 'other.sh' }]");
    project.commit();
    project
}

#[test]
fn a_change_affects_its_readers_and_their_descendants_only() {
    let project = committed();
    project.write("README.md", "words");
    project.replace("templates/app.toml", "step =", "# A comment.\nstep =");
    project.tmpl("status --since HEAD --check").ok().says("no template is affected");

    project.write("app/lib.sh", "false\n");
    project.write("app/conf.d/c.conf", "");
    fs::remove_file(project.path("app/conf.d/a.conf")).unwrap();
    let uncommitted = project.tmpl("status --since HEAD --check").exits(1).stdout;
    insta::assert_snapshot!(uncommitted, @r"
    app: stale
      removed: app/conf.d/a.conf
      added: app/conf.d/c.conf
      changed: app/lib.sh
    child: stale
      parent `app` changed
        removed: app/conf.d/a.conf
        added: app/conf.d/c.conf
        changed: app/lib.sh
    ");
    project.commit();
    assert_eq!(project.tmpl("status --since HEAD~ --backend boat").ok().stdout, uncommitted);
    assert!(!project.home.exists(), "no backend is asked");
    assert_eq!(git(&project.folder, "status --porcelain"), "");
}

#[test]
fn checks_new_templates_and_removed_ones_are_told_apart() {
    let project = committed();
    project.write("app/check.sh", "false\n");
    fs::rename(project.path("templates/other.toml"), project.path("templates/new.toml")).unwrap();
    let found = project.tmpl("status --since main --json").ok().json();
    let states: Vec<_> =
        found["templates"].as_array().unwrap().iter().map(|it| [&it["name"], &it["state"]]).collect();
    assert_eq!(states, [["app", "unverified"], ["child", "unverified"], ["new", "missing"]]);
    assert_eq!(found["removed"], json!(["other"]));
}

#[test]
fn three_dots_leave_out_what_the_other_branch_did() {
    let project = committed();
    git(&project.folder, "branch topic");
    project.write("other.sh", "false\n");
    project.commit();
    git(&project.folder, "switch --quiet topic");
    project.tmpl("status --since main").ok().says("other: stale");
    project.tmpl("status --since main... --check").ok();
}

#[test]
fn a_commit_that_was_broken_affects_only_what_it_broke() {
    let project = committed();
    fs::remove_file(project.path("other.sh")).unwrap();
    project.commit();
    project.write("other.sh", "true\n");
    project.tmpl("status --since HEAD").ok().says("other: stale\n  cannot be compared").never_says("app");
}

#[test]
fn a_missing_history_is_named() {
    Project::with_app("").tmpl("status --since HEAD").exits(2).says("needs a checkout");
    let project = committed();
    project.tmpl("status --since=--output=x").exits(2).says("has no commit `--output=x`");
    project.commit();
    git(
        &project.folder,
        &format!("clone --quiet --depth 1 'file://{}' ../shallow", project.folder.display()),
    );
    project.tmpl("-C ../shallow status --since HEAD~").exits(2).says("fetch-depth: 0");
}

#[test]
fn the_matrix_lists_what_is_due_with_parents_first() {
    let project = committed();
    project.write("templates/a-grandchild.toml", "from = 'child'");
    project.tmpl("build other").ok();
    project.tmpl("build app --no-publish").ok();
    let printed = project.tmpl("status --format github").ok();
    assert_eq!(printed.stdout.lines().count(), 1, "a job's output is one line");
    let jobs = printed.json()["include"].as_array().unwrap().clone();
    let jobs: Vec<_> = jobs.iter().map(|job| json!([job["name"], job["action"], job["wave"]])).collect();
    assert_eq!(
        json!(jobs),
        json!([["app", "publish", 0], ["child", "build", 0], ["a-grandchild", "build", 1]])
    );
}

//! Listing a folder teaches its names, and none of its files.

use super::project;

#[test]
fn a_glob_that_the_tracer_cannot_see_sees_a_new_file() {
    let project =
        project("for f in conf/*.conf; do cat $f; done", &[("conf/a.conf", "a\n"), ("conf/README", "")]);
    project.build_app().says("lists `conf`");
    assert_eq!(project.learned(), ["conf = listed", "conf/a.conf = read"]);
    project.write("conf/README", "edited");
    project.tmpl("build app").ok().says("nothing to do");

    project.write("conf/b.conf", "b\n");
    assert_eq!(project.tmpl("why app").ok().stdout, "added: conf/b.conf\n");
    assert_eq!(project.build_app().steps_run(), ["work"]);
    assert_eq!(project.out(), "a\nb\n");
    std::fs::remove_file(project.path("conf/a.conf")).unwrap();
    project.build_app();
    assert_eq!(project.out(), "b\n");
}

#[test]
fn a_job_that_makes_and_tries_many_names_costs_the_lock_one_line() {
    let lines = "mkdir own; i=0; while [ $i -lt 3000 ]; do i=$((i + 1)); : >own/$i; [ ! -e data/$i ] || cat data/$i; done";
    let project = project(lines, &[("data/2999", "late\n")]);
    project.build_app();
    assert_eq!(project.out(), "late\n");
    assert_eq!(project.learned(), ["data = listed", "data/2999 = read", "own = absent"]);
    project.write("data/2500", "new\n");
    project.build_app();
    assert_eq!(project.out(), "new\nlate\n");
}

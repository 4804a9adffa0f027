//! `start` and `ready` as scripts of the project.

use crate::privacy::on_each;
use crate::support::Project;

on_each!(a_script_is_baked_in_with_what_it_reads: local docker);
fn a_script_is_baked_in_with_what_it_reads(project: &mut Project) {
    project.app(
        "env.MODE = 'a'\n[fork]\nstart = { script = \"ops/it's.sh\", args = ['x y'] }\nready = '$TMPL_SRC/ops/ready.sh'",
    );
    let start = "#!/bin/sh\r\nfalse\r\n. \"$(dirname \"$0\")/lib.sh\"\r\nsay \"$1\" $(cat \"$TMPL_SRC/conf/$MODE\")\r\n";
    project.write("ops/it's.sh", start);
    project.write("ops/lib.sh", "say() { echo \"$@\" >/run/said; }");
    project.write("ops/ready.sh", "test -s /run/said");
    project.write("conf/a", "one");
    project.write("conf/b", "two");
    project.write("templates/child.toml", "from = 'app'\nenv.MODE = 'b'");
    let listed = project.tmpl("inputs app").ok().says("conf/a").says("ops/lib.sh").says("ops/ready.sh");
    listed.never_says("conf/b");
    project.tmpl("build").ok();
    assert_eq!(project.tmpl("run child -- cat /run/said").ok().stdout, "x y two\n");

    project.write("conf/a", "edited");
    project.tmpl("why app").ok().says("changed: conf/a");
    assert_eq!(project.in_fork("cat /run/said"), "x y one\n");
    project.tmpl("build app").ok();
    assert_eq!(project.in_fork("cat /run/said"), "x y edited\n");
}

#[test]
fn a_wrong_script_is_refused_with_its_place() {
    let project = Project::new();
    project.write("start.sh", "exit 3");
    for (start, code, message) in [
        ("{ script = 'absent.sh' }", 2, "absent.sh"),
        ("{ script = '../start.sh' }", 2, "not inside the project"),
        ("{ scirpt = 'start.sh' }", 2, "did you mean `script`"),
        ("3", 2, "shell text, or a table"),
        ("{ script = 'start.sh' }", 1, "failed with exit code 3"),
        ("'./start.sh'", 1, "`start.sh` is in the project, but not in the build"),
    ] {
        project.app(&format!("[fork]\nstart = {start}"));
        project.tmpl("build").exits(code).says("templates/app.toml:3").says(message);
    }
}

//! Building, and building only what changed.

use crate::support::{Project, leftovers};

#[test]
fn a_template_is_built_proved_and_then_left_alone() {
    let project = Project::with_app(
        r#"
        [[step]]
        name = "greet"
        run = "echo hello >/etc/greeting"
        [[check]]
        run = "grep -q hello /etc/greeting"
        "#,
    );
    assert_eq!(project.status("app")["state"], "missing");
    assert_eq!(project.tmpl("build app").ok().says("verified, published").steps_run(), ["greet"]);
    project.tmpl("build app").ok().says("nothing to do");
    assert_eq!(project.in_fork("cat /etc/greeting"), "hello\n");
    leftovers::assert_none(&project);
}

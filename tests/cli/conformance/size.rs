//! What a fork's services write does not pile up.

use super::Subject;
use crate::support::{Output, wait_until};

pub fn the_log_of_start_has_a_bound_and_keeps_its_end(project: &mut Subject) {
    project.app(
        "fork.start = '''{ until [ -e /tmp/go ]; do sleep 0.1; done; dd if=/dev/zero bs=1M count=40; sleep 1; echo the end; } &'''",
    );
    project.tmpl("build app").ok();
    let id = project.tmpl("fork app").ok().stdout.trim().to_owned();
    let look = "touch /tmp/go; cd /run; stat -c %s tmpl-start.log; tail -c 8 tmpl-start.log";
    let mut bytes = 0;
    wait_until("the log is cut, and ends as the service did", || {
        let exec = project.command(&format!("exec {id} -- sh -c")).arg(look).output().unwrap();
        let seen = Output::from(exec).ok().stdout;
        bytes = seen.lines().next().unwrap().parse().unwrap();
        bytes <= 16 << 20 && seen.ends_with("the end\n")
    });
    project.tmpl(&format!("rm {id}")).ok();
    assert!(bytes >= 8 << 20, "{bytes}");
}

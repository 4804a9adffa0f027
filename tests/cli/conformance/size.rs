//! What a fork's services write does not pile up.

use super::Subject;
use super::fork::{Fork, write_app};
use crate::support::wait_until;

const MIB: u64 = 1 << 20;

pub fn the_log_of_start_has_a_bound_and_keeps_its_end(project: &mut Subject) {
    // The burst is one write, which no cut can split, and too short to outrun a cut. The flood may, and then less is kept.
    write_app(
        project,
        r#"fork.start = '''{
            after() { until [ -e "$1" ]; do sleep 0.1; done; }
            { dd if=/dev/zero bs=1M count=20; echo the end; } >/tmp/text
            after /tmp/burst; dd if=/tmp/text bs=21M
            after /tmp/flood; dd if=/dev/zero bs=1M count=40; touch /tmp/flooded
            after /tmp/line; echo the last
        } 2>/dev/null &'''"#,
    );
    project.tmpl("build app").ok();
    let fork = Fork::start(project, "app");
    let bytes = || fork.guest("stat -c %s /run/tmpl-start.log").trim().parse::<u64>().unwrap();
    let ends_with = |line: &str| fork.guest("tail -c 16 /run/tmpl-start.log").ends_with(line);

    fork.guest("touch /tmp/burst");
    wait_until("the burst is cut, and ends as it did", || ends_with("the end\n") && bytes() <= 16 * MIB);
    let kept = bytes();
    assert!(kept >= 8 * MIB, "{kept}");

    fork.guest("touch /tmp/flood");
    wait_until("the flood is cut", || fork.guest("ls /tmp").contains("flooded") && bytes() <= 16 * MIB);
    fork.guest("touch /tmp/line");
    wait_until("the service still writes to the log", || ends_with("the last\n"));
    project.tmpl(&format!("rm {}", fork.id)).ok();
}

//! What a fork's services write does not pile up.

use super::Subject;
use crate::support::{Output, wait_until};

const MIB: u64 = 1 << 20;

pub fn the_log_of_start_has_a_bound_and_keeps_its_end(project: &mut Subject) {
    // The burst is one write, which no cut can split, and too short to outrun a cut. The flood may, and then less is kept.
    project.app(
        r#"fork.start = '''{
            after() { until [ -e "$1" ]; do sleep 0.1; done; }
            { dd if=/dev/zero bs=1M count=20; echo the end; } >/tmp/text
            after /tmp/burst; dd if=/tmp/text bs=21M
            after /tmp/flood; dd if=/dev/zero bs=1M count=40; touch /tmp/flooded
            after /tmp/line; echo the last
        } 2>/dev/null &'''"#,
    );
    project.tmpl("build app").ok();
    let id = project.tmpl("fork app").ok().stdout.trim().to_owned();
    let in_fork = |script: &str| {
        let exec = project.command(&format!("exec {id} -- sh -c")).arg(format!("cd /run; {script}")).output();
        Output::from(exec.unwrap()).ok().stdout
    };
    let bytes = || in_fork("stat -c %s tmpl-start.log").trim().parse::<u64>().unwrap();
    let ends_with = |line: &str| in_fork("tail -c 16 tmpl-start.log").ends_with(line);

    in_fork("touch /tmp/burst");
    wait_until("the burst is cut, and ends as it did", || ends_with("the end\n") && bytes() <= 16 * MIB);
    let kept = bytes();
    assert!(kept >= 8 * MIB, "{kept}");

    in_fork("touch /tmp/flood");
    wait_until("the flood is cut", || in_fork("ls /tmp").contains("flooded") && bytes() <= 16 * MIB);
    in_fork("touch /tmp/line");
    wait_until("the service still writes to the log", || ends_with("the last\n"));
    project.tmpl(&format!("rm {id}")).ok();
}

//! What a large project needs grows no faster than the project.

use super::refusals::chain;
use crate::support::{Output, Project};

#[test]
fn a_build_may_make_more_layers_than_it_can_have_files_open() {
    let project = Project::new();
    for number in 0..6 {
        let steps = format!("[[step]]\nrun = ': {number}'\nnetwork = false\n").repeat(15);
        project.write(&format!("templates/t{number}.toml"), format!("from = 'busybox'\n{steps}"));
    }
    let build = project.program("sh").args(["-c", "ulimit -n 90; exec tmpl build"]).output();
    Output::from(build.unwrap()).ok();
    project.tmpl("status --check").ok();
}

#[test]
fn each_row_of_a_stale_chain_is_as_long_as_the_last() {
    let project = Project::new();
    chain(&project, 10, "");
    project.write("templates/t0.toml", "from = 'busybox'\nstep = [{ copy = { from = 'a', to = '/opt/' } }]");
    project.write("a", "1");
    project.tmpl("build").ok();
    project.write("a", "2");

    let status = project.tmpl("status --json").ok().json();
    let reasons = |number: usize| status["templates"][number]["reasons"].to_string();
    assert!(reasons(3).contains("changed: a"), "{}", reasons(3));
    assert_eq!(reasons(9).len(), reasons(5).len());
    project.tmpl("why t9").ok().says("changed: a");
    project.tmpl("why t9 --json").ok().says("changed: a");
}

#[test]
fn gc_counts_and_frees_the_whole_home_whichever_backend_is_chosen() {
    let project = Project::with_app(
        "step = [{ run = 'head -c 4194304 /dev/urandom >/opt/cache/x', cache = ['/opt/cache'] }]",
    );
    project.tmpl("build").ok();
    let used = || {
        let du = Output::from(project.program("du").arg("-sB1").arg(&project.home).output().unwrap()).ok();
        du.stdout.split('\t').next().unwrap().parse::<u64>().unwrap()
    };
    let (before, cap) = (used(), used() - (3 << 20));

    let foreseen = project.tmpl("gc --backend qemu --max-size 1TiB --dry-run --json").ok().json();
    assert!(foreseen["bytes_left"].as_u64().unwrap().abs_diff(before) < 64 << 10, "{foreseen} of {before}");
    project.tmpl(&format!("gc --backend qemu --max-size {cap}")).ok().says("removed cache /opt/cache");
    assert!(used() <= cap);
    project.tmpl("gc --backend qemu --max-size 1KiB").ok().says("stay, since they are published");
    project.tmpl("run app -- true").ok();
}

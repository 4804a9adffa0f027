//! Forks as a user has them.

use std::io::Write;
use std::process::Stdio;

use super::Subject;
use crate::support::Output;

pub fn a_command_has_its_streams_and_its_exit_code(project: &mut Subject) {
    project.app("[fork]\nuser = 'box'\ncwd = '/home/box'\nenv = { WHO = 'fork' }");
    project.tmpl("build app").ok();
    let mut run = project.command("run app -e GIVEN=yes -- sh -c");
    run.arg("tr a-z A-Z; echo \"$PWD $WHO $GIVEN $0\"; echo aside >&2; touch left; exit 7").arg("a 'b' $c");
    let mut run = run.stdin(Stdio::piped()).spawn().unwrap();
    run.stdin.take().unwrap().write_all(b"piped\n").unwrap();
    let output = Output::from(run.wait_with_output().unwrap()).exits(7);
    assert_eq!(output.stdout, "PIPED\n/home/box fork yes a 'b' $c\n");
    assert!(output.stderr.ends_with("aside\n"), "{output}");
    project.tmpl("run app -- test -e left").exits(1);
}

pub fn a_fork_outlives_the_command_that_made_it(project: &mut Subject) {
    project.app("fork = { user = 'box', cwd = '/home/box' }");
    project.write("in/deep/file", "there\n");
    project.tmpl("build app").ok();
    let id = project.tmpl("fork app").ok().stdout.trim().to_owned();
    assert_eq!(project.tmpl("ps --json").ok().json()["forks"][0]["id"], id);

    project.tmpl(&format!("cp in {id}:work")).ok();
    project.tmpl(&format!("exec {id} -- sh -c 'echo and back >>work/deep/file'")).ok();
    project.tmpl(&format!("cp {id}:/home/box/work out")).ok();
    project.tmpl(&format!("cp {id}:work/deep/file single")).ok();
    assert_eq!([project.read("out/deep/file"), project.read("single")], ["there\nand back\n"; 2]);

    project.tmpl(&format!("rm {id}")).ok();
    assert_eq!(project.tmpl("ps").ok().stdout, "");
    project.tmpl(&format!("exec {id} -- true")).exits(125).says("no running fork");
}

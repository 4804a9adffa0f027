//! Input past a limit gets one message with its place, and nothing is built.

use crate::support::{Output, Project};

const RENDERED: &str = "step = [{ copy = { from = 'page.j2', to = '/opt/page', render = true } }]";

/// The limits end a run that would otherwise take the machine with it.
#[track_caller]
fn refused(project: &Project, call: &str, place: &str, limit: &str) {
    let line = format!("ulimit -v 4000000; ulimit -t 60; exec tmpl {call}");
    let output = Output::from(project.program("sh").args(["-c", &line]).output().unwrap());
    let output = output.exits(2).says(&format!("error: {place}")).says(limit).says("hint: ");
    assert!(output.stderr.len() < 1000 && !output.stderr.contains("[0/"), "{output}");
}

/// Templates `t0` and up, each on the one before.
pub fn chain(project: &Project, length: usize, toml: &str) {
    for number in 0..length {
        let from = number.checked_sub(1).map_or("busybox".into(), |parent| format!("t{parent}"));
        project.write(&format!("templates/t{number}.toml"), format!("from = '{from}'\n{toml}"));
    }
}

#[test]
fn a_template_with_too_much_of_anything_is_refused() {
    let project = Project::new();
    let packages: Vec<_> = (0..180_000).map(|number| format!("p{number}")).collect();
    let cases = [
        ("[[step]]\nrun = 'true'\n".repeat(180_000), "400 steps"),
        ("[[check]]\nrun = 'true'\n".repeat(180_000), "100,000 tokens"),
        (format!("step = [{{ packages = {packages:?} }}]"), "100,000 tokens"),
        (format!("step = [{}]", "{a=1},".repeat(600_000)), "100,000 tokens"),
        ("[[step]]\nrun = 'true'\nwhen = 'false'\n".repeat(401), "limit of 400 steps"),
        ("[[check]]\nrun = 'true'\n".repeat(401), "limit of 400 checks"),
        (format!("requires = {}{}", "[".repeat(20_000), "]".repeat(20_000)), "recurs"),
        (format!("env{} = 'x'", ".a".repeat(20_000)), "recurs"),
    ];
    for (toml, limit) in cases {
        project.app(&toml);
        refused(&project, "build", "templates/app.toml:", limit);
    }
}

#[test]
fn a_chain_that_is_too_long_is_refused_before_its_first_step() {
    let project = Project::new();
    chain(&project, 271, "step = [{ run = 'true' }]");
    for call in ["build", "build t270"] {
        refused(&project, call, "templates/t249.toml:1: ", "needs 501 layers, and the limit on local is 499");
    }
    refused(&project, "build t270 --backend docker", "templates/t62.toml:1: ", "limit on docker is 125");
    project.tmpl("fingerprint t248").ok();
    project.tmpl("fingerprint t61 --backend docker").ok();

    chain(&project, 600, "");
    refused(&project, "build t599", "templates/t", "499");
    chain(&project, 2, &"[[step]]\nrun = 'true'\n".repeat(201));
    refused(&project, "build t1", "templates/t1.toml:1: ", "400 steps");
    chain(&project, 2, &"[[check]]\nrun = 'true'\n".repeat(201));
    refused(&project, "build t1", "templates/t1.toml:1: ", "400 checks");
}

#[test]
fn an_image_that_docker_could_not_pull_is_neither_pushed_nor_exported() {
    let project = Project::with_app(&"[[step]]\nrun = 'true'\nnetwork = false\n".repeat(124));
    let registry = crate::support::registry::Registry::start();
    let limit = "needs 126 layers, and the limit of an image that Docker can pull is 125";
    refused(&project, &format!("build --registry {}/team", registry.host), "templates/app.toml:1: ", limit);
    project.tmpl("build").ok();
    refused(&project, "export app -o ../app.tar", "", limit);
    project.tmpl(&format!("push --registry {}/team", registry.host)).exits(2).says(limit);
    project.tmpl("export app --format rootfs -o ../app.tar").ok();
}

#[test]
fn a_condition_cannot_run_away() {
    let project = Project::new();
    let chained = ["not ", "-", "1 + ", "1 if true else ", "("].map(|link| link.repeat(50_000) + "1");
    let costly = ["'x' * 99999999", "[1] | tojson(indent=9999999999)"];
    for expression in chained.iter().map(String::as_str).chain(costly) {
        project.app(&format!("[[step]]\nrun = 'true'\nwhen = \"{expression}\""));
        refused(&project, "build", "templates/app.toml:4: cannot decide", "limit");
    }
    // The first is evaluated in a worker, and the second is as deep as one may be that is not.
    for (when, taken) in [("gib * 2 > 100".to_owned(), false), ("not ".repeat(499) + "false", true)] {
        project.app(&format!("[[step]]\nrun = 'marked'\nwhen = '{when}'"));
        assert_eq!(project.tmpl("fingerprint app --json").ok().stdout.contains("marked"), taken);
    }
}

#[test]
fn a_rendered_file_cannot_run_away() {
    let project = Project::with_app(RENDERED);
    let endless = |body| {
        format!(
            "{{% for a in range(99999) %}}{{% for b in range(99999) %}}{body}{{% endfor %}}{{% endfor %}}"
        )
    };
    let kept = |rest: &str| format!("{{% set it = namespace(a='x') %}}{rest}");
    let pages = [
        (endless("output"), "limit"),
        (endless(""), "limit"),
        (kept(&endless("{% set it.a = it.a ~ it.a %}")), "limit"),
        (kept(&endless("{% set it.a = [[[[[[[[it.a]]]]]]]] %}")), "limit"),
        (kept("{% set it.a = it %}{{ it }}"), "limit"),
        ("{% set a = 1 %}".to_owned() + &"{% set a = [a, a] %}".repeat(60) + "{{ a }}", "limit"),
        ("{{ 'x' * 20000000 }}".into(), "limit of 16 MiB"),
        ("{{ range(999999999) | list }}".into(), "too many"),
        ("{{ 'x' | indent(99999999999, true) }}".into(), "limit of a million operations"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}".into(), "recursion limit"),
        ("{% include 'page.j2' %}".into(), "recursion limit"),
        ("{% if false %}".to_owned() + &"{% elif false %}".repeat(100_000) + "{% endif %}", "limit"),
    ];
    for (page, limit) in pages {
        project.write("page.j2", page);
        refused(&project, "build", "page.j2:1: cannot render this", limit);
    }
    project.tmpl("status").exits(2).says("page.j2:1: cannot render this");

    project.write("line.j2", "host{{ n }}\n");
    project.write("page.j2", "{% for n in range(3000) %}{% include 'line.j2' %}{% endfor %}");
    project.tmpl("build").ok();
    assert_eq!(project.in_fork("wc -l </opt/page; tail -n 1 /opt/page"), "3000\nhost2999\n");
}

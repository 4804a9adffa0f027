//! Seeded histories of edits. After each, the incremental build must hold what a build from nothing does, and what a
//! build does that is shipped the whole project and learns nothing.

use std::fs;

use fastrand::Rng;

use super::{LOCK, WHERE, unseen};
use crate::support::Project;

const PATHS: [&str; 9] =
    ["p/a", "p/b", "p/c.conf", "p/d/a", "p/d/b.conf", "p/d/e/a", "p/x/a", "p/x/b", "p/next"];
const EDITS: usize = 8;

/// Says something of one path. None fails, whatever is there.
fn line(random: &mut Rng) -> String {
    let (path, other) = (PATHS[random.usize(..PATHS.len())], PATHS[random.usize(..PATHS.len())]);
    let folder = path.rsplit_once('/').unwrap().0;
    let line = match random.usize(..9) {
        0 => format!("cat {path}"),
        1 => format!("if [ -f {path} ]; then cat {other}; fi"),
        2 => format!("for f in {folder}/*.conf; do cat $f; done"),
        3 => format!("echo {folder}/*"),
        4 => format!("stat -c '%s %a' {path}"),
        5 => "cat \"$(cat p/next)\"".into(),
        6 => format!("if [ -f /etc/passwd ]; then cat {path}; else cat {other}; fi"),
        7 => format!("readlink {path}"),
        _ => format!("find {folder} -type f | sort"),
    };
    format!("{{ {line}; }} >>/out 2>/dev/null || echo failed >>/out")
}

/// The tracer sees about half of them.
fn step(random: &mut Rng, number: usize) -> String {
    let step = unseen("step", &format!("s{number}"), &[line(random), line(random)].join("\n"));
    if random.usize(..2) == 0 { step.replace("$(cat /where)", "$TMPL_SRC") } else { step }
}

fn edit(project: &Project, steps: &mut [String], random: &mut Rng) {
    let (name, text) = (PATHS[random.usize(..PATHS.len())], PATHS[random.usize(..PATHS.len())]);
    let path = project.path(name);
    match random.usize(..10) {
        0 | 1 => _ = fs::remove_file(path),
        2 if path.is_file() => project.chmod(name, 0o755),
        3 if !name.ends_with("/b") => {
            _ = fs::remove_file(&path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::os::unix::fs::symlink("b", path).unwrap();
        }
        4 => {
            let number = random.usize(..steps.len());
            steps[number] = step(random, number);
        }
        5 => _ = fs::remove_file(project.path(LOCK)),
        _ => project.write(name, format!("{text}{}", "\n".repeat(random.usize(..3)))),
    }
}

fn play(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let mut steps = Vec::from_iter((0..3).map(|number| step(&mut random, number)));
    let mut project = Project::new();
    project.write("p/keep", "");
    PATHS.iter().filter(|_| random.usize(..2) == 0).for_each(|path| project.write(path, path));
    let home = project.home.clone();
    for round in 0..EDITS {
        let template = |settings: &str| format!("{WHERE}{}{settings}", steps.join(settings));
        project.app(&template(""));
        project.home.clone_from(&home);
        // `--keep-failed` takes the other kind of watch.
        project.tmpl(["build app", "build app --keep-failed"][random.usize(..2)]).ok();
        assert_eq!(project.status("app")["state"], "current");
        let (incremental, lock) = (project.out(), fs::read(project.path(LOCK)).ok());
        let context = format!("seed {seed}, round {round}:\n{}", template(""));

        project.home = project.beside(&format!("fresh-{round}"));
        project.tmpl("build app --locked").ok();
        assert_eq!(incremental, project.out(), "{context}");
        project.app(&template("trace = false\ninputs = ['p']\n"));
        project.tmpl("build app --locked").ok();
        assert_eq!(incremental, project.out(), "{context}");
        assert_eq!(lock, fs::read(project.path(LOCK)).ok());
        edit(&project, &mut steps, &mut random);
    }
}

#[test]
fn every_incremental_build_is_the_build_from_nothing() {
    let count = std::env::var("TMPL_TEST_HISTORIES").map_or(2, |count| count.parse().unwrap());
    (0..count).for_each(play);
}

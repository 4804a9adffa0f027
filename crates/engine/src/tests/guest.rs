//! The programs of a guest in memory: tmpl's own scripts by their names, and the few lines of shell that these tests write.

use tmpl_backend::testing::memory::Disk;
use tmpl_backend::{Command, Exit};
use tmpl_model::guest::STAGE;

/// What the steps append to.
const LOG: &str = "/log";

pub fn run(command: &Command, disk: &mut Disk) -> (Exit, String) {
    let argv: Vec<_> = command.argv.iter().map(String::as_str).collect();
    let (code, printed) = match argv[..] {
        ["/bin/sh", "-c", _, "run.sh", .., script] => (interpret(&text(disk, script), disk), String::new()),
        ["/bin/sh", "-c", _, "tidy.sh" | "seal.sh", ..] => {
            disk.retain(|path, _| !path.starts_with(STAGE));
            (0, String::new())
        }
        ["/bin/sh", "-c", _, "inherit.sh", _] => (0, "stages=0\n".into()),
        // A fork's boot, and the look for a failed line.
        ["/bin/sh", "-c", _] | ["tail", ..] | ["true"] => (0, String::new()),
        ["false"] => (1, String::new()),
        ["echo", ref words @ ..] => (0, words.join(" ") + "\n"),
        _ => panic!("the guest has no program for {:?}", argv.get(3).or(argv.first())),
    };
    (Exit::Code(code), printed)
}

fn interpret(script: &str, disk: &mut Disk) -> u8 {
    for line in script.lines().filter(|line| !line.starts_with('#')) {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["echo", word, ">>", LOG] => disk
                .entry(LOG.into())
                .or_default()
                .get_or_insert_default()
                .extend(format!("{word}\n").bytes()),
            ["!", "grep", word, LOG] => return log(disk).contains(word).into(),
            ["exit", code] => return code.parse().unwrap(),
            _ => panic!("the guest cannot run `{line}`"),
        }
    }
    0
}

fn text(disk: &Disk, path: &str) -> String {
    String::from_utf8(disk.get(path).cloned().flatten().unwrap_or_else(|| panic!("the guest lacks {path}")))
        .unwrap()
}

/// The words that the steps have written, with spaces between them.
pub fn log(disk: &Disk) -> String {
    text(disk, LOG).trim().replace('\n', " ")
}

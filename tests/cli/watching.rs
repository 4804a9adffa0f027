//! The watch on `local`: what it sees, what is learned from that, and which steps it spares.

mod calls;
mod histories;
mod learning;
mod listings;
mod locks;
mod reuse;
mod templates;

use crate::support::{Checked, Output, Project};

const LOCK: &str = "templates/app.lock";
/// The guest's files are unknown to the tracer, so it cannot follow `cd "$(cat /where)"`.
const WHERE: &str =
    "[[step]]\nname = 'where'\nrun = 'printf /tm >/where; printf pl/src >>/where; : >/out; chmod 666 /out'\n";

/// A step or check that runs `lines` in the project's folder, unseen by the tracer.
fn unseen(kind: &str, name: &str, lines: &str) -> String {
    format!("[[{kind}]]\nname = '{name}'\nrun = '''\ncd \"$(cat /where)\"\n{lines}\n'''\n")
}

/// `app` has such a step, called `work`, whose output goes to `/out`.
fn project(lines: &str, files: &[(&str, &str)]) -> Project {
    let project =
        Project::with_app(&format!("{WHERE}{}", unseen("step", "work", &format!("exec >>/out\n{lines}"))));
    project.write("unrelated/notes", "nobody reads this\n");
    files.iter().for_each(|(path, text)| project.write(path, text));
    project
}

impl Project {
    #[track_caller]
    fn build_app(&self) -> Checked {
        let built = self.tmpl("build app").ok();
        assert_eq!(self.status("app")["state"], "current", "{built}");
        built
    }

    #[track_caller]
    fn out(&self) -> String {
        self.in_fork("cat /out")
    }

    /// Those of the store that hold this text.
    fn files_with(&self, text: &str) -> String {
        let found = self.program("grep").args(["-rl", text]).arg(self.home.join("local")).output().unwrap();
        Output::from(found).exits_with_one_of(&[0, 1]).stdout
    }

    /// The lock's entries, less the quotes.
    fn learned(&self) -> Vec<String> {
        let text = std::fs::read_to_string(self.path(LOCK)).unwrap_or_default();
        let entries = text.lines().filter(|line| line.ends_with('"'));
        entries.map(|line| line.replace('"', "")).collect()
    }
}

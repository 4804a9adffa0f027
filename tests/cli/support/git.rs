//! git in a project's folder, deaf to the configuration of whoever runs the tests.

use std::path::Path;
use std::process::Command;

use super::{Output, Project};

#[track_caller]
pub fn git(folder: &Path, words: &str) -> String {
    let mut git = Command::new("git");
    git.env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(folder);
    git.args(["-c", "user.name=test", "-c", "user.email=test@example.invalid"]);
    Output::from(git.args(shlex::split(words).unwrap()).output().unwrap()).ok().stdout.trim().to_owned()
}

impl Project {
    /// Commits everything, in a new repository if need be.
    pub fn commit(&self) {
        git(&self.folder, "init --quiet --initial-branch main");
        git(&self.folder, "add --all");
        git(&self.folder, "commit --quiet --allow-empty --message change");
    }
}

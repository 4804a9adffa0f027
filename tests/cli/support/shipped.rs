//! The project that `tmpl init` writes.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::{Output, Project};

pub const SHIPPED: [&str; 4] = ["linux", "desktop", "browser", "android"];

fn shared_home() -> PathBuf {
    std::env::var_os("SHARED_TMPL_HOME").expect("scripts/test-templates sets SHARED_TMPL_HOME").into()
}

/// The one lock under which all stories build, and so share `linux`. It is kept beside the layers.
static LOCK: LazyLock<String> = LazyLock::new(|| {
    let (project, kept) = (in_shared_home(), shared_home().join("debian.lock"));
    if let Ok(lock) = fs::read(&kept) {
        project.write("images/debian.lock", lock);
    }
    project.tmpl("build linux --audit").ok();
    fs::copy(project.path("images/debian.lock"), kept).unwrap();
    project.read("images/debian.lock")
});

fn in_shared_home() -> Project {
    let mut project = Project::shipped();
    project.set_env("TMPL_HOME", shared_home());
    project
}

impl Project {
    pub fn shipped() -> Self {
        let project = Self::empty();
        project.tmpl("init").ok();
        project
    }

    /// With `linux` built already, in a home that outlives the story.
    pub fn shipped_on_linux() -> Self {
        let project = in_shared_home();
        project.write("images/debian.lock", &*LOCK);
        project
    }

    /// What the checks of the published build left as evidence, by file name.
    pub fn evidence(&self, name: &str) -> BTreeMap<String, Vec<u8>> {
        let receipt = self.tmpl(&format!("show {name} --json")).ok().json();
        let folder = Path::new(receipt["folder"].as_str().unwrap());
        let checks = receipt["proofs"].as_array().unwrap().last().unwrap()["checks"].as_array().unwrap();
        let files = checks.iter().flat_map(|check| check["evidence"].as_array().into_iter().flatten());
        files
            .map(|file| folder.join(file.as_str().unwrap()))
            .map(|path| (path.file_name().unwrap().to_str().unwrap().to_owned(), fs::read(path).unwrap()))
            .collect()
    }

    /// Two forks differ in their machine id and in each line that `more` prints, and hold no host key or
    /// login password.
    pub fn assert_forks_are_strangers(&self, name: &str, more: &str) {
        let script = format!(
            r"keys=$(sudo find /etc -name '*host*key*'); test -z $keys
            passwords=$(sudo cut -d: -f2 /etc/shadow | tr -d '*!\n'); test -z $passwords
            grep -xE '[0-9a-f]{{32}}' /etc/machine-id; {more}"
        );
        let [one, other] = [(); 2].map(|()| self.bash(&format!("{name} --sudo"), &script).ok().stdout);
        assert!(one.lines().zip(other.lines()).all(|(a, b)| a != b), "{one}{other}");
    }

    /// The shipped templates whose fingerprint an edit moves.
    pub fn moved_by(&self, path: &str, old: &str, new: &str) -> Vec<&'static str> {
        let fingerprint = |name| self.tmpl(&format!("fingerprint {name}")).ok().stdout;
        let before = SHIPPED.map(|name| (name, fingerprint(name)));
        self.replace(path, old, new);
        before.into_iter().filter(|(name, was)| fingerprint(name) != *was).map(|(name, _)| name).collect()
    }

    /// Runs bash in a fork. `fork` is a template's name, and any flags.
    pub fn bash(&self, fork: &str, script: &str) -> Output {
        self.command(&format!("run {fork} -- bash -euo pipefail -c")).arg(script).output().unwrap().into()
    }
}

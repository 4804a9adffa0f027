//! A project in a scratch folder, with a `TMPL_HOME` of its own.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::{Output, busybox};

const BINARY: &str = env!("CARGO_BIN_EXE_tmpl");
/// The ordinary user that `scripts/test` makes when it runs as root.
const ORDINARY: &str = "tmpl-test";

pub struct Project {
    pub folder: PathBuf,
    pub home: PathBuf,
    /// Added to the environment of every call.
    pub env: BTreeMap<String, OsString>,
    binary: PathBuf,
    user: Option<(u32, u32)>,
    scratch: TempDir,
}

impl Project {
    /// A folder with nothing in it.
    pub fn empty() -> Self {
        let scratch = tempfile::Builder::new().prefix("tmpl-test-").tempdir_in("/var/tmp").unwrap();
        let (folder, home) = (scratch.path().join("project"), scratch.path().join("home"));
        fs::create_dir(&folder).unwrap();
        Self { folder, home, env: BTreeMap::new(), binary: BINARY.into(), user: None, scratch }
    }

    /// Has the image `busybox`, and a name that no other project has.
    pub fn new() -> Self {
        let project = Self::empty();
        project.write("tmpl.toml", format!("project = \"{}\"\n", project.name()));
        project.write("images/busybox.toml", "rootfs = \"images/busybox.tar\"\n");
        project.write("images/busybox.tar", &*busybox::ROOTFS);
        project
    }

    /// Also has the template `app`, which is `toml` on top of `busybox`.
    pub fn with_app(toml: &str) -> Self {
        let project = Self::new();
        project.app(toml);
        project
    }

    /// Makes every call as a user who is not root.
    pub fn for_ordinary_user(mut self) -> Self {
        if rustix::process::geteuid().is_root() {
            let id =
                |flag| String::from_utf8(Command::new("id").args([flag, ORDINARY]).output().unwrap().stdout);
            let id = |flag| id(flag).unwrap().trim().parse().expect("scripts/test makes this user");
            self.user = Some((id("-u"), id("-g")));
            // That user may not be able to reach the checkout. `cp` leaves no handle open in this process.
            self.binary = self.scratch.path().join("tmpl");
            assert!(Command::new("cp").arg(BINARY).arg(&self.binary).status().unwrap().success());
            let mut chown = Command::new("chown");
            assert!(
                chown
                    .args(["-R", &format!("{ORDINARY}:")])
                    .arg(self.scratch.path())
                    .status()
                    .unwrap()
                    .success()
            );
        }
        self
    }

    pub fn name(&self) -> String {
        self.scratch.path().file_name().unwrap().to_string_lossy().to_lowercase()
    }

    /// A place beside the project, removed with it.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn app(&self, toml: &str) {
        self.write("templates/app.toml", format!("from = \"busybox\"\n{toml}"));
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.folder.join(relative)
    }

    pub fn write(&self, relative: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap()
    }

    #[track_caller]
    pub fn replace(&self, relative: &str, old: &str, new: &str) {
        let text = self.read(relative);
        assert!(text.contains(old), "no {old:?} in {relative}");
        self.write(relative, text.replace(old, new));
    }

    pub fn chmod(&self, relative: &str, mode: u32) {
        fs::set_permissions(self.path(relative), fs::Permissions::from_mode(mode)).unwrap();
    }

    pub fn set_env(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.insert(name.to_owned(), value.into());
    }

    /// Sets `PATH` to this folder, followed by the test's own `PATH`.
    pub fn prepend_to_path(&mut self, folder: &Path) {
        self.set_env("PATH", path_with(folder));
    }

    /// A call whose words are split as a shell would split them.
    pub fn command(&self, words: &str) -> Command {
        let mut command = self.prepared(&self.binary);
        command.args(shlex::split(words).unwrap());
        command
    }

    /// Another program, which finds this project's `tmpl` on its `PATH`.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let path = path_with(self.binary.parent().unwrap());
        let mut command = self.prepared(program.as_ref());
        command.env("PATH", path);
        command
    }

    fn prepared(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder);
        let ours =
            |name: &OsString| ["TMPL_", "BOAT_"].iter().any(|it| name.to_string_lossy().starts_with(it));
        for (name, _) in std::env::vars_os().filter(|(name, _)| ours(name)) {
            command.env_remove(name);
        }
        // No test may reach a public snapshot archive, even when a mirror lacks a file.
        command.env("TMPL_APT_SNAPSHOT", "off");
        command.env("TMPL_HOME", &self.home).envs(&self.env);
        if let Some((uid, gid)) = self.user {
            command.uid(uid).gid(gid);
        }
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn spawn(&self, words: &str) -> Child {
        self.command(words).spawn().unwrap()
    }

    pub fn tmpl(&self, words: &str) -> Output {
        self.command(words).output().unwrap().into()
    }

    /// What a shell line prints in a fork of `app`.
    #[track_caller]
    pub fn in_fork(&self, line: &str) -> String {
        Output::from(self.command("run app -- sh -ec").arg(line).output().unwrap()).ok().stdout
    }

    /// A template's entry in `status --json`.
    #[track_caller]
    pub fn status(&self, name: &str) -> serde_json::Value {
        self.tmpl(&format!("status --json {name}")).ok().json()["templates"][0].clone()
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        // An ordinary user's layers hold files of their subordinate ids.
        if !rustix::process::geteuid().is_root() {
            let mut remove = Command::new("unshare");
            remove.args(["--map-auto", "--map-root-user", "rm", "-rf"]).arg(&self.home).status().unwrap();
        }
    }
}

fn path_with(first: &Path) -> String {
    format!("{}:{}", first.display(), std::env::var("PATH").unwrap())
}

//! One running fork that many cases share, since a build and a boot cost more than all of them.

use std::io::Read;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Child, Command};

use super::{Feature, Subject};
use crate::support::{Checked, Output, wait_until};

pub struct Fork<'a> {
    pub project: &'a Subject,
    pub id: String,
}

/// Writes `app`, whose guest has the host's BusyBox and runs commands as `box`.
pub fn write_app(project: &Subject, more: &str) {
    let mut app = "fork.user = 'box'\nfork.cwd = '/home/box'\n".to_owned();
    if !project.has(Feature::OwnBase) {
        project.write("busybox", std::fs::read("/bin/busybox").unwrap());
        app += "step = [{ copy = { from = 'busybox', to = '/usr/bin/busybox', mode = '755' } }]\n";
    }
    project.app(&(app + more));
}

impl<'a> Fork<'a> {
    pub fn of_new_build(project: &'a Subject) -> Self {
        write_app(project, "");
        project.tmpl("build app").ok();
        Self::start(project, "app")
    }

    #[track_caller]
    pub fn start(project: &'a Subject, words: &str) -> Self {
        Self { project, id: project.tmpl(&format!("fork {words}")).ok().stdout.trim().to_owned() }
    }

    /// A call that runs a BusyBox script in the fork. No signal is ignored, however the tests were started.
    pub fn exec(&self, flags: &str, script: &str) -> Command {
        let mut exec = self.project.program("env");
        exec.args(["--default-signal", "tmpl", "exec", &self.id]).args(shlex::split(flags).unwrap());
        exec.args(["--", "busybox", "sh", "-c", script]);
        exec
    }

    /// What a script prints in the fork. It must succeed.
    #[track_caller]
    pub fn guest(&self, script: &str) -> String {
        finish(&mut self.exec("", &format!("set -e; umask 022\n{script}"))).ok().stdout
    }

    /// For a guest of 1 GiB.
    pub fn fill_shm_but(&self, room: u64) {
        let free = "$(($(stat -f -c '%a * %S' /dev/shm)))";
        self.guest(&format!(
            "test {free} -le {}; fallocate -l $(({free} - {room})) /dev/shm/filler",
            512 << 20
        ));
    }

    /// Runs a script on the host, as the project's user. It has the fork as `$ID`, and `guest SCRIPT`.
    pub fn host(&self, script: &str) -> Output {
        finish(&mut self.shell(script))
    }

    pub fn shell(&self, script: &str) -> Command {
        let guest = r#"guest() { tmpl exec "$ID" -- busybox sh -ec "umask 022; $1"; }"#;
        let mut shell = self.project.program("env");
        shell.args(["--default-signal", "bash", "-c", &format!("umask 022; {guest}\n{script}")]);
        shell.env("ID", &self.id).env("LC_ALL", "C");
        shell
    }

    /// Runs each script with `host`. It must print the text beside it, and nothing on stderr.
    pub fn prints(&self, table: &[(&str, &str)]) {
        each(table, |(script, expected)| {
            let output = self.host(&format!("set -eo pipefail\n{script}")).with_any_code();
            let seen = (output.code, output.stdout.as_str(), output.stderr.as_str());
            assert_eq!(seen, (Some(0), *expected, ""), "{script}");
        });
    }
}

impl Drop for Fork<'_> {
    fn drop(&mut self) {
        // A story may have ended it already. If it stays, `assert_tidy` says so.
        _ = self.project.tmpl(&format!("rm {}", self.id));
    }
}

/// Tries every case, so that one run shows all that fail.
#[track_caller]
pub fn each<T>(cases: impl IntoIterator<Item = T>, mut holds: impl FnMut(T)) {
    let failed = cases.into_iter().filter_map(|case| catch_unwind(AssertUnwindSafe(|| holds(case))).err());
    assert_eq!(failed.count(), 0, "so many cases failed, each with its message above");
}

/// For a command that must print "up" before a deadline in seconds ends it. A slow machine gets longer ones.
#[track_caller]
pub fn once_up(mut attempt: impl FnMut(u32) -> Output) -> Output {
    let mut seconds = 1;
    loop {
        let output = attempt(seconds).with_any_code();
        if output.stdout.contains("up") {
            return Output::new(output.code, output.stdout, output.stderr);
        }
        assert!(seconds < 64, "the command never came up: {output}");
        seconds *= 2;
    }
}

/// A process that a failed case does not leave behind.
pub struct Running(Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    /// Waits for its exit code, and reads nothing meanwhile.
    #[track_caller]
    pub fn code(&mut self) -> Option<i32> {
        wait_until("the call has ended", || self.try_wait().unwrap().is_some());
        self.wait().unwrap().code()
    }

    /// Reads the rest of its streams. Its stdin stays open.
    #[track_caller]
    pub fn output(mut self) -> Output {
        fn drain(stream: Option<impl Read + Send + 'static>) -> std::thread::JoinHandle<String> {
            std::thread::spawn(|| {
                let mut bytes = Vec::new();
                stream.map(|mut stream| stream.read_to_end(&mut bytes).unwrap());
                String::from_utf8_lossy(&bytes).into_owned()
            })
        }
        let (stdout, stderr) = (drain(self.stdout.take()), drain(self.stderr.take()));
        let code = self.code();
        wait_until("its streams are closed", || stdout.is_finished() && stderr.is_finished());
        Output::new(code, stdout.join().unwrap(), stderr.join().unwrap())
    }
}

impl Deref for Running {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.0
    }
}

impl DerefMut for Running {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.0
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill().and_then(|()| self.wait()).unwrap();
    }
}

/// As `Command::output`, but a call that hangs fails.
#[track_caller]
pub fn finish(command: &mut Command) -> Output {
    Running::start(command).output()
}

/// The output of a call that failed with one message, which has `text`.
#[track_caller]
pub fn assert_one_error(output: &Checked, text: &str) {
    let mut said = output.stderr.lines().filter(|line| !line.starts_with("hint: "));
    let is_one = said.next().is_some_and(|line| line.starts_with("error: ") && line.contains(text));
    assert!(is_one && said.next().is_none(), "not one error with {text:?}: {output}");
    assert!(matches!(output.code, Some(1 | 2 | 125)), "{output}");
}

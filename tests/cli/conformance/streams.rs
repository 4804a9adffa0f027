//! Timeouts and signals arrive, and no byte is lost, whatever kind of stream tmpl is given.

use std::fs::File;
use std::io::{PipeWriter, Read, Write, pipe};
use std::process::Stdio;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::process::Signal;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::tcgetattr;
use sha2::{Digest, Sha256};

use super::Subject;
use super::fork::{Fork, Running, each, finish, once_up, write_app};
use crate::support::{signal, wait_for_line, wait_until};

pub fn signals_and_timeouts_arrive_whatever_the_streams_do(project: &mut Subject) {
    write_app(project, "check = [{ run = 'echo \"under\" way; sleep 1' }]");
    let mut build = Running::start(project.program("nohup").args(["tmpl", "build", "app", "--verbose"]));
    wait_for_line(build.stderr.as_mut().unwrap(), "under way");
    signal(&build, Signal::HUP);
    build.output().ok();

    let fork = Fork::start(project, "app");
    let cases: [fn(&Fork); _] = [
        a_signal_is_passed_on,
        an_ignored_hang_up_stays_ignored,
        a_timeout_fires_while_nobody_reads,
        a_signal_arrives_while_nobody_reads,
        a_signal_arrives_while_stdin_is_full,
        a_timeout_ends_every_descendant,
        a_command_ends_with_a_killed_tmpl,
        a_non_blocking_stdin_is_read_to_its_end,
        a_non_blocking_stdout_gets_everything,
        output_that_cannot_be_written_is_no_success,
        a_variable_arrives_whole,
    ];
    each(cases, |case| case(&fork));
}

fn a_signal_is_passed_on(fork: &Fork) {
    let signals = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];
    each(signals, |sent| {
        let number = sent.as_raw();
        let script = format!("trap 'echo got it; exit 9' {number}; echo up; sleep 60 >/dev/null 2>&1 & wait");
        let mut exec = Running::start(&mut fork.exec("", &script));
        wait_for_line(exec.stdout.as_mut().unwrap(), "up");
        signal(&exec, sent);
        assert_eq!(exec.output().exits(9).stdout, "got it\n", "{script}");
    });
    let mut exec = Running::start(&mut fork.exec("", "echo up; exec sleep 600"));
    wait_for_line(exec.stdout.as_mut().unwrap(), "up");
    signal(&exec, Signal::TERM);
    exec.output().exits(143);
}

fn an_ignored_hang_up_stays_ignored(fork: &Fork) {
    // USR1 is sent last, so a hang-up that was passed on has come before it.
    let script = "trap 'exit 9' USR1; echo up; sleep 60 >/dev/null 2>&1 & wait";
    let line = format!("trap '' HUP; exec tmpl exec $ID -- busybox sh -c \"{script}\"");
    let mut exec = Running::start(&mut fork.shell(&line));
    wait_for_line(exec.stdout.as_mut().unwrap(), "up");
    [Signal::HUP, Signal::USR1].into_iter().for_each(|sent| signal(&exec, sent));
    exec.output().exits(9);
}

/// Waits until a pipe takes no more.
fn wait_until_full(writer: &PipeWriter) {
    let has_room =
        || poll(&mut [PollFd::new(writer, PollFlags::OUT)], Some(&Timespec::default())).unwrap() > 0;
    wait_until("the pipe is full", || !has_room());
}

fn a_timeout_fires_while_nobody_reads(fork: &Fork) {
    // In the second, tmpl's own message has no room either.
    each([false, true], |stderr_too| {
        let (_reader, writer) = pipe().unwrap();
        let mut exec = fork.exec("--timeout 1s", "yes");
        if stderr_too {
            exec.stderr(writer.try_clone().unwrap());
        }
        assert_eq!(Running::start(exec.stdout(writer)).code(), Some(124), "stderr too: {stderr_too}");
    });
}

fn a_signal_arrives_while_nobody_reads(fork: &Fork) {
    each([("exec yes", Signal::TERM), ("exec yes >&2", Signal::INT)], |(script, sent)| {
        let (_reader, writer) = pipe().unwrap();
        let mut exec = fork.exec("", script);
        match script.ends_with(">&2") {
            true => exec.stderr(writer.try_clone().unwrap()),
            false => exec.stdout(writer.try_clone().unwrap()),
        };
        let mut exec = Running::start(&mut exec);
        wait_until_full(&writer);
        signal(&exec, sent);
        assert_eq!(exec.code(), Some(128 + sent.as_raw()), "{script}");
    });
}

fn a_signal_arrives_while_stdin_is_full(fork: &Fork) {
    let endless = File::open("/dev/zero").unwrap();
    let mut exec = Running::start(fork.exec("", "sleep 0.5; echo up; exec sleep 600").stdin(endless));
    wait_for_line(exec.stdout.as_mut().unwrap(), "up");
    signal(&exec, Signal::TERM);
    exec.output().exits(143);
}

/// Leaves `sleep SECONDS` running in each way that escapes a parent, a process group or a session.
fn scatter(seconds: u32) -> String {
    format!(
        "trap '' HUP INT TERM; s='busybox sleep {seconds}'
        $s & setsid $s & (setsid env -i $s <&- >&- 2>&- &); setsid sh -c \"($s &) &\"
        until [ $({}) = 4 ]; do sleep 0.05; done; echo up; $s",
        count_sleepers(seconds)
    )
}

fn count_sleepers(seconds: u32) -> String {
    format!("ps -o args | grep '^[^ ]*.\\?busybox sleep {seconds}$' | wc -l")
}

fn a_timeout_ends_every_descendant(fork: &Fork) {
    fork.guest("setsid busybox sleep 7002 <&- >&- 2>&- &");
    let output =
        once_up(|seconds| finish(&mut fork.exec(&format!("--json --timeout {seconds}s"), &scatter(7003))));
    let report = output.exits(124).says("timed out").json();
    assert!(report["timed_out"] == true && report["stdout"] == "up\n", "{report}");
    // What another command left is not its to end.
    assert_eq!(fork.guest(&[7003, 7002].map(count_sleepers).join("\n")), "0\n1\n");
    finish(&mut fork.exec("--timeout 10m", "exit 3")).exits(3);
}

fn a_command_ends_with_a_killed_tmpl(fork: &Fork) {
    let mut exec = Running::start(&mut fork.exec("", &scatter(7004)));
    wait_for_line(exec.stdout.as_mut().unwrap(), "up");
    signal(&exec, Signal::KILL);
    wait_until("the command has ended", || fork.guest(&count_sleepers(7004)) == "0\n");
}

fn a_non_blocking_stdin_is_read_to_its_end(fork: &Fork) {
    let (reader, mut writer) = pipe().unwrap();
    fcntl_setfl(&reader, OFlags::NONBLOCK).unwrap();
    let mut exec = Running::start(fork.exec("", "echo up; cat; exit 3").stdin(reader.try_clone().unwrap()));
    // Each line is written only after tmpl has found the pipe empty.
    for (awaited, next) in [("up", "one\n"), ("one", "two\n")] {
        wait_for_line(exec.stdout.as_mut().unwrap(), awaited);
        writer.write_all(next.as_bytes()).unwrap();
    }
    drop(writer);
    assert_eq!(exec.output().exits(3).stdout, "two\n");
    assert!(fcntl_getfl(&reader).unwrap().contains(OFlags::NONBLOCK));
}

fn a_non_blocking_stdout_gets_everything(fork: &Fork) {
    fork.guest("seq 50000 >numbers");
    let numbers: String = (1..=50000).map(|number| format!("{number}\n")).collect();
    let calls = [
        ("exec $ID -- cat numbers", numbers.clone()),
        ("exec $ID -- sh -c 'cat numbers >&2' 2>&1 >/dev/null", numbers.clone()),
        ("exec $ID --json -- cat numbers", numbers.replace('\n', "\\n")),
        ("cp $ID:numbers -", numbers),
    ];
    each(calls, |(call, expected)| {
        let (mut reader, writer) = pipe().unwrap();
        fcntl_setfl(&writer, OFlags::NONBLOCK).unwrap();
        let tmpl =
            Running::start(fork.shell(&format!("exec tmpl {call}")).stdout(writer.try_clone().unwrap()));
        wait_until_full(&writer);
        drop(writer);
        let mut seen = Vec::new();
        reader.read_to_end(&mut seen).unwrap();
        tmpl.output().ok();
        assert!(String::from_utf8_lossy(&seen).contains(&expected), "{call} gave {} bytes", seen.len());
    });
}

fn output_that_cannot_be_written_is_no_success(fork: &Fork) {
    fork.host("tmpl exec $ID -- echo lost >/dev/full").exits(125).says("No space left");
    fork.host("tmpl exec $ID --json -- echo lost >/dev/full").exits(125).says("No space left");
}

fn a_variable_arrives_whole(fork: &Fork) {
    let values =
        ["x".repeat(6000), "a line\n".repeat(15000), "one\r\ntwo\r\n\x03\x04\x1a\x7f\x15 'é' \\ $x\n".into()];
    each(values, |value| {
        let exec = || {
            let mut exec = fork.exec(
                "-e GIVEN",
                "test -t 0 && test -t 1 && echo terminal; printf %s \"$GIVEN\" | sha256sum",
            );
            exec.env("GIVEN", &value);
            exec
        };
        let sum = hex::encode(Sha256::digest(&value));
        assert_eq!(finish(&mut exec()).ok().stdout, format!("{sum}  -\n"));

        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let mut screen = File::from(openpt(flags).unwrap());
        unlockpt(&screen).unwrap();
        let terminal = ioctl_tiocgptpeer(&screen, flags).unwrap();
        let before = tcgetattr(&terminal).unwrap().local_modes;
        let [stdin, stdout, stderr] = [(); 3].map(|()| Stdio::from(terminal.try_clone().unwrap()));
        let code = Running::start(exec().stdin(stdin).stdout(stdout).stderr(stderr)).code();
        assert_eq!(tcgetattr(&terminal).unwrap().local_modes, before);
        drop(terminal);
        let mut shown = Vec::new();
        // A terminal that nobody has open ends with an error.
        screen.read_to_end(&mut shown).unwrap_err();
        assert_eq!(
            (code, String::from_utf8_lossy(&shown)),
            (Some(0), format!("terminal\r\n{sum}  -\r\n").into())
        );
    });
}

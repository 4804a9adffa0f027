//! A command in a fork ends as it does on the host, and its exit code is its own.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use super::fork::{Fork, Running, assert_one_error, each, finish, once_up, write_app};
use super::{Feature, Subject};
use crate::support::{Output, wait_for_line};

/// Lines for bash. `$RUN` is `env` or `tmpl exec ID --`, and `$SH` is BusyBox's shell behind it.
const LINES: &[&str] = &[
    // Codes that tmpl also uses, and deaths by signals.
    "for code in 0 1 2 75 124 125 126 127 130 137 141 255; do $SH \"exit $code\"; echo $?; done",
    "for name in HUP INT KILL PIPE TERM USR1; do { $SH \"kill -$name \\$\\$\"; } 2>/dev/null; echo $?; done",
    "for program in absent /absent/program /etc/passwd /etc ''; do $RUN \"$program\" 2>/dev/null; echo $?; done",
    // Arguments.
    r#"$SH 'printf "[%s]" "$0" "$@"' '' ' ' "it's" '"$x"' '\' '*' -- --json $'a\r\nb\n' 'é😀' $'\3\4'"#,
    r#"$SH 'printf %s "$1" | md5sum' - "$(seq 20000)""#,
    r#"$SH 'echo $#' $(seq 5000)"#,
    // Every byte, on every stream.
    r"$SH 'printf out; printf err >&2'",
    r"$SH 'printf \\r\\n\\0\\377; printf \\r\\0 >&2' 2> >(od -c >&2) | od -c",
    "$SH cat </bin/busybox | md5sum",
    "$SH 'cat >&2' </bin/busybox 2>&1 >/dev/null | md5sum",
    "cat /bin/busybox | $SH 'tee /dev/stderr' 2> >(md5sum >&2) | md5sum",
    // Input that is empty, closed, endless, or not all wanted.
    "$SH 'wc -c'; : | $SH 'wc -c'",
    "$SH 'echo ran' <&-",
    "yes | $SH 'head -n 2; exit 3'; echo ${PIPESTATUS[*]}",
    "yes | $SH 'exec <&-; echo closed'; echo ${PIPESTATUS[*]}",
    // The streams are the command's own to open again, and are all that it has.
    "echo in | $SH 'cat /dev/stdin >/dev/stdout; echo err >/dev/stderr' 2> >(cat >&2) | cat",
    "$SH 'for fd in 3 4 5 6 7 8 9; do (: >&$fd) 2>/dev/null && echo $fd; done; test -t 0 || test -t 1 || echo none'",
    "$SH 'exec >&- 2>&-; sleep 0.2; exit 4'",
    // One file for both streams has them in order.
    "$SH 'for n in $(seq 500); do echo out $n; echo err $n >&2; done' 2>&1 | md5sum",
    "$SH 'for n in $(seq 500); do echo out $n; echo err $n >&2; done' >log 2>&1; md5sum log",
    "echo old >log; $SH 'echo new' >>log; cat log",
    // A reader that leaves, and one that comes late.
    "$SH 'yes | head -n 1'",
    "$SH yes | head -n 1; echo ${PIPESTATUS[*]}",
    "$SH 'yes >&2' 2>&1 >/dev/null | head -n 1; echo ${PIPESTATUS[*]}",
    "$SH 'yes; echo went on $? >&2; exit 3' | head -n 1; echo ${PIPESTATUS[*]}",
    "$SH 'trap \"\" PIPE; while echo y 2>/dev/null; do :; done; exit 4' | head -n 1; echo ${PIPESTATUS[*]}",
    "$SH 'seq 30000; exit 5' | (sleep 0.5; md5sum); echo ${PIPESTATUS[*]}",
    // What it leaves running neither holds it nor gives it a code.
    "$SH 'echo before; (sleep 3; exit 9) & exit 6' >log 2>&1; echo $?; cat log",
    "$SH '(exit 9 &); sleep 0.1; exit 7'",
];

pub fn a_command_does_what_it_does_on_the_host(project: &mut Subject) {
    let fork = Fork::of_new_build(project);
    let same = |run: &str, line: &str| {
        let with = |run| fork.host(&format!("RUN='{run}'; SH=\"$RUN busybox sh -c\"\n{line}")).to_string();
        assert_eq!(with(run), with("env PATH=/usr/bin:/bin"), "{line}");
    };
    each(LINES, |line| same(&format!("tmpl exec {} --", fork.id), line));
    same("tmpl run app --", "$SH yes 2>/dev/null | head -n 1; echo ${PIPESTATUS[*]}");

    fork.prints(&[
        // Neither the agent nor another command is in reach of these.
        ("guest 'kill 0' || echo $?; guest 'kill -9 -1 2>/dev/null || :'; guest 'echo alive'", "143\nalive\n"),
        ("guest 'sleep 7001 >/dev/null 2>&1 & echo $! >pid'; guest 'kill $(cat pid); echo lasted'", "lasted\n"),
        (
            "for n in 1 2 3 4 5 6; do (guest \"seq $n; exit $n\" >side$n || echo $? $(wc -l <side$n)) & done | sort | xargs",
            "1 1 2 2 3 3 4 4 5 5 6 6\n",
        ),
    ]);
    json_keeps_both_ends(&fork);
}

fn json_keeps_both_ends(fork: &Fork) {
    const KEPT: usize = 4 << 20;
    let fill = r#"fill() { awk 'BEGIN { s = "x"; for (n = 0; n < 22; n++) s = s s; printf "%s", s }'; }"#;
    let report =
        |script: &str| finish(&mut fork.exec("--json", &format!("{fill}; {script}; exit 3"))).exits(3).json();

    let whole = report("fill; echo aside >&2");
    assert_eq!(whole["stdout"].as_str().unwrap().len(), KEPT);
    assert_eq!([&whole["stderr"], &whole["truncated"]], [&json!("aside\n"), &json!(false)]);

    let cut = report("long() { echo first; fill; echo verdict; }; long; long >&2");
    assert_eq!([&cut["exit_code"], &cut["truncated"]], [&json!(3), &json!(true)]);
    for text in ["stdout", "stderr"].map(|stream| cut[stream].as_str().unwrap()) {
        assert_eq!([&text[..7], &text[text.len() - 9..]], ["first\nx", "xverdict\n"]);
        assert!(text.len().abs_diff(KEPT) < 200, "{}", text.len());
    }
}

/// Returns the message of a `--json` call that failed after the command had printed `so_far`.
#[track_caller]
fn failure_in_json(output: Output, so_far: [&str; 2]) -> String {
    let report = output.exits(125).json();
    let seen = ["exit_code", "stdout", "stderr"].map(|key| report[key].clone());
    assert_eq!(seen, [json!(125), json!(so_far[0]), json!(so_far[1])], "{report}");
    assert_ne!(report["out_of_memory"], true);
    report["error"]["message"].as_str().unwrap().to_owned()
}

pub fn a_failure_of_the_fork_is_not_the_commands(project: &mut Subject) {
    write_app(project, "");
    assert_one_error(&project.tmpl("run app -- true").exits(125), "no published build");
    project.tmpl("build app").ok();
    let fork = Fork::start(project, "app");
    let id = &fork.id;

    let failures = [
        ("exec absent".to_owned(), "no running fork"),
        (format!("exec {id} --user nobody-at-all"), "nobody-at-all"),
        (format!("exec {id} --user box:no-such-group"), "no-such-group"),
        (format!("exec {id} --workdir /etc/passwd/below"), "/etc/passwd/below"),
        (format!("exec {id} --workdir /etc/passwd"), "/etc/passwd"),
    ];
    each(failures, |(call, cause)| {
        assert_one_error(&project.tmpl(&format!("{call} -- true")).exits(125), cause);
        let message = failure_in_json(project.tmpl(&format!("{call} --json -- true")), ["", ""]);
        assert!(message.contains(cause), "{message}");
    });
    project.tmpl("run app --user nobody-at-all -- true").exits(125).says("nobody-at-all");
    for call in
        [format!("exec {id} --no-such-flag"), format!("exec {id} --timeout soon"), "run absent".into()]
    {
        project.tmpl(&format!("{call} -- true")).exits(2);
    }

    let mut exec = Running::start(&mut fork.exec("", "echo up; sleep 600"));
    wait_for_line(exec.stdout.as_mut().unwrap(), "up");
    project.tmpl(&format!("rm {id}")).ok();
    assert_one_error(&exec.output().exits(125), "removed");
    assert_one_error(&project.tmpl(&format!("exec {id} -- true")).exits(125), "no running fork");

    a_lease_ends_under_a_command(project);
}

fn a_lease_ends_under_a_command(project: &Subject) {
    let ended = once_up(|seconds| {
        // A lease counts from before the boot, so a short one may be over at once.
        let forked = project.tmpl(&format!("fork app --lease {}s", 2 * seconds + 1));
        if forked.code() != Some(0) {
            return forked;
        }
        let fork = Fork { project, id: forked.ok().stdout.trim().to_owned() };
        finish(&mut fork.exec("--json", "echo aside >&2; echo up; sleep 600"))
    });
    let message = failure_in_json(ended, ["up\n", "aside\n"]);
    assert!(message.contains("lease") && !message.contains("memory"), "{message}");
    crate::support::wait_until("the fork is swept up", || {
        project.tmpl("ps").ok().stdout.is_empty() && (project.leftovers)(project).is_empty()
    });
}

/// Too much beside a full `/dev/shm`, and not so much that a kernel refuses it outright.
const HOG: &str = "dd if=/dev/zero of=/dev/null bs=800M count=100";

pub fn only_a_kill_for_memory_is_blamed_on_memory(project: &mut Subject) {
    write_app(project, "");
    if !project.has(Feature::SmallSize) {
        project.tmpl("build app").ok();
        let fork = Fork::start(project, "app");
        finish(&mut fork.exec("", "kill -KILL $$")).exits(137).never_says("memory");
        return;
    }
    project.set_env("TMPL_SIZE", "1x1");
    project.tmpl("build app").ok();
    let fork = Fork::start(project, "app");
    // That takes half of the memory in a moment, where an emulated guest needs long to write to it.
    fork.fill_shm_but(1 << 20);
    if !project.has(Feature::MemoryKillOfOneProcess) {
        // gVisor takes no memory for a file's space until that is written.
        finish(&mut fork.exec("", &format!("exec {}", HOG.replace("800M", "1500M"))))
            .exits(125)
            .says("memory");
        return;
    }
    let verdict = |output: Output| {
        let output = output.with_any_code();
        let report = output.json();
        assert_eq!(report["exit_code"], json!(output.code));
        assert_eq!(Value::from(output.stderr.contains("memory")), report["out_of_memory"], "{output}");
        (output.code.unwrap(), report["out_of_memory"] == true)
    };
    let ends = |script: &str| verdict(finish(&mut fork.exec("--json", script)));

    let mut beside = Running::start(fork.exec("", "echo up; read line; exit 1").stdin(Stdio::piped()));
    wait_for_line(beside.stdout.as_mut().unwrap(), "up");
    assert_eq!(ends(&format!("{HOG}; test $? = 137 && exit 3")), (3, false));
    assert_eq!(ends(&format!("exec {HOG}")), (137, true));
    beside.stdin.take().unwrap().write_all(b"\n").unwrap();
    beside.output().exits(1).never_says("memory");
    // Those kills are no cause of what comes after them.
    for (script, code) in [("true", 0), ("exit 1", 1), ("exit 137", 137), ("kill -KILL $$", 137)] {
        assert_eq!(ends(script), (code, false), "{script}");
    }
}

//! Real shells run each text, as it was written and as it is rewritten.

use std::fs;
use std::process::{Command, Output, Stdio};

use super::{HELPERS, rewritten};

const SHELLS: [&[&str]; 3] = [&["bash"], &["busybox", "sh"], &["dash"]];

/// `-e` alone lets each of these reach the next line.
const FAILURES: &[&str] = &[
    "cat /no/installer | sh",
    "./broken | tee log",
    "./broken 2>&1 | tr a b | tee log",
    "echo a | ./broken | cat",
    "./broken | head -n 1",
    "./broken | grep -q half",
    "false | true",
    "not-installed --version | head -1",
    "not-installed 2>&1 | grep -q not",
    "./killed | cat",
    "./cut-short | tee log",
    "grep x missing | wc -l",
    "diff file broken | head",
    "time ./broken | cat",
    "{ false; echo more; } | cat",
    "{ :; test -f missing; } | tee log",
    "cat <<E | ./broken | cat # why\ntext\nE",
    "./broken |\n  # a comment\n  cat",
    "./broken | cat || exit 3",
    "if ! ./broken | cat; then exit 3; fi",
    "s=./broken; $s | cat",
    "sha256sum -c file && cp file copy; echo done",
    "false && echo yes",
    "true && false && echo yes",
    "[ -f file ] && ./broken && echo yes",
    "false || ./broken && echo yes",
    "./broken >/dev/null 2>&1 && echo yes",
    "./broken | cat && echo yes",
    "s=./broken; \"$s\" && echo yes",
    "(cd missing; echo here) && echo yes",
    "f() { false; echo here; }; f && echo yes",
    "for i in 1 2; do cd missing && ls; done",
    "case a in a) false && ls;; esac",
    "test -f missing && test -f file",
    "! grep -q root file; test -d /etc",
    "! cat file | grep -q root",
    "[ -f file ] && ! grep -q root file",
    "f() { ! grep -q root file; test -d /etc; }; f",
    "sh -c \"$(cat /no/installer)\"",
    "echo `./broken` >out",
    "echo \"`echo \\`./broken\\``\"",
    "export V=$(./broken)",
    "f() { local v=$(./broken); echo; }; f",
    "v=$(./broken)-$(echo b)",
    "v=$(./broken | cut -c1)",
    "echo ${unset:-$(./broken)} $((1 + 1))",
    "echo $(($(false) + 1))",
    "for v in $(./broken); do echo | cat | cat; done",
    "test -z \"$(not-installed | grep bad)\"",
    "echo \"$(./broken)\" | tee out",
    "cat <<-E\n\t\ta\n\t$(echo b) $(./broken)\n\tE",
    "v=$(cat <<E | ./broken | cat\ntext\nE\n)",
    "./broken & true & wait",
    "./broken | cat & wait $!",
    "set -x -u -C; IFS=0123456789; PATH=$PATH:; ./broken | cat",
];
const BASH_FAILURES: &[&str] = &[
    "bash <(cat /no/installer)",
    "while read -r line; do :; done < <(./broken)",
    "./broken |& cat",
    "v=$(cd missing; pwd)",
    "[[ -n $(./broken) ]]",
    "declare -a list=($(./broken) a)",
    "for ((i = 0; i < 1; i++)); do ./broken | cat; done",
];

/// These pass, and print what they print without tmpl.
const PASSES: &[&str] = &[
    "[ -f missing ] && rm missing",
    "test -f file && cat file && echo both",
    "grep x file | wc -l",
    "cat file | LC_ALL=C grep x | sort | wc -l",
    "grep -s x missing | wc -l",
    "echo file | xargs grep x | wc -l",
    "ls missing 2>/dev/null | wc -l",
    "diff file broken | grep -c .",
    "yes | head -n 2",
    "yes | tr y n | head -n 1",
    "yes | true",
    "./stubborn | grep -q page",
    "./stubborn | head -n 1 | wc -l",
    "tr -dc a </dev/urandom | head -c 4",
    "cat /dev/zero | head -c 4 | wc -c",
    "while echo slow; do sleep 0.3; done | head -n 1",
    "false && echo a || echo b",
    "true && false || echo b",
    "./broken | cat >out || true",
    "command -v missing >/dev/null && echo a; type missing >/dev/null 2>&1 && echo b",
    "grep -q x file && echo a; id nobody-such >/dev/null 2>&1 && echo b",
    "[ -f missing ] || [ -f gone ] && echo a",
    "{ [ -f missing ] || [ -f gone ]; } && echo a",
    "! grep -q x file; ! false && echo a; ! true && echo b",
    "DEBUG=false; $DEBUG && set -x",
    "for i in 1 2; do ./broken && break; done",
    "./broken && ok=1; ./broken && { echo bad; exit 1; }",
    "die() { echo \"$1\"; exit 1; }; ./broken && die bad",
    "has() { command -v \"$1\" >/dev/null; }; has missing && echo a",
    "half() { ./broken | grep -q half; }; if half; then echo a; fi",
    "f() { ./broken && echo a; echo b; }; if f; then echo c; fi",
    "if ./broken 2>&1 | grep -q half; then echo a; fi; ./broken | grep -q half && echo b",
    "while ./broken; do :; done; until true; do :; done",
    "set +e; ./broken && echo a; echo $?; v=$(false; echo b); echo $v; set -e",
    "false || echo $? | cat | cat; false || echo $? $(echo $?)",
    "for f in file missing; do [ -f $f ] && echo $f; done | sort",
    "f() { for f in file missing; do [ -f $f ] && echo $f; done; }; f | sort; echo $(f)",
    "echo \"$(grep -c x file) $(cat file | grep x) $([ -f missing ] && echo a) $(command -v missing)\"",
    "echo \"$(./broken; echo $?) $(./broken; true) $(./broken || echo b)\"",
    "[ \"$(cat missing 2>/dev/null)\" = a ] && echo a; if [ -n \"$(./broken)\" ]; then echo b; fi",
    "cd \"$(pwd)\" && set -- $(echo a b) && v=$2; echo $v $# \"$(case a in (a) echo c;; esac)\"",
    "cat <<E | tr a b && cat <<'F' | cat\na $(echo a | cat)\nE\n$(false)\nF",
    "echo \"$(cat <<E | tr a b\na\nE\n)\" \"$(cat <<E\nb\nE\n)\"",
    "v=$(cat <<E && echo b\na\nE\n); w=$(cat <<E | cat | cat\n$(cat <<F | cat\nc\nF\n)\nE\n); echo $v $w",
    "echo \"`cat file | sed \"s/\\$/!/\" | cat`\" # a | b",
    "cat file | while read -r line; do echo \"$line\" | cat; done >out; cat out",
    "cat file \\\n  | cat \\\n  && echo a &&\n  echo b",
    "sleep 9 & kill $!; wait; ./broken >/dev/null &",
    "./broken >/dev/null & wait $! || echo a; wait",
    "f() { yes | cat | head -n 1 >/dev/null; }; f & f & f & wait",
    "trap 'echo last' EXIT; cat file | cat",
];
const BASH_PASSES: &[&str] = &[
    "./broken | cat; test ${PIPESTATUS[0]} = 3",
    "head -n 1 <(yes); cat <(grep x file) <(cat file | cat); echo $(<file)",
    "shopt -s lastpipe; cat file | read -r line; echo $line",
    "f() { cat file | cat && echo $(echo a); }; export -f f; bash -c f",
    "n=0; ((n > 0)) && echo a; [[ -f missing ]] && echo b; [ -f file ] && ((++n))",
    "coproc { cat file | cat; }; wait; function f { cat file | cat; } && f",
    "sleep 9 & jobs -p | xargs kill",
];

fn run(shell: &[&str], text: &str, strict: bool) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    let mut text = format!("{text}\necho end\n");
    if strict {
        let changed = rewritten(&text, &path("helpers"), &path("notes")).unwrap_or(text.clone());
        assert_eq!(changed.lines().count(), text.lines().count());
        text = changed;
    }
    fs::write(path("helpers"), HELPERS.text).unwrap();
    fs::write(path("text"), text).unwrap();
    // A shell writes the programs, since another thread's child could inherit a handle of ours to one.
    let programs = r#"program() { printf '#!/bin/sh\n%s\n' "$2" >"$1"; chmod +x "$1"; }
        program broken 'echo half; echo way; exit 3'
        program killed 'kill -9 $$'
        program cut-short 'exit 141'
        program stubborn 'trap "" PIPE; while echo page; do :; done 2>/dev/null; exit 23'
        echo root >file; exec "$@" -e text"#;
    let mut command = Command::new("sh");
    command
        .args(["-c", programs, "sh"])
        .args(shell)
        .current_dir(&folder)
        .stdin(Stdio::null())
        .output()
        .unwrap()
}

fn wrong(common: &[&str], bash: &[&str], right: impl Fn(&Output, &Output) -> bool) -> String {
    let mut report = String::new();
    for shell in SHELLS {
        for text in common.iter().chain(bash.iter().filter(|_| shell == ["bash"])) {
            let (plain, strict) = (run(shell, text, false), run(shell, text, true));
            if !right(&plain, &strict) {
                report += &format!("{shell:?}: {text}\n  plain {plain:?}\n  strict {strict:?}\n");
            }
        }
    }
    report
}

#[test]
fn a_failure_stops_the_text() {
    let report = wrong(FAILURES, BASH_FAILURES, |plain, strict| {
        plain.status.success() && !strict.status.success() && !strict.stdout.ends_with(b"end\n")
    });
    assert!(report.is_empty(), "{report}");
}

#[test]
fn a_question_or_a_reader_that_leaves_changes_nothing() {
    let report = wrong(PASSES, BASH_PASSES, |plain, strict| plain.status.success() && plain == strict);
    assert!(report.is_empty(), "{report}");
}

#[test]
fn the_status_is_that_of_the_command_that_failed() {
    for text in ["./broken | cat", "./broken && ls", "echo $(./broken)", "./broken & wait"] {
        assert_eq!(SHELLS.map(|shell| run(shell, text, true).status.code()), [Some(3); 3], "{text}");
    }
}

#[test]
fn text_that_cannot_be_read_does_not_run_unguarded() {
    let deep = format!("{}false | cat{}", "{ ".repeat(70), "; }".repeat(70));
    let said = |text| String::from_utf8(run(SHELLS[0], text, true).stderr).unwrap();
    assert!(said(&deep).contains("tmpl cannot read line 1: it nests deeper"));
    assert!(said(":\nif true; fi").contains("line 2: syntax error"));
}

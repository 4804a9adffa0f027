//! Scripts that are broken or oddly encoded, and valid ones that trip other parsers.

use crate::support::Kit;

#[test]
fn a_script_that_does_not_parse_is_named_and_widened() {
    for broken in
        ["if true; then", "echo 'open", "fi", "echo $(cat", "case x of", "cat <", "a | | b", "f() {"]
    {
        let code = format!("cat a\n{broken}\ncat $src/b");
        let traced = Kit::new().run(&code);
        traced.reads_at_least("a b s/a s/own.sh").says("s/main.sh:3").says("does not parse");
        Kit::new().with("--strict").run(&code).refuses("does not parse");
    }
    Kit::new().run("if guest; then cat $src/b").reads_at_least("b");
    Kit::new().check(&[("cat a; exit\n) payload (", "a")]);
}

#[test]
fn valid_oddities_parse() {
    Kit::new().check(&[
        ("( ( cat a ) ); ((cat b); cat c)", "a b c"),
        ("exec &> >(tee /tmp/log); cat a", "a"),
        ("x=`cat a; echo \"open`; cat b", "a b"),
        ("x=$(case q in q) cat a;; esac); (case a in a) cat b;; esac)", "a b"),
        ("select f in a; do cat b; break; done; for ((;;)); do cat c; break; done", "b c"),
        ("c\\\nat a; cp >/tmp/log b /etc", "a b"),
        ("x=$((cat a; cat b) | sort); [ a \\< 1 ]; [[ $x = *\"b\"* || $x = *\"c\"* ]]", "a b"),
        ("x=\"$(cat <<E\nit's (\nE\n)\"; cat a", "a"),
        ("x=`echo \\`cat a\\``; coproc cat b; time cat c", "a b c"),
        ("function f-g.h() { cat a; }; f-g.h; x=$(# )\ncat b)", "a b"),
        ("echo ${x:-{a\\}} \"${x:-\"}\"}\" ${x#'}'}; cat a", "a"),
    ]);
}

#[test]
fn encodings_line_ends_and_names() {
    let scripts: [&[u8]; 5] = [
        b"#!/bin/sh\n# caf\xe9\ncat a\n",
        b"\xef\xbb\xbf#!/bin/bash\ncat a\n",
        b"#!/bin/bash\r\nif true; then\r\ncat \\\r\n a\r\nfi\r\ncat <<E\r\nE\r\n",
        b"cat a",
        b"#!/bin/sh\ncat a\nexit\n\x1f\x8b\0\xff)(",
    ];
    for script in scripts {
        Kit::new().file("x", script).trace("x").reads("x a").is_silent();
    }
    Kit::new().file("my dir/é ü.sh", "cat \"${BASH_SOURCE%/*}/日本[1]*\"").file("my dir/日本[1]*", "").check(
        &[
            (". \"$src/my dir/é ü.sh\"", "my␣dir/é␣ü.sh my␣dir/日本[1]*"),
            ("for f in my\\ dir/*.sh; do bash \"$f\"; done", "my␣dir/é␣ü.sh my␣dir/日本[1]*"),
        ],
    );
}

#[test]
fn a_name_in_the_wrong_letter_case_is_pointed_out() {
    let named = "`lib/log.sh` differs only in letter case";
    Kit::new().run(". $src/Lib/LOG.sh").refuses(named);
    Kit::new().run("[ -f lib/Log.sh ] && . lib/Log.sh").reads("").says(named);
    Kit::new().run("tool $src/lib/Log.sh").reads("lib/").says(named);
    Kit::new().file("m.c", "#include \"lib/Log.sh\"").run("cc m.c").reads("m.c").says(named);
}

#[test]
fn a_bad_call_is_refused() {
    Kit::new().trace("lib/lag.sh").refuses("did you mean `lib/log.sh`?");
    Kit::new().trace("lib").refuses("is a folder");
    Kit::new().trace("../x").refuses("is not inside");
    Kit::new().with("--mount kit").trace("a").refuses("not an absolute path");
    Kit::new().with("--cwd none").trace("a").refuses("`none` does not exist");
    Kit::new().with("-I none").trace("a").refuses("`none` does not exist");
    Kit::new().file("big", "#\n".repeat(2 << 20) + ":").trace("big").refuses("4 MiB");
}

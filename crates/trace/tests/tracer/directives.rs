//! The comments that settle what cannot be known, what git ignores, and the explanations of `tmpl trace`.

use std::process::Command;

use crate::support::{CONF, Kit, kit};

#[test]
fn directives_settle_what_cannot_be_known() {
    kit().with("--env U --strict").check(&[
        ("# tmpl: input conf/*.conf\ncat \"$src/$U\"", "conf/x.conf conf/y.conf"),
        ("cat \"$src/$U\" # tmpl: input a {b,c}", "a b c"),
        ("# tmpl: input run.sh\n\"$src/$U\"", "run.sh a"),
        ("# tmpl: input conf\ntool", CONF),
        ("tool\n# tmpl: input own.sh", "s/own.sh"),
        ("# shellcheck source=run.sh\n. \"$U\"", "run.sh a"),
        ("# shellcheck disable=SC1091 source=/dev/null\n. \"$U\"", ""),
        ("# shellcheck source=lib/net.sh\n. lib/log.sh", "lib/log.sh"),
        ("# tmpl: ignore\ncat \"$src/$U\" none; cat b", "b"),
        ("# tmpl: ignore\nif guest; then cat a; fi\ncat b", "b"),
        ("if false; then\n# tmpl: input a\ntool\nfi", ""),
    ]);
    kit().run("# tmpl: input none/*\n:").reads("").says("s/main.sh:2").says("matches nothing");
    kit().run("# tmpl: inputs a\n:").reads("").says("is not a directive");
}

#[test]
fn a_glob_leaves_out_what_git_neither_tracks_nor_would_add() {
    let kit = Kit::new().file(".gitignore", "*.conf\n");
    for arguments in [&["init", "-q"][..], &["add", "-f", "conf/y.conf"]] {
        assert!(Command::new("git").args(arguments).current_dir(kit.root()).status().unwrap().success());
    }
    kit.run("cat conf/*.conf").reads("conf/y.conf").says("left out, since git ignores it: conf/x.conf");
    kit.run("cp -r conf /etc").reads("conf/.hidden conf/y.conf");
    kit.check(&[("cat conf/x.conf", "conf/x.conf")]);
    assert!(!kit.run("tool $src").stdout.contains(".git/"));
}

#[test]
fn why_names_the_line_that_rules_a_file_out() {
    let ruled_out = [
        ("if [ -n \"$X\" ]; then\ncat a\nfi", 2),
        ("if true; then :\nelse cat a\nfi", 2),
        (":\n[ \"$X\" ] && ./run.sh", 3),
        (":\n[ \"$X\" ] || exit 0\ncat a", 3),
        ("f() {\nreturn\ncat a; }; f", 3),
        (":\nwhile [ \"$X\" ]; do\ncat a; done", 3),
    ];
    for (code, line) in ruled_out {
        let answer = kit().with("--why a").run(code).stdout;
        assert!(
            answer.contains(&format!("s/main.sh:{line} (`")) && answer.contains("reads a"),
            "{code}\n{answer}"
        );
    }
}

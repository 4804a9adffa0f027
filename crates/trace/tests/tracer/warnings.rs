//! A missing file is an error only where the step must fail, and each cause is warned of once.

use crate::support::Kit;

#[test]
fn a_missing_file_is_an_error_only_if_it_ends_the_step() {
    let kit = Kit::new().file("strict.sh", "set -e; cat $TMPL_SRC/none; :");
    for code in [
        "read -r x <$src/none; echo \"${x:-0}\"",
        ". $src/none; true",
        "f() { cat $src/none; }; f; true",
        "set -e; echo \"$(cat $src/none)\"",
        "set -e; cat $src/none | sort",
        "set -e; set +e; cat $src/none; true",
        "sh strict.sh; true",
    ] {
        kit.run(code).reads_at_least("").says("`none` does not exist");
    }
    for code in [
        "true; cat $src/none",
        "set -e; cat $src/none; true",
        "set -e; x=$(cat $src/none); true",
        "set -eo pipefail; cat $src/none | sort; true",
        "set -e; sh strict.sh; true",
    ] {
        kit.run(code).refuses("`none` does not exist");
    }
    kit.check(&[("set -e; . on-the-guests-path", "")]);
}

#[test]
fn a_program_may_make_files_beside_those_that_it_is_given() {
    Kit::new().with("--cwd /").check_both(&[
        ("set -e; ssh-keygen -f $src/id; cat $src/id.pub", ""),
        ("set -e; gzip $src/a; cat $src/a.gz", "a"),
        ("set -e; render $src/conf/x.conf; [ -f $src/conf/x.out ] && cat $src/b", "conf/x.conf b"),
    ]);
    Kit::new().run("set -e; generate; cat $src/made").reads("").says("`made` does not exist");
}

#[test]
fn an_exported_folder_that_the_script_uses_itself_draws_no_warning() {
    Kit::new().check_both(&[
        ("export TOP=$PWD\n. \"$TOP/lib/log.sh\"\nunheard-of", "lib/log.sh"),
        ("export L=$PWD/lib\n. \"$L/log.sh\"\nunheard-of", "lib/log.sh"),
    ]);
    Kit::new().with("--watched").check(&[("export L=$PWD/lib\nunheard-of", "")]);
}

#[test]
fn each_cause_is_warned_of_once() {
    for code in [
        "for f in conf/*; do ln -s \"$PWD/$f\" /etc/; done",
        "ln -s $src/a /etc/a\nln -s $src/b /etc/b",
        "echo $src/a >/etc/a\necho $src/b >/etc/b",
        "cat \"conf/$(guest)\"\nu=$(guest); cat \"conf/$u\"",
        ". \"$TOP/lib/log.sh\"\n. \"$TOP/lib/net.sh\"",
        "guest && cat $src/none\nguest && cat $src/none",
        "for n in 1 2 3; do guest && cat $src/none$n; done",
        "tool $src\nother $src\ncat \"conf/$(guest)\"",
    ] {
        let said = Kit::new().run(code).stderr;
        assert_eq!(said.lines().count(), 1, "{code}\n{said}");
    }
}

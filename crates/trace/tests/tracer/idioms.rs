//! The ways in which provisioning scripts name a project file.

use crate::support::{CONF, Kit, kit};

#[test]
fn sourcing_under_a_root_variable() {
    Kit::new().file("lib/log.sh", "name=b").with("--env LIB=/tmpl/src/lib").check(&[
        (r#". "$LIB/log.sh"; cat "$src/$name""#, "lib/log.sh b"),
        (r#"source -- "${LIB}"/net.sh"#, "lib/net.sh"),
    ]);
    let unknown = Kit::new().with("--env LIB");
    unknown.run(r#". "$LIB/log.sh""#).reads("lib/log.sh").says("s/main.sh:2").says("`$LIB` is not known");
    unknown.with("--strict").run(r#". "$LIB/log.sh""#).refuses("`$LIB` is not known");
    Kit::new().run(r#". "$LIB/log.sh""#).reads("").says("`LIB` is not set");
}

#[test]
fn a_child_gets_exports_directory_and_arguments_and_gives_nothing_back() {
    let child = "#!/bin/bash\ncat \"$TMPL_SRC/${X:-c}\" $1; Y=b; cd /; type -t f && f";
    Kit::new().file("kid", child).file("py.sh", "#!/usr/bin/env python3\ncat = 'cat'\n").check(&[
        ("X=a; ./kid", "kid c"),
        ("export X=a; ./kid d", "kid a d"),
        ("X=a ./kid; ./kid", "kid a c"),
        ("set -a; X=a; ./kid", "kid a"),
        ("export X=a; unset X; ./kid", "kid c"),
        (r#"Y=d; cd s; "$src/kid" a; cat "../$Y""#, "kid c s/a d"),
        ("f() { cat $TMPL_SRC/b; }; ./kid", "kid c"),
        ("f() { cat $TMPL_SRC/b; }; export -f f; ./kid", "kid b c"),
        ("./kid || cat d", "kid c d"),
        ("./py.sh", "py.sh"),
    ]);
}

#[test]
fn relative_paths_start_at_the_working_directory() {
    kit().check(&[
        ("cat a", "a"),
        ("./run.sh", "run.sh a"),
        (". lib/net.sh", "lib/net.sh"),
        (". run.sh", "run.sh a"),
    ]);
    kit().with("--cwd s").check(&[
        ("cat a", "s/a"),
        ("cat ../b", "b"),
        ("PATH=$src/lib; . log.sh", "lib/log.sh"),
    ]);
    kit().with("--cwd /").check(&[("cat a; ./run.sh; . lib/net.sh", ""), ("cat tmpl/src/a", "a")]);
}

#[test]
fn a_fixed_guest_path_counts_under_the_mount() {
    Kit::new().with("--mount /opt/kit --env HOME=/opt").check(&[
        ("cp /opt/kit/a /etc/motd", "a"),
        ("cp /opt/kit2/a /mnt/opt/kit/b /tmpl/src/c /etc/", ""),
        (". ~/kit/lib/log.sh", "lib/log.sh"),
        ("cat '~/kit/a' 2>/dev/null || :", ""),
        ("cat /opt/./kit//a /opt/x/../kit/b /opt/kit/../kit/c", "a b c"),
    ]);
    Kit::new().with("--mount /").check(&[("cat /conf/x.conf /etc/passwd; . /etc/os-release", "conf/x.conf")]);
}

#[test]
fn copies_read_their_sources_only() {
    kit().check(&[
        ("sudo install -m 644 -o root $src/a /etc/app.conf", "a"),
        ("cp a b", "a"),
        ("install -t /etc a b; cp --target-directory=/etc c", "a b c"),
        ("install -d -m 755 /etc/x", ""),
        ("mv a /etc/; rsync -a --exclude b c host:/d", "a c"),
        ("cp run.sh /usr/local/bin/", "run.sh"),
    ]);
}

#[test]
fn a_copy_that_is_run_leads_to_its_origin() {
    let kit = kit()
        .file("kit/go.sh", "#!/bin/bash\n. \"$(dirname \"$0\")/env.sh\"; cat \"$TMPL_SRC/$name\"")
        .file("kit/env.sh", "name=b");
    let all = "kit/go.sh kit/env.sh b";
    kit.check(&[
        ("install run.sh /usr/local/bin/tool; tool", "run.sh a"),
        ("cp run.sh /tmp/; cd /tmp; sh ./run.sh", "run.sh a"),
        ("cp -r kit /opt/k; /opt/k/go.sh", all),
        ("cp -r kit /opt/; cd /opt/kit; ./go.sh", all),
        ("t=$(mktemp -d); cp -a kit/. \"$t\"; bash \"$t/go.sh\"", all),
        ("rsync -a kit/ /srv/app/; sudo -E /srv/app/go.sh", all),
        ("cp kit/*.sh /opt/; /opt/go.sh", all),
        ("cp -r kit /tmp/k; mv /tmp/k /opt/k; ln -s /opt/k /srv/k; /srv/k/go.sh", all),
        ("tar -cf - kit | tar -C /opt -xf -; /opt/kit/go.sh", all),
        ("cp -r kit /opt/k", "kit/go.sh kit/env.sh"),
    ]);
}

#[test]
fn wrappers_are_looked_through() {
    let wrappers = [
        "step",
        "sudo",
        "sudo -u app -H --",
        "env -u X A=1",
        "exec",
        "command",
        "nice -n 5",
        "nohup",
        "time",
        "time -p",
        "timeout -k 1 30",
        "flock /run/x",
        "stdbuf -oL",
        "runuser -u app --",
        "retry 3",
        "$SUDO",
        "$(guest)",
        "unheard-of --flag",
    ];
    let functions =
        r#"step() { echo "> $*"; "$@"; }; retry() { local n=$1; shift; until "$@"; do sleep 1; done; }"#;
    for wrapper in wrappers {
        kit().run(&format!("{functions}\n{wrapper} \"$src/run.sh\"")).reads("run.sh a").is_silent();
    }
}

#[test]
fn a_variable_inside_a_name() {
    Kit::new().with("--env V=x --env U").check(&[
        ("cp $src/conf/$V.conf /etc", "conf/x.conf"),
        (r#"cp "$src/conf/$U.conf" /etc"#, "conf/x.conf conf/y.conf"),
        (r#"cp "$src/$U/log.sh" /etc"#, "lib/log.sh"),
        (r#"cp "$src/conf/x$(uname -m)" /etc"#, "conf/x.conf"),
        (r#"cat "$U"; tool $U "$U/$U""#, ""),
    ]);
    let kit = Kit::new().with("--env U");
    kit.run(r#"cat "$src/conf/$U""#).reads(CONF).says("s/main.sh:2").says("# tmpl: input");
    kit.run(r#"cd conf; cat "$U""#).reads(CONF).says("`$U` is not known");
    kit.run(r#"cat "$src/$U""#).reads_at_least("a lib/README").says("the whole project");
}

#[test]
fn an_assignment_reads_nothing() {
    Kit::new()
        .check(&[("u=$src/a; v=$src/conf; readonly w=$src", ""), (r#"u=$src/a; v=$u; cp "$v" /etc"#, "a")]);
}

#[test]
fn a_script_finds_its_own_folder() {
    let ways = [
        r#"$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"#,
        r#""$( cd -- "$( dirname -- "$BASH_SOURCE" )" &> /dev/null && pwd )""#,
        r#"$(cd -P "$(dirname "$0")" >/dev/null 2>&1; pwd -P)"#,
        r#"$(CDPATH= cd -- "$(dirname -- "$0")" 2>&1 || exit 1; echo "$PWD")"#,
        r#"$(dirname "$(readlink -f "$0")")"#,
        r#"$(realpath "$(dirname "$0")/../s")"#,
        "`dirname $0`",
        "${0%/*}",
        "${BASH_SOURCE%/main.sh}",
        r#"$(git rev-parse --show-toplevel)/$(basename "${0%/*}")"#,
    ];
    for way in ways {
        Kit::new().run(&format!("here={way}\ncat \"$here/a\"")).reads("s/a").is_silent();
    }
    let follow = r#"p=$0; while [ -h "$p" ]; do d=$(cd -P "$(dirname "$p")" && pwd); p=$(readlink "$p")
        [[ $p != /* ]] && p=$d/$p; done; cat "$(dirname "$p")/a""#;
    Kit::new().file("s/real.sh", follow).link("go", "s/real.sh").trace("go").reads("go s/real.sh s/a");
    let lib = r#"cat "$(dirname "$0")/a"; f() { cat "${BASH_SOURCE[0]%/*}/README"; }; [ "$0" = "$BASH_SOURCE" ] && cat d"#;
    Kit::new().file("lib/log.sh", lib).check(&[(". lib/log.sh; f", "lib/log.sh s/a lib/README")]);
}

#[test]
fn globs_follow_the_shell() {
    kit().check(&[
        ("cp $src/conf/*.conf /etc/", "conf/x.conf conf/y.conf"),
        ("cp -r conf/* /etc/", "conf/x.conf conf/y.conf conf/sub/z.conf"),
        ("shopt -s dotglob; cp -r conf/* /etc/", CONF),
        ("shopt -s globstar; cat conf/**/*.conf", "conf/x.conf conf/y.conf conf/sub/z.conf"),
        ("cat conf/[!x].con? */log.sh conf/.h*", "conf/y.conf lib/log.sh conf/.hidden"),
        ("cat conf/!(x|q).conf", "conf/y.conf"),
        (r#"tool "conf/*.conf" conf/\*"#, ""),
        ("set -f; tool conf/*", ""),
        ("p='conf/x*'; cat $p", "conf/x.conf"),
        ("\"$src\"/ru*.sh", "run.sh a"),
        ("shopt -s nullglob; for f in none/*; do cat a; done", ""),
        ("for f in none/*; do [ -e \"$f\" ] || continue; cat a; done", ""),
        ("cp conf/*.none /etc/", ""),
        ("compgen -G 'conf/x*' >/dev/null && cat a", "conf/x.conf a"),
    ]);
}

#[test]
fn operands_and_option_values() {
    Kit::new().file("my file", "").check(&[
        ("jq -r --arg k v .node a", "a"),
        ("sed -f a -e s/b/c/ /etc/list", "a"),
        ("grep a b; awk -f c d", "b c d"),
        ("git config -f a --list; git commit -F $src/b", "a b"),
        ("sed \"/x/r $src/a\" /etc/b", "a"),
        ("tool --key=$src/a -f$src/b @$src/c", "a b c"),
        ("tool --key=a -fb @c", "a b c"),
        ("curl -o /tmp/x file://$src/a", "a"),
        ("tool \"-Dx=1,f=$src/my file,g=$src/b:/etc\"", "my␣file b"),
        ("python3 -c \"open('$src/a')\"", "a"),
        ("apt-get install a conf; systemctl enable b; apt-get install ./c", "c"),
    ]);
}

#[test]
fn tests_on_project_files_are_decided() {
    Kit::new().file("full", "x").check(&[
        ("[ -f lib/log.sh ] && . lib/log.sh", "lib/log.sh"),
        ("[ -f lib/none.sh ] && . lib/none.sh", ""),
        ("[ -e SKIP ] || cat a", "a"),
        ("[ -e b ] || cat a", "b"),
        ("if [[ -d conf ]]; then cat a; else cat b; fi", "conf/ a"),
        ("test -s c && cat a; test -s full && cat b", "c full b"),
        ("[ -x c ] && cat a", "c"),
        ("[ -x c ] && cat a; ./c", "c a"),
        ("chmod +x c; [ -x c ] && cat a", "c a"),
        ("if [ -f /etc/x ]; then cat a; else cat b; fi", "a b"),
    ]);
}

#[test]
fn an_explicit_interpreter_traces_any_file() {
    kit().file("plain", "cat \"$1\"").check(&[
        ("exec bash -eu -o pipefail plain b; cat c", "plain b"),
        ("/bin/sh -- plain c", "plain c"),
        ("/usr/bin/env bash $FLAGS plain c", "plain c"),
        ("$(command -v bash) plain c", "plain c"),
        ("bash -n run.sh", "run.sh"),
    ]);
}

#[test]
fn a_loop_over_a_glob_is_unrolled_in_order() {
    let kit = Kit::new().file("parts/1.sh", "next=b").file("parts/2.sh", "cat $next");
    kit.check(&[
        ("next=a; for p in $src/parts/*.sh; do . \"$p\"; done", "parts/1.sh parts/2.sh b"),
        ("for p in conf/*/; do cat \"$p\"z.conf; done", "conf/sub/z.conf"),
        (
            "for p in $(ls parts); do case $p in *.sh) . parts/$p; esac; done",
            "parts/1.sh parts/2.sh parts/notes.txt b",
        ),
    ]);
}

#[test]
fn input_redirection() {
    kit().check(&[
        ("envsubst < a > b", "a"),
        ("chroot /mnt sh < run.sh", "run.sh a"),
        ("cat run.sh | bash -s", "run.sh a"),
        ("key=$(< b)", "b"),
        ("exec 3< c; while read -r x; do :; done < d", "c d"),
        ("diff <(sort a) <(cat b)", "a b"),
        (". <(echo cat c)", "c"),
    ]);
}

#[test]
fn deleting_and_changing_modes() {
    Kit::new().check(&[
        ("rm -rf \"$src\"; rm -f a conf/*", ""),
        ("rm a; chmod +x b; chown root: c; sed -i s/x/y/ d", "a b c d"),
        ("chmod -R go-w conf", "conf/"),
        ("run() { \"$@\"; }; run rm -f conf/*", ""),
    ]);
}

#[test]
fn whole_folders() {
    Kit::new().check(&[
        ("cp -a $src/conf/. /", CONF),
        ("tar -C $src -cf - conf | tar -C / -xf -", CONF),
        ("tar czf /tmp/t.tgz -C conf x.conf -C sub .", "conf/x.conf conf/sub/z.conf"),
        ("tar xzf a -C /opt b", "a"),
        ("tool $src/conf", CONF),
        ("grep -r x conf", CONF),
    ]);
    Kit::new().run("tool $src").reads_at_least("a lib/README").says("the whole project");
    Kit::new().with("--strict").run("tool .").refuses("s/main.sh:2");
}

#[test]
fn links() {
    Kit::new().run("ln -s $src/a /usr/local/bin/a").reads("a").says("will dangle");
    Kit::new().link("l", "lib").link("conf/sub/up", "../../a").check(&[
        ("ln -s x.conf conf/new; ln -s a /etc/b", "conf/x.conf"),
        ("cat l/log.sh", "l lib/log.sh"),
        ("cp -r conf/sub /etc", "conf/sub/up conf/sub/z.conf a"),
    ]);
    Kit::new().link("deep", "conf/sub").check(&[
        ("cat deep/../x.conf", "deep conf/sub/ conf/x.conf"),
        ("cd deep; cd ..; cat a", "deep conf/sub/ a"),
    ]);
    Kit::new().link("out", "../x").run("cat out").refuses("the link `out` leaves the project");
    Kit::new().link("loop", "loop").run("cat loop").refuses("loop");
    Kit::new()
        .link("conf/sub/abs", "/home/me/x")
        .run("cp -a conf/sub /")
        .reads("conf/sub/abs conf/sub/z.conf")
        .says("the link `conf/sub/abs` leaves the project");
}

#[test]
fn links_to_the_guests_own_files() {
    let units = Kit::new().link("conf/sub/masked", "/dev/null");
    for copy in
        ["cp -a conf/sub /", "cp -a conf/sub/* /etc", "find conf/sub ! -type d -exec cp -a {} /etc ';'"]
    {
        units.run(copy).reads("conf/sub/masked conf/sub/z.conf").is_silent();
    }
    units.run("cp -P conf/sub/masked /etc").reads("conf/sub/masked").is_silent();
    units.run("cat conf/sub/masked").reads("conf/sub/masked").is_silent();
    units.run(". conf/sub/masked").refuses("it points to `/dev/null`");
    let wanted = units.link("conf/sub/wanted", "/lib/systemd/system/absent.service");
    wanted.run("cp -a conf/sub /").reads("conf/sub/masked conf/sub/wanted conf/sub/z.conf").is_silent();
    wanted.run("cat conf/sub/*/x conf/*/*.conf").reads("conf/sub/z.conf").is_silent();
}

#[test]
fn a_glob_through_a_link_that_leaves_the_project() {
    for target in ["../..", "/etc", "../../not-cloned-here"] {
        let kit = Kit::new().link("conf/out", target);
        for code in [
            "cat conf/*/*.conf",
            "for folder in conf/*/; do ls $folder; done",
            "shopt -s globstar; cat conf/**/*.conf",
            "# tmpl: input conf/**/*.conf\ntrue",
        ] {
            kit.run(code).refuses("the link `conf/out` leaves the project");
        }
    }
}

//! The constructs around a file's name that decide whether it is read.

use crate::support::{CONF, Kit, kit};

#[test]
fn a_branch_is_dropped_only_when_known_values_decide_it() {
    Kit::new().with("--env GUI=x11 --env N=2 --env U").check(&[
        ("[ \"$GUI\" = x11 ] && exit 0; cat a", ""),
        ("[ \"$U\" = x11 ] && exit 0; cat a", "a"),
        ("case $GUI in x11) cat a ;; way*) cat b ;; *) cat c ;; esac", "a"),
        ("case $U in x11) cat a ;; way*) cat b ;; esac", "a b"),
        ("case $U in a|b) cat $U ;; esac", "a b"),
        ("if [ $N -eq 1 ]; then cat a; elif [[ $GUI == x* ]]; then cat b; else cat c; fi", "b"),
        ("[ -z \"$NOWHERE\" ] || cat a; [ -n \"$U\" ] || cat b; ! [ -n \"$GUI\" ] && cat c", "b"),
        ("if guest; then f=a; else f=b; fi; cat $f", "a b"),
        ("if guest; then f=a; else exit 1; fi; cat $f", "a"),
        ("f() { return; cat a; }; f; (exit; cat b); cat c", "c"),
        ("die() { exit 1; }; [ $N = 3 ] || die; cat a", ""),
        ("set -e; false; cat a", ""),
        ("set -e; guest; cat a", "a"),
        ("f=a; while guest; do cat $f; f=b; done", "a b"),
        ("case $(uname -m) in x86_64) f=a ;; aarch64) f=b ;; *) exit 1 ;; esac; cat $f", "a b"),
    ]);
}

#[test]
fn defaults() {
    let profile = "cat \"conf/${P:-x}.conf\"";
    Kit::new().check(&[(profile, "conf/x.conf"), (": ${P:=a}; cat $P", "a"), ("P=; cat ${P-a} b", "b")]);
    Kit::new().with("--env P=y").check(&[(profile, "conf/y.conf")]);
    Kit::new().with("--env P").check(&[(profile, "conf/x.conf conf/y.conf")]);
    Kit::new().check(&[(&format!(". /etc/profile; {profile}"), "conf/x.conf conf/y.conf")]);
}

#[test]
fn changing_directory() {
    kit().check(&[
        ("(cd s && cat a); cat b", "s/a b"),
        ("cd \"$(mktemp -d)\"; tar xf /tmp/t.tgz; ./run.sh; cat a", ""),
        ("pushd s; pushd ../conf; cat x.conf; popd; cat a; popd; cat b", "conf/x.conf s/a b"),
        ("cd s; cd /tmp; cd -; cat a", "s/a"),
        ("f() { cd s; }; f; cat a", "s/a"),
        (". /etc/x; pushd $NOWHERE; cat a", "a"),
        ("sh -c 'cd s'; cat a", "a"),
        ("cd /tmp || exit; cat a", ""),
        ("cd /opt/maybe || true; cat a", "a"),
        ("if guest; then cd s; fi; cat a", "a s/a"),
        ("cd; cat a", ""),
        ("cd conf/sub", "conf/sub/"),
        ("CDPATH=$src/conf; cd sub; cat z.conf", "conf/sub/z.conf"),
    ]);
    kit().with("--env U").run("cd \"$U\"; ./run.sh").reads("run.sh a").says("cannot tell where");
}

#[test]
fn functions_are_evaluated_for_each_call() {
    Kit::new().check(&[
        ("put() { local n=$1; cp \"$src/$n\" /etc/; }; put a; put b", "a b"),
        ("never() { cat a; }", ""),
        ("all() { while [ $# -gt 0 ]; do cat $1; shift; done; }; all a b c", "a b c"),
        ("n=a; f() { local n=b; }; f; cat $n", "a"),
        ("at() { echo \"$src/conf/$1.conf\"; }; cat \"$(at x)\"", "conf/x.conf"),
        ("f() { cat a; }; f() { cat b; }; f", "b"),
        ("if guest; then f() { cat a; }; else f() { cat b; }; fi; f", "a b"),
        ("cat() { :; }; cat a; command cat b", "b"),
        ("do_a() { cat a; }; do_b() { cat b; }; s=a; do_$s", "a"),
        ("do_a() { cat a; }; do_b() { cat b; }; other() { cat c; }; \"do_$(guest)\"", "a b"),
        ("do_a() { cat a; }; for f in $(compgen -A function do_); do $f; done", "a"),
        ("do_a() { cat a; }; declare -F | while read -r _ _ f; do $f; done", "a"),
        ("f() { cat a; }; timeout 5 bash -c \"$(declare -f f); f\"", "a"),
        ("command_not_found_handle() { cat a; }; guest", "a"),
    ]);
    Kit::new().run("f() { cat a; }; $(declare -F | cut -c12-)").reads("a");
    Kit::new().with("-- b c").check(&[("cat \"$2\"", "c"), ("for f; do cat $f; done", "b c")]);
}

#[test]
fn files_made_at_run_time_are_no_inputs() {
    Kit::new().check(&[
        ("curl -o $src/t.tgz https://example.org/t; tar xf $src/t.tgz", ""),
        ("wget https://example.org/t.sh; sh t.sh", ""),
        ("git clone https://example.org/tool.git; cd tool; ./configure; make", ""),
        ("mkdir -p out/x; guest >out/x/f; cat out/x/f", ""),
        ("until [ -f done ]; do tool; done; cat a", "a"),
        ("tool; for n in {00..99}; do [ -f $n ] && [ $n = 50 ] && cat a; done", ""),
        ("tool --out=$src/new; tool -o new.txt; cat $src/new $src/new.txt", ""),
        ("echo x >a; cat a", ""),
        ("echo x >>a; cat a", "a"),
        ("guest && echo x >a; cat a", "a"),
        ("echo x >conf/new", "conf/"),
        ("echo 'f=b' >/tmp/env; . /tmp/env; cat $src/$f", "b"),
        (
            "echo 'f=x' >/tmp/env; sed -i s/x/y/ /tmp/env; . /tmp/env; cat conf/$f.conf",
            "conf/x.conf conf/y.conf",
        ),
        ("f=x; echo 'g=x' >/tmp/env; edit /tmp/env; . /tmp/env; cat conf/$g.conf", "conf/x.conf conf/y.conf"),
        ("[ -f /etc/e ] || echo 'g=x' >/etc/e; . /etc/e; cat conf/$g.conf", "conf/x.conf conf/y.conf"),
    ]);
    Kit::new().run("cat $src/conf/z.conf").refuses("s/main.sh:2: `conf/z.conf` does not exist");
    Kit::new().run("if guest; then cat $src/none; fi").reads("").says("`none` does not exist");
}

#[test]
fn here_documents() {
    kit().check(&[
        ("cat >/etc/x <<END\n  $(cat $src/a) `cat b`\nEND", "a b"),
        ("cat >/etc/x <<'END'\n$(cat a)\nEND\ncat <<\\END\n$(cat b)\nEND", ""),
        ("cat <<END; cat a\n$(cat b)\nEND", "a b"),
        ("cat <<-END\n\tcat a\n\tEND\ncat b", "b"),
        ("bash <<END\ncat $src/a\nEND", "a"),
        ("sudo -u app sh -s -- $src <<'END'\ncat $1/b\nEND", "b"),
        ("cat >/tmp/s <<END\n#!/bin/sh\ncat $src/c\nEND\nchmod +x /tmp/s; /tmp/s", "c"),
        ("x=$(cat <<END\nit's $(cat a)\nEND\n)", "a"),
        ("cat <<A <<B\n$(cat a)\nA\n$(cat b)\nB", "a b"),
    ]);
    kit().run("cat >/etc/x <<END\nsee $src/a\nEND").reads("").says("the project is gone after the step");
}

#[test]
fn arrays_and_braces() {
    let numbered = (0..300).fold(Kit::new(), |kit, n| kit.file(&format!("n/{n:03}"), ""));
    let first: Vec<String> = (0..299).map(|n| format!("n/{n:03}")).collect();
    numbered.with("--env U").check(&[
        ("u=(x); u+=(y); for n in \"${u[@]}\"; do cp conf/$n.conf /etc; done", "conf/x.conf conf/y.conf"),
        ("cp {a,lib/{log,net}.sh} /etc", "a lib/log.sh lib/net.sh"),
        ("u=(x \"$U\"); cat \"conf/${u[1]}.conf\"", "conf/x.conf conf/y.conf"),
        ("u=(a b c); cat \"${u[$U]}\"", "a b c"),
        ("declare -A m=([k]=a [l]=b); cat \"${m[k]}\"", "a"),
        ("declare -A m=([a]=1 [b]=2); for k in \"${!m[@]}\"; do cat $k; done", "a b"),
        ("declare -A m=([a]=1 [b]=2); for k in \"${!m[@]}\"; do f=$k; done; cat $f", "a b"),
        ("o=(-v); guest && o+=(-f \"$src/a\"); tool \"${o[@]}\"", "a"),
        ("for n in {000..298}; do cat n/$n; done", &first.join(" ")),
    ]);
}

#[test]
fn comments_and_messages() {
    kit().check(&[
        ("# cat a\n: b # cat c", ""),
        ("echo \"next, run $src/run.sh\"; printf '%s\\n' $src/a >&2; logger $src/b", ""),
        ("echo \"version $(cat a)\"", "a"),
        ("echo $src/run.sh | sh", "run.sh a"),
        ("echo a b | xargs cat", "a b"),
        ("printf '%s\\n' x y | xargs -I{} cp conf/{}.conf /etc", "conf/x.conf conf/y.conf"),
        ("cat $(echo a)", "a"),
        ("cat $(echo $src/a:$src/b | tr : '\\n')", "a b"),
        ("i=$(expr 3 - 2); cat parts/$i.sh", "parts/1.sh"),
        ("echo a#b; cat c", "c"),
        ("date +\"[%T] in $src\"", ""),
    ]);
}

#[test]
fn a_path_that_a_program_rewrites_may_be_any_in_its_folder() {
    for rewrite in ["echo $p | sed 'h;s/x/y/'", "expr substr $p 1 99"] {
        let code = format!("p=$src/conf/x.conf; cat \"$({rewrite})\"");
        Kit::new().with("--cwd /").run(&code).reads(CONF).says("all of `conf`");
    }
}

#[test]
fn find_and_run_parts() {
    let kit = Kit::new()
        .file("parts/1.sh", "#!/bin/sh\ncat $TMPL_SRC/a")
        .file("parts/deep/3.sh", "cat $TMPL_SRC/b");
    kit.check(&[
        ("find $src/parts -name '*.sh' -exec sh {} \\;", "parts/1.sh parts/2.sh parts/deep/3.sh a b"),
        (
            "find parts -maxdepth 1 -name '*.sh' | sort | while read -r f; do . \"$f\"; done",
            "parts/1.sh parts/2.sh a",
        ),
        ("find conf -type f -print0 | xargs -0 cat", CONF),
        ("find conf -path '*/sub' -prune -o -name '*.conf' -exec cp {} /etc +", "conf/x.conf conf/y.conf"),
        (
            "while IFS= read -r -d '' f; do sh \"$f\"; done < <(find parts/deep -type f -print0)",
            "parts/deep/3.sh b",
        ),
        ("for f in $(find conf -name 'z*'); do cp $f /etc; done", "conf/sub/z.conf"),
        ("find /etc -name '*.sh' -exec cat {} +; find /var/log -type f -delete", ""),
        ("run-parts $src/parts", "parts/1.sh parts/2.sh parts/notes.txt a"),
    ]);
}

#[test]
fn strings_that_a_child_shell_runs() {
    kit().with("--cwd /").check(&[
        ("sudo -u app bash -c \"cd '$src' && ./run.sh\"", "run.sh a"),
        ("sh -c '. \"$1/lib/log.sh\"' _ \"$src\"", "lib/log.sh"),
        ("f=a; export g=b; bash -c 'cat $TMPL_SRC/${f:-c} $TMPL_SRC/$g'", "b c"),
        ("export f=a; sudo bash -c \"cat $src/\\${f:-b}\"", "b"),
        ("export f=a; sudo -E bash -c \"cat $src/\\${f:-b}\"", "a"),
        ("sudo f=a bash -ec \"cat $src/\\$f\"", "a"),
        ("su app -c \"cat $src/a\"; su - app -c \"cat $src/b\"; runuser -l app -c \"cat $src/c\"", "a b c"),
        ("cd $src; su - app -c 'cat a'; sudo -i cat b; su app -c 'cat c'", "c"),
        ("bash -lc \"bash -c 'cat $src/d'\"", "d"),
    ]);
}

#[test]
fn eval() {
    Kit::new().with("--env U").check(&[
        ("eval \". $src/lib/log.sh\"", "lib/log.sh"),
        ("f=a; eval \"$(ssh-agent)\"; cat $f", "a"),
        ("n=f; eval \"$n=b\"; cat $f", "b"),
        ("c='cat a'; eval $c '&& cat b'", "a b"),
        ("eval \"cat $src/conf/$U.conf\"", "conf/x.conf conf/y.conf"),
    ]);
    Kit::new().run("eval \"if cat $src/a\"").reads("a").says("does not parse");
}

#[test]
fn guest_code_may_set_what_was_unset_but_spares_what_is_known() {
    Kit::new().check(&[
        ("f=a; . /etc/os-release; curl -fsS https://example.org | sh; cat $f", "a"),
        (". /etc/os-release; case $ID in debian) cat a ;; *) cat b ;; esac", "a b"),
        ("ID=x; . /etc/os-release; cat conf/$ID.conf", "conf/x.conf conf/y.conf"),
        ("(. /etc/os-release); [ -n \"$ID\" ] && cat a", ""),
        ("[ -n \"$ID\" ] && cat a; . ~/.cargo/env", ""),
    ]);
}

#[test]
fn a_sourced_file_acts_anew_each_time() {
    let paths = "export PARTS=$(dirname \"${BASH_SOURCE[0]}\")/../parts";
    let guarded = "[ -n \"$DONE\" ] && return; DONE=1; cat $f";
    Kit::new().file("lib/paths.sh", paths).file("show", "cat ${1:-$f}").file("once", guarded).check(&[
        (". lib/paths.sh; \"$PARTS/1.sh\"", "lib/paths.sh parts/1.sh"),
        ("f=a; . ./show; f=b; . ./show; . ./show c", "show a b c"),
        ("f=a; . ./once; f=b; . ./once; cat c", "once a c"),
    ]);
}

#[test]
fn traps() {
    kit().check(&[
        ("trap '\"$src/run.sh\"' EXIT", "run.sh a"),
        ("tidy() { cat b; }; trap tidy ERR; guest", "b"),
        ("f=a; trap 'cat $f' EXIT; f=b", "b"),
        ("f=a; trap \"cat $f\" EXIT; f=b", "a"),
        ("set -e; f=a; trap 'cat $f' EXIT; guest; f=b", "a b"),
        ("trap 'cat a' EXIT; trap - EXIT", ""),
        ("trap 'cat a' EXIT; cd s", "s/a"),
    ]);
}

#[test]
fn names_that_come_from_data() {
    let read = "while read -r n; do cat \"conf/$n.conf\"; done";
    Kit::new().file("list", "x\n").file("paths", "# note\nlib/log.sh\n").check(&[
        (&format!("{read} <list"), "list conf/x.conf"),
        (&format!("{read} </etc/list"), "conf/x.conf conf/y.conf"),
        (&format!("jq -r '.[]' list | {read}"), "list conf/x.conf conf/y.conf"),
        ("for f in $(grep -v '^#' paths); do cat \"$src/$f\"; done", "paths lib/log.sh"),
        ("xargs -a list -I% cat conf/%.conf", "list conf/x.conf"),
    ]);
}

#[test]
fn the_search_path() {
    let kit = Kit::new().file("bin/helper", "#!/bin/sh\ncat $TMPL_SRC/a").file("bin/other", "");
    kit.with("--cwd /").check(&[
        ("PATH=$src/bin:$PATH; helper", "bin/helper a"),
        ("export PATH=\"$PATH:$src/bin\"; sh -c helper", "bin/helper a"),
        ("PATH=$src/bin:$PATH helper; other", "bin/helper a"),
        ("PATH=$src/bin:$PATH; command -v other >/dev/null; guest", "bin/other"),
        ("helper", ""),
    ]);
    Kit::new().with("--env PATH=/tmpl/src/lib:/bin").check(&[("guest; log.sh", "lib/log.sh")]);
}

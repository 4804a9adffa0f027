//! Scripts that would take for ever or overflow the stack. Each must end with a sound answer;
//! `scripts/bench-trace` measures how soon.

use crate::support::Kit;

#[test]
fn recursion_ends() {
    Kit::new()
        .file("p", "cat a; . ./q")
        .file("q", "cat b; . ./p")
        .file("self", "cat c; bash ./self x$1")
        .check(&[
            ("f() { cat a; f; }; f", "a"),
            ("f() { cat a; g x$1; }; g() { cat b; f y$1; f z$1; }; f", "a b"),
            ("f() { if guest; then f $(($1 + 1)); f $(($1 + 2)); fi; cat a; }; f 0", "a"),
            ("f() { f | f & }; f; cat a", "a"),
            (". ./p", "p q a b"),
            ("bash ./self", "self c"),
        ]);
    Kit::new().run("x='cat a; eval \"$x\"'; eval \"$x\"").reads_at_least("a");
    Kit::new().run("x='eval \"$x\"; eval \"$x\"'; cat a; eval \"$x\"").reads_at_least("a");
    Kit::new().run("x=x+x; cat a $((x))").reads_at_least("a");
}

#[test]
fn calls_past_the_limit_widen() {
    let chain: String = (0..100).map(|n| format!("f{n}() {{ f{}; }}\n", n + 1)).collect();
    Kit::new().run(&format!("{chain}f100() {{ cat a; }}; f0")).reads_at_least("a").says("limit of 64");
    Kit::new().run(&format!("{chain}f100() {{ cat a; }}; f45")).reads("a").is_silent();
}

#[test]
fn nesting_past_the_limit_widens() {
    let shapes = [
        ("( ", " )"),
        ("{ ", "; }"),
        ("echo $(", ")"),
        ("echo \"$(", ")\""),
        (": ${x:-", "}"),
        (": $((", "))"),
        ("cat <(", ")"),
        ("if :; then ", "; fi"),
        ("case x in x) ", "\nesac"),
        ("f() ", ""),
        ("( ", ""),
    ];
    for (open, close) in shapes {
        let nest = |depth: usize| format!("{}cat $src/a{}\ncat b", open.repeat(depth), close.repeat(depth));
        Kit::new().run(&nest(10_000)).reads_at_least("a b").says("s/main.sh:2").says("limit of 64");
    }
    let cases = format!("{}cat a{}", "case $(guest) in x) : ;; *) ".repeat(60), "\nesac".repeat(60));
    let brackets = format!("{}1{}; cat a", "(".repeat(10_000), ")".repeat(10_000));
    Kit::new().check(&[(&cases, "a"), (&brackets, "a")]);
}

#[test]
fn undecided_branches_do_not_multiply() {
    let sixty = |line: fn(usize) -> String| (0..60).map(line).collect::<Vec<_>>().join("\n");
    let apart = sixty(|n| format!("if guest; then v{n}=a; else v{n}=b; fi")) + "\ncat $v0 $v59";
    let flags = sixty(|n| format!("guest && f=\"$f --flag{n}\"")) + "\ntool $f $src/a";
    let files = sixty(|n| format!("guest && l=\"$l $src/{}\"", ["a", "b"][n % 2])) + "\ncat $l";
    let array = sixty(|n| format!("guest && l+=(--flag{n})")) + "\ntool \"${l[@]}\" a";
    Kit::new().check(&[(&apart, "a b"), (&flags, "a"), (&files, "a b"), (&array, "a")]);
    let words = "f() { eval \"$*\"; }; o=(); for n in 1 2 3 4 5 6 7 8 9; do guest && o+=(-$n); done; f tool \"${o[@]}\" conf/x.conf";
    Kit::new().run(words).reads_at_least("conf/x.conf");
    let name = sixty(|_| "if guest; then n=${n}x; else n=${n}y; fi".into()) + "\ncat conf/$n.conf";
    Kit::new()
        .file(&format!("conf/{}.conf", "xy".repeat(30)), "")
        .run(&name)
        .reads_at_least(&format!("conf/{}.conf", "xy".repeat(30)));
}

#[test]
fn endless_loops_and_growing_values_end() {
    Kit::new().check(&[
        ("while :; do cat a; done", "a"),
        ("i=0; while :; do i=$((i + 1)); [ $i = 50000 ] && break; done; cat a", "a"),
        ("x=y; while guest; do x=$x$x; done; cat a", "a"),
        ("x=y; for i in {1..100}; do x=$x$x; done; cat a", "a"),
        ("l=(y); for i in {1..100}; do l+=(\"${l[@]}\"); done; cat a", "a"),
        ("set -- y; for i in {1..100}; do set -- \"$@\" \"$@\"; done; cat a", "a"),
        (": {1..999999999} {a,b}{a,b}{a,b}{1..99}{1..99}{1..99}; cat a", "a"),
        ("for i in {1..999}; do for j in {1..999}; do for k in {1..999}; do :; done; done; done; cat a", "a"),
    ]);
}

#[test]
fn scripts_that_may_each_run_any_other_end() {
    let names: Vec<String> = (0..30).map(|n| format!("menu/{n}.sh")).collect();
    let menu = |name: &String| format!("x=$x{name}; . \"menu/$(guest).sh\"");
    let kit = names.iter().fold(Kit::new(), |kit, name| kit.file(name, menu(name)));
    kit.check(&[(". menu/0.sh; cat a", &format!("a {}", names.join(" ")))]);
}

#[test]
fn a_guest_path_that_keeps_growing_stays_out_of_the_project() {
    Kit::new().check(&[("p=$(guest); while guest; do cat \"$p\"; p=/$p/up; done", "")]);
}

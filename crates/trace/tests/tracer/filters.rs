//! Names and code that go through a text filter. The real programs supply the exact answers.

use crate::expansions::agree;
use crate::support::Kit;

#[test]
fn sed() {
    agree(
        r#"
        echo a/b.tar.gz | sed 's/\.[^.]*$/.new&/; s|/|_|g'
        echo one-two-three | sed -e 's/\([a-z]*\)-\(.*\)/\2+\1/' -e 's/t/T/2'
        echo 'K = "v 1"' | sed -E 's/^(\w+)\s*=\s*"(.*)"$/\1:\2/'
        echo Ab | sed 's/\(.\)\(.\)/\L\1\E-\U\2/'; expr a/b.c : '.*/\(.*\)\.'; expr abc : 'ab'
        echo v1.2 | perl -pe 's/(\d)\.(\d)/$2&$1/g'
        echo aaa.B | sed 's/a\{2\}/x/; s/b/\&/I; y/x./yz/'
        echo 'a+b(c)*' | sed 's/a+b(c)/[&]/; s/*$/!/; s/x*/-/g'
        printf '# c\n\nk=1\nm=2\n' | sed '/^#/d;/^$/d'
        printf 'a\nb\nc\nd\ne' | sed -n '2p;$p;/c/,/d/{s/./<&>/p}'
        printf 'a\nb\nc\nd\n' | sed '1,2!s/$/\tx/;3q'
        printf 'a=1\r\n' | sed -r 's/\r$//; s/(a|b)=/\n/; s,[[:digit:]]+,/n,'
        "#,
    );
}

#[test]
fn tr_cut_and_whole_lines() {
    agree(
        r#"
        echo 'Ab-C d' | tr '[:upper:] ' '[:lower:]_'; echo abc | tr a-c X-Y; echo a.b | tr -d .
        echo 'a   b,,c' | tr -s ' ,' | tr , '\n'; echo 'v1.2-x' | tr -cd '0-9.\n'; echo 'a  b' | tr -s '[:space:]' -
        echo a:b:c:d | cut -d: -f2,4-; echo abcdef | cut -c-2,5; printf 'x\na=b\n' | cut -s -d = -f 2
        printf 'b\na\nb\nc' | sort -ru; printf 'a\na\nb\n' | uniq | tac | paste -sd,
        seq 15 | head -12 | tail -n +10; seq 5 | head -n -3; seq 30 | tail -2; seq 4 | wc -l
        "#,
    );
}

#[test]
fn grep() {
    agree(
        r#"
        printf 'ab\nb.c\nBC\n' | grep -i 'b.\?c'; printf 'a.b\naxb\n' | grep -F a.b
        printf '# x\n\nk\n' | grep -Ev '^(#|$)'; printf 'a\nab\n' | grep -cx a
        echo 'v1.2 and v3' | grep -o 'v[0-9.]*'; printf 'a b\nab\na-b\n' | grep -w -e a -m 5
        for w in deb alp; do if echo debian | grep -q $w; then echo yes; else echo no; fi; done
        grep -qE 'x|y' <<<zzy && echo found; echo a | grep b || echo $?
        "#,
    );
}

#[test]
fn awk() {
    agree(
        r#"
        echo 'a  b c' | awk '{print $2, $NF; print $(NF-1) "-" NR}'
        echo app.yml | awk -F. -v mid=ex '{print $1 "." mid "." $2}'
        printf 'k=1\nm=2\nm=3\n' | awk -F= '$1 == "m" && $2 > 1 { print $2; exit }'
        printf '# c\n\nx y\n' | awk '!/^#/ && NF'; printf 'a\nb\n' | awk 'NR==2; END {print NR}'
        echo 'k: "v"' | awk -F': *' '{gsub(/"/, "", $2); printf "%s=%s\n", toupper($1), $2}'
        echo a/b/c | awk 'BEGIN{FS=OFS="/"} {$2="x"; if ($1 ~ /a/) print; print substr($0, 3)}'
        "#,
    );
}

#[test]
fn jq() {
    if which::which("jq").is_err() {
        return;
    }
    agree(
        r#"
        echo '{"a":{"b":["x","y"]},"n":2}' | jq -r '.a.b[], .a["b"][-1], .n, .none, (.a.b | length)'
        echo '{"a-b":"x"}' | jq '."a-b", (.c // "d"), (.c // empty), .c[]?'
        echo '[{"n":"a","on":true},{"n":"b"}]' | jq -r '.[] | select(.on and .n != "z") | "c/\(.n)" + ".txt"'
        echo '"A.txt"' | jq -r 'ascii_downcase, ascii_upcase, rtrimstr(".txt"), ltrimstr("x"), (1 | tostring)'
        echo '{"b":1,"a":2}' | jq -r --arg k a '.[$k], keys[], (keys | map(. + "!") | join(" "))'
        "#,
    );
}

fn data() -> Kit {
    Kit::new()
        .file("site.yml", "banner:\n  file: conf/x.conf\nGUI: on\n")
        .file("site.json", r#"{"parts": {"q": "b", "p": "c"}, "banner": "conf/x.conf"}"#)
        .file("site.conf", "GUI=on\r\nbanner = conf/x.conf\r\n")
}

#[test]
fn a_name_that_is_picked_from_data_is_one_of_its_words() {
    let read = |command: &str| format!("f=$({command}); [ ! -f \"$f\" ] || cat \"$f\"");
    data().check_both(&[
        (&read("jq -r .banner site.json"), "site.json conf/x.conf"),
        (&read("yq .banner.file site.yml"), "site.yml conf/x.conf"),
        (&read("awk '/^banner/ {print $3}' site.conf | tr -d '\\r'"), "site.conf conf/x.conf"),
        (&read("ini-get site.conf banner"), "site.conf conf/x.conf"),
        (
            &read("python3 -c 'import json; print(json.load(open(\"site.json\"))[\"banner\"])'"),
            "site.json conf/x.conf b c parts/",
        ),
        (&read("grep -oP 'file: \\K.*' site.yml"), "site.yml conf/x.conf"),
        ("cd /; cat \"$src/$(yq .banner.file $src/site.yml)\"", "site.yml conf/x.conf"),
        (" cp -r \"$src/$(echo 'with: lib' | yq .with)\" /opt", "lib/README lib/log.sh lib/net.sh"),
        ("export N=x; cat \"$(echo 'conf/${N}$M.conf' | envsubst)\"", "conf/x.conf"),
        ("jq -r '.parts[]' site.json | while read -r f; do cat $f; done", "site.json b c"),
        ("if grep -q ^GUI=on site.conf; then cat a; else cat b; fi", "site.conf a"),
        ("echo GUI=on >>b; if grep -q GUI b; then cat c; else cat d; fi", "b c d"),
    ]);
}

#[test]
fn filtered_settings_override_a_default() {
    let filters = [
        ". <(tr -d '\\r' <site.conf | grep -v ' ')",
        "eval \"$(sed -n 's/^GUI: /GUI=/p' site.yml)\"",
        "eval \"$(yq -o=shell site.yml)\"",
        "export $(yq -o=props site.yml | tr -d ' ')",
        "echo GUI=no >/tmp/env; sed -i s/no/on/ /tmp/env; . /tmp/env",
        "convert-settings site.yml >/tmp/env; . /tmp/env",
        "export $(grep GUI site.conf | dos2unix | xargs)",
    ];
    for filter in filters {
        for kit in [data(), data().with("--watched")] {
            kit.run(&format!("GUI=off; {filter}; [ \"$GUI\" != on ] || cat a"))
                .reads_at_least("a")
                .is_silent();
        }
    }
}

#[test]
fn a_filtered_script_is_followed() {
    Kit::new()
        .file("go.in", "#!/bin/sh\n# @V@\n[ ! -f a ] || cat a\n")
        .file("to.in", "cat conf/@V@.conf\n")
        .check_both(&[
            ("sed s/@V@/x/ to.in | sh", "to.in conf/x.conf"),
            ("sed \"s/@V@/$(guest)/\" to.in >/tmp/go; sh /tmp/go", "to.in conf/x.conf conf/y.conf"),
            ("envsubst <go.in | bash", "go.in a"),
            ("bash <(render go.in)", "go.in a"),
            ("sh -c \"$(sed 'G' go.in)\"", "go.in a"),
        ]);
}

#[test]
fn a_computed_name_is_guessed_only_without_a_watch() {
    let conf = "conf/x.conf conf/y.conf";
    Kit::new().file("pick.py", "print(chr(97))").check_levels(&[
        ("f=$(echo Y29uZi94LmNvbmY= | base64 -d); [ ! -f \"$f\" ] || cat \"$f\"", "", "conf/x.conf"),
        ("cd /; cat \"$(echo b/crs/lpmt/ | rev)\"", "", "b"),
        ("cat \"conf/$(python3 pick.py).conf\"", "pick.py", conf),
        ("cd lib; f=$(echo EMDAER | scramble); [ -f \"$f\" ]", "lib/", "lib/README lib/log.sh lib/net.sh"),
        (". \"$(python3 pick.py)/log.sh\"", "pick.py", "lib/log.sh"),
    ]);
    let kit = Kit::new().file("pick.py", "print(chr(97))");
    kit.run("test -f \"$(python3 pick.py)\"").reads_at_least("a lib/README").says("the whole project");
}

#[test]
fn a_program_for_a_filter_opens_files() {
    let kit = Kit::new()
        .file("p.awk", "BEGIN { while ((getline l < \"b\") > 0) print l }")
        .file("p.sed", "/x/r c\n");
    kit.file("jq/m.jq", "import \"n\" as n;").files("jq/n.jq jq/idle.jq").check_both(&[
        ("awk -f p.awk; sed -f p.sed /etc/x", "p.awk b p.sed c"),
        ("awk -f- /etc/x <p.awk", "p.awk b"),
        ("awk -v f=a 'BEGIN { getline l < f }'", "a"),
        ("awk '{ getline l < (\"conf/\" $1 \".conf\") }' /etc/x", "conf/x.conf conf/y.conf"),
        ("awk 'BEGIN { system(\"cat a\"); \"cat b\" | getline }'; awk '{ print \"c\" }' /etc/x", "a b"),
        ("sed -e '1ra' -e '$R b' -e 's/for c//' /etc/x", "a b"),
        ("jq -n -L jq 'include \"m\"; f'", "jq/m.jq jq/n.jq"),
        ("echo \"$(guest)  a\" | md5sum -c; sha384sum --check <<<'SHA384 (b) = 00'", "a b"),
    ]);
}

#[test]
fn a_garbled_or_explosive_program_ends() {
    let pieces = "s / / \\ ( ) [ ] { } { } \" \" $ 1 0 . * + ? | , ; = - ^ : & é print sub( a p y \\( \\L NF BEGIN select( # @";
    let pieces: Vec<&str> = pieces.split(' ').chain([" ", "\n"]).collect();
    let mut random = fastrand::Rng::with_seed(7);
    let programs =
        ["sed", "sed -E", "awk", "jq -r", "grep -o", "tr -s", "cut -c", "perl -pe", "expr aé :", "head -n"];
    let mut line = |program: &&str| {
        let text: String = (0..random.usize(1..9)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        format!("x=$(echo '[\"a.é\", 1]' | {program} '{text}') || :\n")
    };
    let code: String = programs.iter().cycle().take(3000).map(&mut line).collect();
    Kit::new().with("--cwd /").run(&code).reads("");

    let doubling = |step: &str| step.repeat(60);
    let (sed, awk, jq) = (doubling("s/.*/&&/;"), doubling("$0 = $0 $0;"), doubling("(., .) | "));
    Kit::new().check(&[(
        &format!("x=$(seq 5000 | sed '{sed}'; seq 5000 | awk '{{{awk}}}'; echo 1 | jq '{jq}.'); cat a"),
        "a",
    )]);
}

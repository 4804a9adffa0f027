//! `tmpl cp` leaves what GNU's `cp -RH` leaves, with times kept, in both directions.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::net::UnixListener;
use std::process::Command;

use super::fork::{Fork, assert_one_error, each, finish, write_app};
use super::{Feature, Subject};
use crate::support::debs::shell;

/// What every case has before its own setup.
const COMMON: &str =
    "mkdir -p from/dir/sub to; echo new >from/file; echo one >from/dir/one; echo two >from/dir/sub/two";

/// Name, setup, source in `from/`, destination in `to/`. The paths are shell words. A name that begins with
/// `umask-` sets that one, and `twice-` copies twice.
const CASES: &[[&str; 4]] = &[
    // Where it goes.
    ["file-to-new-name", "", "file", "new"],
    ["file-into-folder", "", "file", ""],
    ["file-into-dot", "", "file", "."],
    ["file-onto-file", "echo a longer one >to/old", "file", "old"],
    ["file-to-new-name-with-slash", "", "file", "new/"],
    ["file-with-slash", "", "file/", "new"],
    ["file-below-missing-parent", "", "file", "absent/new"],
    ["file-below-file", "echo old >to/old", "file", "old/new"],
    ["file-onto-folder", "mkdir to/file; echo kept >to/file/kept", "file", ""],
    ["folder-to-new-name", "", "dir", "new"],
    ["folder-to-new-name-with-slash", "", "dir", "new/"],
    ["folder-into-folder", "mkdir to/old", "dir", "old"],
    ["folder-with-slash", "", "dir/", ""],
    ["contents-into-folder", "echo kept >to/kept", "dir/.", ""],
    ["contents-to-new-name", "", "dir/.", "new"],
    ["folder-by-way-of-dots", "mkdir to/old", "dir/sub/../sub", "old/.."],
    ["folder-below-missing-parent", "", "dir", "absent/new"],
    ["folder-onto-file", "echo old >to/old", "dir", "old"],
    ["folder-onto-file-of-its-name", "echo old >to/dir", "dir", ""],
    ["folder-merges", "mkdir -p to/dir/sub; echo old >to/dir/one; echo kept >to/dir/sub/kept", "dir", ""],
    ["folder-onto-file-deep-down", "mkdir to/dir; echo old | tee to/dir/one >to/dir/sub", "dir", ""],
    ["file-onto-folder-deep-down", "mkdir -p to/dir/sub/two; echo old >to/dir/one", "dir", ""],
    ["missing-source", "", "absent", "new"],
    ["empty-things", "mkdir -p from/bare/folder; : >from/bare/file", "bare", ""],
    ["empty-onto-file", ": >from/file; echo old >to/file", "file", ""],
    // Modes.
    ["private-file", "chmod 600 from/file", "file", "new"],
    ["private-folder", "chmod 700 from/dir; chmod 600 from/dir/one; chmod 750 from/dir/sub", "dir", "new"],
    ["open-modes", "chmod -R 777 from/dir", "dir", ""],
    ["umask-000", "chmod -R 777 from/dir", "dir", ""],
    ["umask-027", "chmod 777 from/dir from/dir/one; mkfifo -m 666 from/dir/fifo", "dir", ""],
    ["umask-077", "", "file", "new"],
    ["set-id-bits", "chmod 6755 from/dir/one; chmod 1777 from/dir/sub", "dir", ""],
    ["file-keeps-its-mode", "chmod 755 from/file; echo old >to/old; chmod 640 to/old", "file", "old"],
    ["tree-keeps-its-modes", "mkdir -m 700 to/dir; echo old >to/dir/one; chmod 751 to/dir/one", "dir", ""],
    ["contents-keep-the-folders-mode", "chmod 700 from/dir; chmod 751 to", "dir/.", ""],
    ["twice-read-only", "chmod -R a-w from/dir", "dir", ""],
    ["twice-read-only-file", "chmod 400 from/file", "file", "new"],
    [
        "more-into-read-only",
        "mkdir -p to/dir/sub; echo old >to/dir/one; chmod -R a-w from/dir to/dir",
        "dir",
        "",
    ],
    // Hard links.
    ["twice-hard-links", "ln from/dir/one from/dir/sub/same", "dir", ""],
    ["onto-hard-link", "echo old >to/old; ln to/old to/other", "file", "old"],
    ["onto-hard-link-in-tree", "mkdir to/dir; echo old >to/dir/one; ln to/dir/one to/other", "dir", ""],
    // Symbolic links.
    [
        "twice-links",
        "cd from/dir; ln -s one near; ln -s /etc far; ln -s absent dangling; ln -s loop loop",
        "dir",
        "",
    ],
    ["link-to-file", "ln -s file from/link", "link", ""],
    ["link-to-folder", "ln -s dir from/link", "link", ""],
    ["broken-link", "ln -s absent from/link", "link", ""],
    ["broken-by-a-loop", "ln -s link from/link", "link", ""],
    ["through-link", "echo old >to/old; ln -s old to/link", "file", "link"],
    ["through-link-in-tree", "mkdir to/dir; echo old >to/dir/old; ln -s old to/dir/one", "dir", ""],
    ["into-linked-folder", "mkdir to/old; ln -s old to/link", "dir", "link"],
    ["onto-dangling-link", "ln -s absent to/link", "file", "link"],
    ["folder-onto-link-in-tree", "mkdir -p to/dir/old; ln -s old to/dir/sub", "dir", ""],
    [
        "link-onto-file-and-link",
        "cd from/dir; ln -s one a; ln -s one b; cd ../..; mkdir to/dir; : >to/dir/a; ln -s x to/dir/b",
        "dir",
        "",
    ],
    ["link-onto-folder", "ln -s one from/dir/link; mkdir -p to/dir/link", "dir", ""],
    // Other kinds, names and contents. A name on fuse-overlayfs has at most 251 bytes.
    ["twice-fifo", "mkfifo from/dir/fifo", "dir", ""],
    [
        "odd-names",
        r#"cd from/dir; touch -- ' ' -rf 'a:b' '*' '\' "'" é .hidden "$(printf 'a\nb')" "$(printf '\377')""#,
        "dir",
        "",
    ],
    ["odd-arguments", r#"echo odd >'from/-a: $b* "é"'"#, r#"'-a: $b* "é"'"#, r#"'-c: $d* "é"'"#],
    [
        "long-names",
        "cd from/dir; n=$(printf %0250d 0); mkdir -p $n/$n; echo deep >$n/$n/$n; ln -s $n/$n/$n link",
        "dir",
        "",
    ],
    ["twice-long-name", "", "file", "$(printf %0250d 0)"],
    ["too-long-a-name", "", "file", "$(printf %0256d 0)"],
    ["holes", "cd from/dir; truncate -s 1M one; echo middle >>one; truncate -s 2M one", "dir", ""],
    ["holes-onto-data", "truncate -s 200K from/file; seq 60000 >to/file; ln to/file to/other", "file", ""],
];

/// Of every source. No other time is compared.
const TIME: u32 = 1_500_000_000;

fn setup<'a>(root: &str, cases: impl IntoIterator<Item = &'a [&'a str; 4]>) -> String {
    let one = |[name, setup, ..]: &[&str; 4]| {
        format!("(rm -rf {name}; mkdir {name}; cd {name}; {COMMON}; {setup})\n")
    };
    let all: String = cases.into_iter().map(one).collect();
    format!(
        "set -e; umask 022; mkdir -p {root}; cd {root}\n{all}find */from -exec touch -h -d @{TIME} {{}} +"
    )
}

/// A BusyBox script that prints lines which begin with a case's name, for all that is in the destinations.
/// A folder that was there gets no time from its source, so only those named `new` show theirs.
fn listing(root: &str) -> String {
    format!(
        r#"cd {root}; {{
            find */to -exec stat -c '%n: %F %a owner=%u' {{}} +
            find */to '(' ! -type d -o -path '*/to/new*' ')' -exec stat -c '%n: time=%Y' {{}} +
            find */to -type f -exec stat -c '%n: %h names' {{}} +
            find */to -type l -exec stat -c '%N' {{}} + | tr -d "'"
            find */to -type f -exec md5sum {{}} + | sed 's/^\([0-9a-f]*\)  \(.*\)/\2: \1/'
        }} | sed "s/ owner=$(id -u)$//; s/time={TIME}/time kept/; s/time=.*/another time/" | cat -v"#
    )
}

pub fn a_copy_is_what_cp_makes(project: &mut Subject) {
    let fork = Fork::of_new_build(project);
    let on_host = |script: &str| {
        shell(&project.folder, &format!("busybox sh -c {}", shlex::try_quote(script).unwrap()))
    };
    let as_user =
        |script: &str| fork.host(&format!("busybox sh -c {}", shlex::try_quote(script).unwrap())).ok().stdout;
    let line = |[name, _, source, destination]: &[&str; 4], cp: &str, from: &str, to: &str| {
        let call = format!("{cp} {from}{name}/from/{source} {to}{name}/to/{destination}");
        match name.split_once('-') {
            Some(("umask", mask)) => format!("umask {mask}; {call}"),
            Some(("twice", _)) => format!("{call} && {call}"),
            _ => call,
        }
    };

    // As root, whom nothing read-only stops. Where cp fails half-way, tmpl must have changed nothing.
    on_host(&setup("oracle", CASES));
    let fails = |case: &&[&str; 4]| {
        let line = line(case, "cp -RH --preserve=timestamps", "oracle/", "oracle/");
        let mut bash = Command::new("bash");
        finish(bash.args(["-c", &format!("umask 022; {line} 2>&-")]).current_dir(&project.folder)).code()
            != Some(0)
    };
    let failing: Vec<_> = CASES.iter().filter(fails).collect();
    on_host(&setup("oracle", failing.iter().copied()));
    let expected = on_host(&listing("oracle"));
    assert!(expected.contains("private-file/to/new: regular file 600\n"), "{expected}");

    as_user(&setup("cases", CASES));
    fork.guest(&setup("cases", CASES));
    each([("cases/", "$ID:cases/"), ("$ID:cases/", "cases/")], |(from, to)| {
        let copy = || {
            each(CASES, |case| {
                let line = line(case, "tmpl cp", from, to);
                let output = fork.host(&line).with_any_code();
                match failing.contains(&case) {
                    true => assert!(output.code != Some(0), "cp fails, and this did not: {line}"),
                    false => {
                        return assert!(
                            output.code == Some(0) && output.stderr.is_empty(),
                            "{line}: {output}"
                        );
                    }
                }
                assert_one_error(&output, case[0]);
            });
        };
        let compare = || {
            let seen =
                if to == "cases/" { as_user(&listing("cases")) } else { fork.guest(&listing("cases")) };
            let [expected, seen] = [&expected, &seen].map(|text| text.lines().collect::<BTreeSet<_>>());
            let whose =
                |line: &&str| format!("{} {line}\n", if seen.contains(line) { "tmpl" } else { "cp  " });
            let shares_times = to == "cases/" || project.has(Feature::SharedTimes);
            let counts =
                |line: &&&str| shares_times || !(line.contains("/to/other: ") && line.contains("time"));
            let differences: String =
                expected.symmetric_difference(&seen).filter(counts).map(whose).collect();
            assert!(differences.is_empty(), "from {from} to {to}:\n{differences}");
        };
        each([&copy as &dyn Fn(), &compare], |part| part());
    });
}

/// Makes `logs`, where while `go` exists one file grows, one is emptied, and files and folders come and go.
const CHURN: &str = r#"
    mkdir logs; touch go; yes line | head -n 200000 >logs/growing; for n in a m z; do echo $n >logs/$n; done
    (while [ -e go ]; do echo line >>logs/growing; usleep 500; done) <&- >&- 2>&- &
    (while [ -e go ]; do
        for n in 1 2 3 4 5 6 7 8; do echo brief >logs/h$n; done; mkdir -p logs/i/j; cat logs/growing >logs/rotated
        : >logs/rotated; rm -r logs/h? logs/i
    done) <&- >&- 2>&- &
"#;

/// Prints what a copy of those logs must have.
const LOOK: &str = "cat a m z; uniq growing; test $(wc -l <growing) -ge 200000";

pub fn a_copy_takes_live_files_special_files_and_tars(project: &mut Subject) {
    let check = r#"cd "$TMPL_EVIDENCE"; echo a >a; echo z >z; seq 100000 >growing
        (n=0; while [ $((n += 1)) -lt 2000000 ]; do echo line; done >>growing) <&- >/dev/null 2>&1 &"#;
    write_app(project, &format!("[[check]]\nrun = '''{check}'''"));
    project.tmpl("build app").ok();
    let receipt = project.tmpl("show app --json").ok().json();
    let evidence = receipt["proofs"][0]["checks"][1]["evidence"].as_array().unwrap();
    let names = evidence.iter().map(|path| path.as_str().unwrap().rsplit('/').next().unwrap());
    assert_eq!(names.collect::<BTreeSet<_>>(), ["a", "growing", "z"].into());

    let fork = Fork::start(project, "app");
    let parts: [fn(&Fork); _] = [live_files, special_files, tars, owners];
    each(parts, |part| part(&fork));
}

fn live_files(fork: &Fork) {
    let churn = shlex::try_quote(CHURN).unwrap();
    let out = format!(
        "guest {churn}; trap \"guest 'rm go'\" EXIT
        for n in 1 2 3 4 5; do tmpl cp $ID:logs out$n; (cd out$n; {LOOK}); done"
    );
    let inward = format!(
        "busybox sh -c {churn}; trap 'rm go' EXIT
        for n in 1 2 3 4 5; do tmpl cp logs $ID:in$n; guest \"cd in$n; \"'{LOOK}'; done"
    );
    let whole = "a\nm\nz\nline\n".repeat(5);
    fork.prints(&[
        (&out, &whole),
        (&inward, &whole),
        // The kernel's files do not have the size that they show.
        ("tmpl cp $ID:/proc/version version; guest 'cat /proc/version' | cmp - version", ""),
        ("tmpl cp /proc/version $ID:version; guest 'cat version' | cmp - /proc/version", ""),
        ("f=/sys/devices/system/cpu/online; tmpl cp $f $ID:online; guest 'cat online' | diff - $f", ""),
    ]);
}

fn special_files(fork: &Fork) {
    let project = fork.project;
    fork.host("mkdir special; echo text >text; tmpl cp text $ID:").ok();
    // Not the host's own /dev/null and /dev/stdout, which a wrong copy would replace.
    shell(
        &project.folder,
        "mknod -m 666 null c 1 3; mknod -m 666 special/null c 1 3; ln -s /proc/self/fd/1 stdout",
    );
    drop(UnixListener::bind(project.path("special/socket")).unwrap());
    fork.prints(&[
        ("tmpl cp $ID:text null; stat -c %F null", "character special file\n"),
        ("tmpl cp $ID:text stdout | cat; stat -c %F stdout", "text\nsymbolic link\n"),
        ("tmpl cp $ID:text stdout >written; cat written", "text\n"),
        ("tmpl cp $ID:text >(cat); wait $!", "text\n"),
        ("mkfifo fifo; timeout 60 cat fifo & tmpl cp $ID:text fifo; wait; stat -c %F fifo", "text\nfifo\n"),
        ("tmpl cp text $ID:/dev/null; guest 'stat -c %F /dev/null'", "character special file\n"),
        (
            "guest 'mkfifo fifo'; guest 'timeout 60 cat fifo' & tmpl cp text $ID:fifo; wait; guest 'stat -c %F fifo'",
            "text\nfifo\n",
        ),
        (
            "tmpl cp special $ID: 2>said; grep -c 'warning.*special/null' said; tmpl cp $ID:special back; stat -c '%n %F' back/*",
            "1\nback/socket socket\n",
        ),
        ("tmpl cp $ID:/dev dev 2>said || cat said; grep -q warning said; find dev -type c -o -type b -o -name zero", ""),
    ]);
}

fn tars(fork: &Fork) {
    fork.host("mkdir -p tree/sub; cd tree; echo one >one; seq 50000 >sub/$(printf %0200d 0); ln -s one link; chmod 750 one").ok();
    fork.prints(&[
        ("guest 'mkdir got'; tar -c tree | tmpl cp - $ID:got; guest 'cd got/tree; cat link; stat -c \"%a %U\" one'", "one\n750 box\n"),
        ("mkdir again; tmpl cp $ID:got/tree - | tar -xC again; diff -r --no-dereference tree again/tree; stat -c %a again/tree/one", "750\n"),
        ("tmpl cp $ID:got/tree/one - | tar -t; tmpl cp $ID:got/tree/one - | tar -xO", "one\none\n"),
        ("guest 'mkdir relayed'; tmpl cp $ID:got/tree - | tmpl cp - $ID:relayed; guest 'diff -r got relayed'", ""),
        // Other people's tars: with `./`, with no entries for folders, with hard links, and in each format.
        (
            "ln tree/one tree/same; for format in gnu pax; do guest \"mkdir $format\"
                tar -C tree --format $format -c . | tmpl cp - $ID:$format; guest \"cat $format/one $format/same; cat $format/sub/* | wc -l\"
            done",
            "one\none\n50000\none\none\n50000\n",
        ),
        ("guest 'mkdir bare'; tar -c tree/one | tmpl cp - $ID:bare; guest 'cat bare/tree/one'", "one\n"),
        ("test ! -e ./-; tmpl cp $ID:got/tree/one ./-; cat ./-", "one\n"),
    ]);
}

/// A file of another's that may be written stays that user's.
fn owners(fork: &Fork) {
    let project = fork.project;
    fork.host("echo new >new; tmpl cp new $ID:").ok();
    fs::write(project.path("theirs"), "old\n").unwrap();
    shell(&project.folder, "chown 4321:4322 theirs; chmod 666 theirs");
    fork.prints(&[
        ("tmpl cp $ID:new theirs; stat -c '%u:%g %a' theirs; cat theirs", "4321:4322 666\nnew\n"),
        (
            "tmpl exec $ID -u root -- sh -c 'echo old >/opt/roots; chmod 666 /opt/roots'
            tmpl cp new $ID:/opt/roots; guest 'stat -c \"%U %a\" /opt/roots new; cat /opt/roots'",
            "root 666\nbox 644\nnew\n",
        ),
    ]);
}

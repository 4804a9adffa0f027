//! Each way to get at a file, against a run of the same lines with the whole project shipped.

use std::process::Command;

use super::{WHERE, project, unseen};
use crate::support::{Output, Project};

/// Each runs in a folder of its own that has `f`, `d/g`, the script `tool` and the link `l` to `d/g`. Then what it learns.
const WAYS: &[(&str, &str)] = &[
    ("cat f", "f"),
    ("test -s f && echo yes", "f"),
    ("stat -c '%s %a %U' f d/g tool", "d/g f tool"),
    ("echo */g; test -e f/ || echo no", "d/g l"),
    ("readlink l", "l"),
    ("cat l", "d/g l"),
    ("cd d; cat ../f", "d f"),
    ("cat d/../f", "d f"),
    ("env -i /bin/cat f", "f"),
    ("su box -c 'cat f'", "f"),
    ("ln -s $PWD/d /opt/way; cat /opt/way/g; rm /opt/way", "d/g"),
    ("cat /proc/self/cwd/f", "f"),
    ("exec 7<d; cat /dev/fd/7/g", "d/g"),
    ("cp /bin/busybox .; chroot . /busybox cat /../f", "busybox f proc"),
    ("printf '#!%s/tool\\n' $PWD >/tmp/s; chmod +x /tmp/s; /tmp/s", "tool"),
    ("mv d /opt/moved; cat /opt/moved/g", "d d/g"),
    ("ln f hard; mv hard other; cat other", "f hard other"),
    ("mv d e; cat e/g", "d d/g e"),
    ("mkdir own; mv own renamed; ls -d renamed", "own renamed"),
    ("echo more >>f; cat f", "f"),
    ("echo own >f; cat f", ""),
    ("rm f; test -e f || echo gone", ""),
    ("rm -r d; test -e d/g || echo gone", ""),
    ("rmdir d 2>/dev/null || echo full", "d"),
    ("tar c d | tar t", "d d/g"),
    ("chmod 600 f; cat f; stat -c %a f", "f"),
    ("for i in 1 2 3 4; do cat f >/tmp/$i & done; wait; cat /tmp/[1-4]", "f"),
];

fn furnished(settings: &str) -> Project {
    let lines =
        WAYS.iter().enumerate().map(|(n, (way, _))| format!("(echo '== {n}'; cd w{n}; {way}) >>/out\n"));
    let project =
        Project::with_app(&format!("{WHERE}{}{settings}", unseen("step", "work", &String::from_iter(lines))));
    for n in 0..WAYS.len() {
        project.write(&format!("w{n}/f"), "the file\n");
        project.write(&format!("w{n}/d/g"), "the other\n");
        project.write(&format!("w{n}/tool"), "#!/bin/sh\necho the tool\n");
        project.chmod(&format!("w{n}/tool"), 0o755);
        std::os::unix::fs::symlink("d/g", project.path(format!("w{n}/l"))).unwrap();
    }
    project
}

/// Decides whether the programs that this thread starts can open /dev/fuse, and so which watch they get.
fn give_fuse_the_mode(mode: &str, project: &Project) {
    tmpl_sys::leave_mount_namespace().unwrap();
    let script = r#"mount --make-rprivate /; mknod -m "$1" "$2" c 10 229; mount --bind "$2" /dev/fuse"#;
    let mut shell = Command::new("sh");
    Output::from(shell.args(["-ec", script, "sh", mode]).arg(project.beside("fuse")).output().unwrap()).ok();
}

#[test]
fn every_way_to_a_file_gives_what_it_would_with_the_whole_project() {
    let whole = furnished("trace = false\ninputs = ['w*']");
    whole.tmpl("build app --keep-failed").ok();
    for (is_root, mode) in [(true, "600"), (false, "600"), (false, "666")] {
        let project = if is_root { furnished("") } else { furnished("").for_ordinary_user() };
        give_fuse_the_mode(mode, &project);
        let doctor = project.tmpl("doctor --backend local").with_any_code();
        assert_eq!(
            doctor.to_string().contains("watched in the slower way"),
            !is_root && mode == "600",
            "{doctor}"
        );
        project.build_app().never_says("again");
        assert_eq!(project.out(), whole.out());
        let learned = project.learned();
        let of_way = |n| {
            let own =
                learned.iter().filter_map(|line| line.strip_prefix(&format!("w{n}/"))?.split(' ').next());
            Vec::from_iter(own).join(" ")
        };
        let found = WAYS.iter().enumerate().map(|(n, way)| (way, of_way(n)));
        let wrong = Vec::from_iter(found.filter(|((_, expected), found)| found != expected));
        assert_eq!(wrong, [], "as root: {is_root}, /dev/fuse: {mode}");
        Output::from(Command::new("umount").arg("/dev/fuse").output().unwrap()).ok();
    }
}

#[test]
fn what_a_mount_point_would_fail_works_as_in_a_plain_folder() {
    for (lines, out, starts_again) in [
        ("ln f /opt/hard; cat /opt/hard", "f\n", true),
        ("echo in >/opt/x; ln /opt/x y; cat y", "in\n", true),
        // Under another name, as a program that would not fall back to copying.
        ("ln -s /bin/busybox /tmp/busybox2; /tmp/busybox2 mv d e; cat e/g", "g\n", true),
        ("s=$PWD; cd /; mv $s /opt/all; cat /opt/all/d/g", "g\n", true),
        ("s=$PWD; cat f; cd /; rm -rf $s; mkdir $s; ls -A $s", "f\n", false),
        ("ln f /tmp/other-mount 2>/dev/null || echo refused", "refused\n", false),
    ] {
        let project = project(lines, &[("f", "f\n"), ("d/g", "g\n")]);
        let built = project.build_app();
        assert_eq!(
            (&*project.out(), built.stderr.contains("running it again")),
            (out, starts_again),
            "{lines}: {built}"
        );
        if starts_again {
            assert_eq!(project.tmpl("build app --force").ok().steps_run(), ["where", "work"]);
        }
    }
}

#[test]
fn a_learned_file_belongs_to_the_steps_user_at_any_mount() {
    let step = unseen("step", "work", "stat -c '%U %a' d d/g >/out; echo >>d/g")
        .replace("$(cat /where)", "/home/box/$(echo a2l0 | base64 -d)");
    let project = Project::with_app(&format!("mount = '/home/box/kit'\n{WHERE}{step}user = 'box'"));
    project.write("d/g", "");
    project.build_app();
    assert_eq!(project.in_fork("cat /out; ls /home/box"), "box 755\nbox 644\n");
}

/// BusyBox's shell, like dash, has a handler for SIGCHLD that lets it interrupt a paused call.
#[test]
fn a_child_that_ends_fails_no_call() {
    let lines = "i=0; while [ $i -lt 1500 ]; do i=$((i + 1)); : & [ -f /where ] && [ -d /etc ] && [ -x /bin/sh ] || exit 1; done";
    // `--keep-failed` has every call watched.
    project(lines, &[]).tmpl("build app --keep-failed").ok();
}

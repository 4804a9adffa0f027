//! Each way to get at a file, against a run of the same lines with the whole project shipped.

use super::{WHERE, unseen};
use crate::support::Project;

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
    ("ln f /opt/hard; cat /opt/hard", "f"),
    ("echo more >>f; cat f", "f"),
    ("echo own >f; cat f", ""),
    ("rm f; test -e f || echo gone", ""),
    ("rm -r d; mkdir d; ls d; test -e d/g || echo gone", "d"),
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

#[test]
fn every_way_to_a_file_gives_what_it_would_with_the_whole_project() {
    let whole = furnished("trace = false\ninputs = ['w*']");
    whole.build_app();
    for project in [furnished(""), furnished("").for_ordinary_user()] {
        project.build_app();
        assert_eq!(project.out(), whole.out());
        let learned = project.learned();
        for (n, (way, expected)) in WAYS.iter().enumerate() {
            let own =
                learned.iter().filter_map(|line| line.strip_prefix(&format!("w{n}/"))?.split(' ').next());
            assert_eq!(Vec::from_iter(own).join(" "), *expected, "{way}");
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
    Project::with_app(&format!("{WHERE}{}", unseen("step", "work", lines))).build_app();
}

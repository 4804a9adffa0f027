//! A copy that fails says so once, never exits 0, and leaves the destination as it was.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::process::Stdio;

use rustix::process::Signal;

use super::fork::{Fork, Running, assert_one_error, each, finish, write_app};
use super::{Feature, Subject};
use crate::support::debs::shell;
use crate::support::disk::Disk;
use crate::support::{Checked, signal, wait_for_line, wait_until};

const ROOM: u64 = 3 << 20;
/// `big` does not fit a small disk, and has small files on both sides of it.
const SOURCES: &str = "mkdir tree; echo new | tee tree/a tree/z >small; yes | head -n 3000000 >tree/big";
const DESTINATION: &str = "mkdir tree; echo old | tee file linked tree/a tree/big >tree/z; ln linked other";
const LISTING: &str = "find . -exec stat -c '%n %F %a' {} + | sort; md5sum file linked tree/*";

pub fn a_failed_copy_says_so_once_and_changes_nothing(project: &mut Subject) {
    let is_small = project.has(Feature::SmallSize);
    project.set_env("TMPL_SIZE", "1x1");
    write_app(project, "");
    project.tmpl("build app").ok();
    let disk = Disk::in_memory(&project.path("host"), ROOM);
    let fork = Fork::start(project, if is_small { "app" } else { "app --sudo" });
    if is_small {
        fork.fill_shm_but(ROOM);
    } else {
        finish(&mut fork.exec("-u root", &format!("mount -t tmpfs -o size={ROOM} small /dev/shm"))).ok();
    }
    fork.guest("mkdir /dev/shm/small");
    fork.host(&format!(
        "set -e; {SOURCES}; tmpl cp tree $ID:/tmp; tmpl cp small $ID:/tmp; cd host; {DESTINATION}"
    ))
    .ok();
    fork.guest(&format!("cd /dev/shm/small; {DESTINATION}"));
    let on_host = || shell(&disk.folder, LISTING);
    let in_guest = || fork.guest(&format!("cd /dev/shm/small; {LISTING}"));
    let before = [on_host(), in_guest()];
    let unchanged = |line: &str| assert_eq!([on_host(), in_guest()], before, "{line}");

    let lines = [
        ("tmpl cp $ID:/tmp/absent host/file", "/tmp/absent"),
        ("tmpl cp $ID:/tmp/absent -", "/tmp/absent"),
        ("tmpl cp absent $ID:/dev/shm/small/file", "absent"),
        ("tmpl cp absent:/tmp/small host/file", "no running fork"),
        ("tmpl cp small absent:/dev/shm/small/file", "no running fork"),
        ("tmpl cp small host/file", "in a fork"),
        ("tmpl cp $ID:/tmp/small $ID:/dev/shm/small/file", "in a fork"),
        // A full disk, for a new file, one that is replaced, one that is written in place, and a tree.
        ("tmpl cp $ID:/tmp/tree/big host/new", "No space left"),
        ("tmpl cp $ID:/tmp/tree/big host/file", "No space left"),
        ("tmpl cp $ID:/tmp/tree/big host/linked", "No space left"),
        ("tmpl cp $ID:/tmp/tree host", "No space left"),
        ("tmpl cp $ID:/tmp/tree host/new", "No space left"),
        ("tmpl cp $ID:/tmp/tree - >/dev/full", "No space left"),
        ("tmpl cp tree/big $ID:/dev/shm/small/new", "No space left"),
        ("tmpl cp tree/big $ID:/dev/shm/small/file", "No space left"),
        ("tmpl cp tree/big $ID:/dev/shm/small/linked", "No space left"),
        ("tmpl cp tree $ID:/dev/shm/small", "No space left"),
        ("tmpl cp tree $ID:/dev/shm/small/new", "No space left"),
        ("tar -c tree 2>/dev/null | tmpl cp - $ID:/dev/shm/small", "No space left"),
        ("tmpl cp small $ID:/dev/full", "No space left"),
        // A tar that is cut in a file or in a header, is missing or none, leads out, or has no folder to go to.
        ("tar -c tree/a tree/big 2>/dev/null | head -c 100000 | tmpl cp - $ID:/dev/shm/small", "archive"),
        ("tar -c tree/a tree/z | head -c 1100 | tmpl cp - $ID:/dev/shm/small", "archive"),
        (": | tmpl cp - $ID:/dev/shm/small", "empty"),
        ("seq 1000 | tmpl cp - $ID:/dev/shm/small", "tar"),
        ("tar -cP --transform 's,small,../file,' small | tmpl cp - $ID:/dev/shm/small/tree", "../file"),
        ("tar -c small | tmpl cp - $ID:/dev/shm/small/file", "/dev/shm/small/file"),
        ("tar -c small | tmpl cp - $ID:/dev/shm/small/absent", "/dev/shm/small/absent"),
    ];
    each(lines, |(line, cause)| {
        let output = fork.host(line).with_any_code();
        assert_eq!(output.stdout, "", "{line}");
        assert_one_error(&Checked { stdout: format!("(of {line})\n"), ..output }, cause);
        unchanged(line);
    });

    // A link that one copy brought must not lead the next out of its destination.
    fork.guest("cd /tmp; mkdir -p first second/folder third; ln -s ../host first/folder; ln -s ../host/file first/file
        echo new | tee second/folder/file >third/file");
    fork.host("tmpl cp $ID:/tmp/first linked").ok();
    for (source, cause) in [("second", "linked/folder"), ("third", "linked/file")] {
        assert_one_error(&fork.host(&format!("tmpl cp $ID:/tmp/{source}/. linked")).fails(), cause);
        unchanged(source);
    }

    a_copy_is_cut_half_way(&fork);
    assert_one_error(&fork.host("tmpl cp $ID:/tmp/small host/file").fails(), "no running fork");
    assert_eq!(on_host(), before[0]);
}

/// A destination that holds a copy of `tree` half-way, for as long as nobody reads the fifo.
const SLOW: &str = "rm -rf slow; mkdir -p slow/tree; echo old >slow/tree/a; mkfifo slow/tree/big";
const LOOK: &str = "ls -A slow/tree; cat slow/tree/a";
const OLD: &str = "a\nbig\nold\n";
const WHOLE: &str = "a\nbig\nz\nnew\n";

/// Ends the fork. What a backend has received already may still be placed, but then all of it.
fn a_copy_is_cut_half_way(fork: &Fork) {
    let project = fork.project;
    for sent in [Signal::INT, Signal::KILL] {
        fork.guest(SLOW);
        let reader = "exec 3<slow/tree/big; echo up; read line; cat <&3 >/dev/null";
        let mut reader = Running::start(fork.exec("", reader).stdin(Stdio::piped()));
        let copy = Running::start(&mut fork.shell("exec tmpl cp tree $ID:slow"));
        wait_for_line(reader.stdout.as_mut().unwrap(), "up");
        signal(&copy, sent);
        assert_eq!(copy.output().code(), (sent == Signal::INT).then_some(130));
        drop(reader.stdin.take());
        reader.output().ok();
        wait_until("the guest has all or nothing", || [OLD, WHOLE].contains(&fork.guest(LOOK).as_str()));
    }

    let copy_out = |cut: &dyn Fn(&Running)| {
        fork.host(SLOW).ok();
        let mut options = File::options();
        let mut fifo =
            options.read(true).custom_flags(libc::O_NONBLOCK).open(project.path("slow/tree/big")).unwrap();
        let mut copy = Running::start(&mut fork.shell("exec tmpl cp $ID:/tmp/tree slow"));
        wait_until("the copy is half-way", || fifo.read(&mut [0]).is_ok_and(|length| length == 1));
        cut(&copy);
        wait_until("the copy has ended", || {
            // It fails whenever the fifo is empty.
            _ = io::copy(&mut fifo, &mut io::sink());
            copy.try_wait().unwrap().is_some()
        });
        let output = copy.output();
        assert_eq!(
            fork.host(LOOK).ok().stdout,
            if output.code() == Some(0) { WHOLE } else { OLD },
            "{output}"
        );
        output
    };
    copy_out(&|copy| signal(copy, Signal::INT)).exits(130);
    let (rm, removal) = (format!("rm {}", fork.id), std::cell::Cell::new(None));
    let output = copy_out(&|_| match project.has(super::Feature::RemovalWhileStalled) {
        true => drop(project.tmpl(&rm).ok()),
        false => removal.set(Some(Running::start(&mut project.command(&rm)))),
    });
    if let Some(removal) = removal.take() {
        removal.output().ok();
    }
    if output.code() != Some(0) {
        assert_one_error(&output.with_any_code(), "removed");
    }
}

//! Debian unstable's QEMU and e2fsprogs as the host's, and Debian 11's tools as the guest's.

use std::fs;
use std::path::Path;

use super::tiny;
use crate::privacy::exports::assert_empties_free_blocks;
use crate::support::{Output, Project};

/// Where scripts/test-qemu unpacks them.
const TARGET: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target");

/// The words that run a program of an unpacked release, with that release's libraries.
fn program(release: &str, name: &str) -> String {
    let root = format!("{TARGET}/{release}");
    let find = |folders: &[&str], name: &str| {
        let mut paths = folders.iter().map(|folder| format!("{root}/{folder}/{name}"));
        paths.find(|path| Path::new(path).exists()).unwrap_or_else(|| panic!("{root} lacks {name}"))
    };
    let libraries = ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"];
    let path = libraries.map(|folder| format!("{root}/{folder}")).join(":");
    let (loader, program) =
        (find(&libraries, "ld-linux-x86-64.so.2"), find(&["usr/bin", "usr/sbin", "sbin"], name));
    format!("'{loader}' --library-path '{path}' '{program}'")
}

/// A project with an empty home, whose tools are those of `release`.
fn hosted_on(release: &str, tools: &[&str]) -> Project {
    let (mut project, root) = (tiny::project(), format!("{TARGET}/{release}"));
    project.home = project.beside("empty home");
    for tool in tools {
        let more = match *tool {
            "qemu-system-x86_64" => {
                let said = project.beside("complaints");
                format!("-L '{root}/usr/share/qemu' -L '{root}/usr/share/seabios' 2>>'{}'", said.display())
            }
            _ => String::new(),
        };
        project.write(
            &format!("../bin/{tool}"),
            format!("#!/bin/sh\nexec {} {more} \"$@\"", program(release, tool)),
        );
        project.chmod(&format!("../bin/{tool}"), 0o755);
    }
    project.prepend_to_path(&project.beside("bin"));
    project.set_env("MKE2FS_CONFIG", format!("{root}/etc/mke2fs.conf"));
    project.set_env("QEMU_MODULE_DIR", format!("{root}/usr/lib/x86_64-linux-gnu/qemu"));
    project.app("step = [{ run = 'echo kept >/opt/value', cache = ['/var/cache/app'] }]");
    project
}

#[test]
#[ignore = "run by scripts/test-qemu"]
fn the_newest_qemu_has_no_complaint() {
    let project = hosted_on("newest-qemu", &["qemu-system-x86_64", "qemu-img"]);
    project.tmpl("build app").ok();
    let run = project.tmpl("run app --verbose --network -- cat /opt/value").ok();
    assert_eq!(run.says("restored from a memory snapshot").stdout, "kept\n");
    // A guest without the network has its card all the same.
    let said = fs::read_to_string(project.beside("complaints")).unwrap();
    assert!(said.lines().all(|line| line.ends_with("has no peer")), "{said}");
}

#[test]
#[ignore = "run by scripts/test-qemu"]
fn debian_11_reads_the_disks_of_any_mke2fs() {
    for release in ["newest-qemu", "debian-11"] {
        let project = hosted_on(release, &["mke2fs"]);
        project.tmpl("build app").ok();
        let [e2fsck, grub] = ["e2fsck", "grub-fstest"].map(|name| program("debian-11", name));
        let look = format!(
            r#"set -- "$TMPL_HOME"/qemu/layers/*/base.raw
            dd if="$1" of=root.raw bs=1M skip=1 conv=sparse status=none
            {grub} root.raw ls '(loop0)/'
            {e2fsck} -fn root.raw"#
        );
        Output::from(project.program("sh").args(["-ec", &look]).output().unwrap()).ok().says("lost+found/");
    }
}

#[test]
#[ignore = "run by scripts/test-qemu"]
fn the_newest_dumpe2fs_finds_the_free_blocks() {
    assert_empties_free_blocks(&hosted_on("newest-qemu", &["dumpe2fs"]));
}

//! A root file system of the host's static BusyBox, which builds in milliseconds.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::LazyLock;

use tar::{Builder, EntryType, Header};

const BINARY: &str = "/bin/busybox";

pub static ROOTFS: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let binary = std::fs::read(BINARY).expect("install busybox-static, as scripts/test does");
    let applets = Command::new(BINARY).arg("--list").output().unwrap().stdout;
    let mut tar = Builder::new(Vec::new());
    for folder in ["bin", "etc", "home", "opt", "root", "usr", "usr/bin", "var"] {
        tar.append_data(&mut header(EntryType::Directory, 0o755, 0, 0), folder, &[][..]).unwrap();
    }
    tar.append_data(&mut header(EntryType::Directory, 0o755, 1000, 0), "home/box", &[][..]).unwrap();
    let files: [(&str, u32, &[u8]); 3] = [
        ("bin/busybox", 0o755, &binary),
        ("etc/passwd", 0o644, b"root:x:0:0::/root:/bin/sh\nbox:x:1000:1000::/home/box:/bin/sh\n"),
        ("etc/group", 0o644, b"root:x:0:\nbox:x:1000:\nstaff:x:50:box\n"),
    ];
    for (path, mode, bytes) in files {
        tar.append_data(&mut header(EntryType::Regular, mode, 0, bytes.len()), path, bytes).unwrap();
    }
    let applets = String::from_utf8(applets).unwrap();
    let links = applets.lines().filter(|applet| *applet != "busybox").map(|applet| format!("bin/{applet}"));
    for link in links.chain(["usr/bin/env".to_owned()]) {
        tar.append_link(&mut header(EntryType::Symlink, 0o777, 0, 0), link, "/bin/busybox").unwrap();
    }
    tar.into_inner().unwrap()
});

/// The same with the host's curl, and no certificates.
pub static WITH_CURL: LazyLock<Vec<u8>> = LazyLock::new(|| with_programs(&["/usr/bin/curl"]));

/// `ROOTFS` and these programs of the host's, with their libraries.
pub fn with_programs(programs: &[&str]) -> Vec<u8> {
    let needed = String::from_utf8(Command::new("ldd").args(programs).output().unwrap().stdout).unwrap();
    let libraries = needed.split_whitespace().filter(|word| word.starts_with('/') && !word.ends_with(':'));
    let mut tar = Builder::new(ROOTFS[..ROOTFS.len() - 1024].to_vec());
    for path in libraries.chain(programs.iter().copied()).collect::<BTreeSet<_>>() {
        let bytes = std::fs::read(path).unwrap();
        tar.append_data(&mut header(EntryType::Regular, 0o755, 0, bytes.len()), &path[1..], &*bytes).unwrap();
    }
    tar.into_inner().unwrap()
}

pub fn header(kind: EntryType, mode: u32, owner: u64, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(owner);
    header.set_gid(owner);
    header.set_mtime(1_700_000_000);
    header.set_size(size as u64);
    header
}

/// A plain tar of `NAME/` for a folder, `NAME -> TARGET` for a link, and `NAME=TEXT` or `NAME` for a
/// file. Names are written as they are given, however wrong.
pub fn layer(entries: &[&str]) -> Vec<u8> {
    let mut tar = Builder::new(Vec::new());
    for entry in entries {
        let (name, kind, text) = match (entry.split_once(" -> "), entry.split_once('=')) {
            (Some((name, _)), _) => (name, EntryType::Symlink, ""),
            (_, Some((name, text))) => (name, EntryType::Regular, text),
            _ => (*entry, if entry.ends_with('/') { EntryType::Directory } else { EntryType::Regular }, ""),
        };
        let mut header = header(kind, 0o755, 0, text.len());
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(entry.split_once(" -> ").unwrap_or_default().1).unwrap();
        header.set_cksum();
        tar.append(&header, text.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap()
}

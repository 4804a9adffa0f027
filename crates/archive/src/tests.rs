use std::io::{Cursor, Read, Write};

use tar::{EntryType, Header};
use zip::CompressionMethod;
use zip::write::SimpleFileOptions;

use crate::{Repack, repack};

const TOOL: Repack = Repack { strip: 0, keep_owners: false };
const ROOTFS: Repack = Repack { strip: 0, keep_owners: true };

/// Entries are written as `ls` shows them: `folder/`, `link -> target`, `hard => target`, `file`.
/// The bytes go in unchecked, as an attacker would write them.
fn tar_of(entries: &[&str]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for entry in entries {
        let (kind, name, target) = match entry.split(' ').collect::<Vec<_>>()[..] {
            [name, "->", target] => (EntryType::Symlink, name, target),
            [name, "=>", target] => (EntryType::Link, name, target),
            [name, "(device)"] => (EntryType::Char, name, ""),
            _ if entry.ends_with('/') => (EntryType::Directory, *entry, ""),
            _ => (EntryType::Regular, *entry, ""),
        };
        let content = if kind.is_file() { name.as_bytes() } else { b"" };
        let mut header = header(name, kind, content.len() as u64);
        header.set_link_name_literal(target).unwrap();
        header.set_cksum();
        tar.append(&header, content).unwrap();
    }
    tar.into_inner().unwrap()
}

fn header(name: &str, kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o4777);
    header.set_uid(1000);
    header.set_gid(50);
    header.set_cksum();
    header
}

fn zip_of(entries: &[&str]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().unix_permissions(0o755);
    for entry in entries {
        match entry.split_once(" -> ") {
            Some((name, target)) => zip.add_symlink(name, target, options).unwrap(),
            None if entry.ends_with('/') => zip.add_directory(*entry, options).unwrap(),
            None => {
                zip.start_file(*entry, options).unwrap();
                zip.write_all(entry.as_bytes()).unwrap();
            }
        }
    }
    zip.finish().unwrap().into_inner()
}

fn repacked(archive: &[u8], options: Repack) -> Result<Vec<u8>, String> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(archive).unwrap();
    let mut out = Vec::new();
    repack(file.reopen().unwrap(), "the archive", &options, &mut out)
        .map(|()| out)
        .map_err(|error| error.to_string())
}

fn listing(archive: &[u8], options: Repack) -> Vec<String> {
    let out = repacked(archive, options).unwrap();
    let line = |entry: tar::Entry<_>| {
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let target = String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()).into_owned();
        match entry.header().entry_type() {
            EntryType::Directory => format!("{name}/"),
            EntryType::Symlink => format!("{name} -> {target}"),
            EntryType::Link => format!("{name} => {target}"),
            _ => name,
        }
    };
    tar::Archive::new(&*out).entries().unwrap().map(|entry| line(entry.unwrap())).collect()
}

#[track_caller]
fn assert_refused(archive: &[u8], options: Repack, expected: &str) {
    let message = repacked(archive, options).map(drop).expect_err(expected);
    assert!(message.contains(expected), "`{expected}` is not in: {message}");
}

#[test]
fn every_compression_is_told_by_its_bytes_and_checked_to_its_end() {
    let tar = tar_of(&["a/", "a/b"]);
    let encoders: [Box<dyn Read>; 4] = [
        Box::new(flate2::read::GzEncoder::new(&*tar, Default::default())),
        Box::new(liblzma::read::XzEncoder::new(&*tar, 1)),
        Box::new(zstd::stream::read::Encoder::new(&*tar, 1).unwrap()),
        Box::new(bzip2::read::BzEncoder::new(&*tar, Default::default())),
    ];
    for mut encoder in encoders {
        let mut packed = Vec::new();
        encoder.read_to_end(&mut packed).unwrap();
        assert_eq!(listing(&packed, TOOL), ["a/", "a/b"]);
        assert_refused(&packed[..packed.len() - 3], TOOL, "cannot be read");
    }
    assert_refused(&tar[..1025], TOOL, "not as long as its header says");
    assert_refused(&b"<html>Not found</html>".repeat(50), TOOL, "does not start like one");
    assert_refused(b"", TOOL, "is empty");
}

#[test]
fn a_zip_keeps_its_modes_and_is_checked() {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, method, mode) in
        [("run", CompressionMethod::Deflated, 0o755), ("key", CompressionMethod::Stored, 0o600)]
    {
        let options = SimpleFileOptions::default().compression_method(method).unix_permissions(mode);
        zip.start_file(name, options.large_file(true)).unwrap();
        zip.write_all(format!("text of {name}").as_bytes()).unwrap();
    }
    let mut zip = zip.finish().unwrap().into_inner();
    let out = repacked(&zip, TOOL).unwrap();
    let read =
        |entry: tar::Entry<_>| (entry.header().mode().unwrap(), std::io::read_to_string(entry).unwrap());
    let found: Vec<_> =
        tar::Archive::new(&*out).entries().unwrap().map(|entry| read(entry.unwrap())).collect();
    assert_eq!(found, [(0o755, "text of run".into()), (0o600, "text of key".into())]);

    assert_refused(&zip[..zip.len() - 30], TOOL, "cannot be read");
    let text = memchr::memmem::find(&zip, b"text of key").unwrap();
    zip[text] ^= 1;
    assert_refused(&zip, TOOL, "cannot be read");
}

#[test]
fn nothing_is_written_outside_the_target() {
    let both: [(&[&str], &str); 9] = [
        (&["../evil"], "`../evil` has `..`"),
        (&["a/../../evil"], "`a/../../evil` has `..`"),
        (&["/etc/evil"], "`/etc/evil` has an absolute name"),
        (&["out -> /etc", "out/evil"], "`out/evil` goes through the link `out` -> `/etc`"),
        (&["a/out -> ../..", "a/out/evil"], "`a/out/evil` goes through the link `a/out`"),
        (&["out -> /etc", "out/"], "`out/` goes through the link"),
        (&["out -> /etc/passwd", "./out"], "would be written through a link to `/etc/passwd`"),
        // Each of these links looks harmless alone.
        (&["a/b/up -> ..", "a/b/up/out -> ../..", "a/out/evil"], "leaves the target"),
        (&["a -> b", "b -> a", "a/evil"], "loops"),
    ];
    for options in [TOOL, ROOTFS] {
        for (entries, expected) in both {
            assert_refused(&tar_of(entries), options, expected);
            assert_refused(&zip_of(entries), options, expected);
        }
        assert_refused(&tar_of(&["h => /etc/passwd"]), options, "hard link to `/etc/passwd`");
        assert_refused(&tar_of(&["h => ../passwd"]), options, "hard link to `../passwd`");
        assert_refused(&tar_of(&["out -> /etc", "h => out/passwd"]), options, "leaves the target");
        assert_refused(&tar_of(&["out -> /etc/passwd", "h => out"]), options, "leaves the target");
        assert_refused(&tar_of(&["h => there-before"]), options, "not an earlier file");
    }
    assert_refused(&zip_of(&["..\\evil"]), TOOL, "has `..`");
    assert_refused(&tar_of(&["../evil"]), Repack { strip: 1, ..TOOL }, "has `..`");
    assert_refused(&tar_of(&["a/out -> ..", "a/out/evil"]), Repack { strip: 1, ..TOOL }, "leaves the target");
}

#[test]
fn links_that_stay_inside_are_followed_and_all_links_keep_their_bytes() {
    let tar = tar_of(&["./", "./usr/lib/", "./lib -> usr//lib/", "lib/x", "y => lib/x", "sh -> /bin/dash"]);
    let expected = ["usr/lib/", "lib -> usr//lib/", "usr/lib/x", "y => usr/lib/x", "sh -> /bin/dash"];
    assert_eq!(listing(&tar, TOOL), expected);
}

#[test]
fn strip_applies_to_names_and_hard_links() {
    let options = Repack { strip: 1, ..TOOL };
    assert_eq!(
        listing(&tar_of(&["t/", "t/a", "t/b => t/a", "t/c -> a"]), options),
        ["a", "b => a", "c -> a"]
    );
    assert_eq!(listing(&zip_of(&["t/", "t/d/", "t/d/a", "t/c -> d/a"]), options), ["d/", "d/a", "c -> d/a"]);
    assert_refused(&tar_of(&["a"]), options, "`strip = 1` leaves nothing");
}

#[test]
fn only_a_rootfs_keeps_owners_and_privileges() {
    // 0x0a is a newline, which a careless reader of pax headers takes for a record's end.
    let capability = b"\x01\x00\x00\x02\x0a\x00\x00\x00";
    let mut tar = tar::Builder::new(Vec::new());
    tar.append(&header("padded", EntryType::Regular, 3), &b"odd"[..]).unwrap();
    let overlay = ("SCHILY.xattr.trusted.overlay.opaque", &b"y"[..]);
    tar.append_pax_extensions([("SCHILY.xattr.security.capability", &capability[..]), overlay]).unwrap();
    tar.append(&header("ping", EntryType::Regular, 0), &[][..]).unwrap();
    let tar = tar.into_inner().unwrap();
    for (options, expected) in [(ROOTFS, (0o4777, 1000, 50, true)), (TOOL, (0o755, 0, 0, false))] {
        let out = repacked(&tar, options).unwrap();
        let holds = |bytes: &[u8]| memchr::memmem::find(&out, bytes).is_some();
        let mut archive = tar::Archive::new(&*out);
        let header = archive.entries().unwrap().next().unwrap().unwrap().header().clone();
        let found = (header.mode().unwrap(), header.uid().unwrap(), header.gid().unwrap(), holds(capability));
        assert_eq!(found, expected);
        assert!(!holds(b"overlay"));
    }
    assert_eq!(listing(&tar_of(&["dev/", "dev/sda (device)"]), ROOTFS), ["dev/"]);
    assert_refused(&tar_of(&["sda (device)"]), TOOL, "`sda` is a device node");
}

#[test]
fn the_limits_hold_before_anything_is_read() {
    assert_refused(header("big", EntryType::Regular, 65 << 30).as_bytes(), TOOL, "limit of 64 GiB");
    let mut name = header("././@LongLink", EntryType::GNULongName, 4 << 30).as_bytes().to_vec();
    name.resize(2 << 20, b'a');
    assert_refused(&name, TOOL, "limit of 1 MiB");
    let mut writer = crate::Writer::new(std::io::sink(), TOOL);
    let mut add = || writer.add(crate::Entry::new(".", crate::Kind::Folder, 0o755, 0), std::io::empty());
    assert!((0..1_000_000).all(|_| add().is_ok()));
    assert!(add().unwrap_err().to_string().contains("limit of 1 million entries"));
}

#[test]
fn a_sparse_map_that_does_not_fit_its_file_is_refused() {
    let with_map = |size: &str, map: &str| {
        let mut tar = tar::Builder::new(Vec::new());
        tar.append_pax_extensions([("GNU.sparse.size", size.as_bytes()), ("GNU.sparse.map", map.as_bytes())])
            .unwrap();
        tar.append(&header("holes", EntryType::Regular, 4), &b"data"[..]).unwrap();
        tar.into_inner().unwrap()
    };
    assert!(repacked(&with_map("1000000000000", "0,2,10,2"), TOOL).unwrap().len() < 4096);
    for map in ["10,2,0,2", "0,2,1,2", "0,2,99,2", "0,2", "0,5", "0,4,8", "x", "18446744073709551615,4"] {
        assert_refused(&with_map("100", map), TOOL, "`holes` has a sparse map that is wrong");
    }
}

#[test]
fn a_file_of_many_parts_has_a_map_that_go_can_read() {
    use std::os::unix::fs::FileExt;

    let file = tempfile::tempfile().unwrap();
    let starts: Vec<_> = (0..26_000).map(|part| part * 8192 + ((part / 1000) << 20)).collect();
    starts.iter().for_each(|&start| file.write_all_at(b"x", start).unwrap());
    let parts = crate::sparse::written_parts(file).unwrap();
    assert!((26..=25_000).contains(&parts.len()), "{}", parts.len());
    assert!(
        starts.iter().all(|start| parts[parts.partition_point(|part| part.end <= *start)].contains(start))
    );
}

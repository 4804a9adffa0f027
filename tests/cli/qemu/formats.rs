//! What format 1 keeps for `qemu`, in `tests/formats/1/qemu`. See `docs/formats.md` before changing an expectation.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use super::tiny;
use crate::formats::assert_upgraded;
use crate::support::Project;
use crate::support::debs::shell;

const FORK: &str = "d98561de9ea3";
const BLOCK: usize = 4096;

/// The fixture leaves out the kernel, the snapshots' memory, and BusyBox, whose blocks hold their numbers instead.
fn stored() -> Project {
    let (project, donor) = (Project::empty(), tiny::project());
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1/qemu");
    fs::create_dir(&project.home).unwrap();
    shell(&project.folder, &format!("cp -R '{fixture}/project/.' ."));
    shell(&project.home, &format!("tar -xf '{fixture}/store.tar.gz'"));

    let base = project.home.join("qemu/layers/01a2ce72810e44a092");
    let kernel = format!("'{}'/qemu/layers/*/kernel", donor.home.display());
    shell(&base, &format!("cp {kernel}/vmlinuz {kernel}/modules.cpio kernel"));
    let (path, busybox) = (base.join("base.raw"), fs::read("/bin/busybox").unwrap());
    let (blocks, disk) = (fs::read(&path).unwrap(), File::options().write(true).open(&path).unwrap());
    let first = memchr::memmem::find(&blocks, b"busybox block 0\n").unwrap();
    let last = format!("busybox block {}\n", busybox.len() / BLOCK);
    assert!(blocks[first + busybox.len() / BLOCK * BLOCK..].starts_with(last.as_bytes()));
    disk.write_all_at(&busybox, first as u64).unwrap();
    project
}

#[test]
fn a_store_of_format_1_opens_whole() {
    let project = stored();
    // A fork runs for as long as its supervisor holds this.
    let supervisor = File::open(project.home.join(format!("qemu/machines/{FORK}.lock"))).unwrap();
    supervisor.lock().unwrap();
    let fork = project.tmpl("ps --json").ok().json()["forks"][0].clone();
    assert_eq!((fork["id"].as_str(), fork["build"].as_str()), (Some(FORK), Some("116c2e18e729")), "{fork}");
    project.tmpl("gc").ok();
    assert!(tiny::names(&project, "machines").contains(&FORK.to_owned()));
    drop(supervisor);
    assert_eq!(project.tmpl("ps").ok().stdout, "");

    assert_upgraded(&project, "app");
    assert_eq!(project.resolve("app"), "01a2ce72bea5e780ff");
    let receipt = project.tmpl("show app --json").ok().json();
    assert_eq!(receipt["proofs"][0]["checks"][1]["name"], "has a version");
    assert_eq!(project.in_fork("id -un; cat /opt/version"), "box\nsecond\n");

    project.tmpl("rollback app").ok().says("8af443775041");
    project.tmpl("gc --keep 1").ok();
    assert_eq!(project.in_fork("cat /opt/version"), "first\n");
    project.replace("version.sh", "second", "third");
    project.tmpl("build app --dry-run").ok().says("changed: version.sh");
    project.tmpl("gc --max-size 0").ok();
    assert_eq!([tiny::names(&project, "memory"), tiny::names(&project, "caches/fixture")].concat(), [""; 0]);
    assert_eq!(project.resolve("app"), "01a2ce729f56dffba4");
    tiny::assert_tidy(&project);
}

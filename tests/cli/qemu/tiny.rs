//! The smallest guest that boots, and ways to look at the host while it runs.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustix::process::Pid;

use crate::support::debs::shell;
use crate::support::{Project, busybox};

/// Holds `kernel/`, `guest.tar`, and a `home` in which that base has been built once. A story starts
/// with a copy of that home, since a boot under emulation takes seconds.
static SHARED: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("qemu");
    fs::create_dir_all(&folder).unwrap();
    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    if !folder.join("kernel").exists() {
        shell(&folder, concat!("'", env!("CARGO_MANIFEST_DIR"), "/scripts/fetch-kernel' kernel"));
    }
    // Memory snapshots belong to one binary, and unflushed layers to one boot of the host.
    let binary = fs::metadata(env!("CARGO_BIN_EXE_tmpl")).unwrap().modified().unwrap();
    let stamp = format!("{binary:?} {}", fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap());
    if fs::read_to_string(folder.join("stamp")).ok() != Some(stamp.clone()) {
        fs::write(folder.join("guest.tar"), &*busybox::ROOTFS).unwrap();
        shell(
            &folder,
            "rm -rf home; tar --append --file guest.tar --owner 0 --group 0 -C kernel $(ls kernel)",
        );
        let mut project = bare(Project::new(), &folder);
        project.set_env("TMPL_HOME", folder.join("home"));
        project.app("step = [{ run = 'exit 1' }]");
        project.tmpl("build app").exits(1).says("✓ app [0/2] image busybox");
        fs::write(folder.join("stamp"), stamp).unwrap();
    }
    folder
});

fn bare(mut project: Project, shared: &Path) -> Project {
    project.set_env("TMPL_BACKEND", "qemu");
    project.set_env("TMPL_SIZE", "1x1");
    project.write("images/busybox.toml", "rootfs = 'images/busybox.tar'\ndisk = '128MiB'\n");
    fs::copy(shared.join("guest.tar"), project.path("images/busybox.tar")).unwrap();
    project
}

/// Its image `busybox` boots, and is built already.
pub fn project() -> Project {
    let project = bare(Project::new(), &SHARED);
    shell(&SHARED, &format!("cp -a home '{}'", project.home.display()));
    project
}

/// With `app`, built.
pub fn built(toml: &str) -> Project {
    let project = project();
    project.app(toml);
    project.tmpl("build app").ok();
    project
}

/// Replaces the project's `[qemu]` table.
pub fn configure(project: &Project, settings: &str) {
    project.write("tmpl.toml", format!("project = '{}'\n[qemu]\n{settings}\n", project.name()));
}

/// The processes that work in the project's home, with their names.
pub fn processes(project: &Project) -> Vec<(Pid, String)> {
    let found = fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let words = fs::read_to_string(entry.path().join("cmdline")).ok()?;
        let name = words.split('\0').next()?.rsplit('/').next()?.to_owned();
        fs::read_link(entry.path().join("cwd")).ok()?.starts_with(&project.home).then_some((pid, name))
    });
    found.collect()
}

pub fn names(project: &Project, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(project.home.join("qemu").join(folder)).into_iter().flatten();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

pub fn leftovers(project: &Project) -> Vec<String> {
    processes(project).into_iter().map(|(_, name)| name).chain(names(project, "machines")).collect()
}

#[track_caller]
pub fn assert_tidy(project: &Project) {
    assert_eq!(leftovers(project), [""; 0]);
}

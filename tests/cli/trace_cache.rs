//! `status` and `build` reuse the tracer's answers, and must notice all that `fingerprint`, which never does, would.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};

use crate::support::git::git;
use crate::support::{Project, wait_until};

/// Changes a file and leaves its size, inode and time of modification.
fn edit_slyly(project: &Project, file: &str, old: &str, new: &str) {
    let time = fs::metadata(project.path(file)).unwrap().modified().unwrap();
    project.replace(file, old, new);
    File::open(project.path(file)).unwrap().set_modified(time).unwrap();
}

fn page(project: &Project) -> std::path::PathBuf {
    fs::read_dir(project.home.join("traces")).unwrap().next().unwrap().unwrap().path()
}

#[test]
fn every_kind_of_change_is_noticed() {
    let project = Project::with_app("step = [{ script = 'main.sh', cwd = '.' }]");
    project.write(
        "main.sh",
        ". ./lib.sh; cat conf/* link; [ -f flag ] && cat c; [ -x a ] && cat d; cc -Ifirst -Ilast x.c; ./big",
    );
    project.write("lib.sh", "cat a");
    project.write("x.c", "#include <x.h>");
    project.write("big", format!("#!/bin/sh\ncat e\nexit\n\0{}", "x".repeat(5 << 20)));
    project.write(".gitignore", "*.log");
    for file in ["a", "b", "c", "d", "e", "f", "conf/one", "conf/old.log", "last/x.h", "first/other.h"] {
        project.write(file, file);
    }
    symlink("conf/one", project.path("link")).unwrap();
    project.commit();
    fs::create_dir(&project.home).unwrap();

    let changes: [&dyn Fn(); 11] = [
        &|| (),
        &|| project.write("conf/two", ""),
        &|| project.write("flag", ""),
        &|| project.chmod("a", 0o755),
        &|| project.write("first/x.h", ""),
        &|| edit_slyly(&project, "lib.sh", "cat a", "cat b"),
        &|| edit_slyly(&project, "big", "cat e", "cat f"),
        &|| drop(git(&project.folder, "add --force conf/old.log")),
        &|| edit_slyly(&project, ".gitignore", "*.log", "**/t*"),
        &|| fs::remove_file(project.path("link")).and_then(|()| symlink("e", project.path("link"))).unwrap(),
        &|| project.replace("templates/app.toml", "cwd", "exclude = ['conf/one'], cwd"),
    ];
    let mut seen = Vec::new();
    for change in changes {
        change();
        let fresh = project.tmpl("fingerprint app").ok().stdout.trim().to_owned();
        assert!(!seen.contains(&fresh), "change {} changes nothing", seen.len());
        for _ in 0..2 {
            assert_eq!(project.status("app")["fingerprint"], *fresh, "change {}", seen.len());
        }
        seen.push(fresh);
    }
}

#[test]
fn a_large_file_is_hashed_again_though_its_size_and_time_are_the_same() {
    let project = Project::with_app("step = [{ copy = { from = 'big', to = '/opt/big' } }]");
    project.write("big", "a".repeat(2 << 20));
    fs::create_dir(&project.home).unwrap();
    let inode = fs::metadata(project.path("big")).unwrap().ino().to_string();
    wait_until("its digest is kept", || {
        project.status("app");
        fs::read_to_string(page(&project)).unwrap().contains(&format!(",{inode}]"))
    });
    let before = project.status("app");
    edit_slyly(&project, "big", "a", "b");
    assert_ne!(project.status("app")["fingerprint"], before["fingerprint"]);
}

#[test]
fn warnings_keep_their_places_and_a_damaged_page_is_passed_over() {
    let step = "step = [{ run = 'cat \"$TMPL_SRC/conf/$(hostname)\"' }]";
    let project = Project::with_app(step);
    project.write("templates/twin.toml", format!("from = 'busybox'\n\n{step}"));
    project.write("conf/one", "");
    fs::create_dir(&project.home).unwrap();
    let first = project.tmpl("status --json").ok().says("templates/app.toml:2").says("templates/twin.toml:3");
    assert_eq!(project.tmpl("status --json").to_string(), first.to_string());

    let text = fs::read_to_string(page(&project)).unwrap();
    assert!(text.contains(r#"["conf/one","data"]"#));
    fs::write(page(&project), text.replace(r#"["conf/one","data"]"#, "")).unwrap();
    assert_eq!(project.tmpl("status --json").to_string(), first.to_string());
}

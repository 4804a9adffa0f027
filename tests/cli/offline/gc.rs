//! `gc` spares what a current lock names.

use std::fs::{self, File, FileTimes};
use std::time::UNIX_EPOCH;

use super::{assert_has_fetched, cached, fetching, forget_builds, on_an_image, with_packages};
use crate::gateway::LOCK;
use crate::support::Project;
use crate::support::registry::Registry;

/// Adds a download that nothing names, and makes all of them old.
fn age_downloads(project: &Project) {
    fs::write(cached(project, "stray"), "stray").unwrap();
    for entry in fs::read_dir(project.home.join("downloads")).unwrap() {
        let long_ago = FileTimes::new().set_accessed(UNIX_EPOCH).set_modified(UNIX_EPOCH);
        File::open(entry.unwrap().path()).unwrap().set_times(long_ago).unwrap();
    }
}

#[test]
fn it_spares_the_bodies_of_every_project_in_the_home() {
    let ((_site, project), mut other) = (fetching(), Project::with_app(""));
    other.set_env("TMPL_HOME", &project.home);
    project.tmpl("build").ok();
    age_downloads(&project);
    other.tmpl("gc").ok().says("removed 1 download");
    age_downloads(&project);
    project.tmpl("gc --max-size 0").ok().says("removed 1 download").says("are downloads that a lock names");
    project.tmpl("build --force --offline").ok();
    assert_has_fetched(&project);

    age_downloads(&project);
    project.write(LOCK, "<<<<<<< HEAD\n");
    other.tmpl("gc").ok().says("keeping all downloads").says(LOCK).never_says("removed 1 download");
    fs::remove_file(project.path(LOCK)).unwrap();
    other.tmpl("gc").ok().says("removed 3 downloads");
    assert!(cached(&project, "the data").exists());
}

#[test]
fn it_spares_what_an_images_lock_leads_to() {
    let (archive, registry) = (with_packages(), Registry::start());
    let projects = [
        (archive.project("step = [{ packages = ['tool'] }]"), "images/acme.lock", 9),
        (on_an_image(&registry), "images/busybox.lock", 5),
    ];
    for (project, lock, files) in projects {
        let count = || fs::read_dir(project.home.join("downloads")).unwrap().count();
        project.tmpl("build").ok();
        // The second time, apt's indexes are there only packed.
        for _ in 0..2 {
            age_downloads(&project);
            project.tmpl("gc --max-size 0").ok();
            assert_eq!(count(), files);
        }
        forget_builds(&project);
        project.tmpl("build --offline").ok();

        fs::remove_file(project.path(lock)).unwrap();
        age_downloads(&project);
        project.tmpl("gc").ok();
        assert_eq!(count(), 0);
    }
}

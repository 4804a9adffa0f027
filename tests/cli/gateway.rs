//! Pinned steps: what they fetch is recorded, replayed and held to the lock.

mod credentials;
pub mod git;
mod guards;
mod indexes;
mod protocol;
mod recording;
mod tools;
mod trust;

use std::fs;

use crate::support::site::Site;
use crate::support::{Project, busybox};

pub const LOCK: &str = "templates/app.lock";

/// Its base has curl, and its one step is called `fetch`.
pub fn project(site: &Site, script: &str) -> Project {
    let project = Project::new();
    project.write("images/busybox.tar", &*busybox::WITH_CURL);
    site.serve(&project);
    set_step(&project, script, "");
    project
}

/// `$F` is the site's address, and `get` is curl.
pub fn set_step(project: &Project, script: &str, keys: &str) {
    let start = "F=https://files.example.org; get() { curl -fsSL \"$@\"; }";
    project.app(&format!("[[step]]\nname = 'fetch'\n{keys}\nrun = '''\n{start}\n{script}\n'''\n"));
}

/// Leaves only the checkout, as a teammate has it.
pub fn forget_all(project: &Project) {
    fs::remove_dir_all(&project.home).unwrap();
}

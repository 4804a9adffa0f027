//! Whatever leaves the store is checked on the way, and the next build repairs the damage.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::build;
use crate::support::Project;
use crate::support::registry::Registry;

const DAMAGED: &str = "have changed since it was made";

/// The newest layer's file of this name.
fn stored(layers: &Path, file: &str) -> PathBuf {
    let files = fs::read_dir(layers).unwrap().map(|layer| layer.unwrap().path().join(file));
    files.filter(|path| path.exists()).max().unwrap()
}

/// Changes a byte, and neither the size nor the time.
fn rot(file: &Path) {
    let (time, mut bytes) = (fs::metadata(file).unwrap().modified().unwrap(), fs::read(file).unwrap());
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(file, bytes).unwrap();
    File::open(file).unwrap().set_modified(time).unwrap();
}

#[test]
fn a_damaged_layer_does_not_leave_local() {
    let (project, registry) = (Project::new(), Registry::start());
    let layer = |file: &str| stored(&project.home.join("local/layers"), &format!("fs/{file}"));
    let push = format!("push app --registry {}/team", registry.host);
    let damages: [(&str, &dyn Fn()); 3] = [
        ("export app -o out", &|| fs::write(layer("opt/value"), "").unwrap()),
        ("export app -o out --format rootfs", &|| fs::remove_file(layer("opt/value")).unwrap()),
        (&push, &|| ["opt/value", "etc/group"].into_iter().for_each(|file| rot(&layer(file)))),
    ];
    build(&project, "good");
    for (call, damage) in damages {
        damage();
        project.tmpl(call).exits(1).says(DAMAGED).says("tmpl build");
        assert!(!project.path("out").exists());
        project.tmpl("build").ok().says("app: built");
        assert_eq!(project.in_fork("cat /opt/value; tail -n1 /etc/group"), "good\nstaff:x:50:box\n");
    }
    assert_eq!(registry.requests().iter().find(|request| !request.starts_with("GET")), None);
    project.tmpl(&push).ok();
}

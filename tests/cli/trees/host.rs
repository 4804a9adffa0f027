//! What the host adds to a tree, and what a tree or a kill leaves on the host.

use std::fs;

use rustix::process::Signal;

use super::with_odd;
use crate::support::debs::shell;
use crate::support::{Output, Project, leftovers, signal, wait_for_line};

#[test]
fn a_default_acl_a_setgid_folder_and_a_umask_of_the_host_stay_outside() {
    for project in [Project::new(), Project::new().for_ordinary_user()] {
        let project = with_odd(project);
        project.app(
            "step = [{ cache = ['/cache'], run = '''
                umask 077; touch /key /opt/key /tmp/key /cache/key; mkdir /new
                stat -c '%a %u:%g' /key /opt/key /tmp/key /cache/key /new / /tmp /etc/hosts >/opt/seen
            ''' }]",
        );
        shell(&project.folder, "chgrp 50 ..; chmod g+s ..; setfacl -d -m u:1234:rwx,g::rwx,o::rx ..");
        let mut build = project.program("sh");
        Output::from(build.args(["-c", "umask 027; exec tmpl build"]).output().unwrap()).ok();
        let seen = project.in_fork("cat /opt/seen; umask 077; touch /tmp/new; stat -c %a /tmp/new");
        assert_eq!(seen, "600 0:0\n".repeat(4) + "700 0:0\n755 0:0\n1777 0:0\n644 0:0\n600\n");
        project.tmpl("export app --format rootfs -o root.tar").ok();
        assert!(
            memchr::memmem::find(&fs::read(project.path("root.tar")).unwrap(), b"xattr.system").is_none()
        );
    }
}

#[test]
fn a_folder_that_is_too_deep_is_named_and_removed() {
    for project in [Project::new(), Project::new().for_ordinary_user()] {
        let project = with_odd(project);
        let tmpl = |words: &str| {
            let line = format!("ulimit -n 256; TOKEN=hunter2-hunter2 exec tmpl {words}");
            Output::from(project.program("sh").args(["-c", &line]).output().unwrap())
        };
        for (folder, more) in [("/opt", ""), ("/opt", ", secrets = ['TOKEN']"), ("/run", "")] {
            project.app(&format!("step = [{{ run = 'odd nest {folder} 300'{more} }}]"));
            let failed = tmpl("build")
                .exits(1)
                .says("app.toml:2")
                .says(&format!("folder {folder}/deep-and-deeper/deep"));
            failed.says("nested too deeply").never_says("clean-up");
            assert_eq!(leftovers::machines(&project).len(), 0);
        }
        project.app("step = [{ run = 'odd nest /cache 300; odd nest /tmp 300', cache = ['/cache'] }]");
        tmpl("build").ok();
        tmpl("gc --max-size 1KiB").ok();
        assert_eq!(shell(&project.home, "find . -maxdepth 6 -name 'deep*'"), "");
    }
}

#[test]
fn a_killed_export_leaves_nothing() {
    let project = Project::with_app("step = [{ run = 'head -c 20000000 /dev/urandom >/opt/noise' }]");
    project.tmpl("build").ok();
    project.write("out/old.tar.xz", "old");
    for name in ["old", "new"] {
        let mut export = project.spawn(&format!("export app --format rootfs -o out/{name}.tar.xz"));
        wait_for_line(export.stderr.as_mut().unwrap(), "export build");
        signal(&export, Signal::KILL);
        assert_eq!(export.wait().unwrap().code(), None);
    }
    assert_eq!(shell(&project.path("out"), "ls -A; cat *"), "old.tar.xz\nold");
}

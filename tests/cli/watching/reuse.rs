//! A step runs again only for what it read.

use crate::support::Project;

/// The tracer must take both files, and the guest picks one.
fn guessing() -> Project {
    let project = Project::with_app(
        "[[step]]\nname = 'pick'\nrun = 'if [ -f /etc/passwd ]; then cp $TMPL_SRC/yes /out; else cp $TMPL_SRC/no /out; fi'\n\
         [[step]]\nname = 'next'\nrun = 'cat /proc/sys/kernel/random/uuid >/id'\n\
         [[check]]\nrun = 'test -s /out'",
    );
    project.write("templates/child.toml", "from = 'app'\n[[step]]\nname = 'last'\nrun = 'true'");
    ["yes", "no"].iter().for_each(|name| project.write(name, name));
    project.tmpl("build").ok();
    project
}

#[test]
fn an_edit_to_a_guessed_file_makes_a_new_build_with_no_step_run() {
    let project = guessing();
    let id = project.in_fork("cat /id");
    project.write("no", "edited");
    assert_eq!(project.status("child")["state"], "stale");
    project.tmpl("build --dry-run").ok().never_says("pick").never_says("next").never_says("last");
    assert_eq!(project.tmpl("build").ok().says("verified").steps_run(), [""; 0]);
    assert_eq!(project.status("child")["state"], "current");
    assert_eq!(project.in_fork("cat /id"), id);

    // Of the same length, so only its bytes tell.
    project.write("yes", "YES");
    project.tmpl("build --dry-run").ok().says("pick").says("last");
    assert_eq!(project.tmpl("build").ok().steps_run(), ["pick", "next", "last"]);
    project.chmod("yes", 0o755);
    assert_eq!(project.tmpl("build app").ok().steps_run(), ["pick", "next"]);
}

#[test]
fn a_layer_whose_read_set_is_lost_fits_nothing() {
    let project = guessing();
    for layer in std::fs::read_dir(project.home.join("local/layers")).unwrap() {
        let file = layer.unwrap().path().join("reads.json");
        if file.exists() {
            std::fs::write(file, "").unwrap();
        }
    }
    project.write("no", "edited");
    assert_eq!(project.tmpl("build app").ok().steps_run(), ["pick", "next"]);
}

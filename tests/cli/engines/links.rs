//! No build has a link to the inputs of its steps.

use crate::privacy::on_each;
use crate::support::Project;

on_each!(a_link_to_the_inputs_is_refused: local ordinary_user docker qemu boat);
fn a_link_to_the_inputs_is_refused(project: &mut Project) {
    project.write("tool", "");
    // No tracer can tell, and only its owner can look into the folder.
    let make = "mkdir -m 700 /opt/in; chown 1000 /opt/in; echo ../..$TMPL_SRC/tool | xargs -I @ ln -s @ /opt/in/tool";
    project.app(&format!("mount = '/work'\nstep = [{{ run = '{make}' }}]"));
    let refused = project.tmpl("build app").exits(1);
    refused.says("the link /opt/in/tool would dangle: it points to ../../work/tool").says("link to the copy");
    project.tmpl("resolve app").exits(2);
}

#[test]
fn only_a_link_that_would_dangle_is_refused() {
    let project = Project::with_app("step = [{ run = 'ln -s $TMPL_SRC/absent /opt/tool' }]");
    project.tmpl("build --keep-failed").exits(1).says("app.toml:2").says("it points to /tmpl/src/absent");

    project.write("app/tool", "kept\n");
    for (link, target) in [("app/current", "tool"), ("app/masked.service", "/dev/null")] {
        std::os::unix::fs::symlink(target, project.path(link)).unwrap();
    }
    project.app(
        "mount = '/work'
        step = [
            { run = 'ln -s $TMPL_SRC /opt/a; rm /opt/a; ln -s $TMPL_SRC /tmp/b; ln -s /workshop /opt/c; ln -s tmpl /opt/d' },
            { copy = { from = 'app', to = '/work' } },
        ]",
    );
    project.tmpl("build").ok().never_says("leaves the project");
    assert_eq!(project.in_fork("cat /work/current; readlink /work/masked.service"), "kept\n/dev/null\n");
}

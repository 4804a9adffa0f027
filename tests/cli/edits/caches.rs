//! What a `cache` holds never passes for newer than an input that it was not made from.

use crate::support::Project;
use crate::support::docker::Daemon;

/// Compares whole seconds, as older makes do.
fn make(source: &str, then: &str) -> String {
    format!(
        "[[step]]\ncache = ['/cache']\nrun = '''
        made=$(stat -c %Y /cache/out || echo 0)
        [ $made -ge $(stat -c %Y {source}) ] || {{ cp {source} /cache/out; echo >>/cache/runs; }}
        cp /cache/out /cache/runs /opt; {then}'''\n"
    )
}

#[track_caller]
fn assert_follows(project: &Project, versions: &[&str]) {
    for version in versions {
        project.write("source", version);
        project.tmpl("build app").ok();
        assert_eq!(project.in_fork("cat /opt/out"), *version);
    }
}

#[test]
fn edits_within_one_second_each_reach_the_build() {
    assert_follows(&Project::with_app(&make("$TMPL_SRC/source", "")), &["1", "2", "3", "4"]);
}

#[test]
fn a_cache_that_was_written_by_a_clock_ahead_hides_no_edit() {
    let steps = make("$TMPL_SRC/source", "touch -t 209901010000 /cache/out");
    assert_follows(&Project::with_app(&steps), &["1", "2"]);
    let mut project = Project::with_app(&steps);
    let _docker = Daemon::of_machine().host(&mut project);
    assert_follows(&project, &["1", "2"]);
}

#[test]
fn a_source_in_an_earlier_layer_is_remade_when_it_changes_and_only_then() {
    let copy = "[[step]]\ncopy = { from = 'source', to = '/opt/source' }\n";
    for (parent, own) in [("", copy), (copy, "")] {
        let project = Project::new();
        project.write("templates/parent.toml", format!("from = 'busybox'\n{parent}"));
        let app = |then| {
            project
                .write("templates/app.toml", format!("from = 'parent'\n{own}{}", make("/opt/source", then)))
        };
        app("");
        assert_follows(&project, &["1", "2"]);
        app(": another step");
        assert_follows(&project, &["2"]);
        assert_eq!(project.in_fork("wc -l </opt/runs"), "2\n");
        // The first copy's layer is used again, with its old time.
        assert_follows(&project, &["1"]);
    }
}

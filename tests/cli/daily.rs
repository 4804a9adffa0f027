//! Mistakes of every day, and what tmpl says to them.

use serde_json::{Value, json};

use crate::support::git::git;
use crate::support::{Output, Project};

/// `app` and `other`, both built.
fn with_two_templates() -> Project {
    let project = Project::with_app("step = [{ script = 'setup.sh' }]");
    project.write("setup.sh", "true\n");
    project.write("templates/other.toml", "from = 'busybox'");
    project.tmpl("build").ok();
    project
}

#[test]
fn a_typo_stops_only_what_needs_that_file() {
    let project = with_two_templates();
    let build = project.status("app")["build"].as_str().unwrap().to_owned();
    let forks =
        ["app", "other"].map(|name| project.tmpl(&format!("fork {name}")).ok().stdout.trim().to_owned());
    let good = project.read("templates/app.toml");
    project.app("szie = '1x1'");
    project.write("templates/child.toml", "from = 'app'");
    project.write("templates/Not A Name.toml", "from = 'busybox'");
    project.write("images/unused.toml", "rootfs = ");

    for fork in &forks {
        project.tmpl("ps").ok().says(fork);
        for call in ["exec ID -- true", "cp setup.sh ID:/tmp/", "rm ID"] {
            project.tmpl(&call.replace("ID", fork)).ok();
        }
    }
    for call in ["resolve", "show", "log"] {
        project.tmpl(&format!("{call} other")).ok();
        project.tmpl(&format!("{call} app")).ok();
    }
    for call in ["build", "status --check", "why", "check", "inputs", "fingerprint", "lock", "run"] {
        project.tmpl(&format!("{call} other")).ok();
        for name in ["app", "child"] {
            project.tmpl(&format!("{call} {name}")).exits(2).says("templates/app.toml:2: unknown key `szie`");
        }
    }
    for call in ["build", "check", "lock", "inputs --check", "status"] {
        project.tmpl(call).exits(2).says(".toml:1: ");
    }
    project.tmpl(&format!("export app@{build} --format sbom -o -")).ok();

    project.tmpl("gc --max-size 0").ok();
    project.write("templates/app.toml", good);
    project.tmpl("build app").ok().says(&format!("current ({build})"));
}

#[test]
fn a_template_that_cannot_be_planned_has_a_row_and_turns_status_red() {
    let project = with_two_templates();
    project.write("templates/child.toml", "from = 'app'");
    project.commit();
    let build = project.status("app")["build"].clone();
    std::fs::remove_file(project.path("setup.sh")).unwrap();

    let status = project.tmpl("status --json").exits(2);
    assert_eq!(status.stderr.matches("error:").count(), 1, "{status}");
    let rows = status.json()["templates"].as_array().unwrap().clone();
    let states: Vec<_> = rows.iter().map(|row| json!([row["name"], row["state"]])).collect();
    assert_eq!(Value::from(states), json!([["app", "broken"], ["child", "broken"], ["other", "current"]]));
    assert_eq!(rows[0]["build"], build);
    assert_eq!(status.json()["error"]["place"]["file"], "templates/app.toml");
    for flags in ["", "--check", "--format markdown", "--since HEAD"] {
        let shown = project.tmpl(&format!("status {flags}")).exits(2).stdout;
        assert!(shown.contains("broken") && shown.contains("`setup.sh` does not exist"), "{shown}");
    }
    project.tmpl("status --format github").exits(2);

    // Neither side of a comparison takes a broken template for an absent one.
    project.app("szie = 1");
    project.tmpl("status --since HEAD").exits(2).says("app: broken").never_says("removed");
    project.commit();
    project.app("");
    project.tmpl("status --since HEAD").ok().says("cannot be compared").never_says("other");
}

#[test]
fn a_bad_flag_is_reported_as_json() {
    let project = Project::with_app("");
    for (call, words) in [
        ("--json status --chek", "'--chek'"),
        ("status --chek --json", "'--check'"),
        ("build --json --size huge", "such as 4x8"),
        ("--json biuld", "'build'"),
        ("export app --json", "--output"),
        ("--json", "subcommand"),
    ] {
        let error = project.tmpl(call).exits(2).json()["error"].clone();
        assert!(error["kind"] == "usage" && error.to_string().contains(words), "{call}: {error}");
    }
    assert_eq!(project.tmpl("run --bad -- echo --json").exits(2).stdout, "");
    project.tmpl("--json --help").ok().says("Usage:");
}

#[test]
fn conflict_markers_are_called_a_merge_conflict() {
    let project = Project::with_app("");
    project.write("images/debian.toml", "oci = 'debian:13'\n");
    project.write("templates/web.toml", "from = 'debian'\n");
    let files = [
        ("tmpl.toml", "status"),
        ("templates/app.toml", "build app"),
        ("images/busybox.toml", "build app"),
        ("images/debian.lock", "status web"),
        ("fingerprints/app.txt", "inputs app --check"),
    ];
    project.commit();
    let commit_all = |side: &str| {
        for (file, _) in files {
            let old = std::fs::read_to_string(project.path(file)).unwrap_or_default();
            project.write(file, format!("# {side}\n{old}"));
        }
        project.commit();
    };
    git(&project.folder, "checkout --quiet -b theirs");
    commit_all("theirs");
    git(&project.folder, "checkout --quiet main");
    commit_all("ours");
    let merge = "-c user.name=a -c user.email=a@example.invalid merge theirs".split(' ');
    assert_eq!(project.program("git").args(merge).output().unwrap().status.code(), Some(1));

    for (file, call) in files {
        project.tmpl(call).exits(2).says(&format!("{file}:1: this file has an unresolved merge conflict"));
        if file.ends_with(".toml") {
            git(&project.folder, &format!("checkout --quiet --ours {file}"));
        }
    }
    project.tmpl("inputs app --write").ok().never_says("<<<");
    project.tmpl("inputs app --check").ok();
    project.app("step = [{ run = '''\ncat <<EOF\n<<<<<<< ours\n>>>>>>> theirs\nEOF''' }]");
    project.tmpl("status app").ok();
}

#[test]
fn what_steps_may_have_fetched_takes_one_line() {
    let steps = ["one", "two", "three"].map(|word| format!("[[step]]\nrun = ': {word}'\nnetwork = true\n"));
    let project = Project::with_app(&steps.concat());
    project.tmpl("build").ok().never_says("unpinned");
    let shown = project.tmpl("show app").ok().says("3 steps with the open network");
    assert_eq!(shown.stdout.matches("unpinned").count(), 1, "{shown}");
    assert_eq!(project.tmpl("show app --json").ok().json()["unpinned"].as_array().unwrap().len(), 3);
}

#[test]
fn the_manuals_rootfs_example_runs() {
    let (_, section) = include_str!("../../docs/pins.md").split_once("## A root file system").unwrap();
    let script = section.split("```").nth(1).unwrap().strip_prefix("sh").unwrap();
    let project = Project::empty();
    project.write("tmpl.toml", "");
    assert_eq!(
        Output::from(project.program("sh").args(["-ec", script]).output().unwrap()).ok().stdout,
        "hello\n"
    );
}

//! The account is the record: what a build costs, who adopts it, and what is removed.

use serde_json::json;

use super::version;
use crate::support::boat::Boat;
use crate::support::{Output, wait_until};

#[test]
fn a_first_build_costs_two_starts_a_changed_check_one_and_the_rest_none() {
    for (plan, reference) in [("trial", "bx_"), ("box_20", "tmpl-tmpl-test-")] {
        let boat = Boat::start(json!({ "plan": plan }));
        let project =
            boat.project(&format!("{}check = [{{ name = 'it', run = 'test -e /opt/version' }}]", version(1)));
        boat.costs(2, &project, "build").ok().says("verified, published");
        boat.costs(0, &project, "build").ok().says("nothing to do");
        assert!(project.resolve("app").starts_with(reference));
        let receipt = project.tmpl("show app --json").ok().json();
        assert_eq!(receipt["facts"]["boat-base"], "0b0a7000-0000-4000-8000-00000000ba5e");

        let other = project.other_runner();
        boat.costs(0, &other, "status --check").ok().says("current");
        assert_eq!(boat.costs(0, &other, "resolve app").ok().stdout.trim(), project.resolve("app"));
        boat.costs(0, &other, "build").ok().says("nothing to do");
        other.replace("templates/app.toml", "test -e", "test -s");
        boat.costs(0, &other, "why app").ok().says("check `it`");
        boat.costs(1, &other, "build").ok().says("app: verified");
        boat.costs(0, &other.other_runner(), "status --check").ok();
        project.tmpl("status --check").ok();

        other.app(&version(2));
        boat.costs(0, &other.other_runner(), "why app").ok().says("echo 2");
        assert_eq!(boat.calls("/resume$").len(), 0);
        boat.assert_only_builds(1);
    }
}

#[test]
fn a_build_of_another_runner_is_adopted_and_later_removed_but_nothing_else_is() {
    let boat = Boat::start(json!({ "page_size": 2 }));
    let project = boat.project(&version(1));
    project.replace("tmpl.toml", "backend", "keep = 1\nbackend");
    let labels =
        |project| json!({ "tmpl.project": project, "tmpl.template": "app", "tmpl.purpose": "build" });
    let strangers = [
        json!({ "labels": {} }),
        json!({ "labels": labels("another".to_owned()) }),
        json!({ "labels": labels(project.name()), "access": "use" }),
        json!({ "labels": labels(project.name()), "access": "view" }),
    ];
    let strangers = strangers.map(|fields| boat.order("plant", fields).as_str().unwrap().to_owned());

    project.tmpl("build --no-publish").ok();
    let other = project.other_runner();
    boat.costs(0, &other, "build --dry-run").ok().says("0 starts needed");
    boat.costs(0, &other, "build").ok().says("app: adopted");
    let adopted = project.resolve("app");

    other.app(&version(2));
    boat.turn(json!({ "list_ignores_filters": true }));
    boat.costs(2, &other, "build").ok();
    other.tmpl("gc").ok();
    let (ids, current) = (boat.ids(), project.resolve("app"));
    assert_ne!(current, adopted);
    assert_eq!((&ids[..4], ids.len()), (&strangers[..], 5));
    assert_eq!(boat.report("saved"), json!({ current: ids[4] }));
}

#[test]
fn two_runners_that_build_at_once_end_with_one_template() {
    let boat = Boat::start(json!({ "stop": "slow" }));
    let project = boat.project(&version(1));
    project.tmpl("lock").ok();
    let runners = [project.other_runner(), project.other_runner()];
    let builds = runners.each_ref().map(|runner| runner.spawn("build --json"));
    wait_until("both have built", || boat.calls("/stop$").len() == 2);
    boat.turn(json!({ "stop": "quick" }));
    let builds = builds.map(|build| Output::from(build.wait_with_output().unwrap()).ok().json());
    for build in builds {
        assert_eq!(build["templates"][0]["build"], project.status("app")["build"]);
    }
    boat.assert_only_builds(1);
}

#[test]
fn the_runner_that_is_proved_second_gives_way_even_if_it_began_first() {
    let boat = Boat::start(json!({}));
    let project = boat.project(&version(1));
    let slow = boat.hold(&project, "build", json!({ "on": "/stop " }));
    let quick = project.other_runner();
    quick.tmpl("build").ok().says("app: built");
    let published = quick.resolve("app");
    boat.release();
    Output::from(slow.wait_with_output().unwrap()).ok().says("another runner built the same").says("adopted");
    assert_eq!(project.resolve("app"), published);
    boat.assert_only_builds(1);
}

#[test]
fn a_list_that_lags_neither_hides_a_new_build_nor_brings_back_an_old_one() {
    let boat = Boat::start(json!({}));
    let project = boat.project(&version(1));
    project.replace("tmpl.toml", "backend", "keep = 1\nbackend");
    project.tmpl("build").ok();
    let first = project.resolve("app");
    boat.turn(json!({ "list_lags": true }));
    project.app(&version(2));
    boat.costs(2, &project, "build").ok();
    boat.costs(0, &project, "build").ok().says("nothing to do");
    assert_ne!(project.resolve("app"), first);
    project.other_runner().tmpl("resolve app").exits(2).says("no published build");
    boat.assert_only_builds(1);
}

#[test]
fn a_rollback_and_a_promotion_use_no_start_and_every_runner_sees_them() {
    let boat = Boat::start(json!({ "plan": "trial" }));
    let project = boat.project("");
    let [first, second] = [1, 2].map(|number| {
        project.app(&version(number));
        project.tmpl("build").ok();
        (project.status("app")["build"].as_str().unwrap().to_owned(), project.resolve("app"))
    });
    boat.costs(0, &project.other_runner(), "rollback app").ok().says(&format!("published {}", first.0));
    boat.costs(0, &project, "build").ok().says("held by a rollback");
    assert_eq!(project.resolve("app"), first.1);

    // It is the build in use that must not expire.
    boat.age(8 * crate::support::boat::DAY);
    boat.costs(1, &project, "build").ok();
    assert_eq!(boat.calls("/resume$")[0]["call"], format!("POST /sandboxes/{}/resume", first.1));

    boat.costs(0, &project.other_runner(), &format!("promote app@{}", second.0)).ok();
    assert_eq!(
        (project.status("app")["state"].as_str(), project.resolve("app")),
        (Some("current"), second.1.clone())
    );
    boat.costs(0, &project, "gc --keep 1 --dry-run")
        .ok()
        .says(&format!("would remove build app@{}", first.0));
    boat.assert_only_builds(2);
    boat.costs(0, &project, "gc --keep 1").ok();
    assert_eq!(boat.ids(), [second.1]);
}

#[test]
fn a_build_that_somebody_renamed_or_a_newer_tmpl_made_is_left_alone() {
    let boat = Boat::start(json!({}));
    let project = boat.project("");
    project.tmpl("build").ok();
    let id = boat.ids().remove(0);
    boat.order("rename", json!({ &id: "my favourite" }));
    project.tmpl("gc").ok().says("somebody has renamed");
    boat.order("rename", json!({ &id: format!("app tmpl2:{} built", &id[3..]) }));
    project.tmpl("build").exits(2).says("upgrade tmpl");
    assert_eq!(boat.ids(), [id]);
}

#[test]
fn a_check_notices_that_boats_base_has_changed() {
    let boat = Boat::start(json!({}));
    let project = boat.project("");
    project.tmpl("build").ok().never_says("base has changed");
    boat.turn(json!({ "base_version": "newer" }));
    let checked = boat.costs(1, &project.other_runner(), "check").ok().says("tmpl build app --force");
    checked.says("boat's base has changed from 0b0a7000-0000-4000-8000-00000000ba5e to newer");
}

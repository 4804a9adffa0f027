//! What format 1 keeps on a boat account and in the home, in `tests/formats/1/boat`. See `docs/formats.md`
//! before changing an expectation.

use std::fs;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::formats::assert_upgraded;
use crate::support::Project;
use crate::support::boat::Boat;
use crate::support::debs::shell;

/// A stopped sandbox, the saved snapshot that has the name, and a fork of that.
const FIRST: &str = "bx_38jrvrk6";
const SECOND: &str = "tmpl-fixture-app-rx2npdur";
const FORK: &str = "bx_kg4erp3c";

fn stored(boat: &Boat) -> Project {
    let mut project = Project::empty();
    project.set_env("no_proxy", "127.0.0.1");
    boat.serve(&mut project);
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1/boat");
    fs::create_dir(&project.home).unwrap();
    shell(&project.folder, &format!("cp -R '{fixture}/project/.' ."));
    shell(&project.home, &format!("tar -xf '{fixture}/store.tar.gz'"));
    boat.order(
        "load",
        serde_json::from_slice(&fs::read(project.home.join("account.json")).unwrap()).unwrap(),
    );

    // The home files its copies by the address, the key and the organization.
    let mut account = Sha256::new();
    for field in [project.env["BOAT_API_BASE"].to_str().unwrap(), &boat.key, ""] {
        account.update([&(field.len() as u64).to_le_bytes(), field.as_bytes()].concat());
    }
    shell(&project.home, &format!("cd boat/builds; mv ACCOUNT {}", hex::encode(&account.finalize()[..6])));
    project
}

#[test]
fn an_account_of_format_1_opens_whole() {
    let boat = Boat::start(json!({}));
    let project = stored(&boat);
    let other = project.other_runner();
    for runner in [&project, &other] {
        assert_upgraded(runner, "app");
        assert_eq!(runner.resolve("app"), SECOND);
        assert_eq!(runner.tmpl("show app --json").ok().json()["build"], "1ceae1e44586");
    }
    // Only the home's copy has this.
    let receipt = project.tmpl("show app --json").ok().json();
    assert_eq!(receipt["proofs"][0]["checks"][1]["name"], "has a version");
    // Its `start` counts the routes, and had none.
    assert_eq!(
        project.in_fork("id -un; cat /opt/version; grep -c '^[23]$' /run/routes || :"),
        "box\nsecond\n0\n"
    );

    let fork = other.tmpl("ps --json").ok().json()["forks"][0].clone();
    assert_eq!((fork["id"].as_str(), fork["build"].as_str()), (Some(FORK), Some("1ceae1e44586")), "{fork}");
    assert_eq!(other.tmpl(&format!("exec {FORK} -- sh -c 'id -un; cat ~/note'")).ok().stdout, "box\nkept\n");
    other.tmpl("gc").ok();
    assert_eq!(boat.ids().len(), 3);
    other.tmpl(&format!("rm {FORK}")).ok();

    boat.costs(0, &other, "rollback app").ok();
    for runner in [&project, &other] {
        boat.costs(0, runner, "build app --locked").ok().says("held by a rollback");
    }
    assert_eq!(project.resolve("app"), FIRST);
    assert_eq!(project.in_fork("cat /opt/version"), "first\n");
    project.replace("version.sh", "second", "third");
    boat.costs(2, &project, "build app --locked").ok().never_says("warning");
    project.tmpl("gc --keep 1").ok();
    assert_eq!(project.in_fork("cat /opt/version"), "third\n");
    boat.assert_only_builds(1);
}

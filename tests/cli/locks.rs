//! `tmpl lock`: which archives are believed, and how a pin moves.

use std::fs;

use serde_json::json;

use crate::support::Project;
use crate::support::apt::{Archive, SUITES, sha256};
use crate::support::http::{Reply, Server};

const LOCK: &str = "images/acme.lock";

fn published() -> Archive {
    let archive = Archive::new();
    archive.publish(-10);
    archive
}

#[track_caller]
fn assert_refused(project: &Project, expected: &str) {
    project.tmpl("lock").exits(1).says("images/acme.toml:1").says(expected).says("hint:");
    assert!(!project.path(LOCK).exists());
}

#[test]
fn an_expired_index_is_never_locked_but_a_lock_may_grow_old() {
    let stale = Archive::new();
    let expired = stale.publish(-200);
    let mut project = stale.project("step = [{ packages = ['greeting'] }]");
    assert_refused(&project, "its index expired on");
    project.tmpl("build app").exits(1).says("a mirror that is up to date");

    let served = expired.clone();
    let behind = Server::start(move |request| {
        let suite = if request.target.contains("-security") { "one-security" } else { "one" };
        let path = request.target.splitn(3, '/').nth(2).unwrap_or_default();
        fs::read(served.join(suite).join(path)).map_or(Reply::status(404), Reply::ok)
    });
    let current = stale.publish(-10);
    project.set_env("TMPL_APT_MIRROR", format!("{}/mirror,{}", behind.url, stale.mirror()));
    project.tmpl("lock").ok().says("passed over").says("expired");

    // The lock as it would have been written back then.
    for suite in SUITES {
        let [old, new] = [&expired, &current]
            .map(|state| sha256(fs::read(state.join(format!("{suite}/dists/{suite}/InRelease"))).unwrap()));
        project.replace(LOCK, &new, &old);
    }
    project.tmpl("build app --locked").ok();
}

#[test]
fn a_lock_is_written_once_and_names_no_mirror() {
    let archive = published();
    let project = archive.project("");
    let output = project.tmpl("lock").ok();
    assert_eq!(output.stdout, "acme: locked\nbusybox: needs no lock\n");
    let lock = project.read(LOCK);
    assert!(lock.contains("[apt.index.one-security]") && !lock.contains("/mirror"), "{lock}");

    let asked = archive.server.requests().len();
    assert_eq!(project.tmpl("lock app --arch arm64").ok().stdout, "acme: unchanged\n");
    assert_eq!(archive.server.requests().len(), asked);

    // An old date shows whether the file is written again.
    let lock = lock.replacen("date = \"2", "date = \"1", 1);
    project.write(LOCK, &lock);
    assert_eq!(project.tmpl("lock --update acme").ok().stdout, "acme: unchanged\n");
    assert_eq!(project.read(LOCK), lock);
    assert_eq!(archive.server.asked(&["/snapshot"]), 2 * SUITES.len());
}

#[test]
fn an_update_prints_the_changes_to_the_base_or_to_what_is_built() {
    let mut archive = Archive::new();
    archive.add("one", "tool", "1", "");
    archive.add("one", "unused", "1", "");
    archive.publish(-10);
    let [fresh, built] = [(); 2].map(|()| archive.project("[[step]]\npackages = ['tool']"));
    fresh.tmpl("lock").ok();
    built.tmpl("build app").ok();

    archive.add("one-security", "greeting", "1+fix1", "Provides: salute\nDepends: helper\n");
    archive.add("one-security", "helper", "3", "");
    archive.add("one-security", "tool", "2", "");
    archive.add("one-security", "unused", "2", "");
    archive.publish(-1);
    assert_eq!(
        fresh.tmpl("lock --update acme").ok().stdout,
        "acme: moved one, one-security\n  greeting 1 -> 1+fix1\n  helper (absent) -> 3\n"
    );
    assert_eq!(built.status("app")["state"], "current");
    assert_eq!(
        built.tmpl("lock --update app --json").ok().json()["images"][0]["packages"],
        json!([{"package": "greeting", "old": "1", "new": "1+fix1"}, {"package": "tool", "old": "1", "new": "2"}])
    );
    built.tmpl("why app").ok().says("apt:one-security");
    built.tmpl("build app").ok();
    assert_eq!(built.in_fork("cat /usr/share/tool /usr/share/helper"), "2\n3\n");
}

#[test]
fn a_pin_that_is_out_of_reach_can_be_moved_but_none_moves_back() {
    let archive = published();
    let mut project = archive.project("");
    project.set_env("TMPL_APT_SNAPSHOT", "off");
    project.tmpl("lock").ok();
    fs::remove_dir_all(project.home.join("downloads")).unwrap();
    archive.move_on();
    project.tmpl("lock --update").ok().says("cannot tell which packages").says("acme: moved");

    let lock = project.read(LOCK);
    archive.publish(-5);
    project.tmpl("lock --update").exits(1).says("the mirror's one is older than the lock's");
    assert_eq!(project.read(LOCK), lock);
}

#[test]
fn an_altered_or_swapped_index_is_refused() {
    let archive = Archive::new();
    let state = archive.publish(-10);
    let security = state.join("one-security/dists/one-security/InRelease");
    let signed = fs::read_to_string(&security).unwrap();
    fs::write(&security, signed.replace("Components: main", "Components: main evil")).unwrap();
    assert_refused(&archive.project(""), "has no good signature by a pinned key");

    fs::copy(state.join("one/dists/one/InRelease"), &security).unwrap();
    assert_refused(&archive.project(""), "another suite's index in place of that of one-security");

    fs::write(&security, format!("{signed}\nSHA256:\n unsigned")).unwrap();
    assert_refused(&archive.project(""), "it is not a signed index");

    // This swap also hides the keyring package, which must not be given as the cause.
    fs::write(&security, &signed).unwrap();
    fs::copy(&security, state.join("one/dists/one/InRelease")).unwrap();
    assert_refused(&archive.project(""), "another suite's index in place of that of one\n");
}

#[test]
fn a_key_is_not_trusted_for_being_in_the_keyring_package() {
    let mut archive = Archive::new();
    let forger = archive.new_key("forger");
    archive.add_keyring("2", &format!("--armor --export {forger} {}", archive.key));
    archive.publish_as(&forger, -10, -10);
    assert_refused(&archive.project(""), "has no good signature by a pinned key");

    let project = archive.project("");
    project.replace("images/acme.toml", &archive.key, &forger.to_lowercase());
    project.tmpl("lock").ok();
}

#[test]
fn a_subkey_that_was_grafted_onto_the_pinned_key_is_refused() {
    let mut archive = Archive::new();
    let (key, forger) = (archive.key.clone(), archive.new_key("forger"));
    // The subkey is the fourth packet, after the key, its name and that name's signature.
    archive.shell(&format!(
        "$gpg --export {forger} >forger
        offset=$($gpg --list-packets forger | sed -n 's/^# off=\\([0-9]*\\).*/\\1/p' | sed -n 4p)
        {{ $gpg --export {key}; tail -c +$((offset + 1)) forger; }} >grafted"
    ));
    archive.add_filled("one", "acme-archive-keyring", "2", "", "cp ../grafted keys.gpg");
    archive.publish(-10);
    archive.project("").tmpl("lock").ok();
    archive.publish_as(&forger, -9, -9);
    assert_refused(&archive.project(""), "has no good signature by a pinned key");
}

#[test]
fn a_revoked_key_or_a_weak_hash_is_refused() {
    let mut archive = Archive::new();
    let key = archive.key.clone();
    let state = archive.publish(-10);
    archive.shell(&format!(
        "$gpg --quick-generate-key weak rsa2048 sign never
        $gpg -d {0} >text; $gpg -u weak --digest-algo SHA1 --clearsign <text >weakly-signed",
        state.join("one-security/dists/one-security/InRelease").display()
    ));
    let weak = archive.shell("$gpg --with-colons --list-keys weak | grep -m1 ^fpr | cut -d: -f10");
    archive.add_keyring("2", "--export");
    let security = archive.publish(-9).join("one-security/dists/one-security/InRelease");
    let project = archive.project("");
    project.replace("images/acme.toml", &key, &format!("{key}', '{}", weak.trim()));
    archive.shell(&format!("cp weakly-signed {}", security.display()));
    assert_refused(&project, "has no good signature");
    assert_refused(&project, "does not count: it is made with SHA1, which can be forged");
    archive.shell(&format!("$gpg -u weak --digest-algo SHA512 --clearsign <text >{}", security.display()));
    project.tmpl("lock").ok();

    // The revocation goes into a second keyring, so that the first can still sign.
    archive.shell(&format!(
        "mkdir -m 700 other; other='gpg --batch --quiet --no-autostart --homedir other'
        $gpg --export {key} | $other --import; sed 's/^://' gnupg/openpgp-revocs.d/{key}.rev | $other --import
        $other --export >revoked"
    ));
    archive.add_filled("one", "acme-archive-keyring", "3", "", "cp ../revoked keys.gpg");
    archive.publish(-8);
    assert_refused(&archive.project(""), "has no good signature");
    assert_refused(&archive.project(""), "does not count: the key is revoked");
}

#[test]
fn a_mirror_that_fails_is_passed_over_and_its_password_stays_secret() {
    let archive = published();
    let refusing = Server::start(|_| Reply::status(401));
    let mut project = archive.project("");
    project.env.remove("TMPL_APT_MIRROR");
    let mirrors = [refusing.url.replace("//", "//me:hush@"), archive.mirror()];
    project.write("tmpl.toml", format!("{}apt_mirror = {mirrors:?}\n", project.read("tmpl.toml")));
    project.tmpl("lock --verbose").ok().says("passed over the apt mirror").says("401").never_says("hush");
    assert!(refusing.requests().iter().all(|request| request.header("authorization").is_some()));
    assert_eq!(archive.server.asked(&["/snapshot"]), SUITES.len());
}

#[test]
fn mistakes_are_named_with_their_place() {
    let archive = published();
    let project = archive.project("");
    project.tmpl("lock acne").exits(2).says("did you mean `acme`?");
    project.replace("images/acme.toml", "suite = 'one'", "suite = 'one'\ncomponents = ['mian']");
    project.tmpl("lock").exits(2).says("images/acme.toml:1: one has no component `mian`");
    project.replace("images/acme.toml", "suite = 'one'", "suite = 'two'");
    assert_refused(&project, "cannot fetch the index of acme two");
    project.write("images/acme.toml", "\nbootstrap = { distribution = 'debain', suite = 'trixie' }");
    project.tmpl("lock").exits(2).says("images/acme.toml:2").says("write `debian`");
}

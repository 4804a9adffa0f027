//! A pinned archive, years later or laid out in another way.

use super::with_packages;
use crate::support::apt::{Archive, SUITES};
use crate::support::site::Site;
use crate::support::wait_until;

/// The archive's key as it will be once it, or else its signing subkey, has expired. The archive can still sign.
fn expired_key(archive: &Archive, of_subkey: bool) -> String {
    let key = &archive.key;
    let subkey =
        archive.shell(&format!("$gpg --with-colons --list-keys {key} | grep ^fpr | tail -1 | cut -d: -f10"));
    let which = if of_subkey { subkey.trim() } else { "" };
    // A new self-signature counts only if it is of a later second.
    let set = |time| archive.shell(&format!("sleep 1; $gpg --quick-set-expire {key} {time} {which}"));
    set("seconds=1");
    let armored = archive.shell(&format!("$gpg --armor --export {key}"));
    wait_until("it has expired", || {
        archive.shell(&format!("$gpg --with-colons --list-keys {key}")).contains("ub:e:")
    });
    set("never");
    armored
}

#[test]
fn a_lock_outlives_its_archives_key_and_other_sources_are_still_verified() {
    let (archive, mut vendor, site) = (with_packages(), Archive::new(), Site::start());
    let key = "cp $TMPL_SRC/key.asc /etc/apt/keyrings/; sed -i s,acme-archive-keyring.gpg,key.asc, /etc/apt/sources.list.d/*";
    let unaided = "m=/usr/lib/apt/methods; if apt-get update -o Dir::Bin::Methods::gpgv=$m/gpgv -o Dir::Bin::Methods::sqv=$m/sqv; then exit 1; fi";
    let steps = format!("[[step]]\nrun = '{key}; {unaided}'\n[[step]]\npackages = ['tool']\n");
    let project = archive.project(&steps);
    project.tmpl("lock").ok();
    project.write("key.asc", expired_key(&archive, false));
    project.tmpl("build").ok();
    assert_eq!(project.in_fork("cat /usr/share/tool; find /etc/apt/apt.conf.d -type f"), "1\n");
    project.in_fork("! grep -ri trusted /etc/apt/sources.list.d");

    vendor.add("one", "gadget", "7", "");
    let root = vendor.publish(-10).join(SUITES[0]);
    for file in vendor.shell(&format!("cd {}; find . -type f", root.display())).lines() {
        site.file(&file[1..], std::fs::read(root.join(file)).unwrap());
    }
    site.serve(&project);
    let source = "deb [signed-by=/etc/apt/keyrings/vendor.asc] http://files.example.org one main";
    let add = format!("cp $TMPL_SRC/vendor.asc /etc/apt/keyrings/; echo \"{source}\" >/etc/apt/sources.list");
    let steps = format!("[[step]]\nrun = '{add}'\n[[step]]\npackages = ['gadget']");
    project.write("templates/child.toml", format!("from = 'app'\n{steps}"));
    project.write("vendor.asc", project.read("key.asc"));
    project.tmpl("build").exits(1).says("http://files.example.org one InRelease").says("is not signed");
    project.write("vendor.asc", vendor.shell(&format!("$gpg --armor --export {}", vendor.key)));
    project.tmpl("build").ok();

    // What was verified as it was recorded stands too, until it is recorded anew.
    project.write("vendor.asc", expired_key(&vendor, false));
    assert_eq!(project.tmpl("build --locked").ok().steps_run().len(), 2);
    project.tmpl("lock --update child").exits(1).says("http://files.example.org one InRelease");
}

#[test]
fn a_key_that_has_expired_makes_no_new_lock() {
    for (of_subkey, said) in [(false, "the key expired on"), (true, "the subkey expired on")] {
        let mut archive = Archive::new();
        archive.shell(&format!("echo '{}' >expired.asc", expired_key(&archive, of_subkey)));
        archive.add_keyring("2", "--dearmor <expired.asc");
        archive.publish(-10);
        archive.project("").tmpl("lock").exits(1).says("no good signature").says(said);
    }
}

#[test]
fn a_package_may_lie_in_its_suites_folder() {
    let mut archive = Archive::new();
    archive.pool = "dists/one/pool/main/all";
    archive.add("one", "tool", "1", "");
    archive.publish(-10);
    let project = archive.project("step = [{ packages = ['tool'] }]");
    project.tmpl("build").ok();
    assert_eq!(project.in_fork("cat /usr/share/tool"), "1\n");
    assert_eq!(archive.server.asked(&["/dists/one/pool/main/all/tool_1_all.deb"]), 1);
}

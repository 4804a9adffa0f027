//! A real apt in a guest sees the pinned state, whatever has become of the mirror.

use std::fs;

use crate::network::lan::{Lan, OUTSIDE};
use crate::support::apt::Archive;
use crate::support::http::{Reply, Request, Server};
use crate::support::{Project, leftovers};

const INSTALL: &str = "[[step]]\npackages = ['tool']\n";

fn with_tool() -> Archive {
    let mut archive = Archive::new();
    archive.add("one", "tool", "1+b~1", "Recommends: extra\n");
    archive.add("one", "extra", "1", "");
    archive
}

/// Locks, and forgets the cache, as a colleague's fresh clone would have.
fn locked(archive: &Archive, steps: &str) -> Project {
    let project = archive.project(steps);
    project.tmpl("lock").ok();
    fs::remove_dir_all(project.home.join("downloads")).unwrap();
    project
}

/// The apt sources that the receipt lists as unpinned, joined by commas.
fn unpinned(project: &Project) -> String {
    let receipt = project.tmpl("show app --json").ok().json();
    let all = receipt["unpinned"].as_array().unwrap().iter();
    all.filter_map(|item| item.as_str()?.strip_prefix("apt source ")).collect::<Vec<_>>().join(",")
}

#[test]
fn a_base_takes_security_updates_and_keeps_no_trace_of_the_build() {
    let mut archive = with_tool();
    archive.add("one-security", "greeting", "1+fix1", "Provides: salute\n");
    archive.publish(-10);
    let project = archive.project(INSTALL);
    project.tmpl("build app").ok();
    assert_eq!(
        project.in_fork("cat /usr/share/greeting /usr/share/tool; readlink /bin"),
        "1+fix1\n1+b~1\nusr/bin\n"
    );
    project.in_fork("test ! -e /usr/share/extra; test ! -e /tmpl; test -z \"$(dpkg --audit)\"");
    assert_eq!(project.in_fork("find /etc/apt/apt.conf.d /var/cache/apt /var/lib/apt -type f -size +0"), "");
    let sources = project.in_fork("cat /etc/apt/sources.list.d/*");
    assert!(sources.contains("/snapshot-security/2") && !sources.contains("/mirror"), "{sources}");
    assert_eq!(unpinned(&project), "");
    assert_eq!(archive.server.asked(&["/snapshot"]), archive.server.asked(&["/snapshot", "InRelease"]));
    leftovers::assert_none(&project);

    let asked = archive.server.requests().len();
    project.tmpl("build app").ok().says("nothing to do");
    project.tmpl("build app --force").ok();
    assert_eq!(archive.server.requests().len(), asked);
    assert_eq!(archive.server.asked(&["tool_"]), 1);
}

#[test]
fn a_scripts_own_apt_sees_the_pin_after_the_mirror_has_moved_on() {
    let mut archive = with_tool();
    archive.add("one-security", "patched", "1", "");
    archive.publish(-10);
    let steps = format!(
        "[[step]]\nrun = 'env -i PATH=$PATH apt-get update'
        [[step]]\nrun = 'apt-get install -y tool'
        [[step]]\nrun = '''
        sed -i 's,^URIs: .*,URIs: {},' /etc/apt/sources.list.d/acme.sources
        apt-get update && apt-get install -y patched'''",
        archive.mirror()
    );
    let project = locked(&archive, &steps);
    archive.add("one", "tool", "2", "");
    archive.add("one-security", "patched", "2", "");
    archive.move_on();

    project.tmpl("build app --locked").ok().never_says("passed over");
    assert_eq!(project.in_fork("cat /usr/share/tool /usr/share/patched"), "1+b~1\n1\n");
    assert_eq!(unpinned(&project), "");
    // The snapshot archive is slow, so it is asked only for what the mirror has lost.
    let from_snapshot = ["tool_", "patched_", "apt_1"].map(|name| archive.server.asked(&["/snapshot", name]));
    assert_eq!(from_snapshot, [1, 1, 0]);
}

#[test]
fn no_setting_of_a_proxy_leads_apt_past_the_pin() {
    let lan = Lan::enter();
    let mut archive = with_tool();
    archive.publish(-10);
    let mut project = locked(&archive, "").with_no_proxy();
    archive.add("one", "tool", "2", "");
    let live = archive.move_on().join("one");
    let mirror = lan.outside(|| {
        Server::start_on(OUTSIDE, move |request| {
            fs::read(live.join(request.target.trim_start_matches("/acme/")))
                .map_or(Reply::status(404), Reply::ok)
        })
    });
    project.set_env("TMPL_APT_MIRROR", format!("{},{}/acme", archive.mirror(), mirror.url));
    let ways = [
        format!("export no_proxy={OUTSIDE}"),
        "echo 'Acquire::http::Proxy \"DIRECT\";' >/etc/apt/apt.conf".into(),
        format!("echo 'acquire::HTTP::proxy::{OUTSIDE} DIRECT;' >/etc/apt/apt.conf.d/01-direct"),
        "echo '#clear Acquire::http;' >/etc/apt/apt.conf.d/zzz".into(),
        "echo 'Binary::http::Acquire::http::Proxy DIRECT;' >/etc/apt/apt.conf.d/01-direct".into(),
        "set -- -o Acquire::http::Proxy=DIRECT".into(),
        format!("set -- -o Acquire::http::Proxy::{OUTSIDE}={}", mirror.url),
        "printf '#!/bin/sh\\necho DIRECT' >/usr/bin/detect; chmod +x /usr/bin/detect
        set -- -o Acquire::http::Proxy-Auto-Detect=/usr/bin/detect"
            .into(),
        "rm /etc/apt/apt.conf.d/*".into(),
    ];
    let tries = ways.iter().map(|way| {
        format!(
            "({way}\napt-get \"$@\" update; apt-get \"$@\" install -y tool)\ncat /usr/share/tool >>/got
            dpkg -P tool; rm -rf /etc/apt/apt.conf /etc/apt/apt.conf.d/01-* /etc/apt/apt.conf.d/zzz /var/lib/apt/lists/*\n"
        )
    });
    let source = format!("deb [trusted=yes] {}/acme one main", mirror.url);
    let start = format!("set -e; rm /etc/apt/sources.list.d/*; echo '{source}' >/etc/apt/sources.list\n");
    project.write("install.sh", start + &tries.collect::<String>());
    project.write("templates/app.toml", "from = 'acme'\nstep = [{ script = 'install.sh' }]");
    project.tmpl("build app --locked").ok();
    assert_eq!(project.in_fork("cat /got"), "1+b~1\n".repeat(ways.len()));
}

#[test]
fn a_lock_from_a_lagging_mirror_is_found_among_the_snapshots() {
    let mut archive = with_tool();
    archive.publish(-90);
    archive.add("one", "tool", "2", "");
    archive.publish_as(&archive.key, -50, -48);
    let project = locked(&archive, INSTALL);
    archive.add("one", "tool", "3", "");
    archive.publish(-47);
    project.tmpl("build app").ok();
    assert_eq!(project.in_fork("cat /usr/share/tool"), "2\n");
}

#[test]
fn a_pin_that_cannot_be_fetched_says_so() {
    let mut archive = with_tool();
    archive.publish(-10);
    let (mut fresh, mut cached) = (locked(&archive, INSTALL), archive.project(""));
    cached.tmpl("build app").ok();
    archive.add("one", "tool", "2", "");
    archive.move_on();
    let asked = archive.server.asked(&["/snapshot"]);

    fresh.set_env("TMPL_APT_SNAPSHOT", "off");
    let output = fresh.tmpl("build app").exits(1).says("cannot fetch the index of one");
    output.says("/mirror").says("it has another version now").says("tmpl lock --update");

    cached.set_env("TMPL_APT_SNAPSHOT", "off");
    cached.write("templates/app.toml", format!("from = 'acme'\n{INSTALL}"));
    cached.tmpl("build app").exits(1).says("cannot fetch tool_1+b~1_all.deb").says("tmpl lock --update");
    assert_eq!(archive.server.asked(&["/snapshot"]), asked);
}

#[test]
fn a_package_with_a_wrong_hash_is_never_installed() {
    let archive = with_tool();
    let pool = archive.publish(-10).join("one/pool/main");
    for name in ["greeting_1_all.deb", "tool_1+b~1_all.deb"] {
        let good = fs::read(pool.join(name)).unwrap();
        fs::write(pool.join(name), vec![b'x'; good.len()]).unwrap();
        let mut project = archive.project(INSTALL);
        project
            .tmpl("build app")
            .exits(1)
            .says(&format!("cannot fetch {name}"))
            .says("its checksum is wrong");
        assert!(project.status("app")["build"].is_null());

        // With a good copy further down the list, the bad mirror only gets a warning.
        fs::write(pool.join(name), &good).unwrap();
        let bad = Server::start(move |request| match request.target.ends_with(name) {
            true => Reply::ok(vec![b'x'; good.len() * 2]),
            false => Reply::status(404),
        });
        project.set_env("TMPL_APT_MIRROR", format!("{},{}", bad.url, archive.mirror()));
        project.tmpl("build app").ok().says(&format!("passed over {name}"));
    }
}

/// A step that installs `gadget` from `url`, which is not the pinned archive.
fn vendor_step(url: &str) -> String {
    format!(
        "[[step]]\nrun = '''
        echo 'Acquire::Check-Valid-Until no; Acquire::https::Verify-Peer no; Acquire::https::Verify-Host no;' >/etc/apt/apt.conf.d/vendor
        echo 'deb [trusted=yes] {url} one main' >/etc/apt/sources.list.d/vendor.list'''
        [[step]]\npackages = ['gadget']\nnetwork = true"
    )
}

#[test]
fn other_vendors_are_passed_on_and_noted() {
    let lan = Lan::enter();
    let (archive, mut vendor) = (Archive::new(), Archive::new());
    archive.publish(-10);
    vendor.add("one", "gadget", "7", "");
    let root = vendor.publish(-10).join("one");
    let forwarded = root.clone();
    let files = move |request: &Request| {
        fs::read(root.join(&request.target[1..])).map_or(Reply::status(404), Reply::ok)
    };
    let plain = lan.outside(|| Server::start_on(OUTSIDE, files.clone()));
    let project = || archive.project(&vendor_step(&plain.url)).with_no_proxy();
    for project in [project(), project().on_a_bare_machine()] {
        project.tmpl("build app").ok();
        assert_eq!(project.in_fork("cat /usr/share/gadget"), "7\n");
        assert_eq!(unpinned(&project), format!("{} one", plain.url));
    }

    let mut project = archive.project(&vendor_step("https://vendor.test"));
    let secure = Server::start_tls(&project.folder, files);
    let tunnel = Reply::tunnel(&secure);
    let proxy = Server::start(move |_| tunnel());
    project.use_proxy(&proxy.url, "127.0.0.1");
    project.tmpl("build app").ok();
    assert_eq!(unpinned(&project), "https://vendor.test");
    assert_eq!(proxy.requests()[0].method, "CONNECT");

    // A vendor may have a proxy of its own.
    let own = lan.outside(|| {
        Server::start_on(OUTSIDE, move |request| {
            let path = request.target.trim_start_matches("http://vendor.test/");
            fs::read(forwarded.join(path)).map_or(Reply::status(404), Reply::ok)
        })
    });
    let setting = format!("Acquire::http::Proxy::vendor.test \"{}\"; Acquire::Check", own.url);
    let steps = vendor_step("http://vendor.test").replace("Acquire::Check", &setting);
    archive.project(&steps).with_no_proxy().tmpl("build app").ok();

    // The host's loopback is out of a step's reach, and so of its apt's.
    archive.project(&vendor_step(&vendor.mirror())).tmpl("build app").exits(1).says("and not the host's");
    assert_eq!(vendor.server.requests().len(), 0);
}

#[test]
fn another_vendors_archive_is_recorded_by_a_pinned_step() {
    let (archive, mut vendor) = (Archive::new(), Archive::new());
    archive.publish(-10);
    vendor.add("one", "gadget", "7", "");
    vendor.publish(-10);
    let steps = "[[step]]
        run = 'echo deb [trusted=yes] https://vendor.test one main >/etc/apt/sources.list.d/vendor.list'
        [[step]]\npackages = ['gadget']";
    let project = archive.project(steps);
    let mirror = format!("mirrors = {{ 'https://vendor.test' = '{}' }}\n", vendor.mirror());
    project.write("tmpl.toml", mirror + &project.read("tmpl.toml"));
    project.tmpl("build app").ok().says("recorded https://vendor.test/pool/main/gadget_7_all.deb");
    assert!(project.read("templates/app.lock").lines().skip(4).all(|line| line.contains("//vendor.test/")));
    vendor.add("one", "gadget", "8", "");
    vendor.move_on();
    project.tmpl("build app --force --locked").ok();
    assert_eq!((&*project.in_fork("cat /usr/share/gadget"), &*unpinned(&project)), ("7\n", ""));
}

#[test]
fn an_ordinary_user_can_replace_a_folder_of_an_earlier_step() {
    let mut archive = Archive::new();
    archive.add_filled("one", "old", "1", "", "mkdir -p 'usr/share/a b'; touch 'usr/share/a b/file'");
    archive.add_filled("one", "new", "1", "Replaces: old\n", "mkdir -p usr/share; echo new >'usr/share/a b'");
    archive.publish(-10);
    let project =
        archive.project("[[step]]\npackages = ['old']\n[[step]]\npackages = ['new']").for_ordinary_user();
    project.tmpl("build app --verbose").ok().says("Invalid cross-device link");
    assert_eq!(project.in_fork("cat '/usr/share/a b'"), "new\n");
}

#[test]
fn packages_that_cannot_be_had_are_named() {
    Project::with_app(INSTALL).tmpl("build app").exits(1).says("a `packages` step needs apt");
    let archive = Archive::new();
    archive.publish(-10);
    archive.project(INSTALL).tmpl("build app").exits(1).says("Unable to locate package tool");
}

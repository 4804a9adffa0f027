//! Exports, as other programs read and run them.

use std::fs;
use std::path::Path;

use serde_json::Value;
use tar::{Builder, EntryType};

use crate::support::apt::Archive;
use crate::support::debs::shell;
use crate::support::docker::Daemon;
use crate::support::{Output, Project, busybox};

const APP: &str = r#"
env = { GREETING = "it's me" }
fork = { user = "box", cwd = "/home/box", start = "id -un >/run/started" }
step = [
    { run = "cd /opt; mkdir gone emptied moved; touch gone/a emptied/b moved/c; rm /bin/vi" },
    { run = "cd /opt; rm -r gone emptied; mkdir emptied; mv moved there; chmod 750 able" },
    { run = "cd /opt; echo x >one; chown box:staff one; chmod 4750 one; ln one two" },
]"#;
const LOOK: &str = "find /opt /bin/vi 2>/dev/null | sort | xargs; stat -c '%u %g %a %h' /opt/two";
const SEEN: &str = "/opt /opt/able /opt/emptied /opt/one /opt/there /opt/there/c /opt/two\n1000 50 4750 2\n";
/// Permits `CAP_DAC_OVERRIDE` and `CAP_FOWNER`, whose bits make a newline.
const CAPABILITY: [u8; 20] = [1, 0, 0, 2, b'\n', 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

fn sample() -> Project {
    let project = Project::with_app(APP);
    let mut tar = Builder::new(busybox::ROOTFS[..busybox::ROOTFS.len() - 1024].to_vec());
    tar.append_pax_extensions([("SCHILY.xattr.security.capability", &CAPABILITY[..])]).unwrap();
    tar.append_data(&mut busybox::header(EntryType::Regular, 0o755, 0, 0), "opt/able", &[][..]).unwrap();
    project.write("images/busybox.tar", tar.into_inner().unwrap());
    project
}

fn others_accept_and_run_it(project: &Project) {
    project.tmpl("build").ok();
    let name = format!("tmpl.local/{}/exported:1", project.name());
    let digest = project.tmpl(&format!("export app -o app.tar --tag {name}")).ok().stdout;
    project.tmpl("check").ok();
    let again = project.command(&format!("export app -o - --tag {name}")).output().unwrap().stdout;
    assert!(again == fs::read(project.path("app.tar")).unwrap());

    let sh = |script: &str| shell(&project.folder, script);
    assert_eq!(sh("skopeo inspect --format '{{.Digest}}' oci-archive:app.tar"), digest);
    sh("mkdir layout; tar -xf app.tar -C layout; umoci unpack --rootless --image layout:1 bundle");
    assert_eq!(
        sh("cd bundle/rootfs; find opt -type f | sort | xargs"),
        "opt/able opt/one opt/there/c opt/two\n"
    );

    let docker = Daemon::of_machine();
    docker.docker(&format!("load --input {}", project.path("app.tar").display())).ok();
    let line = format!("{LOOK}; touch /tmp/x && echo $(id -un) $PWD $GREETING $(cat /run/started)");
    let ran =
        docker.command(&format!("run --rm --pull never --network none {name} sh -c")).arg(line).output();
    docker.docker(&format!("rmi {name}")).ok();
    assert_eq!(Output::from(ran.unwrap()).ok().stdout, format!("{SEEN}box /home/box it's me root\n"));

    project.tmpl("export app --format rootfs -o root.tar.gz").ok();
    let listing = sh("tar -tvvzf root.tar.gz --numeric-owner --xattrs --xattrs-include '*' | tr -s ' '");
    assert!([".wh.", "opt/gone", "bin/vi "].iter().all(|gone| !listing.contains(gone)), "{listing}");
    let listing = &listing[listing.find(" opt").unwrap()..];
    for part in ["opt/able\n x: 20 security.capability", "-rwsr-x--- 1000/50 2", "opt/two link to opt/one"] {
        assert!(listing.contains(part), "{part}: {listing}");
    }
}

#[test]
fn a_local_build_is_an_image_like_any_other() {
    others_accept_and_run_it(&sample());
}

#[test]
fn an_ordinary_users_build_has_the_guests_owners() {
    others_accept_and_run_it(&sample().for_ordinary_user());
}

#[test]
fn a_docker_build_is_an_image_like_any_other() {
    let mut project = sample();
    let _docker = Daemon::of_machine().host(&mut project);
    others_accept_and_run_it(&project);
}

pub fn assert_no_apt_lists(project: &Project) {
    project.tmpl("export app -o app.tar").ok();
    let list = "mkdir layout; tar -xf app.tar -C layout
        for blob in layout/blobs/sha256/*; do if gzip -t $blob 2>/dev/null; then tar -tzf $blob; fi; done";
    let names = shell(&project.folder, list);
    assert!(names.contains("usr/share/tool\n"), "{names}");
    let lists: Vec<_> =
        names.lines().filter(|it| it.contains("InRelease") && !it.contains("/.wh.")).collect();
    assert_eq!(lists, [""; 0]);
}

#[test]
fn a_bill_of_materials_is_valid_and_an_image_has_no_apt_lists() {
    let mut archive = Archive::new();
    archive.add("one", "tool", "1+b~1", "");
    archive.publish(-10);
    let project =
        archive.project("step = [{ packages = ['tool'] }, { run = 'echo ID=acme >/etc/os-release' }]");
    project.tmpl("build app").ok();
    assert_no_apt_lists(&project);

    let sbom = project.tmpl("export app --format sbom -o -").ok().json();
    let tool = sbom["components"].as_array().unwrap().iter().find(|it| it["name"] == "tool").unwrap();
    assert_eq!(tool["purl"], "pkg:deb/acme/tool@1%2Bb~1");

    let find = "echo target/cyclonedx/lib/python*/site-packages/cyclonedx/schema/_res";
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folder = root.join(shell(root, find).trim());
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.enable_format_assertions();
    // These only name the files to each other: nothing is fetched.
    let address = |name| format!("http://cyclonedx.org/schema/{name}.SNAPSHOT.schema.json");
    for name in ["bom-1.5", "spdx", "jsf-0.82"] {
        let text = fs::read(folder.join(format!("{name}.SNAPSHOT.schema.json"))).expect("run scripts/setup");
        compiler.add_resource(&address(name), serde_json::from_slice::<Value>(&text).unwrap()).unwrap();
    }
    let schema = compiler.compile(&address("bom-1.5"), &mut schemas).unwrap();
    schemas.validate(&sbom, schema).unwrap_or_else(|error| panic!("{error:#}"));
    assert!(schemas.validate(&serde_json::json!({ "bomFormat": "other" }), schema).is_err());
}

#[test]
fn an_export_that_fails_leaves_the_old_file() {
    let project = Project::with_app("step = [{ run = 'touch /opt/.wh.odd' }]");
    project.write("app.tar", "old");
    project.tmpl("export app -o app.tar").exits(2).says("no published build");
    project.tmpl("build").ok();
    project.tmpl("export app -o absent/app.tar").exits(2).says("a folder that exists");
    project.tmpl("export app -o app.tar").exits(1).says("/opt/.wh.odd");
    assert_eq!(project.read("app.tar"), "old");
    assert_eq!(shell(&project.folder, "ls -A | xargs"), "app.tar images templates tmpl.toml\n");
}

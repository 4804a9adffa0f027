//! What a build's file system does not show does not leave the machine.

use std::fs;

use super::on_each;
use crate::support::debs::shell;
use crate::support::registry::Registry;
use crate::support::{ARCH, Project, busybox};

/// Each file's text is put together in the guest, since a receipt has the steps' own.
const APP: &str = r#"
[[step]]
copy = { from = "id_ed25519", to = "/root/.ssh/" }
[[step]]
run = """
put() { mkdir -p ${2%/*}; echo "$1-$2" >$2; }
for file in /etc/ssh/ssh_host_rsa_key /opt/overwritten /opt/emptied /opt/gone/deep/key /opt/anew/key \
    /opt/linked /opt/to-link /opt/to-folder /opt/to-file/key; do put hidden $file; done
for file in /opt/first /opt/log /opt/mode /opt/moved; do put shown $file; done
put parents /opt/deploy-key; ln /opt/linked /opt/linked-too; ln /opt/first /opt/second; ln -s x /opt/to-file/link"""
[[step]]
run = "rm -r /opt/anew; mkdir /opt/anew"
[[step]]
run = """
cd /opt; rm -r /root/.ssh/id_ed25519 gone linked linked-too first to-folder to-file
seq 99 >overwritten; : >emptied; ln -sf log to-link; mkdir to-folder; printf '%s-too\\n' hidden >to-file
echo more >>log; chmod 600 mode; mv moved there"""
[[step]]
run = "rm /opt/to-file; mkdir /opt/to-file"
"#;
const CHILD: &str = "from = 'app'\nstep = [{ run = 'rm /opt/deploy-key' }]";
const LOOK: &str = "find opt etc root -type d | sort; find opt root ! -type d | sort | xargs grep -s . || :";

fn with_keys(project: &Project) {
    project.app(APP);
    project.write("templates/child.toml", CHILD);
    project.write("id_ed25519", "hidden-/copied\n");
    let base = busybox::layer(&["etc/ssh/", "etc/ssh/ssh_host_ecdsa_key=hidden-/in-the-base"]);
    project.write("images/busybox.tar", [&busybox::ROOTFS[..busybox::ROOTFS.len() - 1024], &base].concat());
}

/// The marked texts in the layers of an OCI archive.
fn marks(project: &Project, archive: &str) -> String {
    let all = format!(
        "rm -rf layout; mkdir layout; tar -xf {archive} -C layout
        gzip -dcf layout/blobs/sha256/* | grep -aoE '(hidden|parents)-[/a-z-]+' | sort -u"
    );
    shell(&project.folder, &all)
}

on_each!(no_export_or_push_has_a_file_that_a_later_layer_hides: local ordinary_user docker);
fn no_export_or_push_has_a_file_that_a_later_layer_hides(project: &mut Project) {
    let registry = Registry::start();
    with_keys(project);
    registry.share(project);
    project.tmpl("build").ok();
    for (name, left) in [("app", "parents-/opt/deploy-key\n"), ("child", "")] {
        let digest = project.tmpl(&format!("export {name} -o image.tar")).ok().stdout;
        assert_eq!(marks(project, "image.tar"), left);
        assert!(project.tmpl(&format!("resolve {name}")).ok().stdout.ends_with(&digest));
    }
    let unpack = format!(
        "umoci unpack --rootless --image layout:latest bundle >&2; cd bundle/rootfs; export LC_ALL=C; {LOOK}"
    );
    let inside = project.command("run child --sudo -- sh -c").arg(format!("cd /; {LOOK}")).output().unwrap();
    let inside = String::from_utf8(inside.stdout).unwrap();
    assert!(inside.contains("opt/second:shown-/opt/first\n"), "{inside}");
    assert_eq!(shell(&project.folder, &unpack), inside);

    project.tmpl("export child --format rootfs -o root.tar").ok();
    assert_eq!(shell(&project.folder, "grep -acE '(hidden|parents)-' root.tar || :"), "0\n");
}

#[test]
fn pruned_layers_are_shared_skipped_and_exported_again_as_they_came() {
    let (registry, project) = (Registry::start(), Project::new());
    with_keys(&project);
    fs::remove_file(project.path("templates/child.toml")).unwrap();
    registry.share(&project);
    project.tmpl("build").ok();
    let layers = |name: &str| {
        registry.manifest(&format!("team/{name}"), &format!("local-{ARCH}"))["layers"]
            .as_array()
            .unwrap()
            .clone()
    };

    let other = project.on_another_runner();
    other.write("templates/child.toml", CHILD);
    other.write(
        "templates/adds.toml",
        "from = 'app'\nstep = [{ run = 'echo >>/opt/log; sed -i s/box/b/ /etc/group' }]",
    );
    other.tmpl("build").ok().says("app: adopted");
    let export =
        |project: &Project, name: &str| project.tmpl(&format!("export {name} -o image.tar")).ok().stdout;
    assert_eq!(export(&other, "app"), export(&project, "app"));
    let parent = layers("app");
    assert_eq!(layers("adds")[..parent.len()], parent);
    assert_eq!(parent.iter().zip(layers("child")).filter(|(ours, theirs)| *ours != theirs).count(), 1);

    // This machine has the parent's layers only as they were before they were pruned.
    project.write("templates/adds.toml", other.read("templates/adds.toml"));
    registry.requests();
    project.tmpl("pull adds").ok();
    assert_eq!(
        registry.requests().iter().filter(|it| it.starts_with("GET") && it.contains("/blobs/")).count(),
        3
    );
    assert_eq!(export(&project, "adds"), export(&other, "adds"));
}

#[test]
fn a_disks_free_blocks_hold_no_removed_file() {
    assert_empties_free_blocks(&crate::qemu::tiny::project());
}

pub fn assert_empties_free_blocks(project: &Project) {
    // The first step's files are what the export looks for in a system that can boot by itself.
    project.app(
        r#"
        [[step]]
        run = """
        mkdir -p /boot/grub /etc/ssh; touch /boot/grub/grub.cfg; ln -s true /bin/cloud-init; ln -s true /bin/qemu-ga
        for file in /etc/ssh/ssh_host_rsa_key /opt/removed /opt/overwritten; do seq 3000 | sed s/^/hidden-/ >$file; done
        echo shown-1 >/opt/kept"""
        [[step]]
        run = "rm /opt/removed; echo >/opt/overwritten"
        "#,
    );
    project.tmpl("build").ok();
    project.tmpl("export app --format qcow2 -o disk.qcow2").ok();
    assert_eq!(shell(&project.folder, "grep -aoE '(hidden|shown)-[0-9]' disk.qcow2 | sort -u"), "shown-1\n");
}

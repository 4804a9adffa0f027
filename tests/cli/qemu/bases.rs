//! What a guest's disk can start as, and which kernel it boots.

use std::fs;

use super::tiny::{self, assert_tidy};
use crate::support::Project;
use crate::support::apt::sha256;
use crate::support::debs::shell;
use crate::support::http::{Reply, Server};

/// Laid out as Ubuntu's is: a GPT, and /boot on a partition of its own.
const CLOUD_IMAGE: &str = r#"
    mkdir -p root
    tar -xf images/busybox.tar -C root --no-same-owner --skip-old-files
    mv root/boot boot
    truncate -s 64M disk.raw
    export PATH=$PATH:/usr/sbin
    printf 'label: gpt\ndisk.raw16: start=2048, size=24MiB\ndisk.raw1: start=51200, size=32MiB\n' | sfdisk -q disk.raw
    mke2fs -qF -t ext4 -E offset=$((2048 * 512)) -d boot disk.raw 24M
    mke2fs -qF -t ext4 -E offset=$((51200 * 512)) -d root disk.raw 32M
    qemu-img convert -O qcow2 disk.raw whole.qcow2
    qemu-img create -q -f qcow2 -F raw -b disk.raw overlay.qcow2
    qemu-img create -q -f qcow2 empty.qcow2 1M
"#;

/// Writes `whole.qcow2`, which also holds what is in `root/`.
pub fn make_image(project: &Project) {
    shell(&project.folder, CLOUD_IMAGE);
}

pub fn serve_image(project: &Project, image: &str, file: &str, more: &str) -> Server {
    let bytes = fs::read(project.path(file)).unwrap();
    let sum = sha256(&bytes);
    let server = Server::start(move |_| Reply::ok(bytes.clone()));
    let toml = format!("cloud = {{ url = '{}/disk.qcow2', sha256 = '{sum}' }}\n{more}", server.url);
    project.write(&format!("images/{image}.toml"), toml);
    server
}

#[test]
#[ignore = "run by scripts/test-qemu"]
fn a_cloud_image_is_built_from_a_vendor_folder() {
    let project = tiny::project();
    make_image(&project);
    project.app("step = [{ run = 'echo one >/value' }]");
    let server = serve_image(&project, "busybox", "whole.qcow2", "disk = '1GiB'");
    project.tmpl("vendor ../vendor").ok().says("1 file");
    drop(server);
    fs::remove_dir_all(&project.home).unwrap();
    project.tmpl("build --vendor ../vendor").ok();
    assert_eq!(project.in_fork("cat /value"), "one\n");
}

#[test]
fn a_cloud_image_is_a_base() {
    let project = tiny::project();
    make_image(&project);
    project.app("step = [{ run = 'echo one >/boot/value' }]");
    for (file, message) in [
        ("tmpl.toml", "is not qcow2"),
        ("overlay.qcow2", "refers to another file"),
        ("empty.qcow2", "has no root on an ext4 partition"),
    ] {
        let _server = serve_image(&project, "busybox", file, "");
        project.tmpl("build app").exits(2).says("images/busybox.toml:1: ").says(message);
    }
    let _server = serve_image(&project, "busybox", "whole.qcow2", "disk = '1GiB'");
    project.tmpl("build app --backend local").exits(2).says("only qemu can boot");
    project.tmpl("build app").ok();
    let seen = project.in_fork(
        "cat /boot/value /sys/block/vda/size; grep -o '^/dev/[^ ]* [^ ]*' /proc/mounts | grep -v /run/",
    );
    assert_eq!(seen, "one\n2097152\n/dev/vda1 /\n/dev/vda16 /boot\n");
    project
        .tmpl("export app --format qcow2 -o out.qcow2")
        .exits(1)
        .says("add `cloud-init` to a `packages` step");
    assert!(!project.path("out.qcow2").exists());

    project.replace("images/busybox.toml", "1GiB", "2GiB");
    assert_eq!(project.status("app")["state"], "stale");
    assert_tidy(&project);
}

#[test]
fn the_next_guest_boots_the_kernel_that_a_step_installed() {
    let project = tiny::project();
    project.app("step = [{ run = 'head -c 99999 /dev/zero >/boot/vmlinuz-99.0' }]");
    project.tmpl("build app").exits(1).says("✓ app [1/2]").says("QEMU ended with exit code 1").says("kernel");
    project.app("step = [{ run = 'rm /boot/vmlinuz-*' }]");
    project.tmpl("build app").exits(1).says("the guest has no kernel");
    assert_tidy(&project);
}

#[test]
fn what_cannot_boot_is_refused_in_words() {
    let project = Project::with_app("");
    project.tmpl("build app --backend qemu").exits(1).says("images/busybox.toml:1: the guest has no kernel");
    project.tmpl("build app").ok();
    project.tmpl("export app --format qcow2 -o out.qcow2").exits(2).says("`--backend qemu`");
    let sum = "0".repeat(64);
    for (image, message) in [
        ("rootfs = 'images/busybox.tar'\ndisk = '3'".to_owned(), "not a disk's size"),
        (format!("cloud = {{ url = 'disk.qcow2', sha256 = '{sum}' }}"), "not an http or https address"),
        (
            format!("cloud = {{ url = 'http://127.0.0.1/', sha256 = '{sum}' }}\napt = true"),
            "cannot be detected",
        ),
    ] {
        project.write("images/busybox.toml", image);
        project.tmpl("status --backend qemu").exits(2).says(message);
    }
}

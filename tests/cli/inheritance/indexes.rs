//! Which image is taken from an OCI index. A containerd of the test's own is asked too.

use std::fs;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::support::busybox::layer;
use crate::support::registry::{Registry, digest};
use crate::support::{ARCH, OTHER_ARCH, Output, Project, wait_until};

const OLDEST: &str = if cfg!(target_arch = "aarch64") { "v8" } else { "v1" };
const NEWER: &str = if cfg!(target_arch = "aarch64") { "v9" } else { "v4" };

struct Containerd(Child, String);

impl Containerd {
    fn start(project: &Project) -> Self {
        let folder = project.beside("containerd").display().to_string();
        let config = format!(
            "version = 2\nroot = '{folder}/root'\nstate = '{folder}/state'\ngrpc.address = '{folder}/socket'
            disabled_plugins = ['io.containerd.grpc.v1.cri', 'io.containerd.internal.v1.opt']"
        );
        fs::write(project.beside("containerd.toml"), config).unwrap();
        let mut command = Command::new("containerd");
        command.arg("--config").arg(project.beside("containerd.toml")).stderr(Stdio::null());
        let started =
            Self(command.spawn().expect("Docker comes with containerd"), format!("{folder}/socket"));
        wait_until("containerd answers", || started.ctr("default", "version").code() == Some(0));
        started
    }

    fn ctr(&self, namespace: &str, words: &str) -> Output {
        let mut ctr = Command::new("ctr");
        ctr.args(["--address", &self.1, "--namespace", namespace]).args(words.split(' '));
        ctr.output().unwrap().into()
    }
}

impl Drop for Containerd {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
fn the_image_is_the_one_that_containerd_unpacks() {
    let (registry, project) = (Registry::start(), Project::with_app(""));
    let containerd = Containerd::start(&project);
    let image = |name: &str, arch, variant: Option<&str>| {
        let mut image = registry.put_image("base", name, arch, &[&format!("IS={name}")], &[&layer(&[name])]);
        match variant {
            Some(variant) => image["platform"]["variant"] = variant.into(),
            None => _ = image.as_object_mut().unwrap().remove("platform"),
        }
        image
    };
    let index = |tag: &str, entries: &[&Value]| {
        registry.put_manifest("base", tag, "index", json!({ "manifests": entries }))
    };
    let (plain, oldest) = (image("plain", ARCH, Some("")), image("oldest", ARCH, Some(OLDEST)));
    let (newer, other) = (image("newer", ARCH, Some(NEWER)), image("other", OTHER_ARCH, Some("")));
    let (unlabelled, attestation) = (image("unlabelled", ARCH, None), {
        let mut attestation = image("attestation", "unknown", Some(""));
        attestation["platform"]["os"] = "unknown".into();
        attestation
    });
    let inner = index("inner", &[&attestation, &other, &newer, &plain]);
    let chosen = |tag: &str| {
        project.write("images/busybox.toml", format!("oci = '{}/base:{tag}'\napt = false", registry.host));
        project.tmpl("lock").ok();
        let lock: toml::Value = toml::from_str(&project.read("images/busybox.lock")).unwrap();
        lock["image"][0]["env"][ARCH]["IS"].as_str().unwrap().to_owned()
    };
    for (tag, entries, wanted) in [
        ("variants", &[&newer, &plain][..], "plain"),
        ("spelt-out", &[&newer, &oldest, &plain], "oldest"),
        ("attested", &[&attestation, &other, &plain], "plain"),
        ("nested", &[&inner], "plain"),
        ("deep", &[&other, &index("middle", &[&inner])], "plain"),
        ("no-platform", &[&other, &unlabelled], "unlabelled"),
        ("platform-first", &[&unlabelled, &plain], "plain"),
    ] {
        index(tag, entries);
        assert_eq!(chosen(tag), wanted, "{tag}");
        containerd
            .ctr(tag, &format!("images pull --plain-http --snapshotter native {}/base:{tag}", registry.host))
            .ok();
        containerd.ctr(tag, "snapshots --snapshotter native ls").ok().says(&digest(&layer(&[wanted])));
    }

    // containerd gives up at the first entry with no platform.
    index("later", &[&image("unlabelled-other", OTHER_ARCH, None), &unlabelled]);
    assert_eq!(chosen("later"), "unlabelled");

    index("too-new", &[&newer, &attestation]);
    project.replace("images/busybox.toml", "later", "too-new");
    project.tmpl("lock").exits(2).says(&format!("only for linux/{ARCH}/{NEWER}\n")).says("NAME@sha256:");
    project.replace("images/busybox.toml", ":too-new", &format!("@{}", newer["digest"].as_str().unwrap()));
    project.tmpl("lock").ok();
}

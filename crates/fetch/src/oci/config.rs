//! A build's OCI configuration. It is made from the receipt alone, so a build always has the same one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tmpl_base::digest::{Digest, OciDigest};
use tmpl_base::error::Result;
use tmpl_base::json::to_json;
use tmpl_model::guest;
use tmpl_model::plan::{CONFIGURED, Inherited};
use tmpl_model::project::Env;
use tmpl_model::receipt::{BuildId, Receipt};

use super::documents::{Annotations, CONFIG, Descriptor, MANIFEST, Manifest, Platform};

const CREATED: &str = "org.opencontainers.image.created";
const SOURCE: &str = "org.opencontainers.image.source";
const PROJECT: &str = "tmpl.image.project";
const FINGERPRINT: &str = "tmpl.image.fingerprint";
const BUILD: &str = "tmpl.image.build";

/// Which build an image is, as its manifest says.
pub struct BuildLabels {
    pub project: String,
    pub build: BuildId,
}

/// What describes a build's image, each with its bytes.
pub struct Documents {
    pub config: (Descriptor, Vec<u8>),
    pub manifest: (Descriptor, Vec<u8>),
}

/// How a container starts. It is written with the names that Docker's API has too.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct ImageConfig {
    /// Root, since `start` runs as root. The entrypoint then drops to the template's user.
    pub user: String,
    /// `NAME=value`.
    pub env: Vec<String>,
    pub entrypoint: Vec<String>,
    pub working_dir: String,
    pub labels: BTreeMap<String, String>,
}

pub fn image_config(receipt: &Receipt) -> ImageConfig {
    let fork = &receipt.fork;
    let mut labels = annotations(receipt);
    labels.insert("tmpl.image.user".into(), fork.user.clone().unwrap_or_else(|| "root".into()));
    let starts: Vec<_> = fork.stages.iter().filter_map(|stage| stage.start.as_deref()).collect();
    // containerd refuses a label of more than 4 KiB. The commands themselves are in /etc/tmpl.
    labels.insert("tmpl.image.start".into(), starts.join("\n").chars().take(1000).collect());
    // An older build's image must keep its digest.
    let mark = fork.inherited.as_ref().map(|_| format!("{CONFIGURED}=1"));
    ImageConfig {
        user: "0:0".into(),
        env: fork.env.iter().map(|(name, value)| format!("{name}={value}")).chain(mark).collect(),
        entrypoint: vec![guest::ENTRYPOINT.into()],
        working_dir: fork.cwd.clone().unwrap_or_else(|| "/".into()),
        labels,
    }
}

impl Documents {
    /// Each layer's blob comes with the digest of its plain tar.
    pub fn of(receipt: &Receipt, layers: Vec<(Descriptor, Digest)>) -> Result<Self> {
        let (blobs, diff_ids): (Vec<_>, Vec<_>) = layers.into_iter().unzip();
        let bytes = config_file(receipt, &diff_ids)?;
        let config = (Descriptor::of(CONFIG, &bytes), bytes);
        let bytes = to_json(&Manifest::image(config.0.clone(), blobs, annotations(receipt)))?;
        let platform = Some(Platform::linux(receipt.arch));
        Ok(Self { config, manifest: (Descriptor { platform, ..Descriptor::of(MANIFEST, &bytes) }, bytes) })
    }
}

impl BuildLabels {
    /// `None` for an image that tmpl did not make.
    pub fn on(manifest: &Manifest) -> Option<Self> {
        let said = |name| manifest.annotations.get(name);
        Some(Self { project: said(PROJECT)?.clone(), build: said(BUILD)?.clone().try_into().ok()? })
    }
}

fn annotations(receipt: &Receipt) -> Annotations {
    let pairs = [
        ("org.opencontainers.image.title", receipt.template.clone()),
        (CREATED, receipt.created.to_string()),
        (PROJECT, receipt.project.clone()),
        (FINGERPRINT, receipt.fingerprint.to_string()),
        (BUILD, receipt.build.to_string()),
    ];
    pairs
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value))
        .chain(provenance(receipt.source.as_deref()))
        .collect()
}

/// What links an image or an index to its git repository. GHCR gives that repository's workflows access by it.
pub fn provenance(source: Option<&str>) -> Annotations {
    source.iter().map(|source| (SOURCE.to_owned(), source.to_string())).collect()
}

/// The whole configuration of a build whose plain layers have these digests. It carries the receipt,
/// less what changes after the build or differs between machines.
pub fn config_file(receipt: &Receipt, diff_ids: &[Digest]) -> Result<Vec<u8>> {
    let mut lasting = receipt.lasting();
    // A long fraction may not come back from JSON as it went in.
    lasting.steps.iter_mut().for_each(|step| step.seconds = (step.seconds * 1e3).round() / 1e3);
    let history = json!({ "created": receipt.created, "created_by": "tmpl" });
    to_json(&json!({
        "created": receipt.created,
        "architecture": receipt.arch,
        "os": "linux",
        "config": image_config(receipt),
        "rootfs": { "type": "layers", "diff_ids": diff_ids.iter().copied().map(OciDigest).collect::<Vec<_>>() },
        "history": vec![history; diff_ids.len()],
        "tmpl.receipt": lasting,
    }))
}

/// What tmpl reads of any image's configuration.
#[derive(Deserialize)]
pub struct ConfigFile {
    #[serde(flatten)]
    pub platform: Platform,
    config: Option<Process>,
    pub rootfs: RootFs,
    #[serde(rename = "tmpl.receipt")]
    pub receipt: Option<Value>,
}

#[derive(Deserialize)]
struct Process {
    #[serde(rename = "User")]
    user: Option<String>,
    #[serde(rename = "WorkingDir")]
    working_dir: Option<String>,
    #[serde(rename = "Env")]
    env: Option<Vec<String>>,
    #[serde(rename = "OnBuild")]
    triggers: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub struct RootFs {
    pub diff_ids: Vec<OciDigest>,
}

impl ConfigFile {
    pub fn inherited(&self) -> Inherited {
        let read = |it: &Process| Inherited::configured(it.user.clone(), it.working_dir.clone());
        self.config.as_ref().map(read).unwrap_or_default()
    }

    pub fn triggers(&self) -> Vec<String> {
        self.config.iter().flat_map(|process| &process.triggers).flatten().cloned().collect()
    }

    pub fn env(&self) -> Env {
        let pairs = self.config.iter().flat_map(|process| &process.env).flatten();
        pairs
            .filter_map(|pair| pair.split_once('='))
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }
}

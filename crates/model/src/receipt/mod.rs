//! What is known of a build. Receipts are stored with the builds, so every later tmpl must read them:
//! a new field needs a default, and any other change a new `FORMAT`.

mod build_history;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tmpl_base::digest::Digest;
use tmpl_base::error::Result;
use tmpl_base::random::random_id;
use tmpl_base::target::{Arch, BackendKind, Size};

use crate::git_history::Commit;
use crate::plan::{Fork, Inherited, Manifest};
use crate::reads::Unrecorded;

pub use build_history::{BuildHistory, MAX_EARLIER};

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub format: u32,
    pub project: String,
    pub template: String,
    pub build: BuildId,
    pub backend: BackendKind,
    pub arch: Arch,
    /// The size that was asked for. Each step's isolation says what it had.
    pub size: Size,
    pub created: Timestamp,
    pub fingerprint: Digest,
    pub manifest: Manifest,
    pub parent: Option<Parent>,
    pub snapshot: SnapshotId,
    pub fork: Fork,
    pub steps: Vec<StepRecord>,
    /// Installed packages and their versions.
    pub packages: BTreeMap<String, String>,
    /// What this build and its ancestors took from outside that no hash fixes.
    pub unpinned: BTreeSet<String>,
    /// The newest for each checks' key and size, oldest first.
    pub proofs: Vec<Proof>,
    /// What the guest says of itself: each file in `/etc/tmpl/facts`, as JSON or else as text.
    pub facts: BTreeMap<String, serde_json::Value>,
    /// Somebody rolled back from this build, so `build` must not publish it again.
    pub rejected: bool,
    /// When it last got its template's name: always later than the build that had the name before.
    pub published_at: Option<Timestamp>,
    // The rest are left out where they are absent, so that an older build's image keeps its digest.
    /// One more than that of the newest build that was known when it was begun.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serial: Option<u64>,
    /// The builds that had the name before it last got it, the last first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier: Option<Vec<BuildId>>,
    /// The commit from which `build` last published it, or else made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<Commit>,
    /// `run --build` made it where the name is shared, so nobody is waiting to publish it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub experiment: bool,
    /// The web address of the git repository that it was built from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    #[serde(default, skip_serializing_if = "Unrecorded::is_empty")]
    pub unrecorded: Unrecorded,
    /// Those that its pinned steps and its ancestors' had answers from, now or when the lock was written.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub hosts: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parent {
    pub template: String,
    pub build: BuildId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepRecord {
    pub name: String,
    pub cached: bool,
    pub seconds: f64,
    /// The `timeout` that it ran under.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<f64>,
    pub isolation: Isolation,
}

/// What a layer remembers of its making, for the receipts of the builds that reuse it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LayerNotes {
    pub seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<f64>,
    pub isolation: Isolation,
    pub unpinned: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub hosts: BTreeSet<String>,
    /// Only on a base's layer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inherited: Option<Inherited>,
    /// Only on a build's last layer.
    pub packages: BTreeMap<String, String>,
    pub facts: BTreeMap<String, serde_json::Value>,
    /// Its log, relative to the home of the machine that made it.
    pub log: Option<String>,
}

/// What a machine really had.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Isolation {
    /// Such as `namespaces`.
    pub runtime: String,
    pub kernel: String,
    /// `none`, `gateway`, `allowlist`, `pasta`, `proxy`, or a backend's own word. Older builds may have `host`.
    pub network: String,
    /// Such as `seccomp` and `user-namespace`.
    pub protections: Vec<String>,
    /// The limits that were enforced; one that could not be is absent.
    pub cores: Option<u32>,
    pub memory_bytes: Option<u64>,
    pub swap_limited: bool,
    pub processes: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proof {
    /// The checks' own key.
    pub key: Digest,
    pub size: Size,
    pub passed: bool,
    pub time: Timestamp,
    /// The first is the fork's own start.
    pub checks: Vec<CheckRecord>,
    /// What `key` is the hash of.
    pub manifest: Vec<crate::plan::Section>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckRecord {
    pub name: String,
    pub passed: bool,
    pub seconds: f64,
    pub isolation: Isolation,
    /// Why it failed.
    pub failure: Option<String>,
    /// Files, relative to the build's folder on the machine that ran the check.
    pub evidence: Vec<String>,
}

impl Proof {
    /// Whether it is a proof of these checks. boat keeps only the start of a key.
    pub fn is_of(&self, key: &Digest) -> bool {
        self.key == *key || self.key == key.abbreviated() || self.key.abbreviated() == *key
    }

    /// Whether it has lost the manifest of its checks.
    pub fn is_abridged(&self) -> bool {
        self.manifest.is_empty() && self.checks.len() > 1
    }

    /// Whether its forks were held to the memory of its size.
    pub fn was_limited(&self) -> bool {
        self.checks.iter().all(|check| check.isolation.memory_bytes.is_some())
    }
}

impl Receipt {
    /// If not, only the registry has it.
    pub fn is_here(&self) -> bool {
        !self.snapshot.0.is_empty()
    }

    /// Whether its newest checks have passed, at whatever size.
    pub fn proved(&self) -> bool {
        self.passed().next().is_some()
    }

    pub fn proof(&self, key: &Digest, size: Size) -> Option<&Proof> {
        self.proofs.iter().find(|proof| proof.is_of(key) && proof.size == size)
    }

    /// The sizes within which the newest checks have passed.
    pub fn proved_sizes(&self) -> Vec<Size> {
        self.passed().filter(|proof| proof.was_limited()).map(|proof| proof.size).collect()
    }

    fn passed(&self) -> impl Iterator<Item = &Proof> {
        let newest = self.proofs.last().map(|proof| proof.key);
        self.proofs.iter().filter(move |proof| proof.passed && newest.is_some_and(|key| proof.is_of(&key)))
    }

    pub fn add_proof(&mut self, proof: Proof) {
        self.proofs.retain(|old| !old.is_of(&proof.key) || old.size != proof.size);
        self.proofs.push(proof);
    }

    /// For one who holds the receipts of many templates, which then share their equal fields.
    pub fn unpack(&mut self) {
        let checks = self.proofs.iter_mut().flat_map(|proof| &mut proof.manifest);
        let sections = self.manifest.steps.iter_mut().chain([&mut self.manifest.base]).chain(checks);
        sections.for_each(|section| section.fields.unpack());
    }

    /// Sorts builds from the oldest. The clock decides only between those that did not know of each other.
    pub fn age(&self) -> (Option<u64>, Timestamp) {
        (self.serial, self.created)
    }

    /// Without what changes after the build, or differs between machines.
    pub fn lasting(&self) -> Self {
        let (snapshot, proofs, rejected, published_at, earlier, commit) = Default::default();
        Self { snapshot, proofs, rejected, published_at, earlier, commit, ..self.clone() }
    }

    /// Adds what another copy has learnt. The order in which copies meet makes no difference.
    pub fn merge(&mut self, other: &Self) {
        self.merge_proofs(&other.proofs);
        if other.published_at > self.published_at {
            self.commit = other.commit.clone().or(self.commit.take());
            self.earlier = other.earlier.clone().or(self.earlier.take());
        }
        // A rollback holds until the build is given the name again.
        (self.published_at, self.rejected) =
            (self.published_at, self.rejected).max((other.published_at, other.rejected));
    }

    pub fn merge_proofs<'a>(&mut self, proofs: impl IntoIterator<Item = &'a Proof>) {
        for proof in proofs {
            if self.proof(&proof.key, proof.size).is_none_or(|known| known.time < proof.time) {
                self.add_proof(proof.clone());
            }
        }
        self.proofs.sort_by_key(|proof| proof.time);
    }
}

/// `now`, unless a clock that was ahead wrote one of `earlier`: what follows an event is always later than it.
pub fn time_after(now: Timestamp, earlier: impl IntoIterator<Item = Timestamp>) -> Timestamp {
    let next = |time: Timestamp| time.checked_add(SignedDuration::from_millis(1)).unwrap_or(time);
    earlier.into_iter().map(next).fold(now, Timestamp::max)
}

/// One result of a recipe: twelve random hex digits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct BuildId(String);

impl BuildId {
    pub fn new() -> Result<Self> {
        random_id(12).map(Self)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

// An id names files, and a receipt may come from another machine.
impl TryFrom<String> for BuildId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.len() == 12 && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            true => Ok(Self(text)),
            false => Err(format!("`{text}` is not a build's id")),
        }
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A saved disk, in the backend's own terms.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SnapshotId(pub String);

impl fmt::Display for SnapshotId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

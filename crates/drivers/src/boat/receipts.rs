//! The account is the record. A build is a stopped sandbox: its labels say whose it is, a file on its
//! disk says what it is, and its name holds its proofs and whether it is published. The home keeps only
//! copies, with the details of the proofs that were made here.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::fs::{if_present, names_in, remove_if_present, write_durably};
use tmpl_base::json::{read_versioned, to_json};
use tmpl_model::git_history::Commit;
use tmpl_model::plan::{Section, key_of_checks};
use tmpl_model::receipt::{self, BuildHistory, CheckRecord, Proof, Receipt, SnapshotId};

use super::Account;
use super::errors::if_found;
use super::sandbox::{Sandbox, TEMPLATE, is_id};
use super::sandbox_name::{Name, Stage, Verdict};
use super::saved_snapshots::{Saved, sandbox_of};

/// Relative to /home/user, the one part of a snapshot whose paths boat documents.
pub const BUILD_FILE: &str = ".tmpl/receipt.json";
/// boat erases a stopped sandbox's disk this long after the stop.
const DISK_LIFE: Duration = Duration::from_secs(14 * 86_400);
const COMMIT_DIGITS: usize = 10;

/// What a build's disk says of it.
#[derive(Serialize, Deserialize)]
pub struct BuildManifest {
    #[serde(flatten)]
    pub receipt: Receipt,
    /// As they were when it was built, so that any runner can say how they have changed.
    #[serde(default)]
    pub checks: Vec<Section>,
}

impl Account {
    /// The sandboxes that are, or once were, builds of a template, as they stand this moment.
    pub async fn builds(&self, template: &str) -> Result<Vec<Sandbox>> {
        let listed = self.list(Some(template)).await?;
        let listed = listed.into_iter().filter(|it| it.label(super::sandbox::PURPOSE) == Some("build"));
        // The list lags, and may lack what this home has only just built.
        let copies = names_in(&self.copies(template)?)?;
        let ids: BTreeSet<_> =
            listed.map(|it| it.id).chain(copies.into_iter().filter(|id| is_id(id))).collect();
        let mut builds = Vec::new();
        for (id, found) in ids.iter().zip(try_join_all(ids.iter().map(|id| self.find(id))).await?) {
            let Some(sandbox) = found.filter(|it| self.owns(it) && it.label(TEMPLATE) == Some(template))
            else {
                self.drop_copy(template, id)?;
                continue;
            };
            match sandbox.name().stage {
                Stage::Built => builds.push(sandbox),
                Stage::Newer => {
                    let message = format!("sandbox {id} of `{template}` is in the format of a newer tmpl");
                    return Err(Error::usage(message).hint("upgrade tmpl"));
                }
                _ => {}
            }
        }
        Ok(builds)
    }

    pub async fn record(&self, template: &str) -> Result<BuildHistory> {
        let builds = self.builds(template).await?;
        let receipts = try_join_all(builds.iter().map(|sandbox| self.receipt(template, sandbox))).await?;
        let published = published(&builds).and_then(|index| Some(receipts[index].as_ref()?.build.clone()));
        let judged = builds.iter().zip(receipts).filter_map(|(sandbox, receipt)| {
            Some(Receipt { rejected: is_rejected(&sandbox.name(), &builds), ..receipt? })
        });
        Ok(BuildHistory::new(judged.collect(), published))
    }

    /// `None` if its disk is gone.
    async fn receipt(&self, template: &str, sandbox: &Sandbox) -> Result<Option<Receipt>> {
        let id = &sandbox.id;
        let saved = self.saved(template, id).await?.filter(Saved::ready);
        if let (None, Some(erased)) = (&saved, sandbox.data_expired_at) {
            let day = erased.strftime("%Y-%m-%d");
            self.context.ui.warn(format!("boat erased {id}, a build of `{template}`, on {day}"));
            return Ok(None);
        }
        let stored = match self.copy(template, id)? {
            Some(copy) => Some(copy),
            None => self.stored(id, saved.as_ref()).await?,
        };
        let Some(BuildManifest { mut receipt, checks }) = stored else {
            self.context.ui.warn(format!("ignoring {id}, a build of `{template}` whose receipt is gone"));
            return Ok(None);
        };
        let expiry =
            sandbox.stopped_at.filter(|_| saved.is_none()).and_then(|at| at.checked_add(DISK_LIFE).ok());
        self.expiries.borrow_mut().insert(receipt.build.clone(), expiry);

        let name = sandbox.name();
        receipt.proofs = name.verdicts.iter().map(|verdict| proof(verdict, &receipt, &checks)).collect();
        // The numbers in the names are the succession.
        receipt.earlier = None;
        if let Some(id) = name.commit {
            receipt.commit = Some(Commit { id, ancestors: Vec::new(), ..receipt.commit.unwrap_or_default() });
        }
        receipt.published_at =
            name.published.and_then(|second| Timestamp::from_second(second.try_into().ok()?).ok());
        receipt.snapshot = SnapshotId(saved.map_or_else(|| id.clone(), |saved| saved.name));
        Ok(Some(receipt))
    }

    /// Reads a file under /home/user from a sandbox's snapshot, with no machine.
    pub async fn snapshot_file(&self, id: &str, saved: Option<&Saved>, path: &str) -> Result<Option<Bytes>> {
        let api = self.api()?;
        let read = async |snapshot: Option<&str>| {
            let Some(snapshot) = snapshot else { return Ok(None) };
            match api.get(&format!("/snapshots/{snapshot}/files")).query("path", path).bytes().await {
                Err(refusal) if refusal.is("snapshot_data_expired") => Ok(None),
                answer => if_found(answer),
            }
        };
        let mut file = read(saved.and_then(|saved| saved.snapshot_id.as_deref())).await?;
        if file.is_none() {
            let latest = api.get(&format!("/sandboxes/{id}/snapshots/latest")).json::<Value>().await;
            file = read(if_found(latest)?.unwrap_or_default()["snapshot"]["id"].as_str()).await?;
        }
        Ok(file)
    }

    pub async fn stored(&self, id: &str, saved: Option<&Saved>) -> Result<Option<BuildManifest>> {
        let file = self.snapshot_file(id, saved, BUILD_FILE).await?;
        let what = format!("the receipt in sandbox {id}");
        let stored =
            file.map(|bytes| read_versioned::<BuildManifest>(&bytes, receipt::FORMAT, &what)).transpose()?;
        // A disk that lost its last writes still has its parent's.
        Ok(stored.filter(|stored| stored.receipt.snapshot.0 == id))
    }

    pub async fn keep(&self, receipt: &Receipt) -> Result<()> {
        let (id, template) = (sandbox_of(&receipt.snapshot), &receipt.template);
        let stored = match self.copy(template, &id)? {
            Some(copy) => Some(copy),
            None => self.stored(&id, self.saved(template, &id).await?.as_ref()).await?,
        };
        // The copy keeps the commit that the disk has.
        let (commit, checks) = stored
            .map_or((receipt.commit.clone(), Vec::new()), |stored| (stored.receipt.commit, stored.checks));
        self.write_copy(&id, &BuildManifest { receipt: Receipt { commit, ..receipt.clone() }, checks })?;
        self.amend(receipt, |name| {
            name.stage = Stage::Built;
            // Only `publish` takes that back, and a receipt from before it did says nothing.
            name.rejected |= receipt.rejected && name.published == number_of(receipt);
            // The others came from the name, where another runner may have changed them since.
            if let Some(Proof { key, size, passed, .. }) = receipt.proofs.last() {
                name.add(Verdict { key: key.abbreviated(), size: *size, passed: *passed });
            }
        })
        .await
    }

    /// One rename moves the name. The time is in the number, so that it also outranks what a lagging list hides.
    pub async fn publish(&self, receipt: &Receipt) -> Result<()> {
        let builds = self.builds(&receipt.template).await?;
        let highest = builds.iter().filter_map(|sandbox| sandbox.name().published).max().unwrap_or(0);
        let number = Timestamp::now().as_second().unsigned_abs().max(highest.saturating_add(1));
        let undoes =
            builds.iter().map(Sandbox::name).find(|name| name.published == Some(highest) && name.rejected);
        let built_from =
            self.copy(&receipt.template, &sandbox_of(&receipt.snapshot))?.and_then(|it| it.receipt.commit);
        let commit =
            receipt.commit.as_ref().filter(|commit| built_from.is_none_or(|built| built.id != commit.id));
        self.amend(receipt, |name| {
            (name.published, name.rejected) = (Some(number), false);
            name.undoes = undoes.and_then(|name| name.published);
            name.commit = commit.map(|commit| format!("{:.COMMIT_DIGITS$}", commit.id));
        })
        .await
    }

    pub async fn amend(&self, receipt: &Receipt, change: impl FnOnce(&mut Name)) -> Result<()> {
        let id = sandbox_of(&receipt.snapshot);
        let before = self.sandbox(&id).await?.name();
        let mut name = before.clone();
        change(&mut name);
        if name == before { Ok(()) } else { self.rename(&id, &receipt.template, &name).await }
    }

    fn copies(&self, template: &str) -> Result<PathBuf> {
        let folder = format!("boat/builds/{}/{}/{template}", self.api()?.account(), self.context.project);
        Ok(self.context.home.path(folder))
    }

    fn copy(&self, template: &str, id: &str) -> Result<Option<BuildManifest>> {
        let path = self.copies(template)?.join(id);
        let bytes = if_present(std::fs::read(&path)).context(|| format!("cannot read {}", path.display()))?;
        // The account has the original of one that is damaged.
        Ok(bytes.and_then(|bytes| read_versioned(&bytes, receipt::FORMAT, id).ok()))
    }

    pub fn write_copy(&self, id: &str, stored: &BuildManifest) -> Result<()> {
        write_durably(&self.copies(&stored.receipt.template)?.join(id), &to_json(stored)?)
    }

    pub fn drop_copy(&self, template: &str, id: &str) -> Result<()> {
        remove_if_present(&self.copies(template)?.join(id))
    }
}

/// Which of a template's builds has its name: the last to be published that nobody has rolled back from.
pub fn published(builds: &[Sandbox]) -> Option<usize> {
    let claims = builds.iter().enumerate().filter_map(|(index, it)| {
        Some((!is_rejected(&it.name(), builds), it.name().published?, &it.id, index))
    });
    claims.max().map(|(.., index)| index)
}

fn is_rejected(name: &Name, builds: &[Sandbox]) -> bool {
    name.rejected
        || (name.published.is_some() && builds.iter().any(|other| other.name().undoes == name.published))
}

/// What the name of its sandbox had as `published` when the receipt was read.
pub fn number_of(receipt: &Receipt) -> Option<u64> {
    receipt.published_at.map(|at| at.as_second().unsigned_abs())
}

/// As much as is known of the proof that a name records.
fn proof(verdict: &Verdict, copy: &Receipt, first_checks: &[Section]) -> Proof {
    let &Verdict { key, size, passed } = verdict;
    if let Some(made_here) =
        copy.proofs.iter().find(|it| it.is_of(&key) && it.size == size && it.passed == passed)
    {
        return made_here.clone();
    }
    let first_key = key_of_checks(first_checks.iter());
    let (key, manifest) =
        if first_key.abbreviated() == key { (first_key, first_checks.to_vec()) } else { (key, Vec::new()) };
    let failure = CheckRecord {
        name: "checks".into(),
        passed,
        seconds: 0.0,
        isolation: receipt::Isolation::default(),
        failure: Some("its checks failed on another runner, which has the logs".into()),
        evidence: Vec::new(),
    };
    Proof {
        key,
        size,
        passed,
        time: copy.created,
        checks: (!passed).then_some(failure).into_iter().collect(),
        manifest,
    }
}

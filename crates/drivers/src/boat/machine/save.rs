//! Turns a running sandbox into a stopped one that can be forked.

use std::path::Path;
use std::time::Duration;

use tmpl_backend::machine_abilities::ManySteps;
use tmpl_backend::secret::Secrets;
use tmpl_backend::{Command, Purpose, SaveOptions};
use tmpl_base::error::{Error, Result};
use tmpl_base::json::to_json;
use tmpl_base::ui::Task;
use tmpl_model::guest::boat;
use tmpl_model::receipt::{Receipt, SnapshotId};

use super::BoatMachine;
use crate::boat::receipts::{BUILD_FILE, BuildManifest};
use crate::boat::sandbox_name::Stage;

impl BoatMachine {
    pub(super) async fn save(&mut self, how: SaveOptions<'_>) -> Result<SnapshotId> {
        let (account, id, template) =
            (self.shell.account.clone(), self.shell.id.clone(), self.spec.template.clone());
        let stored = how.receipt.map(|receipt| BuildManifest {
            receipt: Receipt { snapshot: SnapshotId(id.clone()), ..receipt.clone() },
            checks: how.checks.to_vec(),
        });
        self.set_caches(&[]).await?;
        if stored.is_some() {
            let links = self.shell.run_internal(boat::LINKS.argv([""; 0])).await?;
            for pair in links.split('\0').map(Path::new).collect::<Vec<_>>().chunks_exact(2) {
                how.inputs.refuse_link(pair[0], pair[1])?;
            }
            self.finish().await?;
        }
        self.refuse_leaks(how.secrets).await?;

        let last_file = stored.as_ref().map(to_json).transpose()?.map(|json| (BUILD_FILE, json));
        let task = account.context.ui.task(format!("{template}: save {id}"));
        let saved = async {
            self.stop(last_file, how.timeout, &task).await?;
            let Some(stored) = &stored else { return Ok(None) };
            if account.stored(&id, None).await?.is_none() {
                return Err(Error::failed(format!("boat's snapshot of {id} lacks /home/user/{BUILD_FILE}"))
                    .hint("see that no .boatignore in /home/user matches it"));
            }
            account.write_copy(&id, stored)?;
            account.save(&template, &id, how.timeout).await
        };
        let saved = saved.await;
        task.finish(saved.is_ok());
        Ok(saved?.unwrap_or(SnapshotId(id)))
    }

    /// Takes off the disk what only this sandbox needed, and installs what a fork runs at boot.
    pub async fn finish(&self) -> Result<()> {
        // boat's save may rely on Docker as it set that up.
        self.set_network(true).await?;
        self.shell.run_internal(boat::FINISH.argv([boat::START.text])).await.map(drop)
    }

    /// A snapshot that has `last_file` has everything. A failed build has none.
    pub async fn stop(
        &mut self,
        last_file: Option<(&str, Vec<u8>)>,
        timeout: Duration,
        task: &Task,
    ) -> Result<()> {
        self.shell.remove_logs().await?;
        let stage = if last_file.is_some() { Stage::Saving } else { Stage::Failed };
        if let Some((path, bytes)) = last_file {
            self.shell.upload(path, bytes).await?;
        }
        self.mark(stage).await?;
        // An auto-stop now would do only what is about to be asked for.
        self.lease = None;
        self.shell.account.stop(&self.shell.id, timeout, task).await
    }

    async fn refuse_leaks(&self, secrets: &Secrets) -> Result<()> {
        if secrets.is_empty() || self.spec.purpose != Purpose::Build {
            return Ok(());
        }
        let argv = boat::SEEK.argv(secrets.expose().map(|(name, _)| name));
        let found = self
            .shell
            .run_internal_with(Command { argv, secrets: secrets.clone(), ..Command::default() })
            .await?;
        found.trim().split_once(' ').map_or(Ok(()), |(name, path)| Err(Secrets::leak(name, path)))
    }
}

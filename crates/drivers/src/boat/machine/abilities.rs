//! What a sandbox can do beyond any machine.

use std::time::Duration;

use async_trait::async_trait;
use tmpl_backend::machine_abilities::{Downloads, ManySteps, Provider};
use tmpl_backend::{Machine, SaveOptions};
use tmpl_base::digest::Digest;
use tmpl_base::error::Result;
use tmpl_model::guest::boat;
use tmpl_model::project::Cache;

use super::{BOOT, BoatMachine};
use crate::boat::exec::ANY_MARK;

const BASE_VERSION: &str = "cat /home/user/.base-image-version 2>/dev/null || echo unknown";

#[async_trait(?Send)]
impl ManySteps for BoatMachine {
    async fn set_network(&self, wanted: bool) -> Result<()> {
        if self.shell.offline.get() == wanted { self.shell.set_network(wanted).await } else { Ok(()) }
    }

    async fn set_caches(&self, caches: &[Cache]) -> Result<()> {
        if !self.has_caches.get() && caches.is_empty() {
            return Ok(());
        }
        let name = |cache: &Cache| {
            format!("{}{}", if cache.sees_secrets() { "private-" } else { "" }, cache.id(&cache.key))
        };
        let mut pairs: Vec<_> = caches.iter().map(|cache| [cache.path.clone(), name(cache)]).collect();
        // One may lie in another.
        pairs.sort();
        let done = self.shell.run_internal(boat::CACHES.argv(pairs.concat())).await;
        self.has_caches.set(done.is_err() || !caches.is_empty());
        done.map(drop)
    }

    async fn settle(&self) -> Result<()> {
        let both = format!("(\n{})\n{}", boat::REAP.text, boat::SETTLE.text);
        let printed = self
            .shell
            .run_internal(["/bin/sh", "-c", &both, "settle", ANY_MARK].map(String::from).into())
            .await?;
        if printed.ends_with("resolver\n") { Err(SaveOptions::changed_resolver()) } else { Ok(()) }
    }
}

#[async_trait(?Send)]
impl Downloads for BoatMachine {
    async fn fetch(&self, file: &str, timeout: Duration) -> Result<Digest> {
        self.shell.fetch(file, timeout).await
    }

    async fn extract(&self, archive: &str, strip: usize, folder: &str, timeout: Duration) -> Result<()> {
        self.shell.extract(archive, strip, folder, timeout).await
    }
}

#[async_trait(?Send)]
impl Provider for BoatMachine {
    fn time_lost(&self) -> Duration {
        self.shell.account.api().map_or(Duration::ZERO, |api| api.retry_policy().time_lost())
    }

    fn boot_command(&self) -> Vec<String> {
        boat::TRIM_LOG.argv(BOOT)
    }

    async fn pin_apt(&self, suite: &str, sources: &str) -> Result<()> {
        <dyn Machine>::run_internal(self, boat::BASE.argv([suite, sources])).await.map(drop)
    }

    async fn base_version(&self) -> Result<String> {
        Ok(<dyn Machine>::run_internal(self, ["/bin/sh", "-c", BASE_VERSION].map(String::from).into())
            .await?
            .trim()
            .into())
    }
}

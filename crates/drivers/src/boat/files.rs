//! Files into and out of a sandbox, by signed addresses. They reach only /tmp and /home/user.

use std::time::Duration;

use bytes::Bytes;
use reqwest::header::CONTENT_LENGTH;
use reqwest::{Method, RequestBuilder, Response};
use serde::Deserialize;
use serde_json::json;
use tmpl_base::error::{Error, Result};
use tmpl_fetch::net::{FetchError, StallTimeout};

use super::errors::{Answer, Refusal};
use super::exec::Shell;
use super::retry::{Retry, RetryPolicy};

const ATTEMPTS: u32 = 4;
/// Bytes a second below which a transfer counts as stuck.
const SLOWEST: u64 = 50_000;
const SILENCE: Duration = Duration::from_secs(100);

impl Shell {
    /// boat replaces the file only when all of it has come, so this can be tried again, each time at a new address.
    /// Anything large must come in pieces, as through a `Tunnel`: an address lasts only 15 minutes.
    pub async fn upload(&self, path: &str, bytes: impl Into<Bytes>) -> Result<()> {
        let (bytes, mut tries) = (bytes.into(), self.tries()?);
        let timeout = SILENCE + Duration::from_secs(bytes.len() as u64 / SLOWEST);
        loop {
            let request = self.sign(Method::PUT, "upload", path).await?.header(CONTENT_LENGTH, bytes.len());
            match send(request.body(bytes.clone()).timeout(timeout), "an upload").await {
                Ok(_) => {
                    tries.succeeded();
                    return Ok(());
                }
                Err(refusal) if refusal.is("write_failed") => {
                    let message = format!("cannot upload to sandbox {}: {}", self.id, refusal.message);
                    return Err(Error::failed(message).hint("if its disk is full, free some space there"));
                }
                Err(refusal) => tries.again(refusal).await?,
            }
        }
    }

    /// Of a file that has at most `limit` bytes.
    pub async fn download(&self, path: &str, limit: usize) -> Result<Vec<u8>> {
        const CALL: &str = "a download";
        let lost = |fault| match fault {
            FetchError::TooLong => Refusal::garbled(CALL),
            fault => Refusal::lost(CALL, fault),
        };
        let mut tries = self.tries()?;
        loop {
            let request = self.sign(Method::GET, "download", path).await?;
            let attempt = async {
                let sent = tokio::time::timeout(SILENCE, send(request, CALL)).await;
                let response = sent.map_err(|_| lost(FetchError::Stalled(SILENCE)))??;
                StallTimeout::new(SILENCE).body(response, limit as u64).await.map_err(lost)
            };
            match attempt.await {
                Ok(file) => {
                    tries.succeeded();
                    return Ok(file);
                }
                Err(refusal) => tries.again(refusal).await?,
            }
        }
    }

    pub async fn remove(&self, path: &str) -> Result<()> {
        match self.account.api()?.delete(&self.path("files")).query("path", path).done().await {
            // That is how boat says that there is no such file.
            Err(refusal) if refusal.status == 400 => Ok(()),
            answer => answer.map_err(|refusal| self.explain(refusal)),
        }
    }

    fn tries(&self) -> Result<Tries<'_>> {
        Ok(Tries { retry_policy: self.account.api()?.retry_policy(), outage: None, refused: 0 })
    }

    async fn sign(&self, method: Method, direction: &str, path: &str) -> Result<RequestBuilder> {
        #[derive(Deserialize)]
        struct Signed {
            url: String,
        }
        let api = self.account.api()?;
        let call = api.post(&self.path(&format!("files/{direction}-url")), &json!({ "path": path }));
        let Signed { url } = call.json().await.map_err(|refusal| self.explain(refusal))?;
        Ok(api.signed(method, &url))
    }
}

async fn send(request: RequestBuilder, call: &str) -> Answer<Response> {
    let response = request.send().await.map_err(|error| Refusal::lost(call, error))?;
    if response.status().is_success() { Ok(response) } else { Err(Refusal::of(call, response).await) }
}

/// Those of one transfer.
struct Tries<'a> {
    retry_policy: &'a RetryPolicy,
    /// From the first failure on, since a transfer may itself take long.
    outage: Option<Retry<'a>>,
    refused: u32,
}

impl Tries<'_> {
    /// Pauses if another attempt is worth making.
    async fn again(&mut self, refusal: Refusal) -> Result<()> {
        // boat does not say how it refuses an address that has expired. None of these says anything of the key.
        if matches!(refusal.status, 401 | 403 | 408 | 410) {
            self.refused += 1;
            let error = || Error::capacity(refusal.to_string()).hint("try again");
            return if self.refused < ATTEMPTS { Ok(()) } else { Err(error()) };
        } else if !self.retry_policy.may_pass(&refusal) {
            return Err(refusal.into());
        }
        Ok(self.outage.get_or_insert_with(|| self.retry_policy.retry()).after(refusal).await?)
    }

    fn succeeded(self) {
        self.outage.into_iter().for_each(Retry::succeeded);
    }
}

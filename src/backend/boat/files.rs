//! Files into and out of a sandbox, by signed addresses, which have no limit on size. They reach only
//! /tmp and /home/user, so a command carries each file the rest of the way.

use std::fs::File;
use std::io::{Seek, Write};
use std::time::Duration;

use reqwest::header::CONTENT_LENGTH;
use reqwest::{Body, Method, RequestBuilder, Response};
use serde::Deserialize;
use serde_json::json;
use tokio_util::io::ReaderStream;

use super::refusal::{Answer, Refusal};
use super::shell::Shell;
use crate::error::{Context, Error, Result, with_cleanup};
use crate::guest::STAGE;
use crate::net::{Fault, Pace};
use crate::receipt::random_id;

const ATTEMPTS: u32 = 4;
/// Bytes a second below which a transfer counts as stuck.
const SLOWEST: u64 = 50_000;
const SILENCE: Duration = Duration::from_secs(100);

/// With `no-rename`, tmpl's scripts copy a job's folders into place: boat can lose a folder's rename.
const UNPACK: &str = r#"mkdir -p "$2" && tar -xpf "$1" -C "$2" --numeric-owner --warning=no-timestamp && rm "$1" || exit
[ "$2" != "$3" ] || : >"$2/no-rename""#;
/// Prints "limit" if the tar would be too long.
const PACK: &str = r#"set -o pipefail; umask 077
if [ -d "$2" ]; then cd "$2" && list=(-mindepth 1 -printf '%P\0'); else cd "$(dirname "$2")" && list=(-maxdepth 0 -print0); fi || exit
[ -d "$2" ] && top=. || top=./${2##*/}
find "$top" "${list[@]}" | sed -z 's|^\./||' | sort -z | tar -c --null --no-recursion --sparse --hard-dereference --warning=none -T - | head -c "$3" >"$1"
status=$?
chown user "$1"
if [ "$(stat -c %s "$1")" = "$3" ]; then echo limit; else exit "$status"; fi"#;

impl Shell {
    pub async fn put(&self, folder: &str, tar: File) -> Result<()> {
        let path = format!("/tmp/.tmpl-{}.tar", random_id(16)?);
        let length = tar.metadata().context(|| "cannot read the job's files")?.len();
        let body = || {
            let file = tar.try_clone().and_then(|mut file| file.rewind().map(|()| file));
            let file = tokio::fs::File::from_std(file.context(|| "cannot read the job's files")?);
            Ok(Body::wrap_stream(ReaderStream::with_capacity(file, 1 << 18)))
        };
        self.upload(&path, length, body).await?;
        self.chore(["/bin/sh", "-c", UNPACK, "put", &path, folder, STAGE].map(String::from).into())
            .await
            .map(drop)
    }

    pub async fn get(&self, from: &str, mut tar: File, limit: u64) -> Result<()> {
        let path = format!("/tmp/.tmpl-{}.tar", random_id(16)?);
        // tar pads its end to 10 KiB.
        let cut = limit.saturating_add(10_241).min(i64::MAX.unsigned_abs()).to_string();
        let work = async {
            let argv = ["/bin/bash", "-c", PACK, "get", &path, from, &cut].map(String::from);
            let printed = self.chore(argv.into()).await.map_err(|error| match error.kind() {
                crate::error::Kind::Failed => {
                    Error::failed(format!("cannot read {from} in the guest: {error}"))
                }
                _ => error,
            })?;
            if printed.ends_with("limit\n") {
                return Err(Error::failed(format!("{from} passes the limit of {} MiB", limit >> 20)));
            }
            self.download(&path, &mut tar).await
        };
        let worked = work.await;
        let removed = match self.account.api()?.delete(&self.path("files")).query("path", &path).done().await
        {
            // That is how boat says that there is no such file.
            Err(refusal) if refusal.status == 400 => Ok(()),
            answer => answer.map_err(|refusal| self.explain(refusal)),
        };
        with_cleanup(worked, removed)
    }

    pub async fn upload_bytes(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.upload(path, bytes.len() as u64, || Ok(bytes.to_vec().into())).await
    }

    /// boat replaces the file only when all of it has come, so this can be tried again.
    async fn upload(&self, path: &str, length: u64, body: impl Fn() -> Result<Body>) -> Result<()> {
        let mut failures = 0;
        loop {
            let request =
                self.sign(Method::PUT, "upload", path).await?.header(CONTENT_LENGTH, length).body(body()?);
            match send(request.timeout(SILENCE + Duration::from_secs(length / SLOWEST)), "an upload").await {
                Ok(_) => return Ok(()),
                Err(refusal) => again(refusal, &mut failures).await?,
            }
        }
    }

    async fn download(&self, path: &str, file: &mut File) -> Result<()> {
        const CALL: &str = "a download";
        let (doing, lost) = (|| "cannot keep a file from the guest", |fault| Refusal::lost(CALL, fault));
        let mut failures = 0;
        'attempt: loop {
            file.set_len(0).and_then(|()| file.rewind()).context(doing)?;
            let sent =
                tokio::time::timeout(SILENCE, send(self.sign(Method::GET, "download", path).await?, CALL));
            let mut response = match sent.await.map_err(|_| lost(Fault::Stalled(SILENCE))).flatten() {
                Ok(response) => response,
                Err(refusal) => {
                    again(refusal, &mut failures).await?;
                    continue;
                }
            };
            let mut pace = Pace::new(SILENCE);
            loop {
                match pace.chunk(&mut response).await.map_err(lost) {
                    Ok(Some(bytes)) => file.write_all(&bytes).context(doing)?,
                    Ok(None) => return Ok(()),
                    Err(refusal) => {
                        again(refusal, &mut failures).await?;
                        continue 'attempt;
                    }
                }
            }
        }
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

/// Pauses if another attempt is worth making.
async fn again(refusal: Refusal, failures: &mut u32) -> Result<()> {
    *failures += 1;
    if *failures == ATTEMPTS || !(refusal.may_pass() || refusal.did_nothing_yet()) {
        return Err(match refusal.status {
            // The address was refused, which says nothing of the key.
            401 | 403 => Error::capacity(refusal.to_string()).hint("try again"),
            _ => refusal.into(),
        });
    }
    let usual = Duration::from_millis(100) * 3_u32.pow(*failures);
    tokio::time::sleep(refusal.retry_after.map_or(usual, |asked| asked.min(SILENCE))).await;
    Ok(())
}

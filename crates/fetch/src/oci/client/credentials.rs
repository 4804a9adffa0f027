//! What `docker login` left: in Docker's `config.json`, or with a credential helper that it names.
//! No message quotes either, since any part of them may be secret.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use tmpl_backend::timeout::{announced, within};
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::fs::if_present;
use tmpl_base::ui::Ui;
use tmpl_model::pin::HUB;
use tokio::io::AsyncWriteExt;

/// The name that Docker files Docker Hub under.
const HUB_KEY: &str = "https://index.docker.io/v1/";
/// A helper may be asking the user for a passphrase.
const HELPER_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq)]
pub struct Credentials {
    pub user: String,
    pub secret: String,
    /// The secret is an identity token, and no password.
    pub is_token: bool,
    pub source: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Config {
    auths: BTreeMap<String, Entry>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    auth: String,
    username: String,
    password: String,
    identitytoken: String,
}

pub async fn find(host: &str, ui: &Ui) -> Result<Option<Credentials>> {
    let folder = std::env::var_os("DOCKER_CONFIG").filter(|it| !it.is_empty()).map(PathBuf::from);
    let Some(folder) = folder.or_else(|| Some(std::env::home_dir()?.join(".docker"))) else {
        return Ok(None);
    };
    let path = folder.join("config.json");
    let source = path.display().to_string();
    let bytes = if_present(std::fs::read(&path)).context(|| format!("cannot read {source}"))?;
    let Some(bytes) = bytes.filter(|bytes| !bytes.trim_ascii().is_empty()) else { return Ok(None) };
    let damaged = |how: String| {
        Error::usage(format!("{source} is damaged: {how}"))
            .hint(format!("fix it, and run `docker login {host}`"))
    };
    let config: Config = serde_json::from_slice(&bytes)
        .map_err(|error| damaged(format!("line {} is not what Docker writes", error.line())))?;

    let helper = config.cred_helpers.iter().find(|(key, _)| host_of(key) == host).map(|(_, name)| name);
    if let Some(helper) = helper.or(config.creds_store.as_ref()).filter(|name| !name.is_empty())
        && let Some(found) = ask(helper, if host == HUB { HUB_KEY } else { host }, ui).await?
    {
        return Ok(Some(found));
    }
    let Some((_, entry)) = config.auths.into_iter().find(|(key, _)| host_of(key) == host) else {
        return Ok(None);
    };
    let (user, secret) = if entry.auth.is_empty() {
        (entry.username, entry.password)
    } else {
        let pair = BASE64_STANDARD.decode(entry.auth.trim()).ok().and_then(|it| String::from_utf8(it).ok());
        let pair = pair.and_then(|it| it.split_once(':').map(|(user, secret)| (user.into(), secret.into())));
        pair.ok_or_else(|| damaged(format!("the `auth` of {host} is not USER:PASSWORD in base64")))?
    };
    let is_token = !entry.identitytoken.is_empty();
    let secret = if is_token { entry.identitytoken } else { secret };
    Ok((!secret.is_empty()).then_some(Credentials { user, secret, is_token, source }))
}

/// Keys may be whole addresses.
fn host_of(key: &str) -> &str {
    match key.split_once("://").map_or(key, |(_, rest)| rest).split('/').next().unwrap_or_default() {
        "index.docker.io" => HUB,
        host => host,
    }
}

async fn ask(helper: &str, server: &str, ui: &Ui) -> Result<Option<Credentials>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Answer {
        username: String,
        secret: String,
    }

    let program = format!("docker-credential-{helper}");
    let run = async {
        let mut command = tokio::process::Command::new(&program);
        command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            // A helper that does not read this says the rest with its exit code.
            _ = stdin.write_all(server.as_bytes()).await;
        }
        child.wait_with_output().await
    };
    let run = async {
        let output = run.await.context(|| format!("cannot run {program}, which Docker's config.json names"));
        output.map_err(|error| error.hint("install it, or point DOCKER_CONFIG at another folder"))
    };
    let try_it = format!("`echo {server} | {program} get` shows why");
    let late = |limit| Error::failed(format!("{program} did not answer within {limit}")).hint(&try_it);
    let output = announced(ui, program.clone(), within(HELPER_PATIENCE, run, late)).await?;
    match serde_json::from_slice(&output.stdout) {
        Ok(Answer { username: user, secret }) if output.status.success() => {
            let is_token = user == "<token>";
            Ok((!secret.is_empty()).then_some(Credentials { user, secret, is_token, source: program }))
        }
        _ if String::from_utf8_lossy(&output.stdout).contains("credentials not found") => Ok(None),
        _ => Err(Error::failed(format!("{program} gave no credentials for {server} ({})", output.status))
            .hint(try_it)),
    }
}

//! Has BuildKit build a Dockerfile. bollard reads its progress only with a whole gRPC stack, and this
//! needs one request and two fields of a message.

use std::collections::HashSet;
use std::fs::File;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tmpl_base::error::{Context, Error, Result};
use tmpl_fetch::net;
use tmpl_fetch::oci::daemon_base::BuildRequest;

use super::Daemon;
use super::engine::chunks;

pub async fn build(
    daemon: &Daemon,
    spec: &BuildRequest<'_>,
    context: File,
    name: &str,
    log: &mut dyn FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let endpoint = &daemon.engine.endpoint;
    let (client, origin) = match (endpoint.socket(), &daemon.engine.tls) {
        (Some(socket), _) => {
            (net::client_with(|it| it.no_proxy().unix_socket(socket))?, "http://docker".into())
        }
        (None, Some(tls)) => (tls.client()?, tls.origin.clone()),
        (None, None) => {
            (net::client_with(|it| it.no_proxy())?, endpoint.host.replacen("tcp://", "http://", 1))
        }
    };
    let (facts, scope) = (daemon.engine.facts().await?, format!("tmpl-{}", spec.cache_scope.short()));
    let mut args = spec.args.clone();
    if !facts.podman {
        args.entry("BUILDKIT_CACHE_MOUNT_NS".into()).or_insert(scope.clone());
    }
    let (args, labels) = (json!(args).to_string(), json!(daemon.names.labels([])).to_string());
    let query = [
        ("version", "2"),
        ("forcerm", "1"),
        ("t", name),
        ("target", &spec.target.unwrap_or_default().to_lowercase()),
        ("buildargs", &args),
        ("labels", &labels),
        // An added host is part of each `RUN`'s cache key and, unlike an `ARG`, not of its variables.
        // Podman's key lacks it.
        ("extrahosts", &if facts.podman { String::new() } else { format!("{scope}.invalid:0.0.0.0") }),
        ("nocache", if spec.no_cache || facts.podman { "1" } else { "0" }),
    ];
    let query = Vec::from_iter(query.into_iter().filter(|(_, value)| !value.is_empty()));
    let request = client.post(format!("{origin}{}/build", daemon.engine.prefix())).query(&query);
    let request =
        request.header("content-type", "application/x-tar").body(reqwest::Body::wrap_stream(chunks(context)));
    let doing = || format!("Docker at {endpoint} broke off when asked to build");
    let mut response = request.send().await.map_err(reqwest::Error::without_url).context(doing)?;

    let (mut pending, mut named) = (Vec::new(), HashSet::new());
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url).context(doing)? {
        pending.extend_from_slice(&chunk);
        while let Some(end) = memchr::memchr(b'\n', &pending) {
            let said: Value = serde_json::from_slice(pending.drain(..=end).as_slice()).unwrap_or_default();
            // `error` is deprecated since API 1.48.
            let why = [&said["errorDetail"]["message"], &said["error"], &said["message"]];
            if let Some(why) = why.into_iter().find_map(Value::as_str) {
                return Err(failure(why.trim(), &facts.product));
            }
            // Podman's builder writes plain text.
            said["stream"].as_str().map_or(Ok(()), |text| log(text.as_bytes()))?;
            let trace =
                said["aux"].as_str().and_then(|text| BASE64_STANDARD.decode(text).ok()).unwrap_or_default();
            for step in fields(&trace, STEPS).flat_map(|step| fields(step, STEP_NAME)) {
                if named.insert(step.to_vec()) {
                    log(&[step, b"\n"].concat())?;
                }
            }
            fields(&trace, LOGS).flat_map(|entry| fields(entry, LOG_TEXT)).try_for_each(&mut *log)?;
        }
    }
    response.error_for_status().map(drop).map_err(reqwest::Error::without_url).context(doing)
}

fn failure(why: &str, product: &str) -> Error {
    let error = Error::failed(format!("the Dockerfile failed: {why}"));
    let signs =
        ["unknown flag", "unknown instruction", "unsupported modifier", "missing ':' in substitution"];
    match signs.iter().any(|sign| why.to_lowercase().contains(sign)) {
        true => error.hint(format!(
            "{product} reads it with its own front end, whatever `# syntax` says: upgrade it, or do without this"
        )),
        false => error,
    }
}

// Field numbers in BuildKit's `StatusResponse`, `Vertex` and `VertexLog`.
const STEPS: u64 = 1;
const LOGS: u64 = 3;
const STEP_NAME: u64 = 3;
const LOG_TEXT: u64 = 4;

/// The bytes of each field with this number in a protobuf message, as far as that can be read.
fn fields(mut message: &[u8], number: u64) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        loop {
            let (key, value) = (varint(&mut message)?, varint(&mut message)?);
            match key & 7 {
                0 => {}
                2 if key >> 3 == number => return message.split_off(..value as usize),
                2 => _ = message.split_off(..value as usize)?,
                _ => return None,
            }
        }
    })
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let digits = bytes.split_off(..=bytes.iter().position(|byte| byte & 0x80 == 0)?)?;
    Some(digits.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

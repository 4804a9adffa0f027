//! The way out where pasta does not work: an HTTP proxy on the guest's loopback, served by a helper on the host.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use tmpl_base::error::{Context, Error, Result};
use tmpl_fetch::net::egress::Egress;
use tmpl_fetch::net::proxy_server;
use tmpl_model::project::Env;
use tokio_util::sync::CancellationToken;

use super::outbound_dialer::GuestDialer;
use crate::local::channel::readable;
use crate::local::helper::Helper;
use crate::local::machine::channel_to;
use crate::local::protocol::{Request, Role};

const NAMING_A_PROXY: [&str; 6] =
    ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"];
/// In the machine's folder: a line for each request that could not be passed on.
const LOG: &str = "proxy.log";
const LOG_BYTES: u64 = 1 << 20;

/// A machine's proxy, as its commands meet it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Proxy {
    url: String,
    /// Why there is no pasta, and the next move.
    advice: String,
}

/// How much had gone wrong with a machine's network at some moment.
pub struct Faults {
    unrouted: u64,
    logged: usize,
}

pub fn url_of(listener: &TcpListener) -> Result<String> {
    Ok(format!("http://{}", listener.local_addr().context(|| "cannot find the proxy's port")?))
}

/// What tells programs of the proxy at `url`.
pub fn variables(url: &str) -> impl Iterator<Item = (&'static str, &str)> {
    // Not `no_proxy`, for which apt would leave the pin of an archive that is on the host's loopback.
    let others = [("NO_PROXY", "localhost,127.0.0.1,::1"), ("NODE_USE_ENV_PROXY", "1")];
    NAMING_A_PROXY[..4].iter().map(move |name| (*name, url)).chain(others)
}

impl Proxy {
    /// The helper runs until every copy of the other end of `lifeline` is closed.
    pub fn start(
        folder: &Path,
        listener: TcpListener,
        lifeline: OwnedFd,
        no_pasta: &Error,
    ) -> Result<(Self, Helper)> {
        let helper = Helper::start_with(0, None, &Vec::from_iter(tmpl_fetch::net::variables()))?;
        let files = [lifeline.as_fd(), listener.as_fd()];
        helper.channel.send(&Role::Proxy(folder.to_owned()), &files).context(|| "cannot start the proxy")?;
        let advice = format!("{no_pasta}; {}", no_pasta.report().hints.join("; "));
        Ok((Self { url: url_of(&listener)?, advice }, helper))
    }

    /// A proxy of the template's or the user's own choice stands. The host's is the one that tmpl's goes through.
    pub fn name_in(&self, env: &mut Env) {
        let is_the_hosts = |value: &str| {
            let mut hosts = NAMING_A_PROXY.into_iter().filter_map(|name| std::env::var(name).ok());
            hosts.any(|host| host.trim_end_matches('/') == value.trim_end_matches('/'))
        };
        let mut given = NAMING_A_PROXY.into_iter().filter_map(|name| env.get(name));
        if given.all(|value| value.is_empty() || is_the_hosts(value)) {
            env.retain(|name, _| !NAMING_A_PROXY.contains(&name.as_str()) && name != "no_proxy");
            env.extend(variables(&self.url).map(|(name, value)| (name.to_owned(), value.to_owned())));
        }
    }

    pub async fn faults(&self, folder: &Path) -> Result<Faults> {
        let (unrouted, _) = channel_to(folder)?.ask(&Request::Unrouted, &[]).await?;
        Ok(Faults { unrouted, logged: read_log(folder).len() })
    }

    /// Lines on what could not be carried since `before`. A program's own words, such as "Temporary failure in
    /// name resolution", name neither the cause nor the next move.
    pub async fn explain(&self, folder: &Path, before: Faults) -> Result<Vec<String>> {
        let log = read_log(folder);
        let last = log.get(before.logged..).and_then(|new| new.lines().next_back());
        let mut lines: Vec<_> = last.iter().map(|line| format!("tmpl: {line}")).collect();
        if self.faults(folder).await?.unrouted > before.unrouted {
            lines.push(
                "tmpl: a program tried to do without tmpl's proxy, this guest's only way out, which serves HTTP and \
                 HTTPS to programs that follow http_proxy and https_proxy"
                    .into(),
            );
            lines.push(format!("tmpl: anything else needs pasta, but {}", self.advice));
        }
        Ok(lines)
    }
}

/// It only explains a failure, and is absent until the helper has started.
fn read_log(folder: &Path) -> String {
    fs::read_to_string(folder.join(LOG)).unwrap_or_default()
}

/// In a helper: serves the machine in `folder` until the lifeline closes.
pub fn serve(folder: PathBuf, files: Vec<OwnedFd>) -> Result<()> {
    let doing = || "cannot run the proxy";
    let Ok([lifeline, listener]) = <[OwnedFd; 2]>::try_from(files) else {
        return Err(Error::failed("a proxy needs two files"));
    };
    // Each of the guest's connections takes two.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).context(doing)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().context(doing)?;
    let served = runtime.block_on(async {
        let log = File::create(folder.join(LOG))?;
        let listener = TcpListener::from(listener);
        listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let egress = Egress::new(GuestDialer { folder, routed: false });
        tokio::spawn(accept(listener, Arc::new((egress, log))));
        readable(lifeline.as_fd()).await
    });
    // A slow name server must not keep the helper alive.
    runtime.shutdown_background();
    served.context(doing)
}

async fn accept(listener: tokio::net::TcpListener, shared: Arc<(Egress, File)>) {
    loop {
        let Ok((client, _)) = listener.accept().await else {
            // Out of descriptors, until some connection ends.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        // Only speed depends on it.
        drop(client.set_nodelay(true));
        let shared = shared.clone();
        tokio::spawn(async move {
            let ((egress, log), never) = (&*shared, &CancellationToken::new());
            let answer = |request: hyper::Request<_>| async move {
                let is_tunnel = request.method() == hyper::Method::CONNECT;
                proxy_server::pass_on(egress, request, never).await.or_else(|error| {
                    // The request fails whether or not this can be told.
                    if log.metadata().is_ok_and(|file| file.len() < LOG_BYTES) {
                        drop((&*log).write_all(format!("{error}\n").as_bytes()));
                    }
                    // A plain `curl` would take a page of the proxy's for the server's, and exit with 0.
                    if is_tunnel { Ok(proxy_server::failure(&error)) } else { Err(error) }
                })
            };
            proxy_server::converse(client, answer).await;
        });
    }
}

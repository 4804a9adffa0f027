//! A daemon behind TLS, as Docker-in-Docker is. Like `docker`, and unlike bollard's own client, tmpl trusts only
//! the `ca.pem` that goes with it.

use std::path::Path;

use bollard::errors::Error as Fault;
use bollard::{API_DEFAULT_VERSION, BollardRequest, Docker};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tmpl_base::error::{Context, Error, Result};

pub const HINT: &str = "DOCKER_CERT_PATH must hold this daemon's ca.pem, cert.pem and key.pem; on GitLab, the \
                        runner must share the volume /certs/client with its services";

pub struct Tls {
    /// `https://HOST:PORT`
    pub origin: String,
    config: ClientConfig,
    anonymous: ClientConfig,
}

impl Tls {
    pub fn new(host: &str, folder: &Path) -> Result<Self> {
        let unfit = |name: &str, why: &dyn std::fmt::Display| {
            Error::usage(format!("cannot use {} for Docker: {why}", folder.join(name).display())).hint(HINT)
        };
        let certificates = |name| {
            let all = CertificateDer::pem_file_iter(folder.join(name));
            match all.and_then(Iterator::collect::<Result<Vec<_>, _>>) {
                Ok(all) if all.is_empty() => Err(unfit(name, &"it has no certificate")),
                all => all.map_err(|why| unfit(name, &why)),
            }
        };
        let mut roots = RootCertStore::empty();
        for root in certificates("ca.pem")? {
            roots.add(root).map_err(|why| unfit("ca.pem", &why))?;
        }
        let builder = tmpl_fetch::net::tls::builder().context(|| "cannot set up TLS for Docker")?;
        let trusting = builder.with_root_certificates(roots);
        let anonymous = trusting.clone().with_no_client_auth();
        let config = if ["cert.pem", "key.pem"].iter().any(|name| folder.join(name).exists()) {
            let key =
                PrivateKeyDer::from_pem_file(folder.join("key.pem")).map_err(|why| unfit("key.pem", &why))?;
            trusting
                .with_client_auth_cert(certificates("cert.pem")?, key)
                .map_err(|why| unfit("key.pem", &why))?
        } else {
            anonymous.clone()
        };
        Ok(Self { origin: host.replacen("tcp://", "https://", 1), config, anonymous })
    }

    pub fn connect(&self, timeout_seconds: u64) -> Result<Docker, Fault> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = HttpsConnector::from((tcp, self.config.clone()));
        let client = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector);
        let send = move |request: BollardRequest| {
            let sent = client.request(request);
            async { Ok(sent.await?) }
        };
        Docker::connect_with_custom_transport(send, Some(&self.origin), timeout_seconds, API_DEFAULT_VERSION)
    }

    pub fn client(&self) -> Result<reqwest::Client> {
        client(&self.config)
    }

    /// Whether the daemon is seen to turn away a client that has no certificate, as a guest is.
    pub async fn refuses_strangers(&self) -> Result<bool> {
        let ping = client(&self.anonymous)?.get(format!("{}/_ping", self.origin));
        let answer = ping.timeout(std::time::Duration::from_secs(60)).send().await;
        Ok(answer.is_err_and(|error| matches!(cause(&error), Some(rustls::Error::AlertReceived(_)))))
    }
}

fn client(config: &ClientConfig) -> Result<reqwest::Client> {
    let builder = reqwest::Client::builder().no_proxy().tls_backend_preconfigured(config.clone());
    builder.build().context(|| "cannot set up TLS for Docker")
}

/// What TLS had to say, if it is why a call failed.
pub fn cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a rustls::Error> {
    // An I/O error's `source` passes over the error that it wraps.
    let wrapped = error.downcast_ref::<std::io::Error>().and_then(|error| error.get_ref());
    error.downcast_ref().or_else(|| cause(wrapped.map(|inner| inner as _).or(error.source())?))
}

//! Lends the host's certificate authorities to a step, for networks that open TLS on the way. They lie
//! in the job's stage and are named by its variables, so they are neither hashed nor left in a layer.

use std::path::{Path, PathBuf};

use tmpl_agent::gateway_protocol::SYSTEM_BUNDLES;
use tmpl_base::error::{Context, Error, Result};
use tmpl_model::guest::STAGE;
use tmpl_model::plan::Job;
use tmpl_model::project::{Env, Network};

use crate::staging_tar::StagingTar;

const NAME: &str = "certificates.pem";
/// No one variable is read by all of OpenSSL, curl, pip, Requests, git, Node and Cargo.
pub const VARIABLES: [&str; 7] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "CARGO_HTTP_CAINFO",
];
/// The PEM text that a job is lent, if any.
#[derive(Default)]
pub struct Certificates(Option<String>);

impl Certificates {
    /// `TMPL_CA_BUNDLE` goes to all code that has the network, and the host's own bundle to steps that ask.
    pub fn for_job(job: &Job) -> Result<Self> {
        let own = || host_bundle().filter(|_| job.host_certificates);
        match named("TMPL_CA_BUNDLE")
            .or_else(own)
            .filter(|_| job.network == Network::Pinned || (job.network == Network::Open && job.runs_code()))
        {
            Some(path) => read(&path).map(|pem| Self(Some(pem))).map_err(|error| error.at(&job.place)),
            None => Ok(Self::default()),
        }
    }

    /// For a fork that asks.
    pub fn of_host() -> Result<Self> {
        let path = named("TMPL_CA_BUNDLE").or_else(host_bundle).ok_or_else(|| {
            Error::usage("this host has no bundle of certificates to lend")
                .hint("set TMPL_CA_BUNDLE to a PEM file with every authority that the fork should trust")
        })?;
        read(&path).map(|pem| Self(Some(pem)))
    }

    pub fn text(&self) -> Option<&str> {
        self.0.as_deref()
    }

    pub fn ship(&self, stage: &mut StagingTar) -> Result<()> {
        let shipped = self.0.iter().try_for_each(|pem| stage.text(NAME, 0o644, pem));
        shipped.context(|| "cannot pack the host's certificates")
    }

    /// A variable that the template sets itself stands.
    pub fn name_in(&self, env: &mut Env) {
        self.name_at(STAGE, env);
    }

    /// For a guest that has them in `folder`.
    pub fn name_at(&self, folder: &str, env: &mut Env) {
        for name in VARIABLES.into_iter().filter(|_| self.0.is_some()) {
            env.entry(name.into()).or_insert_with(|| format!("{folder}/{NAME}"));
        }
    }
}

fn named(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from)
}

fn host_bundle() -> Option<PathBuf> {
    named("SSL_CERT_FILE")
        .or_else(|| SYSTEM_BUNDLES.into_iter().map(PathBuf::from).find(|path| path.exists()))
}

/// Takes only the certificates, since a PEM file may hold a private key as well.
fn read(path: &Path) -> Result<String> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let refuse = |why: String| {
        Error::usage(format!("cannot lend the certificates in {}: {why}", path.display()))
            .hint("set TMPL_CA_BUNDLE to a PEM file with every authority that steps should trust")
    };
    let bytes = std::fs::read(path).map_err(|error| refuse(error.to_string()))?;
    let text = String::from_utf8_lossy(&bytes);
    let bodies = text.split(BEGIN).skip(1).filter_map(|rest| rest.split_once(END));
    let pem: String = bodies.map(|(body, _)| format!("{BEGIN}{body}{END}\n")).collect();
    if pem.is_empty() { Err(refuse("it holds none".into())) } else { Ok(pem) }
}

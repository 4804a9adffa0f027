//! What a pinned step is given, so that its tools trust the gateway.

use std::cell::Cell;

use tmpl_agent::gateway_protocol::Trust;
use tmpl_base::error::Error;
use tmpl_model::guest::STAGE;
use tmpl_model::plan::Job;
use tmpl_model::project::Env;

use crate::certificates;

/// Of further tools that carry their own roots, and that a pinned step must not find broken.
const MORE_VARIABLES: [&str; 7] = [
    "AWS_CA_BUNDLE",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "DENO_CERT",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HEX_CACERTS_PATH",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
];
const KEYSTORE: &str = "/tmpl/gateway.jks";

/// Settings that would harm other steps, so a step gets each only once it has failed for the lack of it.
#[derive(Default)]
pub struct LastResorts {
    /// For a Java that the step unpacks itself. The variable adds a line to what `java -version` prints.
    java: Cell<bool>,
    /// For a uv without its variables. An older one fails on the new key, and a newer one ignores the old.
    uv: Cell<Option<&'static str>>,
    /// The tool for which one has just been added.
    pub added_for: Cell<Option<&'static str>>,
}

impl LastResorts {
    /// `failure` is the step's, and quotes its last lines.
    pub fn learn(&self, failure: &Error) {
        let says = |text| failure.report().details.iter().any(|line| line.contains(text));
        if (says("PKIX") || says("sun.security")) && !self.java.replace(true) {
            self.added_for.set(Some("Java"));
        } else if says("invalid peer certificate: UnknownIssuer") && self.uv.get().is_none() {
            let is_new = says("--system-certs") || says("--tls-ca-store");
            self.uv.set(Some(if is_new { "system-certs = true\n" } else { "native-tls = true\n" }));
            self.added_for.set(Some("uv"));
        }
    }

    pub fn trust(&self, job: &Job, env: &mut Env, der: Vec<u8>, apt_settings: String) -> Trust {
        if self.java.get() {
            *env.entry("JAVA_TOOL_OPTIONS".into()).or_default() +=
                &format!(" -Djavax.net.ssl.trustStore={KEYSTORE}");
        }
        let folders = env.get("PATH").into_iter().flat_map(|path| path.split(':')).map(String::from);
        let transient = [STAGE, &job.mount, "/tmp", "/run", "/proc", "/sys", "/dev"].map(String::from);
        Trust {
            der,
            apt_settings,
            variables: variables().map(String::from).collect(),
            own_bundles: variables().filter_map(|name| env.get(name).cloned()).collect(),
            java_hints: env.get("JAVA_HOME").cloned().into_iter().chain(folders).collect(),
            keystore: self.java.get().then(|| KEYSTORE.into()),
            uv_settings: self.uv.get().map(String::from),
            transient: transient
                .into_iter()
                .chain(job.caches.iter().map(|cache| cache.path.clone()))
                .collect(),
        }
    }
}

/// A variable that the step has already stands, and its file has been given the gateway's certificate.
pub fn name_bundle(env: &mut Env, bundle: &str) {
    variables().for_each(|name| _ = env.entry(name.into()).or_insert_with(|| bundle.into()));
}

fn variables() -> impl Iterator<Item = &'static str> {
    certificates::VARIABLES.into_iter().chain(MORE_VARIABLES)
}

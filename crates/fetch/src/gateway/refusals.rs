//! The words for what the gateway does not let through.

use tmpl_agent::gateway_protocol::Transport;
use tmpl_backend::outbound_dialer::Destination;
use tmpl_base::digest::Digest;
use tmpl_base::error::Error;
use tmpl_model::fetches::{Answer, FetchKey};
use tmpl_model::reads::TemplateLock;

use super::Settings;
use crate::net::FetchError;

const OPEN_NETWORK: &str = "to give it the open network, unpinned, add `network = true` to the step";

pub fn not_http(to: &Destination, transport: Transport) -> Error {
    let what = match transport {
        Transport::Tcp => format!("a connection to {to}"),
        Transport::Udp => format!("UDP to {to}"),
        Transport::Icmp => format!("a ping to {}", to.host),
    };
    Error::failed(format!("refused {what}, since only HTTP and HTTPS can be pinned")).hint(OPEN_NETWORK)
}

pub fn old_tls(to: &Destination) -> Error {
    Error::failed(format!(
        "refused a connection to {to}, whose client has no TLS 1.2 with ECDSA and an AEAD cipher"
    ))
    .hint("use a current curl or wget, or a `download` step")
    .hint(OPEN_NETWORK)
}

pub fn changes_upstream(request: &str) -> Error {
    Error::failed(format!("refused {request}, since it may change something upstream and cannot be replayed"))
        .hint(OPEN_NETWORK)
}

pub fn not_in_hosts(address: &str, host: &str) -> Error {
    Error::failed(format!("refused {address}, since {host} is not in the step's `hosts`"))
        .hint(format!("add \"{host}\" to `hosts`"))
}

pub fn off_limits(address: &str) -> Error {
    Error::failed(format!("refused {address}, since that is the host itself or a link-local address"))
        .hint("to have the step fetch from there, name it as a mirror under [mirrors] in tmpl.toml")
}

/// `output` is the end of what the step printed.
pub fn distrust(host: &str, output: &str) -> Option<Error> {
    let output = output.to_lowercase();
    let says = |words: &[&str]| words.iter().any(|word| output.contains(word));
    let remedy = if says(&["pkix", "javax.net.ssl"]) {
        "install that Java in an earlier step, and name it in JAVA_HOME or PATH"
    } else if says(&["unable_to_verify_leaf", "unable_to_get_issuer"]) {
        "Node needs NODE_EXTRA_CA_CERTS, which the step is given: do not drop it"
    } else if says(&["certificate", "ssl", "tls"]) {
        "have it use the system's roots, or the file in $SSL_CERT_FILE"
    } else {
        return None;
    };
    let error =
        Error::failed(format!("a program did not trust the certificate that tmpl's gateway has for {host}"));
    Some(error.hint(remedy).hint(OPEN_NETWORK))
}

impl Settings {
    pub(super) fn not_in_lock(&self, key: &FetchKey) -> Error {
        let (file, flag) = (self.lock_file(), if self.may_record { "--offline" } else { "--locked" });
        let error = Error::failed(format!("{} fetches {}, which is not in {file}", self.step, key.shown()));
        let twin = self.locked.keys().find(|other| other.shown() == key.shown());
        twin.iter()
            .fold(error, |error, twin| {
                error.detail(format!("it asks for {key}")).detail(format!("the lock has {twin}"))
            })
            .hint(format!("run `tmpl build {}` without `{flag}`, and commit {file}", self.template))
    }

    pub(super) fn led_astray(&self, key: &FetchKey, index: &str) -> Error {
        Error::failed(format!("{} fetches {}, which is not in {}", self.step, key.shown(), self.lock_file()))
            .detail(format!(
                "the index {index} has changed, and the one that was recorded is not in the cache"
            ))
            .hint("build with the registry or the vendor folder that has it")
            .hint(self.update_hint("to move to today's versions"))
    }

    pub(super) fn changed(&self, key: &FetchKey, locked: &Answer, received: Digest) -> Error {
        Error::failed(format!("{} has changed since {} recorded it", key.shown(), self.lock_file()))
            .detail(format!("expected {}", locked.sha256))
            .detail(format!("received {received}"))
            .hint(self.update_hint("if it was meant to change"))
    }

    pub(super) fn gone(&self, key: &FetchKey, why: &str) -> Error {
        Error::failed(format!("{} is in {} but not in the cache, and {why}", key.shown(), self.lock_file()))
            .hint("build with the registry or the vendor folder that has it")
            .hint(self.update_hint("to record the step anew"))
    }

    pub(super) fn update_hint(&self, case: &str) -> String {
        format!("{case}, run `tmpl lock --update {}`", self.template)
    }

    fn lock_file(&self) -> String {
        TemplateLock::file_of(&self.template)
    }
}

pub fn cannot_fetch(key: &FetchKey, fault: FetchError) -> Error {
    match fault {
        FetchError::Local(error) => error,
        FetchError::Cut(_) => {
            Error::failed(format!("cannot fetch {}: {fault}", key.shown())).hint("try again")
        }
        other => Error::failed(format!("cannot fetch {}: {other}", key.shown())).hint(other.hint()),
    }
}

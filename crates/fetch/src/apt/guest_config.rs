//! The text that tmpl puts in a guest for apt's sake.

use std::collections::BTreeSet;

use tmpl_model::fetches::Fetches;
use tmpl_model::guest::quote;
use tmpl_model::pin::{AptPin, Bootstrap};

pub(super) const POLICY: &str = tmpl_model::guest::APT_POLICY.text;

const METHOD: &str = tmpl_model::guest::APT_METHOD.text;
const SIGNATURES: &str = tmpl_model::guest::APT_SIGNATURES.text;
const SIGNATURE_METHODS: &str =
    "Dir::Bin::Methods::gpgv \"/tmpl/apt/gpgv\";\nDir::Bin::Methods::sqv \"/tmpl/apt/sqv\";\n";
const NEVER_TOO_OLD: &str = "Acquire::Check-Valid-Until \"false\";\n";
/// For `APT_CONFIG`, which keeps the pin where a job has emptied `apt.conf.d` or told apt to read another.
pub const GUEST_CONFIG: &str = "/tmpl/apt.conf";

/// What a job's `/tmpl` needs, each with its mode. `pinned` are the archive's hosts and domains.
pub(super) fn files(
    proxy_url: &str,
    pin: &AptPin,
    pinned: &BTreeSet<String>,
) -> [(&'static str, u32, String); 5] {
    // A job may serve packages to itself, and not every backend's proxy reaches the guest's loopback.
    let direct = Vec::from_iter(["localhost", "127.0.0.1"].into_iter().filter(|it| !pinned.contains(*it)));
    let pinned = Vec::from_iter(pinned.iter().map(|host| quote(host))).join(" ");
    let method = METHOD.replace("@PROXY@", proxy_url).replace("@DIRECT@", &direct.join(","));
    let method = method.replace("@PINNED@", &pinned);
    let indexes = Vec::from_iter(pin.indexes.values().map(|index| index.sha256.to_string()));
    let signatures = SIGNATURES.replace("@INDEXES@", &indexes.join(" "));
    [
        ("apt.conf", 0o644, config(proxy_url)),
        ("apt/http", 0o755, method.clone()),
        ("apt/https", 0o755, method),
        ("apt/gpgv", 0o755, signatures.clone()),
        ("apt/sqv", 0o755, signatures),
    ]
}

/// The signed indexes of other archives than the image's, which apt accepted when a step was recorded.
#[derive(Default)]
pub struct RecordedIndexes(Vec<String>);

impl RecordedIndexes {
    /// apt asks for a suite's lists only once it has accepted its index.
    pub fn among(fetches: &Fetches) -> Self {
        let served = || fetches.iter().filter(|(_, answer)| answer.status == 200);
        let has_lists = |suite: &str| {
            let mut paths = served().filter_map(|(key, _)| key.url().strip_prefix(suite));
            paths.any(|path| path.contains("by-hash/") || path.contains("Packages"))
        };
        let accepted = served().filter(|(key, _)| {
            let suite = ["InRelease", "Release"].into_iter().find_map(|name| key.url().strip_suffix(name));
            suite.is_some_and(|suite| suite.ends_with('/') && has_lists(suite))
        });
        Self(accepted.map(|(_, answer)| answer.sha256.to_string()).collect())
    }

    /// What a job's `/tmpl` needs, beyond the files of a pinned archive if it has those.
    pub fn guest_files(&self, has_pin: bool) -> Vec<(&'static str, u32, String)> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let methods = ["apt/gpgv", "apt/sqv"].into_iter().filter(|_| !has_pin);
        let methods = methods.map(|name| (name, 0o755, SIGNATURES.replace("@INDEXES@", "")));
        methods.chain([("apt/recorded", 0o644, self.0.join(" "))]).collect()
    }

    /// For any pinned step.
    pub fn settings(&self) -> String {
        [NEVER_TOO_OLD, if self.0.is_empty() { "" } else { SIGNATURE_METHODS }].concat()
    }
}

/// It sorts last in `apt.conf.d`, to outweigh the base's own settings.
fn config(proxy_url: &str) -> String {
    format!(
        r#"Acquire::http::Proxy "{proxy_url}";
Acquire::https::Proxy "{proxy_url}";
// These use that proxy whatever any other setting or `no_proxy` says.
Dir::Bin::Methods::http "/tmpl/apt/http";
Dir::Bin::Methods::https "/tmpl/apt/https";
// The proxy answers only once it has checked a whole file, and has timeouts of its own.
Acquire::http::Timeout "7200";
Acquire::http::Pipeline-Depth "32";
// A pin is meant to grow old, and to outlive the key that signed it.
{SIGNATURE_METHODS}{NEVER_TOO_OLD}// Otherwise `apt-get update` succeeds without the indexes.
APT::Update::Error-Mode "any";
// Otherwise the machine id picks the versions.
APT::Get::Always-Include-Phased-Updates "true";
// The proxy keeps indexes unpacked, which saves each step a second.
Acquire::CompressionTypes::uncompressed ".";
#clear Acquire::CompressionTypes::Order;
Acquire::CompressionTypes::Order {{ "uncompressed"; }};
Acquire::GzipIndexes "false";
Acquire::PDiffs "false";
Acquire::Languages "none";
// Out of the layer. apt makes this folder itself only because it is called `apt`.
Dir::Cache "/tmp/apt/";
Dir::Cache::pkgcache "pkgcache.bin";
Dir::Cache::srcpkgcache "srcpkgcache.bin";
// A layer is synced once, when it is kept.
DPkg::Options {{ "--force-unsafe-io"; }};
DPkg::Use-Pty "false";
"#
    )
}

/// The file that holds the archive's keys.
pub(super) fn keyring(archive: &Bootstrap) -> String {
    let folder = if archive.has_own_keys() { "/etc/apt/keyrings" } else { "/usr/share/keyrings" };
    format!("{folder}/{}-archive-keyring.gpg", archive.distribution)
}

/// Sources that name the snapshot archive and never a mirror, so the result is the same everywhere.
pub fn sources(pin: &AptPin) -> String {
    let (components, keyring) = (pin.archive.components().join(" "), keyring(&pin.archive));
    let stanzas = pin.archive.sources().into_iter().map(|source| {
        // apt would tunnel https past the pin. tmpl itself fetches with the scheme that was given.
        let address = source.snapshot.at(pin.date).replacen("https://", "http://", 1);
        format!(
            "Types: deb\nURIs: {address}\nSuites: {}\nComponents: {components}\n\
             Signed-By: {keyring}\nCheck-Valid-Until: no\n",
            source.suite
        )
    });
    stanzas.collect::<Vec<_>>().join("\n")
}

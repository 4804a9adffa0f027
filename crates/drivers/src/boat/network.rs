//! Keeps a template's commands and services off the network, in a sandbox that boat keeps on it.

use tmpl_base::error::{Error, Kind, Result};
use tmpl_model::guest::boat;

use super::exec::Shell;

/// The network namespace, which has only a loopback.
pub const NAMESPACE: &str = "/run/tmpl-boat/offline";
/// It is made again if the machine has rebooted.
const ENTER: &str = r#"[ -e "$0.done" ] || sh -c "$1" network.sh off "$0" >&2 || exit 125
shift; exec nsenter --net="$0" "$@""#;

impl Shell {
    /// For the user's commands from now on, and the template's services.
    pub async fn set_network(&self, wanted: bool) -> Result<()> {
        match self.run_internal(boat::NETWORK.argv([if wanted { "on" } else { "off" }, NAMESPACE])).await {
            Err(error) if !wanted && error.kind() == Kind::Failed => Err(Error::usage(format!(
                "boat's machine cannot keep commands off the network: {error}"
            ))
            .hint("it needs `unshare`, `nsenter` and `ip`; or give `--network`, or set `network = true`")),
            switched => switched.map(|_| self.offline.set(!wanted)),
        }
    }

    /// The words that put a command, run as root, on the network that it is to have.
    pub fn network_prefix(&self) -> &'static [&'static str] {
        if self.offline.get() { &["/bin/sh", "-c", ENTER, NAMESPACE, boat::NETWORK.text] } else { &[] }
    }
}

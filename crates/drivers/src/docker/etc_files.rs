//! Docker mounts files of its own over `/etc/hosts`, `/etc/hostname` and `/etc/resolv.conf`, and no container
//! sees the image's. So a layer that has one of those has a copy in `COPIES`, which the agent puts in its place.

use std::net::IpAddr;

use tmpl_agent::container_protocol::{COPIES, LENT_NAMES};
use tmpl_base::error::{Result, with_cleanup};

use super::machine::Container;
use super::mounts::probe_name;

fn renamed(name: &[u8], from: &str, to: &str) -> Option<Vec<u8>> {
    let last = LENT_NAMES.iter().find(|last| name.strip_prefix(from.as_bytes()) == Some(last.as_bytes()))?;
    Some(format!("{to}{last}").into_bytes())
}

/// The name of a lent file's copy, if `name` is one's.
pub fn copy_of(name: &[u8]) -> Option<Vec<u8>> {
    renamed(name, "etc/", COPIES)
}

/// The name of the lent file that `name` is the copy of, if any.
pub fn original_of(name: &[u8]) -> Option<Vec<u8>> {
    renamed(name, COPIES, "etc/")
}

impl Container {
    /// The image's `/etc/hosts` as `--add-host` takes it, for a container whose init cannot write there.
    pub(super) async fn extra_hosts(&self) -> Result<Vec<String>> {
        let probe = self.create_probe(self.scratch_volume("/tmp")).await?;
        let text = self.read_in(&probe, &format!("/{COPIES}hosts")).await;
        let text = with_cleanup(text, self.daemon.remove_container(&probe_name(&self.id)).await)?;
        let entries = text.lines().filter_map(|line| {
            let mut words = line.split('#').next()?.split_whitespace();
            let address: IpAddr = words.next()?.parse().ok()?;
            Some(words.map(move |name| format!("{name}:{address}")))
        });
        Ok(entries.flatten().collect())
    }
}

//! With the storage driver fuse-overlayfs, a commit can bring back the old files of a folder that was
//! removed and made again: Docker compares the mounted trees, and the driver's lookups ignore that a folder
//! is opaque. The overlay's upper folder has the truth, and the layer is amended to match it.

use std::collections::HashSet;
use std::path::Path;

use bollard::container::LogOutput;
use bollard::models::{
    ChangeType, ContainerCreateBody, ContainerInspectResponse, FilesystemChange, HostConfig, Mount, MountType,
};
use bollard::query_parameters::AttachContainerOptions;
use futures_util::TryStreamExt;
use tmpl_base::error::{Error, Result};
use tmpl_model::guest::Script;
use walkdir::WalkDir;

use super::changed_files::Change;
use super::labels;
use super::machine::Container;
use super::mounts::probe_name;

const HIDDEN: Script = Script { name: "tmpl", text: include_str!("fuse_overlayfs.sh") };
const OPAQUE: &str = ".wh..wh..opq";
const PLACE: &str = "/dev/.tmpl-upper";

pub struct ResurrectedFiles {
    /// What the image has, and the step removed with a folder that is there again.
    pub hidden: Vec<Vec<u8>>,
    /// All that the layer may have, but for whiteouts.
    pub made: HashSet<Vec<u8>>,
}

impl Container {
    /// `None` if the step has made no folder again, or none of its old files can show.
    pub(super) async fn resurrected(
        &self,
        found: ContainerInspectResponse,
        changes: &[Change],
    ) -> Result<Option<ResurrectedFiles>> {
        if self.daemon.engine.facts().await?.info.driver.as_deref() != Some("fuse-overlayfs") {
            return Ok(None);
        }
        let folders = found.graph_driver.map(|driver| driver.data).unwrap_or_default();
        let (Some(upper), Some(lowers)) = (folders.get("UpperDir"), folders.get("LowerDir")) else {
            return Err(unsure("the daemon does not say where the container's files are"));
        };
        if !may_hide(upper, lowers) {
            return Ok(None);
        }
        let printed = self.search(upper).await?;
        let paths = printed.strip_suffix(b"end").ok_or_else(|| unsure("the search for them failed"))?;
        let hidden = paths.split(|&byte| byte == 0).filter_map(|path| path.strip_prefix(b"/"));
        let hidden: Vec<_> = hidden.map(Vec::from).collect();

        // What an earlier step removed is not in the image, and comes back as new.
        let mounted = found.mounts.into_iter().flatten().filter_map(|mount| mount.destination);
        let mounted = mounted.map(|path| path.trim_start_matches('/').into());
        let made: HashSet<_> =
            changes.iter().map(|change| change.entry.name.clone()).chain(mounted).collect();
        let is_stray = |change: &FilesystemChange| {
            change.kind == ChangeType::_1 && !made.contains(change.path.trim_start_matches('/').as_bytes())
        };
        let any = !hidden.is_empty() || self.changes_by_daemon().await?.iter().any(is_stray);
        Ok(any.then_some(ResurrectedFiles { hidden, made }))
    }

    /// Runs `fuse_overlayfs.sh` on the image, and returns what it printed.
    async fn search(&self, upper: &str) -> Result<Vec<u8>> {
        let (engine, name) = (&self.daemon.engine, probe_name(&self.id));
        let mount = Mount {
            typ: Some(MountType::BIND),
            source: Some(upper.to_owned()),
            target: Some(PLACE.into()),
            read_only: Some(true),
            ..Default::default()
        };
        let host = HostConfig {
            mounts: Some(vec![mount]),
            runtime: Some(self.isolation.runtime.clone()),
            network_mode: Some("none".into()),
            cap_drop: Some(vec!["MKNOD".into()]),
            memory: self.isolation.memory_bytes.map(|bytes| bytes as i64),
            pids_limit: self.isolation.processes.map(i64::from),
            ..Default::default()
        };
        let body = ContainerCreateBody {
            image: Some(self.image.clone()),
            entrypoint: Some(HIDDEN.argv([PLACE])),
            user: Some("0".into()),
            working_dir: Some("/".into()),
            labels: Some(self.daemon.names.labels([(labels::MACHINE, self.id.clone())])),
            host_config: Some(host),
            ..Default::default()
        };
        self.create(&name, body).await?;
        let cannot = engine.cannot("search the step's result for removed files");
        let streams = AttachContainerOptions { stdout: true, stream: true, ..Default::default() };
        let mut output = engine.api.attach_container(&name, Some(streams)).await.map_err(&cannot)?.output;
        engine.api.start_container(&name, None).await.map_err(&cannot)?;
        let mut printed = Vec::new();
        while let Some(frame) = output.try_next().await.map_err(&cannot)? {
            if let LogOutput::StdOut { message } = frame {
                printed.extend(message);
            }
        }
        Ok(printed)
    }
}

/// Saves a step half a second where the daemon's folders can be read from here.
fn may_hide(upper: &str, lowers: &str) -> bool {
    WalkDir::new(upper).into_iter().any(|entry| {
        let Ok(entry) = entry else { return true };
        let folder = entry.path().parent().and_then(|folder| folder.strip_prefix(upper).ok());
        let is_below = |folder| lowers.split(':').any(|lower| Path::new(lower).join(folder).is_dir());
        entry.file_name() == OPAQUE && folder.is_none_or(is_below)
    })
}

fn unsure(why: &str) -> Error {
    Error::failed("with fuse-overlayfs, files that the step removed may be back in its layer")
        .detail(why)
        .hint("set `\"storage-driver\": \"overlay2\"` in the daemon's daemon.json")
}

//! What `--keep-failed` keeps. A saved disk lacks `/tmp` and the caches, so copies of them go in the job's stage:
//! they last as long as the state does, and nothing that is done to them reaches a build.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tmpl_backend::secret::Secrets;
use tmpl_backend::{Command, InputFolders, Machine, SaveOptions, Spec};
use tmpl_base::error::{Context, Error, Kind, Result, with_cleanup};
use tmpl_base::ui::Ui;
use tmpl_fetch::apt::Proxy;
use tmpl_fetch::oci::blob::in_background;
use tmpl_model::guest::{self, FAILED};
use tmpl_model::plan::Fork;
use tmpl_model::project::{Env, Network};
use tmpl_model::receipt::{LayerNotes, SnapshotId};
use tmpl_trace::DEFAULT_MOUNT;

use crate::job::PreparedJob;
use crate::staging_tar::StagingTar;
use crate::{Run, Workspace};

pub(super) const NOT_KEPT: &str = "the failed state was not kept";
const TMP: &str = "/tmp";
const GATHERED: &str = "/tmp/.tmpl-failed";

/// The disk that `--keep-failed` kept, and how the job ran on it.
#[derive(Default, Serialize, Deserialize)]
pub struct FailedState {
    pub snapshot: SnapshotId,
    env: Env,
    user: Option<String>,
    cwd: Option<String>,
    pub network: bool,
    /// Their names only.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    secrets: Vec<String>,
    /// Those that there are copies of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    folders: Vec<String>,
}

impl FailedState {
    pub(super) fn of_job(prepared: &PreparedJob) -> Self {
        let (job, mut env) = (prepared.job, prepared.env.clone());
        prepared.certificates.name_in(&mut env);
        Self {
            snapshot: SnapshotId::default(),
            env,
            user: prepared.user.clone(),
            cwd: prepared.cwd.clone(),
            // No gateway serves the state, and a step that is kept to some hosts does not get all of them.
            network: job.network != Network::None && job.hosts.is_none(),
            secrets: job.secrets.clone(),
            folders: job.caches.iter().map(|cache| cache.path.clone()).chain([TMP.into()]).collect(),
        }
    }

    pub(super) fn of_start(fork: &Fork, spec: &Spec) -> Self {
        let given = [("TMPL_SRC".into(), fork.inputs_folder()), ("TMPL_SIZE".into(), spec.size.to_string())];
        let env = fork.env.clone().into_iter().chain(given).collect();
        Self { env, network: spec.sandbox.network, folders: vec![TMP.into()], ..Self::default() }
    }

    /// All but its words. The secrets come from this process's variables, as they do for a build.
    pub fn command(&self, ui: &Ui) -> Result<Command> {
        let is_set = |name: &String| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let (set, unset): (Vec<_>, Vec<_>) = self.secrets.iter().cloned().partition(is_set);
        for name in unset {
            ui.warn(format!(
                "the step had the secret {name}, which is not set now; export it to have it here"
            ));
        }
        let (env, user, cwd) = (self.env.clone(), self.user.clone(), self.cwd.clone());
        Ok(Command { env, user, cwd, secrets: Secrets::from_host(&set)?, ..Command::default() })
    }

    /// Puts `/tmp` and the caches back, except where the user has put something of their own. The guest's apt
    /// works for as long as the proxy that is returned lives.
    pub async fn restore(
        &self,
        workspace: &Workspace,
        machine: &dyn Machine,
        spec: &Spec,
    ) -> Result<Option<Proxy>> {
        let mounts = spec.sandbox.mounts.iter().map(|mount| &mount.target);
        let taken: Vec<_> =
            mounts.chain(spec.sandbox.caches.iter().map(|cache| &cache.path)).map(Path::new).collect();
        for folder in self.folders.iter().filter(|folder| !spec.sandbox.read_only || *folder == TMP) {
            if !taken.iter().any(|path| path.starts_with(folder) || Path::new(folder).starts_with(path)) {
                machine.run_internal(FAILED.argv(["restore", &copy_of(folder), folder])).await?;
            }
        }
        if !spec.sandbox.network || spec.sandbox.read_only || spec.fork_info.is_some() {
            return Ok(None);
        }
        // The state's apt is set to a proxy that ended with the build.
        let Some(pin) = &workspace.apt_pin_of(&spec.template)? else { return Ok(None) };
        let mut stage = StagingTar::at(workspace.home().spool()?, workspace.now().as_second().unsigned_abs());
        let proxy = workspace.serve_apt(machine, pin, Network::Open, &mut stage).await?;
        machine.put(guest::STAGE, stage.finish().context(|| "cannot pack apt's settings")?).await?;
        machine.run_internal(guest::PREPARE.argv([DEFAULT_MOUNT, ""])).await.map(|_| proxy)
    }
}

fn copy_of(folder: &str) -> String {
    format!("{}/failed{folder}", guest::STAGE)
}

impl Run<'_> {
    /// Ends a machine after a job failed in it, keeping its disk if the user asked for that.
    pub(super) async fn abandon(
        &self,
        machine: Box<dyn Machine>,
        state: Option<FailedState>,
        secrets: &Secrets,
        mut error: Error,
    ) -> Error {
        match state.filter(|_| error.kind() == Kind::Failed) {
            Some(state) if self.options.keep_failed => {
                return self.keep(machine, state, secrets, error).await;
            }
            Some(_) if error.report().hints.is_empty() => {
                error = error
                    .hint("fix it and run again; to look around in the failed state, add `--keep-failed`");
            }
            _ => {}
        }
        with_cleanup(Err::<(), _>(error.clone()), machine.discard().await).err().unwrap_or(error)
    }

    async fn keep(
        &self,
        machine: Box<dyn Machine>,
        mut state: FailedState,
        secrets: &Secrets,
        mut error: Error,
    ) -> Error {
        for folder in std::mem::take(&mut state.folders) {
            match self.workspace.interrupt().guard(self.set_aside(&*machine, &folder, secrets)).await {
                Ok(left_out) => {
                    let line = |path: &PathBuf| {
                        secrets
                            .mask(&format!("the failed state lacks {}, which holds a secret", path.display()))
                    };
                    error = left_out.iter().take(5).map(line).fold(error, Error::detail);
                    state.folders.push(folder);
                }
                Err(why) if why.kind() == Kind::Interrupted => {
                    return with_cleanup(Err::<(), _>(why), machine.discard().await).err().unwrap_or(error);
                }
                Err(why) => {
                    error = error.detail(secrets.mask(&format!("the failed state lacks {folder}: {why}")))
                }
            }
        }
        let (notes, timeout) = (LayerNotes::default(), self.plan.save_timeout);
        let how = SaveOptions {
            key: None,
            notes: &notes,
            secrets,
            inputs: InputFolders::default(),
            timeout,
            receipt: None,
            checks: &[],
        };
        let kept = machine.save_disk(how).await.and_then(|snapshot| {
            self.journal.amend(|last| last.failed_state = Some(FailedState { snapshot, ..state }))
        });
        match kept {
            Ok(()) => error
                .hint(format!("`tmpl run {} --failed` opens a shell in the failed state", self.plan.name)),
            Err(why) => error.detail(format!("{NOT_KEPT}: {why}")),
        }
    }

    /// Copies a folder to the disk, by way of the host so that no secret touches that. Returns what it left out.
    async fn set_aside(
        &self,
        machine: &dyn Machine,
        folder: &str,
        secrets: &Secrets,
    ) -> Result<BTreeSet<PathBuf>> {
        let (home, doing) = (self.workspace.home(), || "cannot copy it");
        let (mut whole, mut left_out) = (home.spool()?, BTreeSet::new());
        if folder == TMP {
            machine.run_internal(FAILED.argv(["gather", GATHERED])).await?;
        }
        machine
            .get(if folder == TMP { GATHERED } else { folder }, whole.try_clone().context(doing)?, u64::MAX)
            .await?;
        whole.rewind().context(doing)?;
        if !secrets.is_empty() {
            let (clean, folder, secrets) = (home.spool()?, PathBuf::from(folder), secrets.clone());
            let sift =
                move || Ok((without_secrets(&whole, &clean, &folder, &secrets).context(doing)?, clean));
            (left_out, whole) = in_background(sift).await?;
        }
        let copy = copy_of(folder);
        match machine.put(&copy, whole).await {
            Ok(()) => Ok(left_out),
            // It may have filled the disk.
            Err(why) => with_cleanup(
                Err(why),
                machine.run_internal(vec!["rm".into(), "-rf".into(), copy]).await.map(drop),
            ),
        }
    }
}

/// Copies the entries of `tar` that hold no secret to `clean`, which it rewinds. Returns the paths of the others.
fn without_secrets(
    mut tar: &File,
    mut clean: &File,
    folder: &Path,
    secrets: &Secrets,
) -> io::Result<BTreeSet<PathBuf>> {
    let (search, mut left_out) = (secrets.search(), BTreeSet::new());
    let path = |name: &[u8]| folder.join(OsStr::from_bytes(name)).components().collect::<PathBuf>();
    for found in tmpl_archive::list(tar, 0) {
        let (entry, span) = found?;
        let mut bytes = || tar.seek(SeekFrom::Start(span.start)).map(|_| tar.take(span.end - span.start));
        if matches!(&entry.kind, tmpl_archive::Kind::HardLink(target) if left_out.contains(&path(target)))
            || search.in_tar(bytes()?, &folder.to_string_lossy(), |_| true)?.is_some()
        {
            left_out.insert(path(&entry.name));
        } else {
            io::copy(&mut bytes()?, &mut clean)?;
        }
    }
    clean.write_all(&[0; 1024])?;
    clean.rewind().map(|()| left_out)
}

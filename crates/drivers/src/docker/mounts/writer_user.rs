//! Who writes to a `:rw` mount. Docker cannot map owners, so the fork's user runs under the caller's ids,
//! and takes its name, home and groups along.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bollard::models::{ContainerCreateBody, HostConfig};
use rustix::process::{getegid, geteuid, getgroups};
use serde::{Deserialize, Serialize};
use tmpl_agent::container_protocol::{Move, Request, Target};
use tmpl_backend::{Mount, Spec};
use tmpl_base::error::{Context, Error, Result};
use tmpl_model::guest::quote;

use super::passwd::{Account, lists, name_of};
use super::setuid_guard;
use crate::docker::archive_api::stat;
use crate::docker::engine::DaemonInfo;
use crate::docker::labels::Labels;
use crate::docker::machine::Container;

/// On a container: its `Writer`, for a later `exec`.
const LABEL: &str = "tmpl.writer";
const NEXT_MOVE: &str = "use `tmpl fork` and `tmpl cp`, a rootless daemon, or `--backend local`";

#[derive(Clone, Serialize, Deserialize)]
pub struct Writer {
    /// The fork's user as it was given, less any group, and as the guest lists it.
    user: String,
    name: String,
    pub uid: u32,
    pub gid: u32,
    /// Every command runs under a filter of `guard`, since the fork was not given `--sudo`.
    pub guarded: bool,
    /// The template's `start` runs as the host's root, and the caller is someone else.
    pub hands_back: bool,
}

/// What the guest needs once it runs.
pub struct Handover {
    account: Account,
    passwd: String,
    /// The guest has a name for the writer's group.
    group_listed: bool,
    has_start: bool,
}

impl Writer {
    pub fn from_labels(labels: &Labels) -> Result<Option<Self>> {
        let read = labels.get(LABEL).map(|text| serde_json::from_str(text));
        read.transpose().context(|| format!("cannot read the fork's label {LABEL}"))
    }

    pub fn ids(&self) -> String {
        format!("{}:{}", self.uid, self.gid)
    }

    /// The name to run under the writer's ids, if `user` does. Root does only for what a person asks,
    /// and not for `start` or tmpl's own commands.
    pub fn stands_in<'a>(&'a self, user: Option<&str>, asked: bool) -> Option<&'a str> {
        match name_of(user) {
            "root" | "0" => (self.guarded && asked).then_some("root"),
            name => (name == self.user || name == self.name).then_some(&self.name),
        }
    }
}

impl Container {
    pub(super) async fn choose_writer(
        &mut self,
        spec: &Spec,
        body: &mut ContainerCreateBody,
        host: &mut HostConfig,
    ) -> Result<Option<Handover>> {
        let facts = self.daemon.engine.facts().await?;
        let writable: Vec<_> = spec.sandbox.mounts.iter().filter(|mount| mount.writable).collect();
        // A virtual machine's file sharing gives every write to the user by itself.
        let desktop = facts.info.operating_system.as_deref() == Some("Docker Desktop");
        if writable.is_empty() || desktop || !cfg!(target_os = "linux") {
            return Ok(None);
        }
        let (uid, gid) = writer_ids(&writable, facts, spec.sandbox.sudo)?;
        let root_is_foreign = !geteuid().is_root() && !facts.is_rootless();

        let probe = self.create_probe(self.scratch_volume(setuid_guard::FOLDER)).await?;
        let (passwd, group, stages) = tokio::try_join!(
            self.read_in(&probe, "/etc/passwd"),
            self.read_in(&probe, "/etc/group"),
            stat(&self.daemon.engine, &probe, "/etc/tmpl/stages"),
        )?;
        let user = writable[0].writer.as_deref();
        let account = Account::find(user.unwrap_or("root"), &passwd, &group)?;
        let writer = Writer {
            user: name_of(user).to_owned(),
            name: account.name.clone(),
            uid,
            gid,
            guarded: !spec.sandbox.sudo,
            hands_back: root_is_foreign && stages.is_some(),
        };

        let shared = if root_is_foreign { shared_groups(&writable)? } else { Vec::new() };
        let groups = account.groups.iter().chain(&shared).filter(|&&group| group != 0);
        host.group_add = Some(groups.map(u32::to_string).collect());
        if writer.guarded {
            let hand_back = writer.hands_back.then(|| hand_back_script(spec, &writer));
            self.install_guard(&probe, hand_back.as_deref(), host).await?;
        }
        let label = serde_json::to_string(&writer).context(|| "cannot encode JSON")?;
        body.labels.get_or_insert_default().insert(LABEL.into(), label);
        self.writer = Some(writer);
        let group_listed = lists(&group, gid);
        Ok(Some(Handover { account, passwd, group_listed, has_start: stages.is_some() }))
    }

    /// Gives the writer's ids what its account has in the image. Nothing in `mounted` is touched.
    pub(super) async fn hand_over(&self, handover: Handover, spec: &Spec, mounted: &[&Path]) -> Result<()> {
        let Handover { account, passwd, group_listed, has_start } = handover;
        let Some(writer) = &self.writer else { return Ok(()) };
        if account.uid == writer.uid || spec.sandbox.read_only || (account.uid == 0 && !writer.guarded) {
            return Ok(());
        }
        let is_free = |path: &str| !mounted.iter().any(|mount| Path::new(path).starts_with(mount));
        // With uid 0 in its account, whatever `start` runs as this user would keep root's capabilities.
        let moves = writer.uid != 0 || !has_start;
        let order = Move {
            uid: account.uid,
            passwd: account.moved(&passwd, &writer.ids()).filter(|_| moves && is_free("/etc/passwd")),
            group: (!group_listed && is_free("/etc/group"))
                .then(|| format!("{}:x:{}:", account.name, writer.gid)),
            home: account.home.filter(|home| home != "/" && home.starts_with('/') && is_free(home)),
            ids: (writer.uid, writer.gid),
            by_group: !moves,
            mounted: mounted.iter().map(|path| path.as_os_str().as_encoded_bytes().to_vec()).collect(),
        };
        self.order(&Request::MoveAccount(order)).await
    }

    /// The daemon may number users in a way that it does not report.
    pub(super) fn require_same_owner(&self, spec: &Spec, targets: &[Target]) -> Result<()> {
        let first = spec.sandbox.mounts.iter().zip(targets).find(|(mount, _)| mount.writable);
        let (Some((mount, target)), Some(writer)) = (first, &self.writer) else { return Ok(()) };
        if !geteuid().is_root() && metadata(mount)?.uid() != geteuid().as_raw() {
            return Ok(());
        }
        if target.owner == writer.uid { Ok(()) } else { Err(other_ids(mount)) }
    }
}

/// The guest's numbers for the caller. Root writes as the owner of what it mounts.
fn writer_ids(writable: &[&Mount], facts: &DaemonInfo, sudo: bool) -> Result<(u32, u32)> {
    let first = writable[0].source.display();
    if facts.is_rootless() {
        return Ok((0, 0));
    }
    if facts.secured_by("userns") {
        return Err(other_ids(writable[0]));
    }
    if !geteuid().is_root() {
        return match sudo {
            false => Ok((geteuid().as_raw(), getegid().as_raw())),
            true => Err(Error::usage(format!("with `--sudo`, this daemon would write to {first} as root"))
                .hint(format!("leave out `--sudo`, or {NEXT_MOVE}"))),
        };
    }
    let owner = metadata(writable[0])?;
    for mount in &writable[1..] {
        let other = metadata(mount)?;
        if other.uid() != owner.uid() && other.mode() & 0o002 == 0 {
            let both = format!("{first} and {}", mount.source.display());
            return Err(Error::usage(format!(
                "{both} have different owners, and on Docker a fork writes as one"
            ))
            .hint("mount one of them read-only, or use `--backend local`"));
        }
    }
    Ok((owner.uid(), owner.gid()))
}

fn other_ids(mount: &Mount) -> Error {
    let source = mount.source.display();
    Error::usage(format!("this daemon remaps users, so a fork cannot write to {source} as you"))
        .hint(NEXT_MOVE)
}

/// The caller's other groups, as far as they own a mount.
fn shared_groups(writable: &[&Mount]) -> Result<Vec<u32>> {
    let own = getgroups().context(|| "cannot list your groups")?;
    let groups = writable.iter().map(|mount| Ok(metadata(mount)?.gid())).collect::<Result<Vec<_>>>()?;
    Ok(groups.into_iter().filter(|&group| own.iter().any(|own| own.as_raw() == group)).collect())
}

fn metadata(mount: &Mount) -> Result<fs::Metadata> {
    fs::metadata(&mount.source).context(|| format!("cannot examine {}", mount.source.display()))
}

/// Gives the caller what root has written, since the fork began, in folders that are the caller's.
fn hand_back_script(spec: &Spec, writer: &Writer) -> String {
    // Nothing may write meanwhile. The agent is the parent or the grandparent, and need not be the first process.
    let mut script = "read -r _ _ _ above _ </proc/$PPID/stat\n\
        kill -STOP -1 2>/dev/null\n\
        kill -CONT $PPID $above\n\
        status=0\n"
        .to_owned();
    for Mount { target, .. } in spec.sandbox.mounts.iter().filter(|mount| mount.writable) {
        let inner =
            super::targets(spec).filter(|other| other != target && Path::new(other).starts_with(target));
        let (target, skip, since) = (quote(target), prune(inner), setuid_guard::HAND_BACK);
        script += &format!(
            "[ \"$(stat -L -c %u {target})\" != {} ] ||\n\
             find -H {target} -xdev {skip} -user 0 -newer {since} -exec chown -h {} {{}} + || status=1\n",
            writer.uid,
            writer.ids(),
        );
    }
    script + "exit $status\n"
}

/// The start of an expression for `find` that leaves these paths alone.
fn prune(paths: impl Iterator<Item = impl AsRef<str>>) -> String {
    paths.map(|path| format!("-path {} -prune -o ", pattern(path.as_ref()))).collect()
}

/// A shell word for a pattern that matches only `path`.
fn pattern(path: &str) -> String {
    let escape = |c: char| "\\*?[".contains(c).then_some('\\').into_iter().chain([c]);
    quote(&path.trim_end_matches('/').chars().flat_map(escape).collect::<String>())
}

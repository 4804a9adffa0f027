//! Starts a machine: its folder, its cgroups, its init and its network.

use std::fs::{self, File, Permissions};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::rc::Rc;

use super::cgroup::{self, Cgroup, Limits};
use super::helper::Helper;
use super::machine::{Sandbox, at_socket};
use super::network::WayBack;
use super::protocol::{Bind, Layout, Network, Role, Sharing};
use super::{Store, host, pasta};
use crate::backend::{Origin, Spec};
use crate::error::{Context, Error, Result, with_cleanup};
use crate::receipt::Isolation;

/// overlayfs stacks no more.
const MAX_LAYERS: usize = 499;

impl Store {
    /// An init that makes its namespaces ready, and then waits for its `Layout`.
    pub fn init(&self, own_network: bool) -> Result<Helper> {
        if let Some(spare) = self.spare.take().filter(|_| own_network) {
            return Ok(spare);
        }
        let namespaces = libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC | libc::CLONE_NEWUTS;
        let init = Helper::start(namespaces, self.identity()?.map.as_ref())?;
        let network = match (own_network, self.way_back()?) {
            (false, _) => Network::Host,
            (true, None) => Network::New,
            (true, Some(_)) => Network::Given,
        };
        init.channel.send(&Role::Init(network), &[]).context(|| "cannot reach the machine")?;
        Ok(init)
    }

    /// Present if tmpl can make an init's network. One in a user namespace could not join it.
    fn way_back(&self) -> Result<Option<&WayBack>> {
        let is_root = self.identity()?.map.is_none();
        Ok(self.way_back.get_or_init(|| is_root.then(WayBack::find).flatten()).as_ref())
    }
}

impl Sandbox {
    pub async fn start(store: Rc<Store>, origin: Origin<'_>, spec: &Spec) -> Result<Self> {
        if let Some(runtime) = spec.runtime.as_ref().filter(|runtime| *runtime != "namespaces") {
            return Err(Error::usage(format!("the local backend has no runtime `{runtime}`"))
                .hint("use `--backend docker`, or leave out `--runtime`"));
        }
        let mut pasta = spec.network.then(pasta::installed).flatten();
        loop {
            let mut sandbox = Self::new(store.clone(), store.scratch()?);
            let lifeline = match sandbox.boot(&origin, spec, !spec.network || pasta.is_some()).await {
                Ok(lifeline) => lifeline,
                Err(error) => return with_cleanup(Err(error), sandbox.remove().await),
            };
            let (Some(program), Some(init)) = (pasta.take(), &sandbox.init) else {
                return Ok(sandbox);
            };
            let rootless = store.identity()?.map.is_some();
            match pasta::connect(&program, init.pid, rootless, &sandbox.scratch.path, lifeline).await {
                Ok(helper) => {
                    sandbox.pasta = Some(helper);
                    return Ok(sandbox);
                }
                Err(error) => store.setting.ui.warn(format!("{error}, so guests share the host's network")),
            }
            sandbox.remove().await?;
        }
    }

    /// Starts the init, and returns a pipe that closes when it ends.
    async fn boot(&mut self, origin: &Origin<'_>, spec: &Spec, own_network: bool) -> Result<OwnedFd> {
        let store = self.store.clone();
        let identity = store.identity()?;
        // First, so that it loads while the rest is made ready.
        let init = self.init.insert(store.init(own_network)?);

        let folder = &self.scratch.path;
        let doing = || format!("cannot prepare {}", folder.display());
        make_folders(folder).context(doing)?;
        let (lowers, source) = match origin {
            Origin::Rootfs(tar) => {
                fs::create_dir(folder.join("empty")).context(doing)?;
                (vec![folder.join("empty")], tar.try_clone().context(doing)?)
            }
            Origin::Disk(..) => return Err(Error::usage("the local backend cannot boot a disk")),
            Origin::Provider => return Err(Error::usage("the local backend has no machine of a provider")),
            Origin::Snapshot(top) => {
                let (chain, lock) = store.layers.chain(top)?;
                self.parent = Some((*top).clone());
                (chain.iter().map(|id| store.layers.path(id).join("fs")).collect(), lock)
            }
        };
        if lowers.len() > MAX_LAYERS {
            return Err(Error::usage(format!(
                "this chain of templates passes the limit of {MAX_LAYERS} layers"
            ))
            .hint("join steps with `scripts`"));
        }

        let all_cores = host::cores();
        let limits = Limits {
            memory_bytes: spec.size.bytes().min(host::memory_bytes()),
            cores: spec.size.cores.min(all_cores),
            processes: spec.purpose.max_processes(),
        };
        let cgroups = cgroup::create(folder, &self.scratch.id, limits)?;
        let counted = cgroups.iter().any(|group| group.enforces.contains(&"pids"));
        let (binds, cache_locks) = binds(&store, spec, folder).await?;
        let writer = spec.mounts.iter().filter(|mount| mount.writable).find_map(|mount| mount.writer.clone());
        let stand_in = writer.filter(|user| identity.map.is_some() && !matches!(&**user, "root" | "0"));
        if let Some(user) = &stand_in {
            store
                .setting
                .ui
                .note(format!("`{user}` has uid 0 in this fork: only that id can write to your files"));
        }
        let layout = Layout {
            folder: folder.clone(),
            lowers,
            unpack: self.parent.is_none(),
            user_xattr: identity.user_xattr,
            own_network,
            resolv_conf: spec.network.then(|| pasta::resolv_conf(own_network)),
            kvm: spec.kvm,
            binds,
            read_only: spec.read_only,
            stand_in,
            cgroups: cgroups.iter().map(Cgroup::entrance).collect(),
            cores: (limits.cores < all_cores).then_some(limits.cores),
            // Outside a user namespace this would count the host's processes too.
            processes_per_user: (!counted && identity.map.is_some()).then_some(limits.processes),
        };
        let listener = at_socket(folder, UnixListener::bind).context(doing)?;
        let (lifeline, held) = std::io::pipe().context(doing)?;
        let mut files = vec![listener.as_fd(), held.as_fd(), self.scratch.lock.as_fd()];
        files.extend(cache_locks.iter().chain([&source]).map(AsFd::as_fd));
        let unreachable = || "cannot reach the machine";
        init.channel.send(&layout, &files).context(unreachable)?;
        if let Some(way_back) = store.way_back()?.filter(|_| own_network) {
            let network =
                way_back.make_another().context(|| "cannot give the machine a network of its own")?;
            init.channel.send(&(), &[network.as_fd()]).context(unreachable)?;
        }
        let (joined, _): (Vec<bool>, _) = init.channel.answer().await?;

        let cgroups: Vec<_> =
            cgroups.into_iter().zip(joined).filter_map(|(group, joined)| joined.then_some(group)).collect();
        self.describe(spec, own_network, &cgroups, limits, identity.map.is_some());
        Ok(lifeline.into())
    }

    fn describe(
        &mut self,
        spec: &Spec,
        own_network: bool,
        cgroups: &[Cgroup],
        limits: Limits,
        rootless: bool,
    ) {
        self.tenancy.clone_from(&spec.tenancy);
        self.memory_events = cgroups.iter().find_map(Cgroup::memory_events);
        let has = |limit| cgroups.iter().any(|group| group.enforces.contains(&limit));
        let protections =
            ["dropped-capabilities", "seccomp"].into_iter().chain(rootless.then_some("user-namespace"));
        self.isolation = Isolation {
            runtime: "namespaces".into(),
            kernel: host::kernel(),
            network: match (spec.network, own_network) {
                (false, _) => "none",
                (true, true) => "pasta",
                (true, false) => "host",
            }
            .into(),
            protections: protections.map(String::from).collect(),
            cores: has("cpu").then_some(limits.cores),
            memory_bytes: has("memory").then_some(limits.memory_bytes),
            swap_limited: has("swap"),
            processes: has("pids").then_some(limits.processes),
        };
        if !has("memory") {
            self.store.setting.ui.warn(
                "this user can make no cgroup here, so a guest's memory is not limited; \
                 `systemd-run --user --scope tmpl …` gives it one",
            );
        }
    }
}

/// As few as will do: on some disks, removing one takes a hundredth of a fork's time.
fn make_folders(folder: &Path) -> std::io::Result<()> {
    ["fs", "work", "tmp"].iter().try_for_each(|name| fs::create_dir(folder.join(name)))?;
    // The guest sees these two, so the caller's umask must not shape them.
    fs::set_permissions(folder.join("fs"), Permissions::from_mode(0o755))?;
    fs::set_permissions(folder.join("tmp"), Permissions::from_mode(0o1777))
}

/// Also returns the caches' locks.
async fn binds(store: &Store, spec: &Spec, scratch: &Path) -> Result<(Vec<Bind>, Vec<File>)> {
    let (mut binds, mut locks) = (Vec::new(), Vec::new());
    let root = store.identity()?.map.is_none();
    for mount in &spec.mounts {
        let lend_to = root.then(|| mount.writer.clone().unwrap_or_else(|| "root".into()));
        let sharing = Sharing::Mount { writable: mount.writable, lend_to };
        binds.push(Bind { source: mount.source.clone(), target: mount.target.clone(), sharing });
    }
    for cache in &spec.caches {
        let (source, lock) = store.open_cache(cache, scratch).await?;
        binds.push(Bind { source, target: cache.path.clone(), sharing: Sharing::Cache });
        locks.push(lock);
    }
    // An outer one must not cover an inner one.
    binds.sort_by(|a, b| a.target.cmp(&b.target));
    Ok((binds, locks))
}

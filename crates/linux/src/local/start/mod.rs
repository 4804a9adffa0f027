//! Starts a machine: its folder, its cgroups, its init and its network.

pub mod mountpoints;

use std::fs::{self, File, Permissions};
use std::io::Seek;
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::rc::Rc;

use tmpl_agent::gateway_protocol;
use tmpl_backend::timeout::within;
use tmpl_backend::{Origin, Spec};
use tmpl_base::error::{Context, Error, Result, with_cleanup};
use tmpl_base::wait::LONGEST_WORK;
use tmpl_model::receipt::Isolation;

use super::cgroup::{CallerCgroups, Cgroup, Limits};
use super::channel::silent;
use super::emulator::{self, Emulator};
use super::helper::Helper;
use super::init::memory_limit;
use super::machine::{SOCKET, Sandbox};
use super::network::HostNetwork;
use super::network::proxy::Proxy;
use super::network::resolver::Resolver;
use super::protocol::{Bind, Layout, Network, Role, Sharing};
use super::{Store, host, pasta, watch};
use crate::socket::at_socket;

/// Among the protections of a machine whose memory no cgroup limits.
pub const MEMORY_MONITOR: &str = "memory-monitor";

impl Store {
    /// An init that makes its namespaces ready, and then waits for its `Layout`.
    fn start_init(&self) -> Result<Helper> {
        let namespaces = libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC | libc::CLONE_NEWUTS;
        let init = Helper::start(namespaces, self.identity()?.map.as_ref())?;
        let network = if self.host_network()?.is_some() { Network::Given } else { Network::New };
        init.channel.send(&Role::Init(network), &[]).context(|| "cannot reach the machine")?;
        Ok(init)
    }

    /// Present if tmpl can make an init's network. One in a user namespace could not join it.
    fn host_network(&self) -> Result<Option<&HostNetwork>> {
        let is_root = self.identity()?.map.is_none();
        Ok(self.host_network.get_or_init(|| is_root.then(HostNetwork::find).flatten()).as_ref())
    }
}

impl Sandbox {
    pub async fn start(store: Rc<Store>, origin: Origin<'_>, spec: &Spec) -> Result<Self> {
        if let Some(runtime) = spec.sandbox.runtime.as_ref().filter(|runtime| *runtime != "namespaces") {
            return Err(Error::usage(format!("the local backend has no runtime `{runtime}`"))
                .hint("use `--backend docker`, or leave out `--runtime`"));
        }
        // A pasta that fails is not found again, so the second machine has the proxy.
        loop {
            let mut sandbox = Self::new(store.clone(), store.work_folder()?);
            match sandbox.boot_and_connect(&origin, spec).await {
                Ok(true) => return Ok(sandbox),
                Ok(false) => sandbox.remove().await?,
                Err(error) => return with_cleanup(Err(error), sandbox.remove().await),
            }
        }
    }

    /// Returns `false` if pasta has failed.
    async fn boot_and_connect(&mut self, origin: &Origin<'_>, spec: &Spec) -> Result<bool> {
        let pasta = spec.sandbox.network.then(pasta::find);
        let resolver = spec.sandbox.network.then(Resolver::of_host);
        let (names, resolv_conf) = resolver.map(|resolver| (resolver.way, resolver.text)).unzip();
        let resolv_conf = resolv_conf.or_else(|| spec.is_intercepted.then(gateway_protocol::resolv_conf));
        let (lifeline, listener) =
            self.boot(origin, spec, resolv_conf, matches!(pasta, Some(Err(_)))).await?;
        let folder = &self.work_folder.path;
        match (pasta, listener, self.init.as_ref().zip(names)) {
            (Some(Ok(program)), _, Some((init, names))) => {
                let rootless = self.store.identity()?.map.is_some();
                let tether = pasta::start(&program, init.pid, rootless, names, folder, lifeline).await?;
                let tether = self.uplink.insert(tether);
                Ok(pasta::ready(tether, folder)
                    .await
                    .inspect_err(|error| pasta::give_up(&program, error))
                    .is_ok())
            }
            (Some(Err(no_pasta)), Some(listener), _) => {
                (self.proxy, self.uplink) =
                    Some(Proxy::start(folder, listener, lifeline, &no_pasta)?).unzip();
                Ok(true)
            }
            _ => Ok(true),
        }
    }

    /// Starts the init. Returns a pipe that closes when it ends, and the socket for the proxy if that is wanted.
    async fn boot(
        &mut self,
        origin: &Origin<'_>,
        spec: &Spec,
        resolv_conf: Option<String>,
        proxy: bool,
    ) -> Result<(OwnedFd, Option<TcpListener>)> {
        let store = self.store.clone();
        let identity = store.identity()?;
        let emulator = Emulator::find(store.context.arch)
            .map_err(|obstacle| Error::usage(obstacle.problem).hint(obstacle.remedy))?;
        if emulator.is_some() {
            store.context.ui.note_once(&format!(
                "{} is emulated, so guests are slow, and timeouts are {} times as long",
                store.context.arch,
                emulator::SLOWDOWN
            ));
        }
        // First, so that it loads while the rest is made ready.
        let init = self.init.insert(store.start_init()?);

        let folder = &self.work_folder.path;
        let doing = || format!("cannot prepare {}", folder.display());
        make_folders(folder).context(doing)?;
        let (lowers, source) = match origin {
            Origin::Rootfs(tar) => {
                fs::create_dir(folder.join("empty")).context(doing)?;
                // An earlier machine may have read it.
                let mut tar = tar.try_clone().context(doing)?;
                tar.rewind().context(doing)?;
                (vec![folder.join("empty")], tar)
            }
            Origin::Disk(..) => return Err(Error::usage("the local backend cannot boot a disk")),
            Origin::Provider => return Err(Error::usage("the local backend has no machine of a provider")),
            Origin::Snapshot(top) => {
                let (chain, lock) = store.state.layers.chain(top)?;
                self.parent = Some((*top).clone());
                (chain.iter().map(|id| store.state.layers.path(id).join("fs")).collect(), lock)
            }
        };

        let (all_cores, callers) = (host::cores(), CallerCgroups::find());
        let limits = Limits {
            memory_bytes: spec.size.bytes().min(host::memory_bytes()).min(callers.memory_bytes()),
            cores: spec.size.cores.min(all_cores),
            processes: spec.purpose.max_processes(),
        };
        let (cgroups, hierarchies) = callers.create(folder, &self.work_folder.id, limits)?;
        let counted = cgroups.iter().any(|group| group.enforces.contains(&"pids"));
        let (binds, cache_locks) = binds(&store, spec, folder).await?;
        mountpoints::list(folder, &binds)?;
        let writer =
            spec.sandbox.mounts.iter().filter(|mount| mount.writable).find_map(|mount| mount.writer.clone());
        let stand_in = writer.filter(|user| identity.map.is_some() && !matches!(&**user, "root" | "0"));
        if let Some(user) = &stand_in {
            store
                .context
                .ui
                .note(format!("`{user}` has uid 0 in this fork: only that id can write to your files"));
        }
        let is_uncounted_root = !counted && identity.map.is_none();
        let process_ids =
            (is_uncounted_root && host::has_pid_max_per_namespace()).then_some(limits.processes);
        if is_uncounted_root && process_ids.is_none() {
            store.context.ui.note_once(
                "guests share your own limit on processes; for one each, run tmpl under `systemd-run --scope -p Delegate=yes`, \
                 or in a container see Limits in docs/local.md",
            );
        }
        let layout = Layout {
            folder: folder.clone(),
            lowers,
            unpack: self.parent.is_none(),
            user_xattr: identity.user_xattr,
            has_user_namespace: identity.map.is_some(),
            emulator,
            proxy,
            is_intercepted: spec.is_intercepted,
            resolv_conf,
            kvm: spec.kvm,
            binds,
            read_only: spec.sandbox.read_only,
            has_start: spec.has_start,
            watch: spec.watch.map(watch::method),
            stand_in,
            cgroups: cgroups.iter().map(Cgroup::entrance).collect(),
            hierarchies,
            memory_bytes: limits.memory_bytes,
            memory_cgroup: cgroups.iter().position(|group| group.enforces.contains(&"memory")),
            cores: (limits.cores < all_cores).then_some(limits.cores),
            // Outside a user namespace this would count the host's processes too.
            processes_per_user: (!counted && identity.map.is_some()).then_some(limits.processes),
            process_ids,
        };
        let listener = at_socket(folder, SOCKET, UnixListener::bind).context(doing)?;
        let (lifeline, held) = std::io::pipe().context(doing)?;
        let mut files = vec![listener.as_fd(), held.as_fd(), self.work_folder.lock.as_fd()];
        files.extend(cache_locks.iter().chain([&source]).map(AsFd::as_fd));
        let unreachable = || "cannot reach the machine";
        init.channel.send(&layout, &files).context(unreachable)?;
        if let Some(host_network) = store.host_network()? {
            let network =
                host_network.make_another().context(|| "cannot give the machine a network of its own")?;
            init.channel.send(&(), &[network.as_fd()]).context(unreachable)?;
        }
        let (joined, mut sockets): (Vec<bool>, _) =
            within(LONGEST_WORK, init.channel.answer(), silent).await?;
        self.guards_mounts = spec.sandbox.mounts.iter().any(|mount| mount.writable);
        (self.stand_in, self.watch) = (layout.stand_in, layout.watch);

        let cgroups: Vec<_> =
            cgroups.into_iter().zip(joined).filter_map(|(group, joined)| joined.then_some(group)).collect();
        self.describe(spec, proxy, &cgroups, limits, identity.map.is_some());
        if layout.emulator.is_some() {
            self.isolation.runtime = emulator::RUNTIME.into();
        }
        self.isolation.processes = self.isolation.processes.or(process_ids);
        Ok((lifeline.into(), sockets.pop().map(Into::into)))
    }

    fn describe(&mut self, spec: &Spec, proxy: bool, cgroups: &[Cgroup], limits: Limits, rootless: bool) {
        self.fork_info.clone_from(&spec.fork_info);
        let has = |limit| cgroups.iter().any(|group| group.enforces.contains(&limit));
        let monitored = !has("memory");
        let events = cgroups.iter().find_map(Cgroup::memory_events);
        self.memory_events = events.or_else(|| Some(self.work_folder.path.join(memory_limit::EVENTS)));
        let optional = [rootless.then_some("user-namespace"), monitored.then_some(MEMORY_MONITOR)];
        let protections =
            ["dropped-capabilities", "seccomp"].into_iter().chain(optional.into_iter().flatten());
        self.isolation = Isolation {
            runtime: "namespaces".into(),
            kernel: host::kernel(),
            network: spec.network_name(if proxy { "proxy" } else { "pasta" }),
            protections: protections.map(String::from).collect(),
            cores: has("cpu").then_some(limits.cores),
            memory_bytes: Some(limits.memory_bytes),
            swap_limited: has("swap") || monitored,
            processes: has("pids").then_some(limits.processes),
        };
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
async fn binds(store: &Store, spec: &Spec, work_folder: &Path) -> Result<(Vec<Bind>, Vec<File>)> {
    let (mut binds, mut locks) = (Vec::new(), Vec::new());
    let root = store.identity()?.map.is_none();
    for mount in &spec.sandbox.mounts {
        let lend_to = root.then(|| mount.writer.clone().unwrap_or_else(|| "root".into()));
        let sharing = Sharing::Mount { writable: mount.writable, lend_to };
        binds.push(Bind { source: mount.source.clone(), target: mount.target.clone(), sharing });
    }
    for cache in &spec.sandbox.caches {
        let (source, lock) = store.open_cache(cache, work_folder).await?;
        binds.push(Bind { source, target: cache.path.clone(), sharing: Sharing::Cache });
        locks.push(lock);
    }
    // An outer one must not cover an inner one.
    binds.sort_by(|a, b| a.target.cmp(&b.target));
    Ok((binds, locks))
}

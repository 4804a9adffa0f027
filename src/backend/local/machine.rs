//! One machine, seen from outside: its folder, its cgroups and its init.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use async_trait::async_trait;

use super::cgroup::{self, Cgroup, Limits};
use super::channel::Channel;
use super::helper::Helper;
use super::protocol::{Bind, Layout, Request, Role};
use super::watch::Watch;
use super::{Store, chore, exec, host, pasta};
use crate::backend::{Command, Exit, Freeze, Io, Machine, Origin, Proxied, Spec};
use crate::digest::Digest;
use crate::error::{Context, Error, Result, with_cleanup};
use crate::receipt::{Isolation, SnapshotId};
use crate::store::Scratch;

/// overlayfs stacks no more.
const MAX_LAYERS: usize = 499;
/// With less than this left, a step may have lost a write and exited 0 all the same.
const LEAST_FREE_BYTES: u64 = 4 << 20;

pub struct Sandbox {
    store: Rc<Store>,
    scratch: Scratch,
    parent: Option<SnapshotId>,
    init: Option<Helper>,
    pasta: Option<Helper>,
    cgroups: Vec<Cgroup>,
    isolation: Isolation,
    watch: RefCell<Option<Watch>>,
}

impl Sandbox {
    pub async fn start(store: Rc<Store>, origin: Origin<'_>, spec: &Spec) -> Result<Self> {
        let mut pasta = spec.network.then(pasta::installed).flatten();
        loop {
            let mut sandbox = Self {
                scratch: store.scratch()?,
                store: store.clone(),
                parent: None,
                init: None,
                pasta: None,
                cgroups: Vec::new(),
                isolation: Isolation::default(),
                watch: RefCell::default(),
            };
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
        let namespaces = libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC | libc::CLONE_NEWUTS;
        // First, so that it loads while the rest is made ready.
        let init = Helper::start(
            namespaces | if own_network { libc::CLONE_NEWNET } else { 0 },
            identity.map.as_ref(),
        )?;
        let init = self.init.insert(init);

        let folder = &self.scratch.path;
        let doing = || format!("cannot prepare {}", folder.display());
        make_folders(folder).context(doing)?;
        let (lowers, source) = match origin {
            Origin::Rootfs(tar) => (vec![folder.join("root")], tar.try_clone().context(doing)?),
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
        let layout = Layout {
            folder: folder.clone(),
            lowers,
            unpack: self.parent.is_none(),
            user_xattr: identity.user_xattr,
            own_network,
            resolv_conf: spec.network.then(|| pasta::resolv_conf(own_network)),
            kvm: spec.kvm,
            binds: spec.caches.iter().map(|path| cache(&store, path)).collect::<Result<_>>()?,
            cgroups: cgroups.iter().map(Cgroup::entrance).collect(),
            cores: (limits.cores < all_cores).then_some(limits.cores),
            // Outside a user namespace this would count the host's processes too.
            processes_per_user: (!counted && identity.map.is_some()).then_some(limits.processes),
        };
        let listener = at_socket(folder, UnixListener::bind).context(doing)?;
        let (lifeline, held) = std::io::pipe().context(doing)?;
        let files = [listener.as_fd(), held.as_fd(), self.scratch.lock.as_fd(), source.as_fd()];
        let (joined, _): (Vec<bool>, _) = init.channel.ask(&Role::Init(layout), &files).await?;

        self.cgroups =
            cgroups.into_iter().zip(joined).filter_map(|(group, joined)| joined.then_some(group)).collect();
        self.describe(spec, own_network, limits, identity.map.is_some());
        Ok(lifeline.into())
    }

    fn describe(&mut self, spec: &Spec, own_network: bool, limits: Limits, rootless: bool) {
        let has = |limit| self.cgroups.iter().any(|group| group.enforces.contains(&limit));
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

    fn connect(&self) -> Result<Channel> {
        at_socket(&self.scratch.path, UnixStream::connect).map(Channel).context(|| "the machine has ended")
    }

    async fn stop(&mut self) -> Result<()> {
        if let Some(init) = &mut self.init {
            init.kill().await?;
        }
        // Its lifeline closed with the init.
        if let Some(pasta) = &mut self.pasta {
            pasta.wait().await?;
        }
        Ok(())
    }

    async fn remove(mut self) -> Result<()> {
        self.stop().await?;
        self.store.clear(self.scratch).await
    }

    async fn keep(&mut self, how: Freeze<'_>) -> Result<SnapshotId> {
        // The init's lock on the layers beneath goes with it.
        let _beneath = self.parent.as_ref().map(|parent| self.store.layers.chain(parent)).transpose()?;
        self.stop().await?;
        let staged = self.scratch.path.join("layer");
        let disk = rustix::fs::statvfs(&staged).context(|| "cannot measure the free space")?;
        if disk.f_bavail.saturating_mul(disk.f_frsize) < LEAST_FREE_BYTES
            || (disk.f_files > 0 && disk.f_favail < 16)
        {
            return Err(Error::failed(
                "the disk is full, so the step's result may be cut short and was not kept",
            )
            .hint(format!("free some space for {}", self.store.setting.home.path("").display())));
        }
        chore::refuse_secrets(self.store.identity()?, &staged.join("fs"), how.secrets).await?;
        self.store.layers.commit(&staged, self.parent.as_ref(), how.key, how.notes)
    }

    fn memory_kills(&self) -> u64 {
        self.cgroups.iter().filter(|group| group.enforces.contains(&"memory")).map(Cgroup::memory_kills).sum()
    }
}

#[async_trait(?Send)]
impl Machine for Sandbox {
    fn isolation(&self) -> Isolation {
        self.isolation.clone()
    }

    async fn exec(&self, command: &Command, io: Io<'_>) -> Result<Exit> {
        let kills = self.memory_kills();
        match exec::run(self.connect()?, command, io).await {
            Ok(Exit::Code(1..)) | Err(_) if self.memory_kills() > kills => Ok(Exit::OutOfMemory),
            other => other,
        }
    }

    async fn put(&self, folder: &str, tar: File) -> Result<()> {
        self.connect()?.ask(&Request::Put(folder.into()), &[tar.as_fd()]).await.map(|((), _)| ())
    }

    async fn get(&self, path: &str, tar: File, limit: u64) -> Result<()> {
        self.connect()?.ask(&Request::Get(path.into(), limit), &[tar.as_fd()]).await.map(|((), _)| ())
    }

    async fn listen(&self) -> Result<Option<Proxied>> {
        let (port, mut files): (u16, _) = self.connect()?.ask(&Request::Listen, &[]).await?;
        Ok(files
            .pop()
            .map(|socket| Proxied { listener: socket.into(), url: format!("http://127.0.0.1:{port}") }))
    }

    async fn watch(&self, folders: &[String]) -> Result<()> {
        let watch = Watch::start(&self.connect()?, folders).await?;
        self.watch.replace(Some(watch));
        Ok(())
    }

    async fn opened(&self) -> Result<BTreeSet<String>> {
        match self.watch.take() {
            Some(watch) => watch.finish().await,
            None => Ok(BTreeSet::new()),
        }
    }

    async fn freeze(mut self: Box<Self>, how: Freeze<'_>) -> Result<SnapshotId> {
        let kept = self.keep(how).await;
        with_cleanup(kept, self.remove().await)
    }

    async fn discard(self: Box<Self>) -> Result<()> {
        self.remove().await
    }
}

fn make_folders(folder: &Path) -> std::io::Result<()> {
    ["layer", "layer/fs", "work", "root", "tmp"]
        .iter()
        .try_for_each(|name| fs::create_dir(folder.join(name)))?;
    // The guest sees these two, so the caller's umask must not shape them.
    fs::set_permissions(folder.join("layer/fs"), Permissions::from_mode(0o755))?;
    fs::set_permissions(folder.join("tmp"), Permissions::from_mode(0o1777))
}

fn cache(store: &Store, path: &str) -> Result<Bind> {
    let target = path.trim_end_matches('/').to_owned();
    let source =
        store.folder(&format!("local/caches/{}/{}", store.setting.project, Digest::of(&target).short()))?;
    Ok(Bind { source, target })
}

/// A socket's path may be 107 bytes at most, so it is reached through its open folder.
fn at_socket<T>(folder: &Path, act: impl FnOnce(PathBuf) -> std::io::Result<T>) -> std::io::Result<T> {
    let folder = File::open(folder)?;
    act(format!("/proc/self/fd/{}/socket", folder.as_raw_fd()).into())
}

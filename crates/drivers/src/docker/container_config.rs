//! What a container is created as: its runtime, its limits and its first process.

use std::os::unix::fs::MetadataExt;

use bollard::models::{
    ContainerConfig, ContainerCreateBody, DeviceMapping, HealthConfig, HostConfig, HostConfigLogConfig,
    ResourcesUlimits, SystemInfoCgroupVersionEnum as CgroupVersion,
};
use tmpl_agent::container_protocol::INIT_INTERCEPTED;
use tmpl_agent::gateway_protocol::GATEWAY;
use tmpl_backend::{Purpose, Spec};
use tmpl_base::error::{Error, Result};
use tmpl_fetch::oci::{ImageConfig, image_config};
use tmpl_model::receipt::{Isolation, Receipt};

use super::engine::DaemonInfo;
use super::{Daemon, agent};

const GVISOR: &str = "runsc";
/// The host's threads that gVisor may have for each process of the guest. It uses about eight on two cores.
const GVISOR_THREADS: i64 = 64;

/// Whether a runtime has a kernel of its own, and with it its own view of the disk.
pub fn is_sandbox(runtime: &str) -> bool {
    !matches!(runtime, "runc" | "crun" | "nvidia") && !runtime.starts_with("io.containerd.runc")
}

impl DaemonInfo {
    /// Podman 4.3 does not say so, but its store is then the caller's.
    pub fn is_rootless(&self) -> bool {
        let caller = rustix::process::geteuid();
        let store = self.info.docker_root_dir.as_ref().and_then(|folder| std::fs::metadata(folder).ok());
        let callers = !caller.is_root() && store.is_some_and(|store| store.uid() == caller.as_raw());
        self.secured_by("rootless") || (self.podman && callers)
    }

    /// Rootless Podman reports the host's controllers, of which cgroup v1 gives it none.
    fn enforces(&self, limit: Option<bool>) -> bool {
        limit == Some(true) && !(self.info.cgroup_version == Some(CgroupVersion::_1) && self.is_rootless())
    }
}

impl Daemon {
    /// What a machine will have, less the kernel, which only the guest can tell.
    pub(super) fn isolation_for(&self, spec: &Spec, facts: &DaemonInfo) -> Result<Isolation> {
        let info = &facts.info;
        let runtime = self.runtime(spec, facts)?;
        let sandbox = is_sandbox(&runtime);
        if spec.is_intercepted && runtime.contains(GVISOR) {
            return Err(Error::usage(
                "`--allow` and `--apt-mirror` need raw sockets, which gVisor withholds",
            )
            .hint("to let the fork share the host's kernel, add `--runtime runc`; or use `--backend qemu`"));
        }
        let filters =
            ["seccomp", "apparmor", "selinux"].into_iter().filter(|name| !sandbox && facts.secured_by(name));
        let mapped = (facts.secured_by("userns") || facts.is_rootless()).then_some("user-namespace");
        let protections = ["dropped-capabilities"].into_iter().chain(filters).chain(mapped);
        let can = |limit| facts.enforces(limit);
        self.require_limits(facts)?;
        let endpoint = &self.engine.endpoint;
        if spec.sandbox.network && self.settings.network.is_none() && facts.is_open_to_guests {
            return Err(Error::usage(format!(
                "a guest with the network could take over Docker at {endpoint}"
            ))
            .hint("start Docker with `--tlsverify`, or on a unix socket only, which `ssh -L` can forward")
            .hint("or name a network that you trust with it: `network` under [docker] in tmpl.toml"));
        }
        Ok(Isolation {
            kernel: String::new(),
            network: match (spec.sandbox.network, &spec.compose) {
                (true, _) => self.settings.network.clone().unwrap_or_else(|| "bridge".into()),
                (false, Some(_)) => "services".into(),
                (false, None) => spec.network_name(""),
            },
            protections: protections.chain(sandbox.then_some("own-kernel")).map(String::from).collect(),
            cores: can(info.cpu_cfs_quota).then_some(spec.size.cores.min(facts.cores())),
            memory_bytes: can(info.memory_limit).then_some(spec.size.bytes().min(facts.memory_bytes())),
            swap_limited: can(info.memory_limit) && can(info.swap_limit),
            processes: can(info.pids_limit).then_some(spec.purpose.max_processes()),
            runtime,
        })
    }

    pub(super) fn require_limits(&self, facts: &DaemonInfo) -> Result<()> {
        let limits = [("memory", facts.info.memory_limit), ("processes", facts.info.pids_limit)];
        if let Some((what, _)) =
            limits.iter().find(|(_, limit)| !facts.enforces(*limit) && !self.settings.unlimited)
        {
            return Err(Error::usage(format!("{} has no cgroup to limit a guest's {what}", facts.product))
                .hint(
                    "enable that cgroup controller, or set `unlimited = true` under [docker] in tmpl.toml",
                ));
        }
        Ok(())
    }

    /// Never one that is weaker than the daemon's best, unless the user has named it.
    pub(super) fn runtime(&self, spec: &Spec, facts: &DaemonInfo) -> Result<String> {
        let mut known: Vec<_> = facts.info.runtimes.iter().flatten().map(|(name, _)| name.as_str()).collect();
        known.sort_unstable();
        let usual = facts.info.default_runtime.as_deref().unwrap_or("runc");
        let named = spec.sandbox.runtime.as_deref().or(self.settings.runtime.as_deref());
        let for_steps = self.settings.step_runtime.as_deref();
        if let Some(name) = named.into_iter().chain(for_steps).find(|name| !known.contains(name)) {
            return Err(Error::usage(format!("{} has no runtime `{name}`", facts.product))
                .hint(format!("register it with the daemon, or choose from: {}", known.join(", "))));
        }
        // Podman lists every runtime that it has heard of, and its socket cannot pick one.
        let for_forks =
            named.unwrap_or(if facts.podman || !known.contains(&GVISOR) { usual } else { GVISOR });
        // A build is refused too, rather than its checks an hour later.
        if spec.kvm && for_forks.contains(GVISOR) {
            let error = Error::usage(format!("`{}` needs KVM, which gVisor hides", spec.template));
            return Err(error.hint(
                "to let it share the host's kernel, set `runtime = \"runc\"` under [docker] in tmpl.toml, \
                 or give a fork `--runtime runc`",
            ));
        }
        let chosen = match spec.purpose {
            Purpose::Build => step_runtime(for_steps, named, usual)?,
            Purpose::Check | Purpose::Fork => for_forks,
        };
        if facts.podman && chosen != usual {
            return Err(Error::usage(format!(
                "Podman's socket runs everything on {usual}, and cannot use `{chosen}`"
            ))
            .hint(format!("start it as `podman --runtime {chosen} system service`")));
        }
        Ok(chosen.to_owned())
    }

    /// Has no image, labels, mounts or network yet.
    pub(super) fn container_for(
        &self,
        spec: &Spec,
        isolation: &Isolation,
    ) -> (ContainerCreateBody, HostConfig) {
        let body = ContainerCreateBody {
            hostname: Some("tmpl".into()),
            entrypoint: Some(vec![
                agent::PROGRAM.into(),
                if spec.is_intercepted { INIT_INTERCEPTED } else { "init" }.into(),
            ]),
            user: Some("0".into()),
            working_dir: Some("/".into()),
            healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
            attach_stdin: Some(true),
            open_stdin: Some(true),
            stdin_once: Some(true),
            ..Default::default()
        };
        let memory = isolation.memory_bytes.map(|bytes| bytes as i64);
        let kvm = DeviceMapping {
            path_on_host: Some("/dev/kvm".into()),
            path_in_container: Some("/dev/kvm".into()),
            cgroup_permissions: Some("rw".into()),
        };
        // gVisor crashes when the host refuses it a thread, so its own kernel must be the first to refuse.
        let processes = isolation.processes.map(i64::from);
        let in_guest = processes.filter(|_| isolation.runtime.contains(GVISOR));
        let nproc =
            |most| ResourcesUlimits { name: Some("nproc".into()), soft: Some(most), hard: Some(most) };
        let host = HostConfig {
            // So a killed tmpl leaves nothing: its end closes the init's stdin.
            auto_remove: Some(true),
            runtime: Some(isolation.runtime.clone()),
            network_mode: Some(if spec.is_intercepted { "none".into() } else { isolation.network.clone() }),
            // The agent keeps the first of these from the guest.
            cap_add: spec.is_intercepted.then(|| vec!["NET_ADMIN".into(), "NET_RAW".into()]),
            // The agent cannot write a read-only /etc/resolv.conf.
            dns: (spec.is_intercepted && spec.sandbox.read_only).then(|| vec![GATEWAY.to_string()]),
            nano_cpus: isolation.cores.map(|cores| i64::from(cores) * 1_000_000_000),
            memory,
            memory_swap: memory.filter(|_| isolation.swap_limited),
            // Browsers need more than Docker's 64 MiB. What is used counts as memory.
            shm_size: Some(memory.unwrap_or(spec.size.bytes() as i64) / 2),
            pids_limit: in_guest.map(|most| most * GVISOR_THREADS).or(processes),
            ulimits: in_guest.map(|most| vec![nproc(most)]),
            cap_drop: Some(vec!["MKNOD".into()]),
            devices: spec.kvm.then(|| vec![kvm]),
            readonly_rootfs: Some(spec.sandbox.read_only),
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            ..Default::default()
        };
        (body, host)
    }
}

/// A sandbox may keep its writes to itself, and a step's layer would then be empty.
fn step_runtime<'a>(
    for_steps: Option<&'a str>,
    for_forks: Option<&'a str>,
    usual: &'a str,
) -> Result<&'a str> {
    let chosen = for_steps.or(for_forks.filter(|_| is_sandbox(usual))).unwrap_or(usual);
    if !is_sandbox(chosen) {
        return Ok(chosen);
    }
    Err(Error::usage(format!("steps cannot run on `{chosen}`, which may keep their writes from the layer"))
        .hint(
            "to let steps share the host's kernel, set `step_runtime = \"runc\"` under [docker] in tmpl.toml",
        ))
}

/// How a layer starts under a plain `docker run`: a build as its fork, and any other as a shell.
pub fn of_image(receipt: Option<&Receipt>) -> ContainerConfig {
    let plain = ContainerConfig {
        entrypoint: Some(vec!["/bin/sh".into()]),
        user: Some("0".into()),
        working_dir: Some("/".into()),
        ..Default::default()
    };
    let Some(receipt) = receipt else { return plain };
    let ImageConfig { user, env, entrypoint, working_dir, labels } = image_config(receipt);
    ContainerConfig {
        user: Some(user),
        env: Some(env),
        entrypoint: Some(entrypoint),
        working_dir: Some(working_dir),
        labels: Some(labels.into_iter().collect()),
        ..plain
    }
}

/// The same as instructions, which Podman 4.3 takes word for word but for a value's outer quotes. It has no way to
/// take a newline, so such a value is left out.
pub fn as_changes(config: &ContainerConfig) -> String {
    let labels = config.labels.iter().flatten().map(|(name, value)| format!("LABEL {name}=\"{value}\""));
    let variables = config.env.iter().flatten().filter_map(|pair| pair.split_once('='));
    let lines = labels
        .chain(variables.map(|(name, value)| format!("ENV {name}=\"{value}\"")))
        .chain(config.entrypoint.iter().map(|words| format!("ENTRYPOINT {}", serde_json::json!(words))))
        .chain(config.user.iter().map(|user| format!("USER {user}")))
        .chain(config.working_dir.iter().map(|folder| format!("WORKDIR {folder}")))
        .chain(["CMD []".into()]);
    lines.filter(|line| !line.contains('\n')).collect::<Vec<_>>().join("\n")
}

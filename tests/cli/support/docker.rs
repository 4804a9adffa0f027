//! A Docker daemon as a user's `docker` command sees it: the machine's own, or one that a test starts.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::sync::Arc;
use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Output, Project, wait_until};

/// Where scripts/fetch-docker unpacks them.
const CURRENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/docker");
const OLDEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/docker-20");

pub struct Daemon {
    /// `None` for the machine's own.
    pub host: Option<String>,
    started: Option<(Child, TempDir)>,
    /// Its mount and network namespaces. Its main thread may leave them later, as to unpack an archive.
    namespaces: Vec<(&'static str, File)>,
}

/// Removes all that a project has in a daemon when it is dropped.
pub struct Tenant {
    pub daemon: Rc<Daemon>,
    name: String,
}

impl Daemon {
    pub fn of_machine() -> Rc<Self> {
        let daemon = Self { host: None, started: None, namespaces: Vec::new() };
        assert_eq!(daemon.docker("version").code(), Some(0), "these tests need a running Docker Engine");
        Rc::new(daemon)
    }

    /// A second dockerd, which has gVisor.
    pub fn with_gvisor() -> Rc<Self> {
        // On newer kernels, Debian 12's runsc takes any network namespace for the host's and will not
        // start its own stack there. "host" is the container's namespace.
        let runsc = json!({ "path": "/usr/bin/runsc", "runtimeArgs": ["--network=host"] });
        Self::dockerd(|_| json!({ "runtimes": { "runsc": runsc } }))
    }

    /// A second dockerd, with these settings in its `daemon.json`. Its networks are in a namespace of their own.
    pub fn dockerd(settings: impl FnOnce(&Path) -> Value) -> Rc<Self> {
        Self::start(|folder| {
            let mut dockerd = Command::new("unshare");
            dockerd.args(["--net", "--mount", "dockerd", "--config-file"]);
            dockerd.arg(configure(folder, settings(folder)));
            dockerd
        })
    }

    /// Debian unstable's Docker Engine, on overlay2.
    pub fn current() -> Rc<Self> {
        Self::current_with(json!({ "storage-driver": "overlay2" }))
    }

    /// The same on the containerd image store, which is the default since Docker 29.
    pub fn containerd() -> Rc<Self> {
        Self::current_with(json!({ "features": { "containerd-snapshotter": true } }))
    }

    /// Debian unstable's Docker Engine, or the `dockerd` in `$DOCKERD_FOLDER`, with these settings.
    fn current_with(settings: Value) -> Rc<Self> {
        Self::unpacked(CURRENT, settings)
    }

    /// Docker Engine 20.10, whichever the machine has.
    pub fn oldest() -> Rc<Self> {
        Self::unpacked(OLDEST, json!({ "storage-driver": "overlay2" }))
    }

    fn unpacked(root: &str, settings: Value) -> Rc<Self> {
        assert!(Path::new(root).exists(), "these tests need {root}: run scripts/setup");
        Self::start(|folder| {
            // An empty /run, or it would take the machine's containerd for its own.
            let script =
                "mount -t tmpfs run /run; ip link set lo up; exec docker-init -- dockerd --config-file $0";
            let mut dockerd = Command::new("unshare");
            dockerd.args(["--net", "--mount", "--pid", "--mount-proc", "--kill-child", "sh", "-ec", script]);
            dockerd.arg(configure(folder, settings));
            let chosen = std::env::var("DOCKERD_FOLDER").ok().filter(|_| root == CURRENT);
            let chosen = chosen.map(|folder| folder + ":").unwrap_or_default();
            dockerd
                .env("PATH", format!("{chosen}{root}/usr/sbin:{root}/usr/bin:/usr/sbin:/usr/bin:/sbin:/bin"));
            dockerd
        })
    }

    /// The `docker buildx` that goes with `current`, aimed at this daemon.
    pub fn buildx(&self, words: &str) -> Command {
        let mut buildx = Command::new(format!("{CURRENT}/usr/libexec/docker/cli-plugins/docker-buildx"));
        buildx.args(shlex::split(words).unwrap()).envs(self.host.iter().map(|host| ("DOCKER_HOST", host)));
        buildx.envs(self.started.iter().map(|(_, folder)| ("DOCKER_CONFIG", folder.path().join("client"))));
        buildx
    }

    /// Podman's compatible socket, with a store and networks of its own.
    pub fn podman() -> Rc<Self> {
        Self::start(|folder| {
            let mut podman = Command::new("unshare");
            podman.args(["--net", "--mount", "podman", "--cgroup-manager=cgroupfs", "--events-backend=file"]);
            // Podman's own limits may be above what this machine lets root have.
            let limits = "containers.default_ulimits = ['nofile=1024:1024', 'nproc=4096:4096']";
            fs::write(folder.join("containers.conf"), limits).unwrap();
            podman.arg("--runtime=runc").env("CONTAINERS_CONF", folder.join("containers.conf"));
            // After a kill for memory, conmon leaves a file there.
            podman.current_dir(folder);
            for flag in ["root", "runroot", "tmpdir", "network-config-dir"] {
                podman.arg(format!("--{flag}={}/{flag}", folder.display()));
            }
            podman.args(["system", "service", "--time=0", &format!("unix://{}/socket", folder.display())]);
            podman
        })
    }

    fn start(command: impl FnOnce(&Path) -> Command) -> Rc<Self> {
        let folder = tempfile::Builder::new().prefix("tmpl-d").tempdir_in("/var/tmp").unwrap();
        let log = folder.path().join("log");
        let mut command = command(folder.path());
        let child =
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log).unwrap()).spawn();
        let host = Some(format!("unix://{}/socket", folder.path().display()));
        let mut daemon = Self { host, started: Some((child.unwrap(), folder)), namespaces: Vec::new() };
        wait_until("the daemon answers", || {
            let ended = daemon.started.as_mut().unwrap().0.try_wait().unwrap();
            assert!(ended.is_none(), "the daemon ended: {}", fs::read_to_string(&log).unwrap());
            daemon.docker("version").code() == Some(0)
        });
        let pid = daemon.started.as_ref().unwrap().0.id();
        let open = |(flag, name)| (flag, File::open(format!("/proc/{pid}/ns/{name}")).unwrap());
        daemon.namespaces = [("mount", "mnt"), ("net", "net")].map(open).into();
        Rc::new(daemon)
    }

    /// Of a daemon that the test started.
    pub fn socket(&self) -> &str {
        self.host.as_ref().unwrap().strip_prefix("unix://").unwrap()
    }

    /// A `tcp://` address on the loopback for a daemon that the test started, as `ssh -L` would give.
    pub fn relay(&self) -> String {
        self.watched_relay(|_| {})
    }

    /// `watch` sees each piece, of a request or an answer, before it is passed on.
    pub fn watched_relay(&self, watch: impl Fn(&[u8]) + Send + Sync + 'static) -> String {
        let (socket, watch) = (self.socket().to_owned(), Arc::new(watch));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("tcp://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = UnixStream::connect(&socket) else { return };
                client.set_nodelay(true).unwrap();
                // Either kind of socket reads, writes and shuts down alike.
                let client = UnixStream::from(OwnedFd::from(client));
                for [from, to] in [[&client, &server], [&server, &client]] {
                    let [mut from, mut to] = [from, to].map(|socket| socket.try_clone().unwrap());
                    let (watch, mut piece) = (watch.clone(), vec![0; 1 << 16]);
                    thread::spawn(move || {
                        while let Ok(length @ 1..) = from.read(&mut piece) {
                            watch(&piece[..length]);
                            if to.write_all(&piece[..length]).is_err() {
                                break;
                            }
                        }
                        to.shutdown(Shutdown::Write)
                    });
                }
            }
        });
        address
    }

    /// Makes a project build here.
    pub fn host(self: &Rc<Self>, project: &mut Project) -> Tenant {
        project.set_env("TMPL_BACKEND", "docker");
        if let Some(host) = &self.host {
            project.set_env("DOCKER_HOST", host);
        }
        Tenant { daemon: self.clone(), name: project.name() }
    }

    /// A call of `docker` whose words are split as a shell would split them.
    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new("docker");
        command.args(shlex::split(words).unwrap()).envs(self.host.iter().map(|host| ("DOCKER_HOST", host)));
        command
    }

    pub fn docker(&self, words: &str) -> Output {
        self.command(words).output().expect("these tests need the `docker` command").into()
    }

    #[track_caller]
    pub fn lines(&self, words: &str) -> Vec<String> {
        self.docker(words).ok().stdout.lines().map(String::from).collect()
    }

    /// A shell line in the namespaces of a daemon that the test started, with the project's `tmpl` at hand.
    pub fn beside(&self, project: &Project, line: &str) -> Command {
        let mut nsenter = project.program("nsenter");
        for (flag, file) in &self.namespaces {
            nsenter.arg(format!("--{flag}=/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()));
        }
        nsenter.args(["sh", "-ec", &format!("cd \"$0\"; {line}")]).arg(&project.folder);
        nsenter
    }

    pub fn run_beside(&self, project: &Project, line: &str) -> Output {
        self.beside(project, line).output().unwrap().into()
    }

    /// Makes a call of the API of a daemon that the test started.
    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--fail-with-body", "--noproxy", "*", "--unix-socket", self.socket()]);
        curl.args(["--header", "content-type: application/json", "--data", &body.to_string()]);
        Output::from(curl.arg(format!("http://docker/{path}")).output().unwrap()).ok();
    }

    /// Makes an image of a root file system, as someone's `docker build` might have.
    pub fn import(&self, project: &Project, tar: &[u8], name: &str) {
        let file = project.beside("import.tar");
        fs::write(&file, tar).unwrap();
        self.docker(&format!("import --change 'ENV ORIGIN=daemon' {} {name}", file.display())).ok();
    }

    /// A project's containers, networks, volumes other than caches, and images of work in progress.
    pub fn inventory(&self, project: &str) -> Vec<String> {
        let filter = format!("--filter label=tmpl.project={project} --filter label=tmpl.machine");
        let listings = ["ps --all --format {{.Names}}", "volume ls --quiet", "network ls --format {{.Name}}"];
        let scaffolding =
            format!("images --format {{{{.Tag}}}} --filter reference=tmpl.local/{project}:tmpl-*");
        let listings = listings.iter().map(|listing| format!("{listing} {filter}")).chain([scaffolding]);
        // Podman lists the volumes that have any one of the labels.
        listings
            .flat_map(|listing| self.lines(&listing))
            .filter(|name| !name.starts_with("tmpl-cache-"))
            .collect()
    }
}

/// Writes a `daemon.json` that keeps all of a dockerd in `folder`.
fn configure(folder: &Path, mut config: Value) -> PathBuf {
    config["data-root"] = json!(folder.join("data"));
    config["exec-root"] = json!(folder.join("exec"));
    config["pidfile"] = json!(folder.join("pid"));
    let ports = config["hosts"].as_array().cloned().unwrap_or_default();
    config["hosts"] =
        ports.into_iter().chain([json!(format!("unix://{}/socket", folder.display()))]).collect();
    config["containerd-namespace"] = json!(folder.file_name().unwrap().to_str());
    let file = folder.join("daemon.json");
    fs::write(&file, config.to_string()).unwrap();
    file
}

/// The process that ends a daemon: `child`, or the init of the PID namespace that it made and waits for.
fn leader(child: &Child) -> Pid {
    let read = |file: &str| fs::read_to_string(format!("/proc/{}/{file}", child.id())).unwrap();
    if read("comm") != "unshare\n" {
        return Pid::from_child(child);
    }
    Pid::from_raw(read(&format!("task/{}/children", child.id())).trim().parse().unwrap()).unwrap()
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if let Some((child, _)) = &mut self.started
            && child.try_wait().unwrap().is_none()
        {
            kill_process(leader(child), Signal::TERM).unwrap();
            child.wait().unwrap();
        }
        // Its mounts last as long as these do, and its folder is removed next.
        self.namespaces.clear();
    }
}

impl Tenant {
    pub fn leftovers(&self) -> Vec<String> {
        self.daemon.inventory(&self.name)
    }

    /// The names of the images that have the project's name in theirs.
    pub fn images(&self) -> Vec<String> {
        let all = self.daemon.lines("images --format {{.Repository}}:{{.Tag}}");
        all.into_iter().filter(|image| image.contains(&self.name)).collect()
    }
}

impl std::ops::Deref for Tenant {
    type Target = Daemon;

    fn deref(&self) -> &Daemon {
        &self.daemon
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        let list = |words: &str| self.docker(words).with_any_code().stdout.replace('\n', " ");
        let remove = |verb: &str, names: String| {
            if !names.is_empty() {
                _ = self.docker(&format!("{verb} {names}"));
            }
        };
        let filter = format!("--quiet --filter label=tmpl.project={}", self.name);
        remove("rm --force --volumes", list(&format!("ps --all {filter}")));
        remove("network rm", list(&format!("network ls {filter}")));
        remove("volume rm", list(&format!("volume ls {filter}")));
        let images = list("images --format {{.Repository}}:{{.Tag}}");
        let images: Vec<_> = images.split(' ').filter(|image| image.contains(&self.name)).collect();
        remove("rmi", images.join(" "));
    }
}

//! Debian's `docker-registry` on loopback, behind a relay that records requests and can misbehave.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::debs::shell;
use super::{Project, wait_until};

pub const USER: &str = "builder";
pub const PASSWORD: &str = "correct-horse";

pub struct Registry {
    /// `127.0.0.1:PORT`
    pub host: String,
    relay: Arc<Relay>,
    server: Child,
    folder: TempDir,
}

#[derive(Clone, Copy)]
pub enum Mishap {
    /// This status comes instead, and asks for no pause.
    Answer(u16),
    /// The line goes dead after this many bytes, of the request's body if it has one and else of the answer.
    Cut(u64),
}

struct Relay {
    socket: PathBuf,
    /// As `METHOD TARGET`.
    requests: Mutex<Vec<String>>,
    /// The words of the requests that it befalls, and how many more times.
    mishaps: Mutex<Vec<(String, usize, Mishap)>>,
    stopped: AtomicBool,
}

impl Registry {
    pub fn start() -> Self {
        Self::with(|_| Value::Null)
    }

    /// One that wants `USER` and `PASSWORD`.
    pub fn locked() -> Self {
        Self::with(|folder| {
            let path = folder.join("passwords");
            let made = Command::new("htpasswd").args(["-cbBC4"]).arg(&path).args([USER, PASSWORD]).output();
            assert!(made.expect("scripts/setup installs htpasswd").status.success());
            json!({ "htpasswd": { "realm": "tests", "path": path } })
        })
    }

    fn with(auth: impl FnOnce(&Path) -> Value) -> Self {
        let folder = tempfile::Builder::new().prefix("tmpl-registry-").tempdir_in("/var/tmp").unwrap();
        let [socket, config, log, data] =
            ["socket", "config", "log", "data"].map(|it| folder.path().join(it));
        let mut settings = json!({
            "version": "0.1",
            "storage": { "filesystem": { "rootdirectory": data }, "delete": { "enabled": true } },
            "http": { "net": "unix", "addr": socket },
        });
        match auth(folder.path()) {
            Value::Null => {}
            auth => settings["auth"] = auth,
        }
        fs::write(&config, settings.to_string()).unwrap();
        let mut server = Command::new("docker-registry");
        server.arg("serve").arg(config).stdout(Stdio::null()).stderr(File::create(&log).unwrap());
        let server = server.spawn().expect("scripts/setup installs docker-registry");

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (requests, mishaps, stopped) = Default::default();
        let relay = Arc::new(Relay { socket, requests, mishaps, stopped });
        let host = listener.local_addr().unwrap().to_string();
        let mut registry = Self { host, relay: relay.clone(), server, folder };
        wait_until("the registry listens", || {
            assert!(registry.server.try_wait().unwrap().is_none(), "{}", fs::read_to_string(&log).unwrap());
            UnixStream::connect(&relay.socket).is_ok()
        });
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !relay.stopped.load(Ordering::SeqCst))
            {
                let relay = relay.clone();
                // A client may hang up at any time, so errors are no failure of the test.
                thread::spawn(move || relay.serve(&client));
            }
        });
        registry
    }

    /// Sets `registry` in a project's `tmpl.toml`. Its templates are then below `team/`.
    pub fn share(&self, project: &Project) {
        let settings = project.read("tmpl.toml");
        project.write("tmpl.toml", format!("registry = \"{}/team\"\n{settings}", self.host));
    }

    /// Leaves what `docker login` would.
    pub fn log_in(&self, project: &mut Project, password: &str) {
        let auth = BASE64_STANDARD.encode(format!("{USER}:{password}"));
        project.set_docker_config(&json!({ "auths": { &self.host: { "auth": auth } } }));
    }

    /// The requests since the last call, as `METHOD TARGET`.
    pub fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.relay.requests.lock().unwrap())
    }

    /// Those of them that could change something.
    pub fn writes(&self) -> Vec<String> {
        let reads = |request: &String| request.starts_with("GET") || request.starts_with("HEAD");
        self.requests().into_iter().filter(|request| !reads(request)).collect()
    }

    /// Spoils the next requests that have each of `words` in their method or target.
    pub fn spoil(&self, words: &str, times: usize, mishap: Mishap) {
        self.relay.mishaps.lock().unwrap().push((words.to_owned(), times, mishap));
    }

    /// Returns whether every mishap had come as often as it was meant to.
    pub fn stop_spoiling(&self) -> bool {
        self.relay.mishaps.lock().unwrap().drain(..).all(|(_, left, _)| left == 0)
    }

    /// The digest that a tag stands for.
    pub fn tagged(&self, repository: &str, tag: &str) -> Option<String> {
        fs::read_to_string(
            self.data(&format!("repositories/{repository}/_manifests/tags/{tag}/current/link")),
        )
        .ok()
    }

    pub fn tags(&self, repository: &str) -> Vec<String> {
        let tags = fs::read_dir(self.data(&format!("repositories/{repository}/_manifests/tags")));
        tags.into_iter().flatten().map(|tag| tag.unwrap().file_name().into_string().unwrap()).collect()
    }

    /// Takes in an archive of another registry's storage.
    pub fn restore(&self, archive: &str) {
        shell(self.folder.path(), &format!("mkdir -p data && tar -C data -xf '{archive}'"));
    }

    /// As a retention rule would.
    pub fn untag(&self, repository: &str, tag: &str) {
        fs::remove_dir_all(self.data(&format!("repositories/{repository}/_manifests/tags/{tag}"))).unwrap();
    }

    /// Where a blob or a manifest is stored.
    pub fn file(&self, digest: &str) -> PathBuf {
        let digits = &digest["sha256:".len()..];
        self.data(&format!("blobs/sha256/{}/{digits}/data", &digits[..2]))
    }

    pub fn manifest(&self, repository: &str, tag: &str) -> Value {
        serde_json::from_slice(&fs::read(self.file(&self.tagged(repository, tag).unwrap())).unwrap()).unwrap()
    }

    /// Adds an image of these plain tars, as any builder might have, and returns its manifest's descriptor.
    pub fn put_image(
        &self,
        repository: &str,
        tag: &str,
        arch: &str,
        env: &[&str],
        layers: &[&[u8]],
    ) -> Value {
        self.put_configured(repository, tag, arch, json!({ "Env": env }), layers)
    }

    /// `config` is how its containers start.
    pub fn put_configured(
        &self,
        repository: &str,
        tag: &str,
        arch: &str,
        config: Value,
        layers: &[&[u8]],
    ) -> Value {
        let blob = |kind: &str, bytes: &[u8]| {
            let begun = self.send("POST", &format!("/v2/{repository}/blobs/uploads/"), kind, b"");
            let place =
                begun.lines().find_map(|line| line.strip_prefix("Location: http://registry")).unwrap();
            self.send("PUT", &format!("{place}&digest={}", digest(bytes)), "application/octet-stream", bytes);
            json!({ "mediaType": kind, "digest": digest(bytes), "size": bytes.len() })
        };
        let gzip = |tar: &&[u8]| {
            let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
            packed.write_all(tar).unwrap();
            blob("application/vnd.oci.image.layer.v1.tar+gzip", &packed.finish().unwrap())
        };
        let diff_ids: Vec<_> = layers.iter().map(|tar| digest(tar)).collect();
        let config = json!({
            "architecture": arch, "os": "linux", "config": config,
            "rootfs": { "type": "layers", "diff_ids": diff_ids }, "history": vec![json!({}); layers.len()],
        });
        let config = blob("application/vnd.oci.image.config.v1+json", config.to_string().as_bytes());
        let layers: Vec<_> = layers.iter().map(gzip).collect();
        let mut image =
            self.put_manifest(repository, tag, "manifest", json!({ "config": config, "layers": layers }));
        image["platform"] = json!({ "architecture": arch, "os": "linux" });
        image
    }

    /// `kind` is `manifest` or `index`. Returns its descriptor.
    pub fn put_manifest(&self, repository: &str, tag: &str, kind: &str, mut manifest: Value) -> Value {
        let kind = format!("application/vnd.oci.image.{kind}.v1+json");
        (manifest["schemaVersion"], manifest["mediaType"]) = (2.into(), kind.clone().into());
        let bytes = manifest.to_string().into_bytes();
        self.send("PUT", &format!("/v2/{repository}/manifests/{tag}"), &kind, &bytes);
        json!({ "mediaType": kind, "digest": digest(&bytes), "size": bytes.len() })
    }

    fn send(&self, method: &str, target: &str, kind: &str, body: &[u8]) -> String {
        let (mut server, mut answer) = (UnixStream::connect(&self.relay.socket).unwrap(), String::new());
        let head = format!("Host: registry\r\nContent-Type: {kind}\r\nContent-Length: {}", body.len());
        write!(server, "{method} {target} HTTP/1.0\r\n{head}\r\n\r\n").unwrap();
        server.write_all(body).unwrap();
        server.read_to_string(&mut answer).unwrap();
        assert!(answer.starts_with("HTTP/1.0 20"), "{answer}");
        answer
    }

    fn data(&self, path: &str) -> PathBuf {
        self.folder.path().join("data/docker/registry/v2").join(path)
    }
}

pub fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.relay.stopped.store(true, Ordering::SeqCst);
        drop(TcpStream::connect(&self.host));
        self.server.kill().and_then(|()| self.server.wait()).unwrap();
    }
}

impl Relay {
    /// One request for each connection.
    fn serve(&self, mut client: &TcpStream) -> io::Result<()> {
        let mut asked = BufReader::new(client);
        // Docker tries TLS first.
        if !asked.fill_buf()?.first().is_some_and(u8::is_ascii_uppercase) {
            return client.write_all(b"HTTP/1.1 400 -\r\n\r\n");
        }
        let head: Vec<_> =
            (&mut asked).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
        let request = head[0].rsplit_once(' ').map_or("", |(request, _)| request);
        self.requests.lock().unwrap().push(request.to_owned());
        let length =
            head.iter().find_map(|it| it.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        let length = length.unwrap_or(0);

        let mishap = self.mishaps.lock().unwrap().iter_mut().find_map(|(words, left, mishap)| {
            let befalls = *left > 0 && words.split(' ').all(|word| request.contains(word));
            *left -= usize::from(befalls);
            befalls.then_some(*mishap)
        });
        let limit = match mishap {
            Some(Mishap::Answer(status)) => {
                io::copy(&mut asked.take(length), &mut io::sink())?;
                let rest = "Retry-After: 0\r\nContent-Length: 0\r\nConnection: close";
                return write!(client, "HTTP/1.1 {status} -\r\n{rest}\r\n\r\n");
            }
            Some(Mishap::Cut(bytes)) => bytes,
            None => u64::MAX,
        };
        let mut server = UnixStream::connect(&self.socket)?;
        write!(server, "{}\r\nConnection: close\r\n\r\n", head.join("\r\n"))?;
        // A refusal may come, and end the server's reading, before the body has been sent.
        let mut body = asked.take(length.min(limit));
        if io::copy(&mut body, &mut server).is_err() {
            io::copy(&mut body, &mut io::sink())?;
        }
        if length <= limit {
            io::copy(&mut server.take(limit), &mut client)?;
        }
        Ok(())
    }
}

impl Project {
    /// Gives tmpl a `config.json` of Docker's.
    pub fn set_docker_config(&mut self, config: &Value) {
        let folder = self.beside("docker-config");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("config.json"), config.to_string()).unwrap();
        self.set_env("DOCKER_CONFIG", folder);
    }

    /// The same checkout on a machine with an empty disk.
    pub fn on_another_runner(&self) -> Self {
        let mut other = Self::empty();
        let copied = Command::new("cp").arg("-a").arg(self.path(".")).arg(&other.folder).status();
        assert!(copied.unwrap().success());
        other.env = self.env.clone();
        other
    }
}

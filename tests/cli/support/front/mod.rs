//! A hosted registry's habits, put before the real registry. They are taken from each service's source or
//! documentation and from other clients' reports, and where those differ the harsher is taken.

mod access;
mod content;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::Project;
use super::registry::{PASSWORD, Registry, USER};
use wire::Message;

/// Beside `USER`, who may do all below `team/`. They have the same password.
pub const READER: &str = "reader";
pub const WRITER: &str = "writer";
pub const STRANGER: &str = "stranger";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Service {
    #[default]
    Harbor,
    DockerHub,
    Ghcr,
    Artifactory,
    Ecr,
    GitLab,
    Quay,
    ArtifactRegistry,
    Acr,
}

pub struct Front {
    /// `127.0.0.1:PORT`
    pub host: String,
    pub registry: Registry,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    pub repositories: BTreeSet<String>,
    /// The manifests that were served whole, which Docker Hub counts.
    pub pulls: usize,
    pub pull_limit: Option<usize>,
    pub immutable_tags: bool,
    /// A proxy before the registry takes no more.
    pub body_limit: Option<usize>,
    /// Requests with one of these in their target are forbidden, as by a scanner's policy.
    pub forbidden: Vec<String>,
    /// Each of these, in turn, is a request's start at which all tokens expire, and the password with them.
    pub expiries: Vec<String>,
    /// So many uploads are forgotten between their start and their end, as when the registry restarts.
    pub uploads_to_drop: usize,
    /// Manifests that tmpl asked to have deleted.
    pub deletions: usize,
    service: Service,
    /// The front's address, its storage service's and the real registry's.
    hosts: [String; 3],
    password: String,
    /// Where a credential helper finds the password.
    vault: Option<PathBuf>,
    /// Each with its user, and what it allows as `REPOSITORY:ACTION`.
    tokens: BTreeMap<String, (Option<String>, Vec<String>)>,
    issued: usize,
    /// The digest under each `REPOSITORY:TAG` and `REPOSITORY:DIGEST` that was written.
    written: BTreeMap<String, String>,
    violations: Vec<String>,
    stopped: bool,
}

impl Front {
    pub fn start(service: Service) -> Self {
        let registry = Registry::start();
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [host, storage] = listeners.each_ref().map(|it| it.local_addr().unwrap().to_string());
        let hosts = [host.clone(), storage, registry.host.clone()];
        let state = State { service, hosts, password: PASSWORD.into(), ..State::default() };
        let state = Arc::new(Mutex::new(state));
        for (listener, serve) in listeners.into_iter().zip([State::serve, State::serve_storage]) {
            let state = state.clone();
            thread::spawn(move || {
                for client in listener.incoming().flatten().take_while(|_| !state.lock().unwrap().stopped) {
                    let state = state.clone();
                    // A client may hang up at any time, so errors are no failure of the test.
                    thread::spawn(move || {
                        let request = Message::request(&client)?;
                        let mut answer = serve(&mut state.lock().unwrap(), &request)?;
                        if request.method() == "HEAD" {
                            answer.body.clear();
                        }
                        answer.write(&client)
                    });
                }
            });
        }
        Self { host, registry, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Sets `registry` in a project's `tmpl.toml`, and logs in as `USER`.
    pub fn share(&self, project: &mut Project) {
        let settings = project.read("tmpl.toml");
        project.write("tmpl.toml", format!("registry = \"{}/team\"\n{settings}", self.host));
        self.log_in(project, USER, PASSWORD);
    }

    /// Leaves what `docker login` would, or for Azure `az acr login`.
    pub fn log_in(&self, project: &mut Project, user: &str, password: &str) {
        let entry = match self.state().service {
            Service::Acr => json!({ "identitytoken": format!("{user}:{password}") }),
            _ => json!({ "auth": BASE64_STANDARD.encode(format!("{user}:{password}")) }),
        };
        project.set_docker_config(&json!({ "auths": { &self.host: entry } }));
    }

    /// Has a credential helper give `USER`'s password of the moment.
    pub fn use_helper(&self, project: &mut Project) {
        let mut state = self.state();
        let vault = project.beside("vault");
        fs::write(&vault, &state.password).unwrap();
        let answer = match state.service {
            Service::Acr => json!({ "Username": "<token>", "Secret": format!("{USER}:%s") }),
            _ => json!({ "Username": USER, "Secret": "%s" }),
        };
        let script = format!("#!/bin/sh\nprintf '{answer}' \"$(cat {})\"", vault.display());
        let install = ["-c", r#"mkdir bin && printf %s "$1" >"$0" && chmod +x "$0""#];
        let mut sh = project.program("sh");
        assert!(sh.args(install).arg("bin/docker-credential-vault").arg(script).status().unwrap().success());
        project.prepend_to_path(&project.path("bin"));
        project.set_docker_config(&json!({ "credsStore": "vault" }));
        state.vault = Some(vault);
    }
}

impl Drop for Front {
    fn drop(&mut self) {
        let mut state = self.state.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        state.stopped = true;
        state.hosts[..2].iter().for_each(|host| drop(TcpStream::connect(host)));
        assert!(thread::panicking() || state.violations.is_empty(), "{:?}", state.violations);
    }
}

impl State {
    fn serve(&mut self, request: &Message) -> std::io::Result<Message> {
        let asked = format!("{} {}", request.method(), request.target());
        if self.expiries.first().is_some_and(|start| asked.starts_with(start)) {
            self.expiries.remove(0);
            self.tokens.clear();
            self.password += "+";
            fs::write(self.vault.as_ref().unwrap(), &self.password)?;
        }
        let path = request.target().split('?').next().unwrap();
        if path == "/token" {
            return Ok(self.issue_token(request));
        }
        let route = ["/manifests/", "/blobs/", "/tags/"].into_iter().find_map(|kind| {
            let (repository, rest) = path.strip_prefix("/v2/")?.split_once(kind)?;
            Some((repository, kind.trim_matches('/'), rest))
        });
        let Some((repository, kind, rest)) = route else {
            return Ok(self.refusal(request, None).unwrap_or_else(|| Message::answer(200, "{}")));
        };
        let action = match request.method() {
            "GET" if kind == "tags" && self.service == Service::Acr => "metadata_read",
            "GET" | "HEAD" => "pull",
            "DELETE" if self.service != Service::Quay => "delete",
            _ => "push",
        };
        match self.refusal(request, Some((repository, action))) {
            Some(refusal) => Ok(refusal),
            None => self.serve_content(request, repository, kind, rest),
        }
    }
}

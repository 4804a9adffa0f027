//! A server on loopback that steps know as `files.example.org`, by way of `[mirrors]`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::Project;
use super::http::{Reply, Request, Server};

pub const FILES: &str = "https://files.example.org";

type Page = Arc<dyn Fn(&Request) -> Reply + Send + Sync>;

pub struct Site {
    pub server: Server,
    pages: Arc<Mutex<HashMap<String, Page>>>,
}

impl Site {
    /// It answers 404 until it is told otherwise.
    pub fn start() -> Self {
        let pages = Arc::new(Mutex::new(HashMap::<String, Page>::new()));
        let same = pages.clone();
        let server = Server::start(move |request| {
            let page = same.lock().unwrap().get(request.target.split('?').next().unwrap()).cloned();
            page.map_or_else(|| Reply::status(404), |page| page(request))
        });
        Self { server, pages }
    }

    pub fn file(&self, path: &str, body: impl Into<Vec<u8>>) {
        let body = body.into();
        self.page(path, move |request| Reply::ranged(request, &body));
    }

    pub fn json(&self, path: &str, body: &str) {
        let body = body.to_owned();
        self.page(path, move |_| Reply::ok(&*body).header("Content-Type", "application/json"));
    }

    pub fn page(&self, path: &str, page: impl Fn(&Request) -> Reply + Send + Sync + 'static) {
        self.pages.lock().unwrap().insert(path.to_owned(), Arc::new(page));
    }

    pub fn clear(&self) {
        self.pages.lock().unwrap().clear();
    }

    /// Adds the mirror to a project's `tmpl.toml`, for `https`, `http` and port 8443.
    pub fn serve(&self, project: &Project) {
        let origins = [FILES, "http://files.example.org", "https://files.example.org:8443"];
        let lines = origins.map(|origin| format!("\"{origin}\" = \"{}\"\n", self.server.url)).concat();
        project.write("tmpl.toml", format!("{}[mirrors]\n{lines}", project.read("tmpl.toml")));
    }
}

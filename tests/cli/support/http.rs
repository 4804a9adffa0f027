//! An HTTP server on loopback that answers as a test tells it to, and remembers what it was asked.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::Project;

pub struct Server {
    pub url: String,
    address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    answer: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    requests: Mutex<Vec<Request>>,
    stopped: AtomicBool,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// Decoded. A proxy gets a whole address here.
    pub target: String,
    headers: HashMap<String, String>,
    pub body: Vec<u8>,
}

pub struct Reply {
    status: u16,
    headers: String,
    body: Vec<u8>,
    cut_at: usize,
    pause: Duration,
    tunnel: Option<String>,
}

impl Server {
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::start_on("127.0.0.1", answer)
    }

    /// Any address but the loopback must be one in a network namespace of the test's own.
    pub fn start_on(host: &str, answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::listen(host, None, Box::new(answer))
    }

    /// Serves HTTPS under a new private CA, whose certificate is left at `folder/ca.pem`.
    pub fn start_tls(folder: &Path, answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::start_tls_on("127.0.0.1", folder, answer)
    }

    pub fn start_tls_on(
        host: &str,
        folder: &Path,
        answer: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let script = "new='openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256'
            $new -subj /CN=ca -keyout ca.key -out ca.pem
            $new -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
                -addext subjectAltName=IP:$0 -addext basicConstraints=CA:FALSE";
        let output = Command::new("sh").args(["-ec", script, host]).current_dir(folder).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        Self::start_tls_as(host, folder, answer)
    }

    /// Serves HTTPS with `folder/server.pem` and `folder/server.key`, which need not belong together.
    #[allow(deprecated, reason = "ring is the only provider that is built")]
    pub fn start_tls_as(
        host: &str,
        folder: &Path,
        answer: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let chain = vec![CertificateDer::from_pem_file(folder.join("server.pem")).unwrap()];
        let key = PrivateKeyDer::from_pem_file(folder.join("server.key")).unwrap();
        let builder = ServerConfig::builder().with_no_client_auth();
        let key = builder.crypto_provider().key_provider.load_private_key(key).unwrap();
        let config =
            builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key))));
        Self::listen(host, Some(Arc::new(config)), Box::new(answer))
    }

    fn listen(
        host: &str,
        tls: Option<Arc<ServerConfig>>,
        answer: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    ) -> Self {
        let listener = TcpListener::bind(format!("{host}:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        let shared = Arc::new(Shared { answer, requests: Mutex::default(), stopped: AtomicBool::new(false) });
        let server = Self { url, address, shared: shared.clone() };
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !shared.stopped.load(Ordering::SeqCst))
            {
                let (shared, tls) = (shared.clone(), tls.clone());
                // A client may hang up at any time, so errors are no failure of the test.
                thread::spawn(move || match tls {
                    Some(tls) => {
                        let mut secure = StreamOwned::new(ServerConnection::new(tls).unwrap(), &stream);
                        shared.serve(&mut secure, &stream)?;
                        // Without this, the apt of Debian 13 takes the answer for one that was cut short.
                        secure.conn.send_close_notify();
                        secure.flush()
                    }
                    None => shared.serve(&stream, &stream),
                });
            }
        });
        server
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    pub fn requests(&self) -> Vec<Request> {
        self.shared.requests.lock().unwrap().clone()
    }

    /// How many requests had all of `parts` in their target.
    pub fn asked(&self, parts: &[&str]) -> usize {
        self.requests()
            .iter()
            .filter(|request| parts.iter().all(|part| request.target.contains(part)))
            .count()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.stopped.store(true, Ordering::SeqCst);
        drop(TcpStream::connect(self.address));
    }
}

impl Shared {
    fn serve(&self, mut stream: impl Read + Write, socket: &TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(&mut stream);
        let lines = (&mut reader).lines().map_while(Result::ok);
        let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let words: Vec<_> = lines.iter().take(1).flat_map(|line| line.split(' ')).collect();
        let [method, target, _] = words[..] else { return Ok(()) };
        let headers = lines.iter().filter_map(|line| line.split_once(": "));
        let mut request = Request {
            method: method.into(),
            target: percent_encoding::percent_decode_str(target).decode_utf8_lossy().into(),
            headers: headers.map(|(name, value)| (name.to_lowercase(), value.into())).collect(),
            body: Vec::new(),
        };
        let length = request.header("content-length").map_or(0, |length| length.parse().unwrap());
        reader.take(length).read_to_end(&mut request.body)?;
        self.requests.lock().unwrap().push(request.clone());
        let Reply { status, headers, body, cut_at, pause, tunnel } = (self.answer)(&request);
        if let Some(address) = tunnel {
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            return splice(socket, &TcpStream::connect(address)?);
        }
        let length = body.len();
        let head =
            format!("HTTP/1.1 {status} -\r\nContent-Length: {length}\r\nConnection: close\r\n{headers}\r\n");
        stream.write_all(head.as_bytes())?;
        let (start, rest) = body[..cut_at.min(length)].split_at(cut_at.min(length) / 2);
        stream.write_all(start)?;
        thread::sleep(pause);
        stream.write_all(rest)?;
        stream.flush()
    }
}

fn splice(a: &TcpStream, b: &TcpStream) -> io::Result<()> {
    let pump = |mut from: &TcpStream, mut to: &TcpStream| {
        io::copy(&mut from, &mut to).and(to.shutdown(std::net::Shutdown::Write))
    };
    thread::scope(|scope| {
        scope.spawn(|| pump(a, b));
        pump(b, a)
    })
}

impl Project {
    /// Sets the proxy variables in both of their spellings, so that none of the host's remains in force.
    pub fn use_proxy(&mut self, proxy: &str, no_proxy: &str) {
        for (name, value) in [("http_proxy", proxy), ("https_proxy", proxy), ("no_proxy", no_proxy)] {
            self.set_env(name, value);
            self.set_env(&name.to_uppercase(), value);
        }
    }
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self {
            status,
            headers: String::new(),
            body: Vec::new(),
            cut_at: usize::MAX,
            pause: Duration::ZERO,
            tunnel: None,
        }
    }

    pub fn ok(body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..Self::status(200) }
    }

    /// Like `ok`, but honours a `Range` header.
    pub fn ranged(request: &Request, body: &[u8]) -> Self {
        let range = request.header("range").and_then(|range| range["bytes=".len()..].split_once('-'));
        let Some((first, last)) = range else { return Self::ok(body) };
        let (first, last) = (first.parse().unwrap(), last.parse().unwrap_or(body.len().saturating_sub(1)));
        match body.get(first..=last).filter(|part| !part.is_empty()) {
            None => Self::status(416),
            Some(part) => Self { status: 206, ..Self::ok(part) }
                .header("Content-Range", &format!("bytes {first}-{last}/{}", body.len())),
        }
    }

    /// A proxy's answer to `CONNECT`.
    pub fn tunnel(to: &Server) -> impl Fn() -> Self + use<> {
        let address = to.address.to_string();
        move || Self { tunnel: Some(address.clone()), ..Self::status(200) }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Stalls half way through the body.
    pub fn pausing(self, pause: Duration) -> Self {
        Self { pause, ..self }
    }

    /// Hangs up after that much of the body.
    pub fn cut_at(self, cut_at: usize) -> Self {
        Self { cut_at, ..self }
    }
}

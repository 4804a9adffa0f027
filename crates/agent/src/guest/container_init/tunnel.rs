//! Connections that begin or end in the container's network, for apt's proxy on the host.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;
use std::{io, thread};

use crate::mux::locked;
use crate::{Failure, FailureContext, Reply};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// The head start of each of a name's addresses over the next, as in RFC 8305.
const STAGGER: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Tunnel {
    listener: Mutex<Option<Arc<TcpListener>>>,
}

impl Tunnel {
    pub fn listen(&self) -> Reply<u16> {
        let doing = || "cannot listen on the guest's loopback";
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).doing(doing)?;
        let port = listener.local_addr().doing(doing)?.port();
        *locked(&self.listener) = Some(Arc::new(listener));
        Ok(port)
    }

    pub fn accept(&self) -> Reply<TcpStream> {
        let listener = locked(&self.listener).clone().ok_or_else(|| Failure::new("nothing listens"))?;
        listener.accept().map(|(stream, _)| stream).doing(|| "cannot accept a connection in the guest")
    }
}

/// The first connection that any of the name's addresses takes.
pub fn dial(host: &str, port: u16) -> io::Result<TcpStream> {
    tmpl_sys::resolve_without_plugins();
    let addresses: Vec<SocketAddr> = (host, port).to_socket_addrs()?.collect();
    let (tell, outcomes) = mpsc::channel();
    let mut failure = io::Error::other("the name has no address");
    for address in addresses {
        let tell = tell.clone();
        // An attempt that ends after another has won has nobody to tell.
        thread::Builder::new()
            .spawn(move || _ = tell.send(TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)))?;
        match outcomes.recv_timeout(STAGGER) {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) => failure = error,
            Err(_) => {}
        }
    }
    drop(tell);
    outcomes.into_iter().find_map(|outcome| outcome.map_err(|error| failure = error).ok()).ok_or(failure)
}

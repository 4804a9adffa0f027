//! Where the host cannot reach the first process's socket, the daemon starts a relay. That carries a `Mux` to the first
//! process, over which the host takes the intercepted connections.

use std::io::{self, BufReader};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::net::sockopt::socket_peercred;

use crate::guest::{Agent, on_thread};
use crate::mux::Mux;
use crate::protocol::{self, Request};

const NAME: &str = "tmpl-relay";

pub fn connect() -> io::Result<UnixStream> {
    UnixStream::connect_addr(&SocketAddr::from_abstract_name(NAME)?)
}

/// Before any command runs, so that none can take the name.
pub fn listen(agent: Arc<Agent>) -> io::Result<()> {
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(NAME)?)?;
    let accept = move || {
        for relay in listener.incoming() {
            // It fails when descriptors or memory have run out, which may pass.
            if relay.and_then(|relay| serve(relay, &agent)).is_err() {
                thread::sleep(Duration::from_millis(10));
            }
        }
    };
    thread::Builder::new().spawn(accept).map(drop)
}

/// The guest's root can connect too. So it is given nothing but the guest's own connections, and never a command.
fn serve(relay: UnixStream, agent: &Arc<Agent>) -> io::Result<()> {
    if !socket_peercred(&relay)?.uid.is_root() {
        return Ok(());
    }
    let answer = |stream| {
        let agent = agent.clone();
        on_thread(stream, move |stream| match protocol::receive(&stream)? {
            Request::Intercepted => agent.answer(Request::Intercepted, stream),
            _ => Ok(()),
        });
    };
    let mux = Mux::new(OwnedFd::from(relay.try_clone()?).into());
    let served = mux.serve(BufReader::with_capacity(1 << 16, relay), Some(&answer));
    mux.hang_up();
    served
}

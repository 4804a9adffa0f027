//! `-p`: a guest's ports on the host's loopback, for as long as a command runs.

use std::io::Read;
use std::net::Ipv4Addr;

use futures_util::StreamExt;
use futures_util::future::select_all;
use futures_util::stream::FuturesUnordered;
use tmpl_agent::Failure;
use tmpl_agent::files::Receiver;
use tmpl_backend::Machine;
use tmpl_backend::agent_client::Reading;
use tmpl_backend::machine_abilities::Ports;
use tmpl_base::error::{Context, Error, Kind, Result};
use tmpl_base::ui::Ui;
use tokio::net::{TcpListener, TcpStream};

#[derive(Clone, Copy, Debug)]
pub struct Port {
    pub host: u16,
    pub guest: u16,
}

/// The host's side. It is bound before a machine is started, so that a taken port costs nothing.
pub struct Forwards(Vec<(TcpListener, u16)>);

impl Forwards {
    pub async fn bind(ports: &[Port]) -> Result<Self> {
        let mut listeners = Vec::new();
        for &Port { host, guest } in ports {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, host)).await.map_err(|error| {
                Error::usage(format!("cannot open port {host}: {error}"))
                    .hint(format!("`-p 0:{guest}` picks a free one"))
            })?;
            listeners.push((listener, guest));
        }
        Ok(Self(listeners))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Says where each port is, and returns those addresses. A guest names the page to open, such as
    /// one with its password, in `/run/tmpl-port-PORT`.
    pub async fn announce(&self, machine: &dyn Machine, ui: &Ui) -> Result<Vec<String>> {
        if !self.is_empty() {
            ports_of(machine)?;
        }
        let mut urls = Vec::new();
        for (listener, guest) in &self.0 {
            let page = page_of(machine, *guest).await?;
            let page = page.lines().next().filter(|page| page.starts_with('/')).unwrap_or("/");
            let url = format!("http://{}{page}", listener.local_addr().context(|| "cannot name a port")?);
            ui.announce(format!("port {guest}: {url}"));
            urls.push(url);
        }
        Ok(urls)
    }

    /// Relays connections until it is dropped, or a listener fails.
    pub async fn serve(&self, machine: &dyn Machine, ui: &Ui) -> Error {
        if self.is_empty() {
            return std::future::pending().await;
        }
        let mut relays = FuturesUnordered::new();
        loop {
            tokio::select! {
                (accepted, index, _) = select_all(self.0.iter().map(|(listener, _)| Box::pin(listener.accept()))) => {
                    match accepted.context(|| "cannot accept a connection") {
                        Ok((stream, _)) => relays.push(relay(machine, stream, self.0[index].1)),
                        Err(error) => return error,
                    }
                }
                // The pattern must take every ending: one that it refused would stop the other relays.
                Some(ended) = relays.next() => ended.unwrap_or_else(|error| ui.warn(error.to_string())),
            }
        }
    }
}

fn ports_of(machine: &dyn Machine) -> Result<&dyn Ports> {
    machine
        .abilities()
        .ports
        .ok_or_else(|| Error::usage("this backend cannot forward ports").hint("leave out `-p`"))
}

async fn page_of(machine: &dyn Machine, port: u16) -> Result<String> {
    let read: Reading = Box::new(|input| {
        let (mut records, mut text) = (Receiver::new(input), Vec::new());
        records.next_entry()?;
        records.take(4 << 10).read_to_end(&mut text).map_err(Failure::of_connection)?;
        Ok(vec![String::from_utf8_lossy(&text).into_owned()])
    });
    match machine.download(&format!("/run/tmpl-port-{port}"), read).await {
        // There is no such file.
        Err(error) if error.kind() == Kind::Usage => Ok(String::new()),
        read => read.map(|text| text.concat()),
    }
}

async fn relay(machine: &dyn Machine, mut outside: TcpStream, port: u16) -> Result<()> {
    let mut inside = ports_of(machine)?.connect(port).await?;
    // Either side may hang up as it likes.
    _ = outside.set_nodelay(true);
    _ = tokio::io::copy_bidirectional(&mut outside, &mut inside).await;
    Ok(())
}

//! A running guest. It must end in `detach`, `save_disk` or `discard`.

use std::collections::BTreeSet;
use std::fs::File;
use std::time::Duration;

use async_trait::async_trait;
use tmpl_agent::files::{Receiver, split};
use tmpl_agent::protocol::Request;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Error, Kind, Result};
use tmpl_base::random::random_id;
use tmpl_model::project::{Cache, Env};
use tmpl_model::receipt::{Isolation, LayerNotes, Receipt, SnapshotId};
use tokio::net::UnixStream;
use tokio::sync::mpsc;

use crate::InputFolders;
use crate::agent_client::{self, Reading, Writing};
use crate::dialer::{Duplex, Route};
use crate::secret::Secrets;

pub use tmpl_agent::protocol::{Control, Stream, Window};

/// On Ctrl-C the pipeline drops any call but the last three, and then calls `discard`.
#[async_trait(?Send)]
pub trait Machine {
    /// What this machine really has, which may be less than was asked for.
    fn isolation(&self) -> Isolation;

    /// What the pipeline multiplies its timeouts by, for a machine that is emulated.
    fn slowdown(&self) -> u32 {
        1
    }

    /// How long this run has waited for the machine's provider to be back, which counts against no job.
    fn time_lost(&self) -> Duration {
        Duration::ZERO
    }

    /// What brings a fork up, where the backend has a way of its own.
    fn boot_command(&self) -> Option<Vec<String>> {
        None
    }

    /// Does what `boot.sh` does for a fork with no `start` or `ready`, if that needs no shell. Returns whether it did.
    async fn boot_plainly(&self) -> Result<bool> {
        agent_client::ask(self, Request::Boot(random_id(32)?)).await.map(|_| true)
    }

    /// What to give `chown`, so that commands of `user` own a file. `None` leaves it root's.
    fn owner_for(&self, user: Option<&str>) -> Option<String> {
        user.map(String::from)
    }

    /// A connection to the guest's agent, which has been sent `request`. All that follows is built on it.
    async fn open(&self, request: Request) -> Result<UnixStream>;

    /// Why a connection ended too soon.
    async fn lost(&self) -> Error;

    /// Returns when the command ends, even if something that it started still holds its output.
    async fn exec(&self, command: &Command, io: Io<'_>) -> Result<Exit> {
        agent_client::exec(self, agent_client::program(command, &io), io).await
    }

    /// Sends a tree with an `Unpack` or a `Copy`. Returns warnings.
    async fn upload(&self, request: Request, write: Writing) -> Result<Vec<String>> {
        agent_client::upload(self, request, write).await
    }

    async fn download(&self, path: &str, read: Reading) -> Result<Vec<String>> {
        agent_client::download(self, path, read).await
    }

    /// Unpacks a rewound plain tar into a folder, which is made if need be. Modes and owners are the tar's.
    async fn put(&self, folder: &str, tar: File) -> Result<()> {
        let write: Writing = Box::new(|out| agent_client::tar::to_records(tar, out));
        self.upload(Request::Unpack(folder.into()), write).await.map(drop)
    }

    /// Writes a file, or a folder's contents, to `tar`, and fails once that passes `limit` bytes.
    async fn get(&self, path: &str, tar: File, limit: u64) -> Result<()> {
        let (what, name) = (path.to_owned(), split(path.as_bytes()).1.to_vec());
        let name_top = move |is_folder| if is_folder { Vec::new() } else { name.clone() };
        let read: Reading = Box::new(move |input| {
            agent_client::tar::from_records(&mut Receiver::within(input, limit, &what), name_top, tar)
                .map(|()| Vec::new())
        });
        // No user named the path.
        let unnamed =
            |error: Error| if error.kind() == Kind::Usage { Error::failed(error.to_string()) } else { error };
        self.download(path, read).await.map(drop).map_err(unnamed)
    }

    /// Has the guest make `file` from the address in `FILE.url`. Returns the hash of what came.
    async fn fetch(&self, _file: &str, _timeout: Duration) -> Result<Digest> {
        Err(Error::failed("this backend's guests fetch nothing for tmpl"))
    }

    /// Has the guest unpack and remove an archive that it has, with the same result as `repack` and `put`.
    async fn extract(&self, _archive: &str, _strip: usize, _folder: &str, _timeout: Duration) -> Result<()> {
        Err(Error::failed("this backend's guests unpack nothing for tmpl"))
    }

    async fn make_folder(&self, path: &str) -> Result<()> {
        agent_client::ask(self, Request::MakeFolder(path.into())).await.map(drop)
    }

    /// A socket on the host that the guest can reach, for the apt proxy. `None` where there can be none.
    async fn listen(&self) -> Result<Option<ProxyListener>>;

    /// How the apt proxy reaches servers for this guest. The default suits one whose traffic leaves from the host.
    async fn route(&self) -> Result<Route> {
        Ok(Route::FromHost)
    }

    /// Starts to note which files in these folders are opened.
    async fn watch(&self, _folders: &[String]) -> Result<()> {
        Err(Error::usage("this backend cannot record what a step opens").hint("audit with `--backend local`"))
    }

    /// Ends the watch, and returns the paths opened.
    async fn opened(&self) -> Result<BTreeSet<String>> {
        Ok(BTreeSet::new())
    }

    /// Before a job, on a machine that runs several: gives or cuts the network for the commands that follow.
    async fn set_network(&self, _wanted: bool) -> Result<()> {
        Ok(())
    }

    /// Before a job, on a machine that runs several: mounts its caches, and no others.
    async fn set_caches(&self, _caches: &[Cache]) -> Result<()> {
        Ok(())
    }

    /// Between two steps on one machine: ends the first one's processes, and clears `/tmp` and the files of `/run`.
    async fn settle(&self) -> Result<()> {
        Ok(())
    }

    fn forwards_ports(&self) -> bool {
        true
    }

    /// A connection to a port on the guest's loopback, for `-p`.
    async fn connect(&self, port: u16) -> Result<Box<dyn Duplex>> {
        Ok(Box::new(agent_client::ask(self, Request::Connect(port)).await?))
    }

    /// Leaves a machine that has a `Spec::fork_info` running after tmpl ends, and returns its id.
    async fn detach(self: Box<Self>) -> Result<String>;

    /// Stops the machine and keeps its disk, less `/tmp` and the files of `/run`. After an error nothing is left.
    async fn save_disk(self: Box<Self>, how: SaveOptions<'_>) -> Result<SnapshotId>;

    async fn discard(self: Box<Self>) -> Result<()>;
}

pub struct ProxyListener {
    pub listener: std::net::TcpListener,
    /// The listener's address as the guest sees it.
    pub url: String,
}

pub struct SaveOptions<'a> {
    /// What `cached` will find it by. A failed state has none.
    pub key: Option<Digest>,
    pub notes: &'a LayerNotes,
    /// A disk that holds one of these is refused.
    pub secrets: &'a Secrets,
    /// So is one with a link into these.
    pub inputs: InputFolders,
    pub timeout: Duration,
    /// With a build's last layer: its receipt so far, which has no snapshot or proof yet.
    pub receipt: Option<&'a Receipt>,
    /// The checks that it is about to face.
    pub checks: &'a [tmpl_model::plan::Section],
}

impl SaveOptions<'_> {
    pub fn timed_out(&self) -> Error {
        Error::failed(format!("saving the disk timed out after {}", tmpl_base::ui::seconds(self.timeout)))
            .hint("raise the template's `save_timeout`")
    }

    /// A machine with the network is lent its host's `/etc/resolv.conf`, so no change to that can last.
    pub fn refuse_changed_resolver(&self, has_changed: bool) -> Result<()> {
        if has_changed && self.key.is_some() { Err(Self::changed_resolver()) } else { Ok(()) }
    }

    pub fn changed_resolver() -> Error {
        Error::failed(
            "the step changed /etc/resolv.conf, which every machine with the network gets from its host",
        )
        .hint("put it back before the step ends; to change it in forks, do so in `start`")
        .hint("except on boat, a step with `network = false` writes the image's own file")
    }
}

#[derive(Clone, Debug, Default)]
pub struct Command {
    pub argv: Vec<String>,
    /// The whole environment, but that `HOME`, `USER` and `LOGNAME` default to the user's.
    pub env: Env,
    /// More variables, which must reach no argument list, configuration or log.
    pub secrets: Secrets,
    /// `name` or `uid`, with an optional `:group`. Root if absent.
    pub user: Option<String>,
    /// `/` if absent.
    pub cwd: Option<String>,
    /// After this the command and its children are killed.
    pub timeout: Option<Duration>,
    /// No capabilities, and no way to gain any.
    pub confined: bool,
    /// Run on a terminal of this size.
    pub terminal: Option<Window>,
    /// Keep stderr apart. Otherwise all output comes as `Stream::Out`, in the order written.
    pub split_output: bool,
    /// The machine is discarded after it, and with that all that it started.
    pub is_last: bool,
}

pub struct Io<'a> {
    /// An error from it ends the command.
    pub output: &'a mut dyn FnMut(Stream, &[u8]) -> Result<()>,
    /// Without this the command's stdin is empty.
    pub input: Option<Input>,
}

pub struct Input {
    /// Stdin ends when this closes.
    pub bytes: mpsc::Receiver<Vec<u8>>,
    /// With input, output must be acknowledged here once it has been passed on, or the command stalls.
    pub controls: mpsc::UnboundedReceiver<Control>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// As a shell reports it: 128 and the number, for a signal.
    Code(u8),
    TimedOut,
    /// It failed with this code after the kernel's out-of-memory killer had ended some process.
    OutOfMemory(u8),
}

impl Exit {
    /// That of a process that got SIGKILL.
    pub const KILLED: u8 = 137;

    pub fn passed(self) -> bool {
        self == Self::Code(0)
    }

    /// A timeout has that of `timeout`.
    pub fn code(self) -> u8 {
        match self {
            Self::Code(code) | Self::OutOfMemory(code) => code,
            Self::TimedOut => 124,
        }
    }
}

impl<'a> Io<'a> {
    pub fn capture(output: &'a mut dyn FnMut(Stream, &[u8]) -> Result<()>) -> Self {
        Self { output, input: None }
    }
}

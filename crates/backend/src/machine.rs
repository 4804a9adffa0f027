//! A running guest. It must end in `detach`, `save_disk` or `discard`.

use std::fs::File;
use std::time::Duration;

use async_trait::async_trait;
use tmpl_agent::files::{Receiver, split};
use tmpl_agent::protocol::Destination;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Error, Kind, Result};
use tmpl_model::guest::INTERNAL_TIMEOUT;
use tmpl_model::receipt::{Isolation, LayerNotes, Receipt, SnapshotId};

use crate::agent_client::{self, Reading, Writing};
use crate::machine_abilities::Abilities;
use crate::secret::Secrets;
use crate::{Command, Exit, InputFolders, Io, capture};

/// On Ctrl-C the engine drops any call but the last three, and then calls `discard`.
#[async_trait(?Send)]
pub trait Machine {
    /// What this machine really has, which may be less than was asked for.
    fn isolation(&self) -> Isolation;

    /// What the engine multiplies its timeouts by: 1, unless the machine is emulated.
    fn slowdown(&self) -> u32;

    fn abilities(&self) -> Abilities<'_>;

    /// Returns when the command ends, even if something that it started still holds its output.
    async fn exec(&self, command: &Command, io: Io<'_>) -> Result<Exit>;

    /// Sends a tree. Returns warnings.
    async fn upload(&self, target: UploadTarget, write: Writing) -> Result<Vec<String>>;

    /// Receives a file or a tree. Returns warnings.
    async fn download(&self, path: &str, read: Reading) -> Result<Vec<String>>;

    async fn make_folder(&self, path: &str) -> Result<()>;

    /// Leaves a machine that has a `Spec::fork_info` running after tmpl ends, and returns its id.
    async fn detach(self: Box<Self>) -> Result<String>;

    /// Stops the machine and keeps its disk, less `/tmp` and the files of `/run`. After an error nothing is left.
    async fn save_disk(self: Box<Self>, how: SaveOptions<'_>) -> Result<SnapshotId>;

    async fn discard(self: Box<Self>) -> Result<()>;
}

impl dyn Machine + '_ {
    /// Returns how the command ended, and its output.
    pub async fn capture(&self, command: &Command) -> Result<(Exit, String)> {
        capture(async |io| self.exec(command, io).await).await
    }

    /// Runs one of tmpl's own short commands as root, and returns its output.
    pub async fn run_internal(&self, argv: Vec<String>) -> Result<String> {
        match self.capture(&Command::internal(argv)).await? {
            (Exit::Code(0), printed) => Ok(printed),
            (Exit::Code(127), printed) => Err(Error::failed(printed.trim())
                .hint("a base needs /bin/sh and the usual tools; BusyBox will do")),
            (exit, printed) if printed.trim().is_empty() => {
                Err(Error::failed(format!("a command of tmpl's own {}", exit.describe(INTERNAL_TIMEOUT))))
            }
            (_, printed) => Err(Error::failed(printed.trim())),
        }
    }

    /// Unpacks a rewound plain tar into a folder, which is made if need be. Modes and owners are the tar's.
    pub async fn put(&self, folder: &str, tar: File) -> Result<()> {
        let write: Writing = Box::new(|out| agent_client::tar::to_records(tar, out));
        self.upload(UploadTarget::Unpack(folder.into()), write).await.map(drop)
    }

    /// Writes a file, or a folder's contents, to `tar`, and fails once that passes `limit` bytes.
    pub async fn get(&self, path: &str, tar: File, limit: u64) -> Result<()> {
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
}

pub enum UploadTarget {
    /// Into this folder, with all that the entries say of themselves.
    Unpack(String),
    /// As `cp -R` would place it. The owner is a guest's user, as a command would name them.
    Copy(Destination),
}

pub struct SaveOptions<'a> {
    /// What `lookup` will find it by. A failed state has none.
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

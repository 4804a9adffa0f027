//! A machine in memory: a disk, and a function that stands for its programs.

use std::io::{self, BufReader, Read, Write};

use async_trait::async_trait;
use tmpl_agent::files::{self, Receiver, Sender};
use tmpl_agent::gateway_protocol::{Outbound, SYSTEM_BUNDLES, Trust};
use tmpl_archive::{Entry, Kind, Reader};
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::target::Size;
use tmpl_model::guest::STAGE;
use tmpl_model::receipt::{Isolation, SnapshotId};

use super::{Disk, Handle, Running};
use crate::agent_client::{Reading, Writing};
use crate::machine_abilities::{Abilities, Intercept, Trusted};
use crate::outbound_dialer::Duplex;
use crate::{Command, Exit, Io, Machine, Purpose, SaveOptions, Stream, UploadTarget};

pub(super) struct MemoryMachine {
    pub handle: Handle,
    pub id: String,
    pub size: Size,
}

impl MemoryMachine {
    async fn with<T>(&self, name: &'static str, work: impl FnOnce(&mut Running) -> Result<T>) -> Result<T> {
        let ended = || Error::failed("the machine has ended");
        self.handle.call(name, |state| work(state.machines.get_mut(&self.id).ok_or_else(ended)?)).await
    }

    fn remove(&self) -> Option<Running> {
        self.handle.0.memory.state.borrow_mut().machines.remove(&self.id)
    }
}

/// A guest that never tries to leave.
struct Silent;

#[async_trait(?Send)]
impl Intercept for Silent {
    async fn next_outbound(&self) -> Result<(Outbound, Box<dyn Duplex>)> {
        std::future::pending().await
    }

    async fn trust(&self, _: Trust) -> Result<Trusted> {
        Ok(Trusted { bundle: SYSTEM_BUNDLES[0].into(), stream: Box::new(tokio::io::empty()) })
    }

    async fn distrust(&self, _: Trusted) -> Result<()> {
        Ok(())
    }
}

#[async_trait(?Send)]
impl Machine for MemoryMachine {
    fn isolation(&self) -> Isolation {
        Isolation { runtime: "memory".into(), memory_bytes: Some(self.size.bytes()), ..Isolation::default() }
    }

    fn slowdown(&self) -> u32 {
        1
    }

    fn abilities(&self) -> Abilities<'_> {
        Abilities { intercept: Some(&Silent), ..Abilities::default() }
    }

    async fn exec(&self, command: &Command, io: Io<'_>) -> Result<Exit> {
        let (exit, printed) = self
            .with("exec", |machine| {
                let is_bounded = command.timeout.is_some() || machine.purpose == Purpose::Fork;
                self.handle
                    .calls()
                    .require(is_bounded, || format!("{:?} has no timeout", command.argv.last()));
                Ok((self.handle.0.memory.guest)(command, &mut machine.disk))
            })
            .await?;
        (io.output)(Stream::Out, printed.as_bytes()).map(|()| exit)
    }

    async fn upload(&self, target: UploadTarget, write: Writing) -> Result<Vec<String>> {
        let UploadTarget::Unpack(folder) = target else { return Err(Error::usage("memory has no `cp`")) };
        let (mut sent, mut files) = (Vec::new(), Disk::from([(folder.clone(), None)]));
        Sender::send(&mut sent as &mut dyn Write, write)?;
        let mut records = Receiver::new(&sent[..]);
        while let Some(entry) = records.next_entry()? {
            let is_file = matches!(entry.kind, files::Kind::File { .. });
            add(&mut files, &folder, &entry.name, is_file.then_some(&mut records))
                .context(|| "cannot unpack")?;
        }
        self.with("upload", |machine| {
            machine.disk.extend(files);
            Ok(())
        })
        .await?;
        Ok(Vec::new())
    }

    async fn download(&self, path: &str, read: Reading) -> Result<Vec<String>> {
        let disk = self.with("download", |machine| Ok(machine.disk.clone())).await?;
        if !disk.contains_key(path) {
            return Err(Error::usage(format!("the guest has no {path}")));
        }
        let mut records = Vec::new();
        Sender::send(&mut records, |out| {
            for (name, bytes) in &disk {
                let below = name.strip_prefix(path).filter(|rest| rest.is_empty() || rest.starts_with('/'));
                let Some(below) = below.map(|rest| rest.trim_start_matches('/')) else { continue };
                let kind = bytes.as_ref().map_or(Kind::Folder, |bytes| Kind::file(bytes.len() as u64));
                out.entry(&Entry::plain(below.into(), kind, 0o755).into())?;
                bytes.iter().try_for_each(|bytes| out.bytes(&bytes[..], String::new))?;
            }
            Ok(())
        })?;
        Ok(read(&mut &records[..])?)
    }

    async fn make_folder(&self, path: &str) -> Result<()> {
        self.with("make_folder", |machine| {
            machine.disk.entry(path.into()).or_default();
            Ok(())
        })
        .await
    }

    async fn detach(self: Box<Self>) -> Result<String> {
        let detached = self.with("detach", |machine| {
            self.handle
                .calls()
                .require(machine.fork_info.is_some(), || "a machine with no lease was detached".into());
            machine.is_detached = true;
            Ok(())
        });
        detached.await.inspect_err(|_| _ = self.remove()).map(|()| self.id.clone())
    }

    async fn save_disk(self: Box<Self>, how: SaveOptions<'_>) -> Result<SnapshotId> {
        let saved = self.handle.call("save_disk", |state| {
            let machine =
                state.machines.remove(&self.id).ok_or_else(|| Error::failed("the machine has ended"))?;
            let (calls, is_layer) = (self.handle.calls(), how.key.is_some());
            calls.require(!is_layer || machine.purpose == Purpose::Build, || {
                "a fork's disk became a layer".into()
            });
            calls.require(!is_layer || !machine.disk.contains_key(STAGE), || {
                "a layer has its job's files".into()
            });
            Ok(self.handle.add_snapshot(state, machine.origin, how.key, how.notes.clone(), machine.disk))
        });
        saved.await.inspect_err(|_| _ = self.remove())
    }

    /// It cannot fail, so a machine that is left is always the engine's fault.
    async fn discard(self: Box<Self>) -> Result<()> {
        self.remove();
        Ok(())
    }
}

/// Keeps a plain tar's files and folders.
pub(super) fn unpack(tar: impl Read) -> io::Result<Disk> {
    let (mut tar, mut disk) = (Reader::new(BufReader::new(tar)), Disk::new());
    while let Some(entry) = tar.next_entry()? {
        add(&mut disk, "", &entry.name, matches!(entry.kind, Kind::File { .. }).then_some(&mut tar))?;
    }
    Ok(disk)
}

fn add(disk: &mut Disk, folder: &str, name: &[u8], file: Option<&mut impl Read>) -> io::Result<()> {
    let mut bytes = Vec::new();
    let read = file.map(|file| file.read_to_end(&mut bytes)).transpose()?;
    disk.insert(
        format!("{folder}/{}", String::from_utf8_lossy(name)).trim_end_matches('/').into(),
        read.map(|_| bytes),
    );
    Ok(())
}

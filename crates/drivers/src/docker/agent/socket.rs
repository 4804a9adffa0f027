//! A detached fork's agent listens on a socket in the home, so a command needs no process of the daemon's.
//!
//! The guest never sees that socket. It sees another, in a read-only mount, which hands the first over once
//! and is then removed.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;

use bollard::models::{Mount, MountType};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tmpl_base::error::{Context, Result};
use tmpl_base::fs::{if_present, names_in};
use tmpl_linux::socket::at_socket;

use crate::docker::Daemon;
use crate::docker::container_config::is_sandbox;

const FORKS: &str = "forks";
const SOCKET: &str = "socket";
const SHARED: &str = "shared";
const IN_GUEST: &str = "/dev/.tmpl-handover";

pub struct Handover {
    shared: PathBuf,
    offer: tokio::net::UnixListener,
    listener: UnixListener,
}

impl Daemon {
    pub(super) fn socket_folder(&self, id: &str) -> PathBuf {
        self.context.home.path(self.relative(FORKS)).join(id)
    }

    pub(super) fn connect_directly(&self, id: &str) -> io::Result<UnixStream> {
        at_socket(&self.socket_folder(id), SOCKET, UnixStream::connect)
    }

    /// `None` where a container cannot reach this host's sockets.
    pub(in crate::docker) async fn handover(&self, id: &str, runtime: &str) -> Result<Option<Handover>> {
        let is_remapped = self.engine.facts().await?.secured_by("userns");
        if !cfg!(target_os = "linux")
            || is_sandbox(runtime)
            || is_remapped
            || !self.engine.is_on_this_host().await?
        {
            return Ok(None);
        }
        let folder = self.folder(FORKS)?.join(id);
        let make = || -> io::Result<_> {
            let shared = folder.join(SHARED);
            DirBuilder::new().mode(0o700).create(&folder).and_then(|()| fs::create_dir(&shared))?;
            fs::set_permissions(&shared, Permissions::from_mode(0o755))?;
            let offer = at_socket(&shared, SOCKET, tokio::net::UnixListener::bind)?;
            Ok(Handover { shared, offer, listener: at_socket(&folder, SOCKET, UnixListener::bind)? })
        };
        make().map(Some).context(|| format!("cannot make a socket in {}", folder.display()))
    }

    pub(in crate::docker) fn remove_socket(&self, id: &str) -> Result<()> {
        let folder = self.socket_folder(id);
        if_present(fs::remove_dir_all(&folder))
            .map(drop)
            .context(|| format!("cannot remove {}", folder.display()))
    }

    /// Those of forks that have ended by themselves. One that answers may be another daemon's.
    pub(in crate::docker) fn remove_stale_sockets(&self, is_known: impl Fn(&str) -> bool) -> Result<()> {
        let ids = names_in(&self.context.home.path(self.relative(FORKS)))?;
        let is_stale =
            |id: &&String| !is_known(id) && !self.is_claimed(id) && self.connect_directly(id).is_err();
        ids.iter().filter(is_stale).try_for_each(|id| self.remove_socket(id))
    }
}

impl Handover {
    pub fn mount(&self) -> Mount {
        Mount {
            typ: Some(MountType::BIND),
            source: Some(self.shared.to_string_lossy().into_owned()),
            target: Some(IN_GUEST.into()),
            read_only: Some(true),
            ..Default::default()
        }
    }

    pub fn path_in_guest() -> String {
        format!("{IN_GUEST}/{SOCKET}")
    }

    /// Hands the socket to whoever asks during `work`, when nothing but the agent runs in the guest.
    pub async fn during<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let offer = async {
            let (stream, _) = self.offer.accept().await?;
            let (files, mut space) =
                ([self.listener.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&files));
            sendmsg(&stream, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
            std::future::pending::<io::Result<()>>().await
        };
        let done = tokio::select! {
            done = work => done?,
            Err(error) = offer => return Err(error).context(|| "cannot hand the fork its socket"),
        };
        let path = self.shared.join(SOCKET);
        fs::remove_file(&path).map(|()| done).context(|| format!("cannot remove {}", path.display()))
    }
}

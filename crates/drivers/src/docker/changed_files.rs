//! What a step has changed, as its agent lists it.

use jiff::Timestamp;
use tmpl_agent::container_protocol::{self, Request};
use tmpl_agent::files;
use tmpl_archive::{Entry, Kind};
use tmpl_backend::agent_client;
use tmpl_base::error::Result;
use tokio::io::BufReader;

use super::machine::Container;

pub struct Change {
    /// A device is listed as a fifo.
    pub entry: Entry,
    /// How many bytes it takes on the disk.
    pub allocated: u64,
    pub ctime: Timestamp,
}

impl Container {
    /// Each folder comes before what is in it, and the root is left out. Sockets are removed, and not listed.
    pub(super) async fn survey(&self, since: Timestamp) -> Result<Vec<Change>> {
        let request = Request::Survey((since.as_second(), since.subsec_nanosecond().unsigned_abs()));
        let stream = self.connect_to_agent().await?;
        let list = async {
            let mut stream = BufReader::with_capacity(1 << 16, agent_client::send(stream, &request).await?);
            let mut changes = Vec::new();
            while let Some(change) =
                agent_client::receive::<Option<container_protocol::Change>>(&mut stream).await?
            {
                changes.push(change.into());
            }
            Ok(changes)
        };
        agent_client::explained(self, list.await).await
    }
}

impl From<container_protocol::Change> for Change {
    fn from(
        container_protocol::Change { entry: found, allocated, ctime }: container_protocol::Change,
    ) -> Self {
        let time = |(seconds, nanos): (i64, u32)| {
            tmpl_archive::time(i128::from(seconds) * 1_000_000_000 + i128::from(nanos))
        };
        let kind = match found.kind {
            files::Kind::Folder => Kind::Folder,
            files::Kind::File { size, .. } => Kind::file(size),
            files::Kind::Symlink(target) => Kind::Symlink(target),
            _ => Kind::Fifo,
        };
        let plain = Entry::plain(found.name, kind, found.mode);
        let entry = Entry { owner: found.owner, mtime: time(found.mtime), xattrs: found.xattrs, ..plain };
        Self { entry, allocated, ctime: time(ctime) }
    }
}

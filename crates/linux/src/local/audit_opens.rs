//! Collects which files a guest opens, for `--audit`.

use std::collections::{BTreeSet, HashMap};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::inotify::{ReadFlags, Reader};
use rustix::io::Errno;
use tmpl_base::error::{Context, Error, Result};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::channel::{Channel, readable};
use super::protocol::Request;

pub struct Watch {
    reader: JoinHandle<Result<BTreeSet<String>>>,
    running: DropGuard,
}

impl Watch {
    pub async fn start(channel: &Channel, folders: &[String]) -> Result<Self> {
        let (numbers, mut files): (Vec<i32>, _) = channel.ask(&Request::Watch(folders.to_vec()), &[]).await?;
        let events = files.pop().ok_or_else(|| Error::failed("the machine sent nothing to watch"))?;
        let folders = numbers.into_iter().zip(folders.iter().cloned()).collect();
        let stop = CancellationToken::new();
        Ok(Self { running: stop.clone().drop_guard(), reader: tokio::spawn(collect(events, folders, stop)) })
    }

    pub async fn finish(self) -> Result<BTreeSet<String>> {
        drop(self.running);
        self.reader.await.context(|| "the watch ended early")?
    }
}

/// Reads as events come, since the kernel queues only so many.
async fn collect(
    events: OwnedFd,
    folders: HashMap<i32, String>,
    stop: CancellationToken,
) -> Result<BTreeSet<String>> {
    let doing = || "cannot read which files were opened";
    let mut opened = BTreeSet::new();
    let mut buffer = vec![MaybeUninit::uninit(); 64 << 10];
    loop {
        let more = stop.run_until_cancelled(readable(events.as_fd())).await.transpose().context(doing)?;
        let mut reader = Reader::new(&events, &mut buffer);
        loop {
            let event = match reader.next() {
                Err(Errno::AGAIN) => break,
                event => event.context(doing)?,
            };
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                return Err(Error::failed("files were opened faster than the audit could note them")
                    .hint("raise `sysctl fs.inotify.max_queued_events`"));
            }
            if let (Some(folder), Some(name)) = (folders.get(&event.wd()), event.file_name())
                && !event.events().contains(ReadFlags::ISDIR)
            {
                opened.insert(format!("{folder}/{}", name.to_string_lossy()));
            }
        }
        if more.is_none() {
            return Ok(opened);
        }
    }
}

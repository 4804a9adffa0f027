//! Memory snapshots, which are only a cache: a kernel that has booted and has not yet looked at its disk.
//! None of the guest's programs has run, since every machine restored from it would share what they made.
//!
//! Each is a folder `kernel.KEY` that gets its name once it is whole and on disk.

use std::fs::{self, File};
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::fs::{if_present, is_hex, is_present, names_in};
use tmpl_base::target::Size;
use tmpl_linux::socket::at_socket;

use super::hardware::RAM;
use super::process::Process;
use super::{Store, host};

const FOLDER: &str = "qemu/memory";
const KERNEL: &str = "kernel";
/// The state of the processor and the devices.
const STATE: &str = "state";
const SOCKET: &str = "migration";
const PAUSE: Duration = Duration::from_millis(2);

impl Store {
    /// Where the snapshot is, or would be.
    pub(super) async fn snapshot(&self, kernel: Digest, size: Size) -> Result<PathBuf> {
        let (cores, mebibytes) = host::share(size);
        let key = Digest::of_fields([
            format!("{kernel} {cores} {mebibytes} {}", host::slowdown()),
            host::processor(),
            self.version().await?.to_owned(),
            // The agent is part of the memory.
            this_binary().context(|| "cannot examine tmpl itself")?,
        ]);
        Ok(self.context.home.folder(FOLDER)?.join(format!("{KERNEL}.{}", key.short())))
    }

    /// All of them, with their names. Format 1 also saved booted builds, under their layers' ids.
    pub(super) fn snapshots(&self) -> Result<Vec<(String, PathBuf)>> {
        let folder = self.context.home.path(FOLDER);
        let ours = |(owner, key)| (owner == KERNEL || is_hex(owner, 18)) && is_hex(key, 12);
        let names = names_in(&folder)?;
        let names = names.iter().filter(|name| name.split_once('.').is_some_and(ours));
        Ok(names.map(|name| (format!("memory snapshot {name}"), folder.join(name))).collect())
    }
}

fn this_binary() -> io::Result<String> {
    let file = fs::metadata("/proc/self/exe")?;
    Ok(format!("{} {} {:?}", env!("CARGO_PKG_VERSION"), file.len(), file.modified()?))
}

/// Links a snapshot's files into a machine's folder, where `gc` cannot take them. Returns whether it is there.
pub fn borrow(snapshot: &Path, folder: &Path) -> Result<bool> {
    let link = |name| fs::hard_link(snapshot.join(name), folder.join(name));
    let linked = if_present([STATE, RAM].into_iter().try_for_each(link));
    Ok(linked.context(|| format!("cannot open {}", snapshot.display()))?.is_some())
}

/// The memory is a file already, so QEMU sends only the rest.
async fn leave_out_memory(process: &Process) -> Result<()> {
    let wanted = json!({ "capabilities": [{ "capability": "x-ignore-shared", "state": true }] });
    process.monitor("migrate-set-capabilities", wanted).await.map(drop)
}

/// Gives a QEMU that waits for it the state that was borrowed, and lets the guest go on.
pub async fn resume(process: &Process) -> Result<()> {
    leave_out_memory(process).await?;
    process.monitor("migrate-incoming", json!({ "uri": format!("unix:{SOCKET}") })).await?;
    let send = async {
        let stream = at_socket(&process.work_folder.path, SOCKET, UnixStream::connect)?;
        stream.set_nonblocking(true)?;
        let state = fs::read(process.path(STATE))?;
        tokio::io::copy(&mut &state[..], &mut tokio::net::UnixStream::from_std(stream)?).await
    };
    send.await.context(|| "cannot send the saved state to QEMU")?;
    while process.monitor("query-status", json!({})).await?["status"] == "inmigrate" {
        tokio::time::sleep(PAUSE).await;
    }
    process.monitor("cont", json!({})).await.map(drop)
}

/// Stops a guest whose memory is `ToSave`, and makes it the snapshot. Dropped half way, it leaves none.
pub async fn save(process: &mut Process, snapshot: &Path) -> Result<()> {
    let doing = || "cannot save the guest's memory";
    let draft = process.path("snapshot");
    process.monitor("stop", json!({})).await?;
    leave_out_memory(process).await?;
    let listen = || {
        fs::create_dir(&draft)?;
        if_present(fs::remove_file(process.path(SOCKET)))?;
        let listener = at_socket(&process.work_folder.path, SOCKET, UnixListener::bind)?;
        listener.set_nonblocking(true).and_then(|()| tokio::net::UnixListener::from_std(listener))
    };
    let listener = listen().context(doing)?;
    process.monitor("migrate", json!({ "uri": format!("unix:{SOCKET}") })).await?;
    let receive = async {
        let mut state = Vec::new();
        tokio::io::copy(&mut listener.accept().await?.0, &mut state).await?;
        fs::write(draft.join(STATE), state)
    };
    receive.await.context(doing)?;
    loop {
        let progress = process.monitor("query-migrate", json!({})).await?;
        match progress["status"].as_str() {
            Some("completed") => break,
            Some("failed") => return Err(Error::failed(format!("{}: {}", doing(), progress["error-desc"]))),
            _ => tokio::time::sleep(PAUSE).await,
        }
    }
    process.stop().await?;

    fs::rename(process.path(RAM), draft.join(RAM)).context(doing)?;
    let files = [STATE, RAM, "."].map(|name| draft.join(name));
    let flush = move || files.iter().try_for_each(|path| File::open(path)?.sync_all());
    tokio::task::spawn_blocking(flush).await.context(doing)?.context(doing)?;
    // Only what a removal that was cut short left can be in the way.
    if_present(fs::remove_dir_all(snapshot)).and_then(|_| fs::rename(&draft, snapshot)).context(doing)
}

pub fn exists(snapshot: &Path) -> Result<bool> {
    Ok(is_present(&snapshot.join(STATE))? && is_present(&snapshot.join(RAM))?)
}

//! Files into and out of a container, through the API, so that the daemon may be anywhere.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use bollard::container::PathStatResponse;
use bollard::query_parameters::{
    ContainerArchiveInfoOptions, DownloadFromContainerOptions, UploadToContainerOptions,
};
use tar::{EntryType, Header};
use tokio::io::AsyncWriteExt;

use super::engine::{Engine, chunks, if_found};
use super::exec::Process;
use super::machine::Container;
use crate::error::{Context, Error, Result};
use crate::guest::Script;

const UNPACK: Script =
    Script { name: "tmpl", text: r#"mkdir -p "$1" && exec tar -xpf - --numeric-owner -C "$1""# };
const PACK: Script = Script { name: "tmpl", text: r#"cd "$1" && exec tar -cf - "./$2""# };
const PACK_EITHER: &str =
    r#"if [ -d "$1" ]; then echo folder; elif [ -e "$1" ] || [ -L "$1" ]; then echo file; fi"#;
/// The bit of a Go file mode that marks a folder.
const GO_FOLDER: u32 = 1 << 31;

impl Container {
    pub(super) async fn upload(&self, folder: &str, tar: File) -> Result<()> {
        let (engine, tar) = (&self.site.engine, self.site.without_holes(tar).await?);
        if self.hidden_from_daemon(folder) {
            let Process { id, output, mut stdin } = self.spawn(UNPACK.argv([folder])).await?;
            let send = async {
                tokio::io::copy(&mut tokio::fs::File::from_std(tar), &mut stdin).await?;
                stdin.shutdown().await
            };
            // `tar` stops reading at the archive's end mark, and says itself if that never came.
            let mut ignore = |_: &[u8]| Ok(());
            return tokio::join!(send, self.finish(&id, output, &mut ignore)).1;
        }
        let send = async |path: &str, body| {
            let options = UploadToContainerOptions {
                path: path.into(),
                copy_uidgid: Some("false".into()),
                ..Default::default()
            };
            let sent = engine.patient().upload_to_container(&self.name, Some(options), body).await;
            sent.map_err(engine.cannot(format!("put files in {folder}")))
        };
        if stat(engine, &self.name, folder).await?.is_none() {
            let mut made = tar::Builder::new(Vec::new());
            let (mut entry, name) = (header(EntryType::Directory, 0o755, 0), folder.trim_matches('/'));
            let made = made.append_data(&mut entry, name, io::empty()).and_then(|()| made.into_inner());
            send("/", bollard::body_full(made.context(|| format!("cannot make {folder}"))?.into())).await?;
        }
        send(folder, bollard::body_try_stream(chunks(tar))).await
    }

    pub(super) async fn download(&self, path: &str, tar: File, limit: u64) -> Result<()> {
        let engine = &self.site.engine;
        let doing = || format!("cannot read {path} in the guest");
        let absent = || Error::failed(format!("{}: no such file or folder", doing()));
        let too_large = || Error::failed(format!("{path} passes the limit of {} MiB", limit >> 20));
        let mut spool = self.site.setting.home.spool()?;
        let is_folder;
        if self.hidden_from_daemon(path) {
            let kind = self.shell(PACK_EITHER, &[path]).await?;
            is_folder = Some(kind).filter(|kind| !kind.is_empty()).ok_or_else(absent)?.starts_with(b"folder");
            let (folder, name) =
                if is_folder { (path, ".") } else { path.rsplit_once('/').unwrap_or(("", path)) };
            let process = self.spawn(PACK.argv([&format!("{folder}/"), name])).await?;
            let mut room = limit;
            let mut keep = |bytes: &[u8]| {
                room = room.checked_sub(bytes.len() as u64).ok_or_else(too_large)?;
                spool.write_all(bytes).context(doing)
            };
            self.finish(&process.id, process.output, &mut keep).await?;
        } else {
            let mut found = stat(engine, &self.name, path).await?.ok_or_else(absent)?;
            let mut path = path.to_owned();
            if !found.link_target.is_empty() {
                path = found.link_target;
                found = stat(engine, &self.name, &path).await?.ok_or_else(absent)?;
            }
            is_folder = found.file_mode & GO_FOLDER != 0;
            // The daemon would send a sparse file's holes.
            if found.size.unsigned_abs() > limit {
                return Err(too_large());
            }
            let options = DownloadFromContainerOptions { path: path.clone() };
            let chunks = engine.api.download_from_container(&self.name, Some(options));
            if !engine.save(&path, chunks, &spool, limit).await? {
                return Err(too_large());
            }
        }
        let name = Path::new(path).file_name().filter(|_| !is_folder).map(PathBuf::from);
        spool.rewind().and_then(|()| reroot(spool, tar, name.as_deref())).context(doing)
    }

    /// The daemon sees a container's disk and volumes, but neither its tmpfs nor what gVisor keeps to
    /// itself, and cannot write to a read-only root. There the guest's own `tar` does the work.
    fn hidden_from_daemon(&self, path: &str) -> bool {
        self.opaque || Path::new(path).starts_with("/dev")
    }
}

pub async fn stat(engine: &Engine, container: &str, path: &str) -> Result<Option<PathStatResponse>> {
    let options = ContainerArchiveInfoOptions { path: path.to_owned() };
    let found = if_found(engine.api.get_container_archive_info(container, Some(options)).await);
    found.map_err(engine.cannot(format!("look at {path}")))
}

pub fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(size);
    header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs());
    header
}

/// Copies an archive of one file, giving it the name `file`, or of one folder, less the folder itself.
fn reroot(from: File, to: File, file: Option<&Path>) -> io::Result<()> {
    let mut out = tar::Builder::new(BufWriter::new(to));
    let mut top = None;
    for entry in tar::Archive::new(BufReader::new(from)).entries()? {
        let entry = entry?;
        let (path, mut header) = (entry.path()?.into_owned(), entry.header().clone());
        let top: &PathBuf = top.get_or_insert_with(|| path.clone());
        let below = |path: &Path| path.strip_prefix(top).unwrap_or(path).to_owned();
        let name = file.map_or_else(|| below(&path), Path::to_owned);
        match (header.entry_type(), entry.link_name()?) {
            _ if name.as_os_str().is_empty() => {}
            (EntryType::Symlink, Some(target)) => out.append_link(&mut header, name, target)?,
            (EntryType::Link, Some(target)) => out.append_link(&mut header, name, below(&target))?,
            (EntryType::Regular | EntryType::Directory, _) => {
                header.set_size(entry.size());
                out.append_data(&mut header, name, entry)?;
            }
            _ => {}
        }
    }
    out.into_inner()?.flush()
}

//! `tmpl cp`. The agent's code places the files, on either side, as `cp -R` would.

use std::io::{self, IsTerminal, Seek};
use std::path::PathBuf;

use rustix::fs::Mode;
use serde_json::json;
use tmpl_agent::files::{self, Receiver, Side};
use tmpl_agent::protocol::Destination;
use tmpl_archive::{Entry, Kind, Repack, repack};
use tmpl_backend::UploadTarget;
use tmpl_backend::agent_client::{Reading, Writing, tar};
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::home::Home;

use super::{App, Code};
use crate::stdio::Blocking;

const MAX_BYTES: u64 = 64 << 30;
const STREAM: &str = "-";

#[derive(clap::Args)]
pub struct Args {
    /// A path of yours, ID:PATH in a fork, or - for a tar on stdin
    source: String,
    /// ID:PATH in a fork, a path of yours, or - for a tar on stdout
    destination: String,
}

pub async fn run(app: &App, Args { source, destination }: Args) -> Result<Code> {
    let workspace = app.workspace_for_forks()?;
    let (inward, (id, path), local) = match (in_fork(&source), in_fork(&destination)) {
        (None, Some(remote)) => (true, remote, source.as_str()),
        (Some(remote), None) => (false, remote, destination.as_str()),
        _ => {
            return Err(Error::usage("exactly one of the two paths must be in a fork")
                .hint("write that one as ID:PATH, and start a path of yours that has a colon with ./"));
        }
    };
    refuse_unfit(app, local, inward)?;
    // Before Ctrl-C is caught, since this may wait for ever.
    let archive = (inward && local == STREAM).then(|| tar_on_stdin(workspace.home())).transpose()?;
    let _listening = app.catch_signals()?;
    let (id, fork) = workspace.find_fork(id).await?;
    let path = if path.starts_with('/') {
        path.to_owned()
    } else {
        format!("{}/{path}", fork.cwd.as_deref().unwrap_or(""))
    };
    let (machine, here) = (workspace.backend.runtime.attach(&id).await?, app.folder()?.join(local));
    let copy = async {
        if !inward {
            return machine
                .download(&path, if local == STREAM { to_stdout(&path) } else { to_disk(&path, here) })
                .await;
        }
        let (path, name, write) = match archive {
            // As for Docker, the folder must exist.
            Some(write) => (path + "/.", "", write),
            None => (
                path,
                own_name(local),
                Box::new(move |out: &mut files::Sender<&mut dyn io::Write>| {
                    files::read_tree(&here, Side::Host, out)
                }) as Writing,
            ),
        };
        machine
            .upload(
                UploadTarget::Copy(Destination { path, name: name.into(), umask: umask(), owner: fork.user }),
                write,
            )
            .await
    };
    app.interrupt.guard(copy).await?.into_iter().for_each(|warning| app.ui.warn(warning));
    app.result(&json!({ "source": source, "destination": destination }), [""; 0]).map(|()| 0)
}

fn in_fork(path: &str) -> Option<(&str, &str)> {
    path.split_once(':').filter(|(id, _)| !id.is_empty() && !id.contains(['/', '.']))
}

fn refuse_unfit(app: &App, local: &str, inward: bool) -> Result<()> {
    let is_terminal = if inward { io::stdin().is_terminal() } else { io::stdout().is_terminal() };
    match local {
        "" => Err(Error::usage("your own path is empty").hint("write `.` for this folder")),
        STREAM if is_terminal => {
            Err(Error::usage("`-` is a tar stream, which a terminal cannot take or give")
                .hint("use a pipe or a redirection; a file of that name is `./-`"))
        }
        STREAM if app.globals.json && !inward => {
            Err(Error::usage("stdout cannot take both the tar and `--json`").hint("leave out `--json`"))
        }
        _ => Ok(()),
    }
}

/// The name that a source takes inside a folder. `dir/.` has none, and so gives its contents.
fn own_name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().filter(|name| !matches!(*name, "." | "..")).unwrap_or("")
}

fn umask() -> u32 {
    let umask = rustix::process::umask(Mode::RWXG | Mode::RWXO);
    rustix::process::umask(umask);
    umask.as_raw_mode() as libc::c_uint
}

/// All of it is read first, so one that is damaged or unsafe changes nothing.
fn tar_on_stdin(home: &Home) -> Result<Writing> {
    let (mut given, mut plain, doing) = (home.spool()?, home.spool()?, || "cannot keep the tar on stdin");
    io::copy(&mut Blocking(io::stdin()), &mut given).and_then(|_| given.rewind()).context(doing)?;
    let options = Repack { strip: 0, keep_owners: true };
    repack(given, "the tar on stdin", &options, io::BufWriter::new(&plain))?;
    plain.rewind().context(doing)?;
    Ok(Box::new(|out| {
        out.entry(&Entry::plain(Vec::new(), Kind::Folder, 0o777).into())?;
        tar::to_records(plain, out)
    }))
}

fn to_disk(path: &str, destination: PathBuf) -> Reading {
    let path = path.to_owned();
    Box::new(move |input| {
        let mut records = Receiver::within(input, MAX_BYTES, &path);
        files::copy(&mut records, (&destination, own_name(&path).as_bytes()), Side::Host, None)?;
        Ok(records.warnings)
    })
}

fn to_stdout(path: &str) -> Reading {
    let name = Some(own_name(path)).filter(|name| !name.is_empty()).unwrap_or(".").as_bytes().to_vec();
    Box::new(move |input| {
        let mut records = Receiver::new(input);
        tar::from_records(&mut records, |_| name.clone(), Blocking(io::stdout())).map(|()| records.warnings)
    })
}

//! `tmpl export`

use std::fs::{self, File, Permissions};
use std::io::{self, IsTerminal, Seek as _, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::json;
use tempfile::NamedTempFile;

use super::pick::Pick;
use super::{App, Code};
use crate::build::Workspace;
use crate::digest::Digest;
use crate::error::{Context, Error, Result};
use crate::oci::blob::in_background;
use crate::oci::{self, Packing, Reference, Sha};
use crate::receipt::Receipt;
use crate::registry::Seek;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME[@BUILD]")]
    pick: Pick,
    /// The file to write, or - for stdout
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[arg(long, value_enum, default_value = "oci", ignore_case = true)]
    format: Format,
    /// The image's name in an archive [default: PROJECT/NAME:latest]
    #[arg(short, long, value_name = "NAME[:TAG]")]
    tag: Option<Reference>,
}

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Format {
    /// An image for `docker load`, Podman, skopeo and umoci
    #[value(alias = "docker")]
    Oci,
    /// A flat tarball, compressed if FILE ends in .gz, .xz or .zst
    Rootfs,
    /// A disk that boots by itself, of a build of the qemu backend
    Qcow2,
    /// The packages and downloads, in CycloneDX
    #[value(alias = "cyclonedx")]
    Sbom,
}

/// Where the result is made. It reaches its place only once it is whole.
enum Draft {
    Beside(NamedTempFile, PathBuf),
    /// For a pipe or a device, which cannot be replaced.
    Spooled(File, Box<dyn Write + Send>),
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    if args.tag.as_ref().is_some_and(|tag| tag.digest.is_some() || args.format != Format::Oci) {
        return Err(Error::usage("`--tag` names the image in an OCI archive")
            .hint("give NAME[:TAG], or leave it out"));
    }
    let site = app.workspace()?;
    let _listening = site.interrupt().listen()?;
    let receipt = match args.format {
        Format::Sbom => args.pick.receipt(&site).await?,
        _ => args.pick.fetch(&site).await?,
    };
    let to_stdout = [Path::new("-"), Path::new("/dev/stdout")].contains(&&*args.output);
    let draft = match to_stdout {
        true if args.format != Format::Sbom && io::stdout().is_terminal() => {
            return Err(
                Error::usage("an archive is not for a terminal").hint("give `-o` a file, or add a pipe")
            );
        }
        true => Draft::Spooled(site.home().spool()?, Box::new(io::stdout())),
        false => Draft::of(&app.folder()?.join(&args.output), &site)?,
    };

    let task = site.ui().task(format!("{}: export build {}", receipt.template, receipt.build));
    let work = async {
        let digest = write(&site, &receipt, &args, draft.file()).await?;
        let shown = args.output.display().to_string();
        let bytes =
            in_background(move || draft.deliver().context(|| format!("cannot write {shown}"))).await?;
        Ok((digest.map(Sha), bytes))
    };
    // A disk is made in a machine, which must be left to end in order.
    let written = if args.format == Format::Qcow2 { work.await } else { site.interrupt().guard(work).await };
    task.finish(written.is_ok());
    let (digest, bytes) = written?;
    if !to_stdout {
        let (name, file) = (&receipt.template, args.output.to_string_lossy());
        let value = json!({
            "name": name, "build": receipt.build, "format": args.format, "file": file, "bytes": bytes, "digest": digest,
        });
        app.result(&value, digest.map(|digest| digest.to_string()))?;
    }
    Ok(0)
}

/// Returns the image's digest, for a format that has one.
async fn write(site: &Workspace, receipt: &Receipt, args: &Args, mut out: &File) -> Result<Option<Digest>> {
    let backend = &*site.backend;
    match args.format {
        Format::Oci => {
            let usual = || Reference::below(&format!("docker.io/{}", site.project.name), &receipt.template);
            let name = args.tag.clone().map_or_else(usual, Ok).map_err(Error::usage)?;
            return oci::write_archive(backend, receipt, &name, out).await.map(Some);
        }
        Format::Rootfs => {
            oci::write_rootfs(backend, receipt, site.home(), Packing::for_name(&args.output), out).await?;
        }
        Format::Qcow2 => backend.export_disk(receipt, out).await?,
        Format::Sbom => {
            let sbom = oci::sbom(receipt, &ancestors(site, receipt).await?);
            out.write_all(format!("{sbom:#}\n").as_bytes())
                .context(|| "cannot write the bill of materials")?;
        }
    }
    Ok(None)
}

/// The builds that this one stands on, the oldest first, as far as they are kept.
async fn ancestors(site: &Workspace, receipt: &Receipt) -> Result<Vec<Receipt>> {
    let mut line: Vec<Receipt> = Vec::new();
    while let Some(parent) = line.first().unwrap_or(receipt).parent.clone() {
        let record = site.record_at_hand(&parent.template, Seek::Build(parent.build.as_str())).await?;
        match record.builds.into_iter().find(|kept| kept.build == parent.build) {
            Some(kept) if line.iter().all(|known| known.build != kept.build) => line.insert(0, kept),
            _ => {
                let name = format!("{}@{}", parent.template, parent.build);
                site.ui().warn(format!("{name} is no longer kept, so its downloads are not listed"));
                break;
            }
        }
    }
    Ok(line)
}

impl Draft {
    fn of(path: &Path, site: &Workspace) -> Result<Self> {
        let unwritable = |error: io::Error| {
            Error::usage(format!("cannot write {}: {}", path.display(), error.kind()))
                .hint("give `-o` a file in a folder that exists, and that you can write to")
        };
        if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            let out = File::options().write(true).open(path).map_err(unwritable)?;
            return Ok(Self::Spooled(site.home().spool()?, Box::new(out)));
        }
        // A link stays, and what it leads to is replaced.
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let mut draft = tempfile::Builder::new();
        draft.prefix(".tmpl-export-").permissions(Permissions::from_mode(0o666));
        let file = draft.tempfile_in(path.parent().unwrap_or(&path)).map_err(unwritable)?;
        Ok(Self::Beside(file, path))
    }

    fn file(&self) -> &File {
        match self {
            Self::Beside(file, _) => file.as_file(),
            Self::Spooled(file, _) => file,
        }
    }

    /// Returns the size.
    fn deliver(self) -> io::Result<u64> {
        match self {
            Self::Beside(file, path) => Ok(file.persist(path)?.metadata()?.len()),
            Self::Spooled(mut file, mut out) => {
                file.rewind()?;
                io::copy(&mut file, &mut out).and_then(|bytes| out.flush().map(|()| bytes))
            }
        }
    }
}

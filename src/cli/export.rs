//! `tmpl export`

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use serde::Serialize;
use serde_json::json;
use tmpl_backend::Query;
use tmpl_base::digest::{Digest, OciDigest};
use tmpl_base::error::{Context, Error, Result};
use tmpl_engine::{BuildRef, BuildScope, Workspace};
use tmpl_fetch::oci::blob::in_background;
use tmpl_fetch::oci::{self, Packing};
use tmpl_model::pin::Reference;
use tmpl_model::receipt::Receipt;

use super::output_file::{Draft, is_stdout};
use super::{App, Code};

#[derive(clap::Args)]
pub struct Args {
    /// A template that is current, or any build
    #[arg(value_name = "NAME[@BUILD]")]
    build_ref: BuildRef,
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

pub async fn run(app: &App, args: Args) -> Result<Code> {
    if args.tag.as_ref().is_some_and(|tag| tag.digest.is_some() || args.format != Format::Oci) {
        return Err(Error::usage("`--tag` names the image in an OCI archive")
            .hint("give NAME[:TAG], or leave it out"));
    }
    let workspace = app.workspace()?;
    let _listening = app.catch_signals()?;
    let record = args.build_ref.record(&workspace).await?;
    if args.build_ref.build.is_none() {
        workspace.require_current(args.build_ref.among(&record)?, BuildScope::Team, "export").await?;
    }
    let receipt = match args.format {
        Format::Sbom => args.build_ref.among(&record)?.clone(),
        _ => args.build_ref.fetch_from(&workspace, &record).await?,
    };
    let to_stdout = is_stdout(&args.output);
    let draft = match to_stdout {
        true if args.format != Format::Sbom && io::stdout().is_terminal() => {
            return Err(
                Error::usage("an archive is not for a terminal").hint("give `-o` a file, or add a pipe")
            );
        }
        true => Draft::for_stdout(workspace.home())?,
        false => Draft::of(&app.folder()?.join(&args.output), 0o666, workspace.home())?,
    };

    let task = workspace.ui().task(format!("{}: export build {}", receipt.template, receipt.build));
    let work = async {
        let digest = write(&workspace, &receipt, &args, draft.file()).await?;
        let shown = args.output.display().to_string();
        let bytes =
            in_background(move || draft.deliver().context(|| format!("cannot write {shown}"))).await?;
        Ok((digest.map(OciDigest), bytes))
    };
    // A disk is made in a machine, which must be left to end in order.
    let written =
        if args.format == Format::Qcow2 { work.await } else { workspace.interrupt().guard(work).await };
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
async fn write(
    workspace: &Workspace,
    receipt: &Receipt,
    args: &Args,
    mut out: &File,
) -> Result<Option<Digest>> {
    let layers = || {
        workspace.backend.layers.as_deref().filter(|layers| layers.are_an_image()).ok_or_else(|| {
            Error::usage("this backend's builds are not made of OCI layers")
                .hint("build the template with `--backend local` or `--backend docker`")
        })
    };
    match args.format {
        Format::Oci => {
            let usual =
                || Reference::below(&format!("docker.io/{}", workspace.project.name), &receipt.template);
            let name = args.tag.clone().map_or_else(usual, Ok).map_err(Error::usage)?;
            return oci::write_archive(layers()?, receipt, &name, out, workspace.ui()).await.map(Some);
        }
        Format::Rootfs => {
            oci::write_rootfs(layers()?, receipt, Packing::for_name(&args.output), out).await?;
        }
        Format::Qcow2 => {
            let disks = workspace.backend.disks.as_ref().ok_or_else(|| {
                Error::usage("only a build of the qemu backend can become a disk")
                    .hint("build and export it with `--backend qemu`")
            })?;
            disks.export(receipt, out).await?;
        }
        Format::Sbom => {
            let sbom = oci::sbom(receipt, &ancestors(workspace, receipt).await?);
            out.write_all(format!("{sbom:#}\n").as_bytes())
                .context(|| "cannot write the bill of materials")?;
        }
    }
    Ok(None)
}

/// The builds that this one stands on, the oldest first, as far as they are kept.
async fn ancestors(workspace: &Workspace, receipt: &Receipt) -> Result<Vec<Receipt>> {
    let mut line: Vec<Receipt> = Vec::new();
    while let Some(parent) = line.first().unwrap_or(receipt).parent.clone() {
        let record = workspace.record_or_own(&parent.template, Query::build(parent.build.as_str())).await?;
        match record.builds.into_iter().find(|kept| kept.build == parent.build) {
            Some(kept) if line.iter().all(|known| known.build != kept.build) => line.insert(0, kept),
            _ => {
                let name = format!("{}@{}", parent.template, parent.build);
                workspace.ui().warn(format!("{name} is no longer kept, so its downloads are not listed"));
                break;
            }
        }
    }
    Ok(line)
}

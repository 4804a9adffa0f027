//! `extract ARCHIVE STRIP FOLDER`, in the agent's program: unpacks a download inside a guest, through the
//! same gate and the same unpacker as one that tmpl sends.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::thread;

use tmpl_agent::files::unpack::Unpacker;
use tmpl_agent::{FailureContext, Reply};
use tmpl_archive::{Reader, Repack, WINDOW_LIMIT, Writer, finish, repack};
use tmpl_base::error::{Context, Error, Result};

pub fn main(words: &[String]) -> ExitCode {
    let extracted = match words {
        [archive, strip, folder] => {
            let strip = strip.parse::<usize>().context(|| "cannot read `strip`");
            strip.and_then(|strip| extract(archive, Repack { strip, keep_owners: false }, folder.as_ref()))
        }
        _ => Err(Error::failed("only tmpl starts this program")),
    };
    extracted.map_or_else(
        |error| {
            // Its disk may be full.
            _ = writeln!(io::stderr(), "{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn extract(archive: &str, options: Repack, folder: &Path) -> Result<()> {
    let doing = || format!("cannot read {archive}");
    let file = File::open(archive).context(doing)?;
    fs::remove_file(archive).context(doing)?;
    let (mut tar, out) = io::pipe().context(doing)?;
    let repacking = thread::Builder::new().spawn(move || convert(file, &options, out)).context(doing)?;
    let unpacked = unpack(&mut tar, folder);
    // To the end, so that a broken pipe never hides either side's error.
    io::copy(&mut tar, &mut io::sink()).context(doing)?;
    repacking.join().map_err(|_| Error::failed("unpacking ended early"))??;
    unpacked.map_err(|failure| Error::failed(failure.message))
}

/// As `repack`, with the guest's own programs for the decoders that this one lacks.
fn convert(archive: File, options: &Repack, out: impl Write) -> Result<()> {
    let mut first = [0; 6];
    archive.read_at(&mut first, 0).context(|| "cannot read the download")?;
    let (program, limit) = match first {
        [0xfd, b'7', b'z', b'X', b'Z', 0] => ("xz", format!("--memlimit={WINDOW_LIMIT}")),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => ("zstd", "--memory=128MiB".into()),
        _ => return repack(archive, "the download", options, out),
    };
    let doing = || format!("cannot run {program}");
    let mut decoder = Command::new(program);
    let mut decoder =
        decoder.args(["-dcq", &limit]).stdin(archive).stdout(Stdio::piped()).spawn().context(doing)?;
    let mut writer = Writer::new(out, *options);
    let added = decoder.stdout.take().map_or(Ok(()), |tar| writer.add_tar(tar, |_| true));
    let status = decoder.wait().context(doing)?;
    added?;
    if !status.success() {
        return Err(Error::failed(format!("{program} failed, with {status}")));
    }
    finish(writer, options)
}

fn unpack(tar: impl Read, folder: &Path) -> Reply<()> {
    let (mut tar, mut unpacker) =
        (Reader::new(BufReader::with_capacity(1 << 16, tar)), Unpacker::new(folder, true)?);
    while let Some(entry) = tar.next_entry().doing(|| "cannot read a tar")? {
        unpacker.add(&entry.into(), &mut tar)?;
    }
    unpacker.finish()
}

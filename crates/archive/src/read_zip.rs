//! Reads a zip's entries one at a time, with the modes and links that Unix tools store in it.

use std::fs::File;
use std::io::{self, Read, Write};

use rawzip::time::ZipDateTimeKind;
use rawzip::{CompressionMethod, RECOMMENDED_BUFFER_SIZE, ZipArchive};
use tmpl_base::error::Result;

use crate::{Entry, Kind, MAX_NAME, Writer, damaged, refused};

pub fn copy(input: File, writer: &mut Writer<impl Write>) -> Result<()> {
    let mut buffer = vec![0; RECOMMENDED_BUFFER_SIZE];
    let archive = ZipArchive::from_file(input, &mut buffer).map_err(damaged)?;
    let mut entries = archive.entries(&mut buffer);
    while let Some(entry) = entries.next_entry().map_err(damaged)? {
        // Some Windows tools write their own separator.
        let name = entry.file_path().as_bytes().iter().map(|&byte| if byte == b'\\' { b'/' } else { byte });
        let name: Vec<_> = name.collect();
        let mtime = seconds(&entry.last_modified()).unwrap_or(0);
        let mode = Some(entry.mode().permissions()).filter(|mode| mode & 0o777 != 0);
        if name.ends_with(b"/") {
            // A zip made on Windows may give its folders no search bit.
            let mode = mode.filter(|mode| mode & 0o100 != 0).unwrap_or(0o755);
            writer.add(Entry::new(name, Kind::Folder, mode, mtime), io::empty())?;
            continue;
        }

        let data = archive.get_entry(entry.wayfinder()).map_err(damaged)?;
        let content: Box<dyn Read> = match entry.compression_method() {
            _ if entry.flags().is_encrypted() => return Err(refused(&name, "is encrypted")),
            CompressionMethod::STORE => Box::new(data.reader()),
            CompressionMethod::DEFLATE => Box::new(flate2::read::DeflateDecoder::new(data.reader())),
            _ => return Err(refused(&name, "is compressed with another method than deflate")),
        };
        let content = data.verifying_reader(content);
        if entry.mode().is_symlink() {
            let mut target = Vec::new();
            content.take(MAX_NAME as u64 + 1).read_to_end(&mut target).map_err(damaged)?;
            writer.add(Entry::new(name, Kind::Symlink(target), 0o777, mtime), io::empty())?;
        } else {
            let kind = Kind::file(entry.uncompressed_size_hint());
            writer.add(Entry::new(name, kind, mode.unwrap_or(0o644), mtime), content)?;
        }
    }
    Ok(())
}

/// A zip's times may have no zone. Reading them as UTC gives the same result on every host.
fn seconds(time: &ZipDateTimeKind) -> Option<u64> {
    let day = jiff::civil::Date::new(time.year() as i16, time.month() as i8, time.day() as i8).ok()?;
    let midnight = jiff::tz::Offset::UTC.to_timestamp(day.into()).ok()?.as_second();
    let since = u64::from(time.hour()) * 3600 + u64::from(time.minute()) * 60 + u64::from(time.second());
    Some(u64::try_from(midnight).ok()? + since)
}

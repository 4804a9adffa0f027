//! Reads a zip's entries, with the modes and links that Unix tools store in it.

use std::io::{self, Read, Seek, Write};

use zip::{DateTime, ZipArchive};

use super::writer::MAX_NAME;
use super::{Item, Kind, Writer, damaged};
use crate::error::Result;

pub fn copy(input: impl Read + Seek, writer: &mut Writer<impl Write>) -> Result<()> {
    let mut archive = ZipArchive::new(input).map_err(damaged)?;
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(damaged)?;
        // Some Windows tools write their own separator.
        let name = entry.name().map_err(damaged)?.replace('\\', "/");
        let mtime = entry.last_modified().and_then(seconds).unwrap_or(0);
        let mode = entry.unix_mode().filter(|mode| mode & 0o777 != 0);
        if entry.is_symlink() {
            let mut target = Vec::new();
            (&mut entry).take(MAX_NAME as u64 + 1).read_to_end(&mut target).map_err(damaged)?;
            writer.add(Item::new(name, Kind::Symlink(target), 0o777, mtime), io::empty())?;
        } else if name.ends_with('/') {
            // A zip made on Windows gives its folders no search bit.
            let mode = mode.filter(|mode| mode & 0o100 != 0).unwrap_or(0o755);
            writer.add(Item::new(name, Kind::Folder, mode, mtime), io::empty())?;
        } else {
            let kind = Kind::File { size: entry.size() };
            writer.add(Item::new(name, kind, mode.unwrap_or(0o644), mtime), entry)?;
        }
    }
    Ok(())
}

/// A zip's times have no zone. Reading them as UTC gives the same result on every host.
fn seconds(time: DateTime) -> Option<u64> {
    let day = jiff::civil::Date::new(time.year() as i16, time.month() as i8, time.day() as i8).ok()?;
    let midnight = jiff::tz::Offset::UTC.to_timestamp(day.into()).ok()?.as_second();
    let since = u64::from(time.hour()) * 3600 + u64::from(time.minute()) * 60 + u64::from(time.second());
    Some(u64::try_from(midnight).ok()? + since)
}

//! `spool PATH UID SILENCE`: answers one request through files and a log. `UID` uploads and downloads the files.
//! After `SILENCE` seconds without a heartbeat, tmpl is taken to have hung up.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Agent;
use crate::file_transport::{HEARTBEAT, Line, PIECE, Spool};
use crate::protocol::{self, MESSAGE, Request};
use crate::{Failure, FailureContext, Reply};

const TICK: Duration = Duration::from_millis(10);
/// tmpl uploads until it hears that the answer has ended. After this long without an upload, it has heard.
const QUIET: Duration = HEARTBEAT.saturating_mul(2);
const TIDY_INTERVAL: Duration = Duration::from_secs(1);
/// How long the log may have no room. The command may be one that makes some.
const FULL_TIMEOUT: Duration = Duration::from_secs(10);

struct Connection {
    spool: Spool,
    courier: u32,
    stream: UnixStream,
    log: File,
    /// Why nothing more is carried.
    closed: OnceLock<String>,
}

pub fn run(mut args: impl Iterator<Item = String>, input: File, log: File) -> io::Result<()> {
    let (path, mut numbers) = (args.next(), args.map_while(|word| word.parse::<u32>().ok()));
    let (Some(path), Some(courier), Some(silence)) = (path, numbers.next(), numbers.next()) else {
        return Err(io::Error::other("`spool` needs a path, a user's id and a number of seconds"));
    };
    let (agent, (stream, far)) = (Agent::reaping(&["/proc/vmstat"])?, UnixStream::pair()?);
    let connection =
        Arc::new(Connection { spool: Spool(path), courier, stream, log, closed: OnceLock::new() });
    let request = connection.request(input)?;
    // boat may keep a log for months, so no file's contents and no step's requests go there.
    let in_pieces: Option<fn(&Connection) -> Reply<()>> = match request {
        Request::Read(_) => Some(Connection::store),
        Request::Relay(_) => Some(Connection::store_data),
        _ => None,
    };
    let (feeder, watcher) = (connection.clone(), connection.clone());
    thread::Builder::new().spawn(move || feeder.feed().map_err(|error| feeder.close(error.to_string())))?;
    thread::Builder::new()
        .spawn(move || watcher.close(watcher.watch(silence).unwrap_or_else(|it| it.to_string())))?;
    let answering = thread::Builder::new().spawn(move || agent.answer(request, far))?;

    let told = connection.tell(&[Line::Ready]).and_then(|()| match in_pieces {
        Some(store) => store(&connection).or_else(|failure| connection.tell(&[Line::Failed(failure)])),
        None => connection.print(),
    });
    connection.close(String::new());
    // If the log lacks the end, only this program's exit tells tmpl of it.
    let tidied = connection.tidy_until_quiet(if told.is_ok() { QUIET } else { TIDY_INTERVAL });
    // It lasts while something that the command left holds its output. Its error is that of the closed connection.
    _ = answering.join();
    told.and(tidied)
}

impl Connection {
    fn request(&self, input: File) -> io::Result<Request> {
        let mut text = Vec::new();
        self.take(&self.spool.request())?.unwrap_or(input).read_to_end(&mut text)?;
        protocol::decode(&text)
    }

    /// Opens and removes an upload. What another user has put in its place is only removed.
    fn take(&self, path: &str) -> io::Result<Option<File>> {
        let Ok(found) = fs::symlink_metadata(path) else { return Ok(None) };
        let is_ours = found.is_file() && [0, self.courier].contains(&found.uid());
        let file = is_ours.then(|| File::open(path)).transpose()?;
        fs::remove_file(path).map(|()| file)
    }

    /// The agent then kills its command, or undoes its copy.
    fn close(&self, why: String) {
        self.closed.get_or_init(|| why);
        // It fails only if the agent has hung up already.
        _ = self.stream.shutdown(Shutdown::Both);
    }

    fn feed(&self) -> io::Result<()> {
        let mut index = 0;
        while self.closed.get().is_none() {
            let Some(mut piece) = self.take(&self.spool.inward(index))? else {
                sleep(TICK);
                continue;
            };
            match io::copy(&mut piece, &mut &self.stream) {
                // The agent has answered without it.
                Err(error) if has_hung_up(&error) => break,
                copied => copied.map(|_| index += 1)?,
            }
        }
        Ok(())
    }

    /// Returns once tmpl has gone, and says how.
    fn watch(&self, silence: u32) -> io::Result<String> {
        let mut heard = Instant::now();
        while self.closed.get().is_none() && self.take(&self.spool.hang_up())?.is_none() {
            if self.take(&self.spool.heartbeat())?.is_some() {
                heard = Instant::now();
            } else if heard.elapsed() > Duration::from_secs(silence.into()) {
                return Ok(format!("it has heard nothing from tmpl for {silence} s"));
            }
            sleep(TICK);
        }
        Ok("it was told to".into())
    }

    fn unless_closed(&self) -> Reply<()> {
        let failure =
            |why| Failure::new(format!("the guest's agent gave up its work: {why}")).hint("try again");
        self.closed.get().map(failure).map_or(Ok(()), Err)
    }

    fn print(&self) -> io::Result<()> {
        let mut buffer = vec![0; 192 << 10];
        loop {
            let (mut length, mut first) = (0, None);
            // The end goes with the last bytes. If tmpl has only those, it hangs up, which costs a call.
            let has_ended = loop {
                self.stream.set_read_timeout((length > 0).then_some(TICK))?;
                match (&self.stream).read(&mut buffer[length..]) {
                    Ok(0) => break true,
                    Ok(more) => length += more,
                    Err(error) if has_hung_up(&error) => break true,
                    Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                        break false;
                    }
                    Err(error) => return Err(error),
                }
                if length == buffer.len() || first.get_or_insert_with(Instant::now).elapsed() > TICK {
                    break false;
                }
            };
            let bytes = Line::Bytes(BASE64_STANDARD.encode(&buffer[..length]));
            if has_ended {
                return self.tell(&[bytes, self.unless_closed().map_or_else(Line::Failed, |()| Line::End)]);
            }
            self.tell(&[bytes])?;
        }
    }

    /// The next piece is made while one is fetched, so the disk holds two at most.
    fn store(&self) -> Reply<()> {
        let mut index = 0;
        loop {
            let (path, doing) = (self.spool.outward(index), || "cannot write to /tmp in the guest");
            let mut file = self.create(&path).doing(doing)?;
            let copied = io::copy(&mut (&self.stream).take(PIECE as u64), &mut file);
            // The log may need that room to tell of this.
            let length = copied.or_else(|error| file.set_len(0).and(Err(error))).doing(doing)?;
            if let Some(before) = index.checked_sub(1) {
                self.await_removal(&self.spool.outward(before))?;
            }
            self.unless_closed()?;
            if length < PIECE as u64 {
                self.tell(&[Line::Piece, Line::End]).doing(|| "cannot write to the log in the guest")?;
                return self.await_removal(&path);
            }
            self.tell(&[Line::Piece]).doing(|| "cannot write to the log in the guest")?;
            index += 1;
        }
    }

    /// Prints only the messages. The data that comes while a piece is fetched makes the next.
    fn store_data(&self) -> Reply<()> {
        let (mut arrived, mut buffer, mut indexes) = (Vec::new(), vec![0; 1 << 20], 0..);
        let tell = |lines: &[Line]| self.tell(lines).doing(|| "cannot write to the log in the guest");
        let mut store = |data: Vec<u8>| {
            data.chunks(PIECE).zip(&mut indexes).try_for_each(|(piece, index)| {
                let path = self.spool.outward(index);
                let written = self.create(&path).and_then(|mut file| file.write_all(piece));
                written.doing(|| "cannot write to /tmp in the guest")?;
                tell(&[Line::Piece]).and_then(|()| self.await_removal(&path))
            })
        };
        loop {
            match (&self.stream).read(&mut buffer) {
                Ok(length @ 1..) => arrived.extend(&buffer[..length]),
                Err(error) if !has_hung_up(&error) => return Err(Failure::of_connection(error)),
                _ => return self.unless_closed().and_then(|()| tell(&[Line::End])),
            }
            let mut data = Vec::new();
            while let Some((tag, body)) =
                protocol::take_frame(&mut arrived).map_err(Failure::of_connection)?
            {
                let frame = protocol::frame(tag, &body);
                if tag == MESSAGE {
                    store(std::mem::take(&mut data))?;
                    tell(&[Line::Bytes(BASE64_STANDARD.encode(frame))])?;
                } else {
                    data.extend(frame);
                }
            }
            store(data)?;
        }
    }

    fn create(&self, path: &str) -> io::Result<File> {
        let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        fchown(&file, Some(self.courier), None).map(|()| file)
    }

    fn await_removal(&self, path: &str) -> Reply<()> {
        while Path::new(path).exists() {
            self.unless_closed()?;
            sleep(TICK);
        }
        Ok(())
    }

    fn tell(&self, lines: &[Line]) -> io::Result<()> {
        let mut text = Vec::new();
        for line in lines {
            serde_json::to_writer(&mut text, line)?;
            text.push(b'\n');
        }
        let (mut rest, started) = (&text[..], Instant::now());
        while !rest.is_empty() {
            match (&self.log).write(rest) {
                Err(error) if error.kind() == ErrorKind::StorageFull && started.elapsed() < FULL_TIMEOUT => {
                    sleep(TICK);
                }
                written => rest = &rest[written?..],
            }
        }
        Ok(())
    }

    fn tidy_until_quiet(&self, quiet: Duration) -> io::Result<()> {
        let mut last_upload = Instant::now();
        self.tidy()?;
        while last_upload.elapsed() < quiet {
            sleep(TIDY_INTERVAL);
            if self.tidy()? {
                last_upload = Instant::now();
            }
        }
        Ok(())
    }

    /// Removes the connection's files, and returns whether there were any.
    fn tidy(&self) -> io::Result<bool> {
        let folder = Path::new(&self.spool.0).parent().ok_or(ErrorKind::InvalidInput)?;
        let mut found = false;
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if path.to_str().is_some_and(|path| path.starts_with(&self.spool.0)) {
                found = true;
                match fs::remove_file(path) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    removed => removed?,
                }
            }
        }
        Ok(found)
    }
}

fn has_hung_up(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset)
}

//! What tmpl and the agent say. A connection carries one `Request`, in frames of a tag, a length and a body.
//!
//! A fork outlives an upgrade of tmpl, so a new field needs a default, and nothing that is here may change.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::gateway_protocol::{Relay, Trust};
use crate::{Failure, Reply};

pub const HEADER: usize = 5;
const MAX_BODY: usize = 16 << 20;

/// JSON. All but a `Request` and a `Control` are a `Reply`.
pub const MESSAGE: u8 = 0;
/// A command's stdout or stdin, or a file's bytes.
pub const DATA: u8 = 1;
pub const STDERR: u8 = 2;

/// How much of a stream may be unacknowledged. So a reader that stalls holds up no signal and no exit code.
pub const WINDOW: usize = 512 << 10;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// `Control`s and stdin follow, and `Event`s and output come back. Hanging up kills the command and all that it started.
    Exec(Program),
    /// Records follow, to be made exactly as they say in this folder. Answered with warnings.
    Unpack(String),
    /// Records follow, to be placed as `cp -R` would. Answered with warnings.
    Copy(Destination),
    /// Answered with the records of this path.
    Read(String),
    /// After the answer, the connection is one to this port of the guest's loopback.
    Connect(u16),
    /// Takes this machine id, and is ready.
    Boot(String),
    /// Makes this folder, and those on the way.
    MakeFolder(String),
    /// Answered with the next `Outbound` of a machine that intercepts them. For TCP, it then is that connection.
    Intercepted,
    /// Answered with the path of the system's bundle. Any message then ends the trust, and is answered once no trace is left.
    Trust(Trust),
    /// As `Trust`, and meanwhile data goes to and from the relay's program.
    Relay(Relay),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Program {
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub user: Option<String>,
    /// Runs under these ids, with the user's name and home.
    pub ids: Option<Ids>,
    pub cwd: String,
    pub confined: bool,
    /// A seccomp filter to run under.
    pub filter: Vec<Instruction>,
    pub terminal: Option<Window>,
    pub split_output: bool,
    /// Otherwise its stdin is empty.
    pub has_input: bool,
    pub timeout: Option<Duration>,
    /// A kill may miss its daemons, which saves the subreaper that would find them.
    pub is_untracked: bool,
}

/// Of classic BPF: its code, how many to skip if true and if false, and its constant.
pub type Instruction = (u16, u8, u8, u32);

#[derive(Clone, Serialize, Deserialize)]
pub struct Ids {
    pub uid: u32,
    pub gid: u32,
    /// The user's own, if absent.
    pub groups: Option<Vec<u32>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Window {
    pub columns: u16,
    pub rows: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Out,
    Err,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Control {
    /// By Linux's number. SIGKILL reaches all that the command started.
    Signal(i32),
    Resize(Window),
    /// So many bytes of output have been passed on.
    Taken(Stream, usize),
    /// Its reader has gone.
    Close(Stream),
    EndInput,
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    Started,
    /// The command has been given so many bytes of stdin.
    Fed(usize),
    /// `code` is as a shell reports it. `memory_kill` says that the kernel killed some process meanwhile.
    Exited {
        code: u8,
        memory_kill: bool,
    },
    TimedOut,
}

#[derive(Serialize, Deserialize)]
pub struct Destination {
    pub path: String,
    /// What the source is called inside a folder. Empty for a folder's contents.
    pub name: Vec<u8>,
    pub umask: u32,
    /// The user who gets what is new.
    pub owner: Option<String>,
}

pub fn header(tag: u8, length: usize) -> [u8; HEADER] {
    let [a, b, c, d] = (length as u32).to_le_bytes();
    [tag, a, b, c, d]
}

pub fn frame(tag: u8, body: &[u8]) -> Vec<u8> {
    [&header(tag, body.len())[..], body].concat()
}

pub fn message(value: &impl Serialize) -> io::Result<Vec<u8>> {
    Ok(frame(MESSAGE, &serde_json::to_vec(value)?))
}

/// A frame's tag and length.
pub fn parse([tag, length @ ..]: [u8; HEADER]) -> io::Result<(u8, usize)> {
    match u32::from_le_bytes(length) as usize {
        length @ ..=MAX_BODY => Ok((tag, length)),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "a frame is too long")),
    }
}

/// Takes the first frame from what has arrived, once it is whole.
pub fn take_frame(arrived: &mut Vec<u8>) -> io::Result<Option<(u8, Vec<u8>)>> {
    let Some((header, rest)) = arrived.split_first_chunk() else { return Ok(None) };
    let (tag, length) = parse(*header)?;
    let Some(body) = rest.get(..length).map(<[u8]>::to_vec) else { return Ok(None) };
    arrived.drain(..HEADER + length);
    Ok(Some((tag, body)))
}

pub fn decode<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    serde_json::from_slice(body).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

/// Blocks, and reads no further than the message.
pub fn receive<T: DeserializeOwned>(stream: impl Read) -> io::Result<T> {
    decode(&read_frame(stream)?.1)
}

pub fn read_frame(mut stream: impl Read) -> io::Result<(u8, Vec<u8>)> {
    let mut header = [0; HEADER];
    stream.read_exact(&mut header)?;
    let (tag, length) = parse(header)?;
    let mut body = vec![0; length];
    stream.read_exact(&mut body).map(|()| (tag, body))
}

pub fn receive_reply<T: DeserializeOwned>(stream: impl Read) -> Reply<T> {
    receive(stream).map_err(Failure::of_connection)?
}

pub fn reply(mut stream: impl Write, answer: Reply<impl Serialize>) -> io::Result<()> {
    stream.write_all(&message(&answer)?)
}

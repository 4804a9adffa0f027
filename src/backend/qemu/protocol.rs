//! What tmpl and the agent say on one stream of the channel: frames of a tag, a length and a body.
//! Both ends are the same binary, so nothing here has a version.

use std::io::{self, Read};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::backend::InputFolders;
use crate::backend::Window;
use crate::backend::local::shared::Program;
use crate::secret::Secrets;

/// The name of the serial port that carries the channel.
pub const PORT: &str = "org.tmpl.agent";
pub const HEADER: usize = 5;
const MAX_BODY: usize = 16 << 20;

/// JSON: a `Request` or `Steer` from the host, a `Reply` from the guest.
pub const MESSAGE: u8 = 0;
pub const OUT: u8 = 1;
pub const ERR: u8 = 2;

/// A stream's first message.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Sets the clock and reseeds the kernel's randomness. Answered with the kernel's release.
    Refresh(Timestamp, String),
    /// Mounts the disks. Answered once the guest's init, if that is started, has brought the system up.
    Boot(Boot),
    /// Answered with a process id, or with none if it could not be run; then come its output and its `Ended`.
    /// `Steer` messages may follow, and closing the stream kills it. The flags: keep stderr apart; await a `Feed`.
    Exec(Program, bool, bool),
    /// The rest of the stream is this process's stdin.
    Feed(i32),
    /// The rest of the stream is a tar to unpack in this folder.
    Put(String),
    /// The answer comes after this path's tar, of up to this many bytes, as `OUT`.
    Get(String, u64),
    /// After the answer, the stream is a connection to this port of the guest's loopback.
    Connect(u16),
    /// Unless the guest's newest kernel has this stamp, sends it as `OUT` and its modules as `ERR`, and
    /// answers with its stamp.
    Kernel(String),
    /// Ends every process and writes everything to the disks. Refused if a changed file holds a secret,
    /// or a link leads into these folders.
    /// Answered with whether the guest has changed the resolver that it was lent.
    Finish(Secrets, InputFolders),
    Sync,
}

#[derive(Serialize, Deserialize)]
pub struct Boot {
    pub partitions: Partitions,
    /// Start systemd, if the guest has it.
    pub init: bool,
    pub network: bool,
    /// The second disk is for `/tmp`.
    pub scratch: bool,
    /// Where the third and later disks go.
    pub caches: Vec<String>,
}

/// The numbers of the first disk's partitions. 0 is the whole disk.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Partitions {
    pub root: u32,
    pub boot: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub enum Steer {
    Signal(i32),
    Resize(Window),
}

#[derive(Serialize, Deserialize)]
pub struct Ended {
    pub code: u8,
    /// Whether the kernel killed a process for want of memory meanwhile.
    pub starved: bool,
}

pub fn frame(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag][..], &(body.len() as u32).to_le_bytes(), body].concat()
}

pub fn message(value: &impl Serialize) -> io::Result<Vec<u8>> {
    Ok(frame(MESSAGE, &serde_json::to_vec(value)?))
}

/// A frame's tag, and room for its body.
pub fn open([tag, length @ ..]: [u8; HEADER]) -> io::Result<(u8, Vec<u8>)> {
    match u32::from_le_bytes(length) as usize {
        length @ ..=MAX_BODY => Ok((tag, vec![0; length])),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "a frame is too long")),
    }
}

/// Blocks, and reads no further than the message.
pub fn receive<T: serde::de::DeserializeOwned>(mut stream: impl Read) -> io::Result<T> {
    let mut header = [0; HEADER];
    stream.read_exact(&mut header)?;
    let (_, mut body) = open(header)?;
    stream.read_exact(&mut body)?;
    Ok(serde_json::from_slice(&body)?)
}

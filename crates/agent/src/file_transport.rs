//! A connection to the agent where there are only uploads, downloads and a command's log, as on boat.
//!
//! What tmpl sends is uploaded in numbered pieces. What the agent sends is printed, or left in pieces to download.
//! Whoever takes a file removes it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Failure;

/// The most that a piece holds.
pub const PIECE: usize = 16 << 20;
/// How often tmpl uploads a heartbeat, until it hears that the answer has ended.
pub const HEARTBEAT: Duration = Duration::from_secs(5);
/// The exit code of the agent, and of the script that starts it, when the log has no room.
pub const DISK_FULL: u8 = 28;

/// A line of the log, as JSON.
#[derive(Serialize, Deserialize)]
pub enum Line {
    /// From the script that would have started the agent.
    NotInstalled,
    Ready,
    /// In base64.
    Bytes(String),
    /// The next one can be downloaded.
    Piece,
    End,
    Failed(Failure),
}

/// What the paths of a connection's files begin with.
pub struct Spool(pub String);

impl Spool {
    /// For one that is not given on stdin.
    pub fn request(&self) -> String {
        format!("{}.request", self.0)
    }

    pub fn inward(&self, index: u64) -> String {
        format!("{}.in.{index}", self.0)
    }

    pub fn outward(&self, index: u64) -> String {
        format!("{}.out.{index}", self.0)
    }

    pub fn heartbeat(&self) -> String {
        format!("{}.alive", self.0)
    }

    pub fn hang_up(&self) -> String {
        format!("{}.end", self.0)
    }
}

//! The log of what a guest was refused: a line of JSON for each time, within bounds that no guest can pass.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Mutex;
use std::{fmt, mem};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tmpl_agent::mux::locked;

const MAX_DISTINCT: usize = 1000;
/// Repeats have a budget of their own, so that they cannot crowd out a refusal that is new.
const MAX_REPEATS: usize = 10_000;
const MAX_CHARS: usize = 300;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Refusal {
    pub host: String,
    /// 0 for ICMP.
    pub port: u16,
    pub reason: String,
}

#[derive(Serialize)]
struct Line<'a> {
    time: Timestamp,
    #[serde(flatten)]
    refusal: &'a Refusal,
}

pub(super) struct Log(Mutex<State>);

struct State {
    file: File,
    seen: HashSet<Refusal>,
    repeats: usize,
    is_full: bool,
}

impl Refusal {
    /// Both texts may hold what the guest has sent.
    pub(super) fn new(host: &str, port: u16, reason: &str) -> Self {
        let printable = |c: char| if c.is_ascii_graphic() || c == ' ' { c } else { '?' };
        let [host, reason] = [host, reason].map(|text| text.chars().take(MAX_CHARS).map(printable).collect());
        Self { host, port, reason }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { host, port: 0, reason } => write!(f, "{host}: {reason}"),
            Self { host, port, reason } => write!(f, "{host}:{port}: {reason}"),
        }
    }
}

impl Log {
    pub fn new(file: File) -> Self {
        Self(Mutex::new(State { file, seen: HashSet::new(), repeats: 0, is_full: false }))
    }

    pub fn add(&self, refusal: &Refusal) {
        let mut state = locked(&self.0);
        let fits = if state.seen.contains(refusal) {
            state.repeats = state.repeats.saturating_add(1);
            state.repeats <= MAX_REPEATS
        } else {
            state.seen.len() < MAX_DISTINCT && state.seen.insert(refusal.clone())
        };
        if fits {
            state.write(refusal);
        } else if !mem::replace(&mut state.is_full, true) {
            state.write(&Refusal::new("*", 0, "there is more than the log holds"));
        }
    }
}

impl State {
    fn write(&mut self, refusal: &Refusal) {
        if let Ok(line) = serde_json::to_string(&Line { time: Timestamp::now(), refusal }) {
            // On a full disk the guest is refused all the same, and there is nowhere else to say so.
            _ = self.file.write_all((line + "\n").as_bytes());
        }
    }
}

/// Those that were logged after the first `offset` bytes, each once. The log may be growing.
pub fn read_refusals(log: &File, offset: u64) -> io::Result<Vec<Refusal>> {
    let mut bytes = vec![0; log.metadata()?.len().saturating_sub(offset) as usize];
    log.read_exact_at(&mut bytes, offset)?;
    let all = bytes.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
    let mut seen = HashSet::new();
    Ok(all.filter(|refusal: &Refusal| seen.insert(refusal.clone())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_fills_neither_the_disk_nor_the_room_for_what_is_new() {
        let file = tempfile::tempfile().unwrap();
        let log = Log::new(file.try_clone().unwrap());
        (0..3 * MAX_REPEATS).for_each(|_| log.add(&Refusal::new("again", 1, "")));
        log.add(&Refusal::new("new\x1b[2J", 1, ""));
        (0..u16::MAX).for_each(|port| log.add(&Refusal::new(&"a".repeat(400), port, "")));
        let read = read_refusals(&file, 0).unwrap();
        assert_eq!(read.len(), MAX_DISTINCT + 1);
        assert_eq!([0, 1, 2].map(|position| &*read[position].host), ["again", "*", "new?[2J"]);
        assert!(file.metadata().unwrap().len() < 2 << 20);
    }
}

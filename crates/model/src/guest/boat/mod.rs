//! The scripts that tmpl puts in a boat sandbox, which is a whole Ubuntu machine that is already running.

use super::Script;

macro_rules! script {
    ($name:literal) => {
        Script { name: concat!("boat/", $name), text: include_str!($name) }
    };
}

pub const AGENT: Script = script!("agent.sh");
pub const BASE: Script = script!("base.sh");
pub const CACHES: Script = script!("caches.sh");
pub const ENTER: Script = script!("enter.sh");
pub const FETCH: Script = script!("fetch.sh");
pub const FINISH: Script = script!("finish.sh");
pub const HELD: Script = script!("held.sh");
pub const HOME: Script = script!("home.sh");
pub const LAUNCH: Script = script!("launch.bash");
pub const LINKS: Script = script!("links.sh");
pub const NETWORK: Script = script!("network.sh");
pub const ONCE: Script = script!("once.sh");
pub const REAP: Script = script!("reap.sh");
pub const REHEARSAL: Script = script!("rehearsal.sh");
pub const SEEK: Script = script!("seek.sh");
pub const SETTLE: Script = script!("settle.sh");
pub const START: Script = script!("start.sh");
pub const TRIM_LOG: Script = script!("trim-log.sh");

/// Those that shape a build's disk, and so its fingerprint.
pub const HASHED: [Script; 5] = [BASE, CACHES, ENTER, FINISH, START];

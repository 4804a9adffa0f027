//! The scripts that run around a step that has secrets. They leave nothing in its result, so none is hashed.

use super::Script;

pub const CACHES: Script = Script { name: "secrets/caches.sh", text: include_str!("caches.sh") };
pub const REPORT: Script = Script { name: "secrets/report.sh", text: include_str!("report.sh") };

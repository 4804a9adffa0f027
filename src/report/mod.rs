//! Results in other programs' formats. Whatever a user or a guest wrote stays text in each of them.

pub mod junit;
pub mod markdown;
pub mod matrix;
pub mod page;

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use serde::Serialize;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::fs::if_present;
use tmpl_base::ui::plain;
use tmpl_engine::{State, Status, Work};
use tmpl_model::plan::{Plan, Reason};
use tmpl_model::project::name_from;
use tmpl_model::receipt::{BuildId, CheckRecord};

/// A row has the reasons of this many. `why` has them all.
pub const ANCESTORS: usize = 3;
const LOG_BYTES: u64 = 64 << 10;

/// One template's line in `status`.
pub struct Row<'a> {
    pub name: &'a str,
    /// Absent if it is broken.
    pub plan: Option<&'a Plan>,
    pub state: State,
    pub reasons: Vec<Reason>,
    pub build: Option<&'a BuildId>,
    pub due: Option<Due>,
    pub expires: Option<jiff::Timestamp>,
}

/// The main thing that `build` would do to a template.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Due {
    Build,
    Verify,
    Publish,
    Renew,
}

impl<'a> Row<'a> {
    pub fn of(plan: &'a Plan, status: &'a Status) -> Self {
        let build = status.record.published().map(|receipt| &receipt.build);
        Self { build, expires: status.expires, ..Self::new(plan, status.state, status.work, &status.reasons) }
    }

    pub fn new(plan: &'a Plan, state: State, work: Work, reasons: &[Reason]) -> Self {
        let all = [
            (work.build, Due::Build),
            (work.verify, Due::Verify),
            (work.publish, Due::Publish),
            (work.renew, Due::Renew),
        ];
        let due = all.into_iter().find_map(|(is_due, due)| is_due.then_some(due));
        let reasons = reasons.iter().map(|reason| reason.abridged(ANCESTORS)).collect();
        Self { name: &plan.name, plan: Some(plan), state, reasons, build: None, due, expires: None }
    }

    pub fn broken(name: &'a str, error: &Error, build: Option<&'a BuildId>) -> Self {
        let reasons = vec![Reason::Broken { problem: error.to_string() }];
        Self { name, plan: None, state: State::Broken, reasons, build, due: None, expires: None }
    }
}

/// Text that cannot begin another line.
pub fn one_line(text: &str) -> String {
    plain(text).replace('\n', "\\n")
}

/// The end of each check's output, as far as `log_folder` has it. `declared` names the checks in their order.
pub fn check_logs(log_folder: &Path, declared: &[&str], records: &[CheckRecord]) -> Result<Vec<String>> {
    let mut unclaimed: Vec<_> = (1..).zip(declared).collect();
    let log = |record: &CheckRecord| match unclaimed.iter().position(|(_, name)| **name == record.name) {
        Some(index) => tail(&log_folder.join(format!(
            "check-{:02}-{}.log",
            unclaimed.remove(index).0,
            name_from(&record.name)
        ))),
        None => Ok(String::new()),
    };
    records.iter().map(log).collect()
}

fn tail(path: &Path) -> Result<String> {
    let read = || -> std::io::Result<String> {
        let mut file = File::open(path)?;
        let skipped = file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_BYTES)))?;
        let mut bytes = Vec::new();
        file.take(LOG_BYTES).read_to_end(&mut bytes)?;
        let gap = if skipped > 0 { format!("[{skipped} bytes left out]\n") } else { String::new() };
        Ok(gap + &String::from_utf8_lossy(&bytes).replace("\r\n", "\n"))
    };
    if_present(read()).map(Option::unwrap_or_default).context(|| format!("cannot read {}", path.display()))
}

/// Text for XML and HTML, in an element or an attribute. XML cannot hold control characters even escaped.
fn markup(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in plain(text).chars() {
        match c {
            '&' => out.push_str("&amp;"),
            '<' => out.push_str("&lt;"),
            '>' => out.push_str("&gt;"),
            '"' => out.push_str("&quot;"),
            '\'' => out.push_str("&#39;"),
            '\u{fffe}' | '\u{ffff}' => out.extend(c.escape_default()),
            c => out.push(c),
        }
    }
    out
}

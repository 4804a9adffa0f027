//! A job's output on its way to the log file and the screen, with secrets masked.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use tmpl_backend::secret::{Redactor, Secrets};
use tmpl_base::error::{Context, Result};
use tmpl_base::ui::{Task, Ui};

/// A log keeps this much of its start and this much of its end, 64 MiB in all.
const START_BYTES: usize = (56 << 20) - 256;
const END_BYTES: usize = 8 << 20;
const TAIL_BYTES: usize = 8 << 10;

pub struct Log {
    pub path: PathBuf,
    file: File,
    ui: Ui,
    pub task: Task,
    redactor: Redactor,
    total: usize,
    /// What came after the start, or the last of that.
    end: VecDeque<u8>,
    tail: Vec<u8>,
    /// The part of a line that `--verbose` has not shown yet.
    unshown: Vec<u8>,
}

impl Log {
    pub fn create(path: PathBuf, ui: &Ui, label: String, secrets: &Secrets) -> Result<Self> {
        // It may be a link to another build's log, which must not be emptied.
        tmpl_base::fs::remove_if_present(&path)?;
        Ok(Self {
            file: File::create(&path).context(|| format!("cannot write {}", path.display()))?,
            path,
            ui: ui.clone(),
            task: ui.task(label),
            redactor: secrets.redactor(),
            total: 0,
            end: VecDeque::new(),
            tail: Vec::new(),
            unshown: Vec::new(),
        })
    }

    pub fn write(&mut self, chunk: &[u8]) -> Result<()> {
        let masked = self.redactor.push(chunk);
        self.keep(&masked)
    }

    /// The last of the output so far.
    pub fn tail(&mut self) -> Result<String> {
        let rest = self.redactor.finish();
        self.keep(&rest)?;
        Ok(String::from_utf8_lossy(&self.tail).into_owned())
    }

    /// Starts the tail anew, for another try or another script.
    pub fn mark(&mut self) {
        self.tail.clear();
    }

    /// Returns the seconds taken.
    pub fn finish(mut self, passed: bool) -> Result<f64> {
        self.tail()?;
        if !self.unshown.is_empty() {
            self.ui.detail(String::from_utf8_lossy(&self.unshown));
        }
        let dropped = self.total.saturating_sub(START_BYTES + self.end.len());
        let gap =
            if dropped > 0 { format!("\n[tmpl left out {dropped} bytes here]\n") } else { String::new() };
        let written = self
            .file
            .write_all(gap.as_bytes())
            .and_then(|()| self.file.write_all(self.end.make_contiguous()));
        written.context(|| format!("cannot write {}", self.path.display()))?;
        Ok(self.task.finish(passed).as_secs_f64())
    }

    fn keep(&mut self, bytes: &[u8]) -> Result<()> {
        let (start, end) = bytes.split_at(START_BYTES.saturating_sub(self.total).min(bytes.len()));
        self.total += bytes.len();
        self.file.write_all(start).context(|| format!("cannot write {}", self.path.display()))?;
        self.end.extend(end);
        self.end.drain(..self.end.len().saturating_sub(END_BYTES));
        self.tail.extend_from_slice(bytes);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));

        if let Some(line) = self.tail.rsplit(|byte| b"\r\n".contains(byte)).find(|line| !line.is_empty()) {
            self.task.status(&String::from_utf8_lossy(line));
        }
        if self.ui.verbose() {
            self.unshown.extend_from_slice(bytes);
            let cut = self.unshown.iter().rposition(|&byte| byte == b'\n');
            if let Some(cut) = cut.or((self.unshown.len() > TAIL_BYTES).then(|| self.unshown.len() - 1)) {
                let lines: Vec<_> = self.unshown.drain(..=cut).collect();
                self.ui.detail(String::from_utf8_lossy(&lines).replace("\r\n", "\n").trim_end_matches('\n'));
            }
        }
        Ok(())
    }
}

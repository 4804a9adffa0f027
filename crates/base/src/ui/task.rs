//! Lines for work in progress. Each leaves the screen when it is dropped.

use std::time::{Duration, Instant};

use console::style;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

use super::{Ui, Verbosity, plain, seconds};

/// A step, a check or a phase, with its elapsed time.
pub struct Task {
    ui: Ui,
    label: String,
    started: Instant,
    bar: ProgressBar,
}

/// A download or upload, with a bar.
pub struct Transfer {
    ui: Ui,
    label: String,
    bar: ProgressBar,
}

impl Ui {
    pub fn task(&self, label: impl AsRef<str>) -> Task {
        let label = plain(label.as_ref());
        if self.live.is_none() {
            self.note(format!("… {label}"));
        }
        Task {
            bar: self.bar("{spinner:.cyan} {prefix} {elapsed:.dim}  {wide_msg:.dim}", &label),
            ui: self.clone(),
            label,
            started: Instant::now(),
        }
    }

    /// Work that was not needed, with the reason in a word or two.
    pub fn skipped(&self, label: &str, why: &str) {
        self.outcome(style("="), &plain(label), why);
    }

    pub fn transfer(&self, label: impl AsRef<str>, total: Option<u64>) -> Transfer {
        let label = plain(label.as_ref());
        let template = match total {
            Some(_) => "  {bar:24.cyan} {bytes}/{total_bytes} {bytes_per_sec:.dim} {prefix}",
            None => "  {bytes} {bytes_per_sec:.dim} {prefix}",
        };
        let bar = self.bar(template, &label);
        bar.set_length(total.unwrap_or(0));
        Transfer { ui: self.clone(), label, bar }
    }

    fn bar(&self, template: &str, label: &str) -> ProgressBar {
        let Some(live) = &self.live else {
            return ProgressBar::hidden();
        };
        let look = ProgressStyle::with_template(template).expect("the templates are constants");
        let bar = ProgressBar::no_length().with_style(look).with_prefix(label.to_owned());
        let bar = live.add(bar);
        bar.enable_steady_tick(Duration::from_millis(100));
        bar
    }

    fn outcome(&self, mark: console::StyledObject<&str>, label: &str, remark: &str) {
        if self.verbosity > Verbosity::Quiet {
            let remark = style(format!("({remark})")).for_stderr().dim();
            self.line(&format!("{} {label} {remark}", mark.for_stderr()));
        }
    }
}

impl Task {
    /// Shows how the work stands, such as the last line of its output.
    pub fn status(&self, text: &str) {
        if !self.bar.is_hidden() {
            self.bar.set_message(plain(text));
        }
    }

    /// Leaves a tick or a cross, and returns the time taken.
    pub fn finish(self, passed: bool) -> Duration {
        let elapsed = self.started.elapsed();
        self.bar.finish_and_clear();
        let mark = if passed { style("✓").green() } else { style("✗").red() };
        self.ui.outcome(mark, &self.label, &seconds(elapsed));
        elapsed
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

impl Transfer {
    pub fn advance(&self, bytes: u64) {
        self.bar.inc(bytes);
    }

    /// Moves the bar, for a transfer that resumes or starts over.
    pub fn restart_at(&self, bytes: u64) {
        self.bar.set_position(bytes);
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
        self.ui.detail(format!("  {}: {}", self.label, HumanBytes(self.bar.position())));
    }
}

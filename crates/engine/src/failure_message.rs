//! Words a job's failure: the script and line, the last of its output, the log, and the next move.

use tmpl_backend::{Exit, Machine};
use tmpl_base::error::{Error, Kind, Place, Result};
use tmpl_model::plan::{Fork, Job};
use tmpl_model::reads::View;
use tmpl_trace::explain::unshipped_mentions;
use tmpl_trace::tree::ProjectPath;

use crate::job::{INLINE, PreparedJob};
use crate::job_log::Log;
use crate::{Run, sandbox_refusal};

const TAIL_LINES: usize = 15;
const MAX_UNSHIPPED: usize = 5;

/// Whether a job had a project file, as an input or from the watch.
type Had<'a> = &'a dyn Fn(&ProjectPath) -> bool;

impl Run<'_> {
    pub(super) async fn explain(
        &self,
        machine: &dyn Machine,
        prepared: &PreparedJob<'_>,
        script: Option<&ProjectPath>,
        exit: Exit,
        log: &mut Log,
    ) -> Result<Error> {
        let (job, output) = (prepared.job, log.tail()?);
        let view = View::new(&self.workspace.tree, job)?;
        let is_watched = job.is_watched() && machine.abilities().watch.is_some();
        let had = |path: &ProjectPath| {
            view.is_given(path) || (is_watched && matches!(view.entry(path), Ok(Some(_))))
        };
        let mut stack = Vec::new();
        if let (true, Exit::Code(code)) = (job.runs_code(), exit) {
            // The job may have wrecked the guest. Its failure must be told all the same, with no line.
            let noted =
                machine.run_internal(["tail", "-n", "40", "/tmpl/failures"].map(String::from).into()).await;
            stack = call_stack(job, &had, &noted.unwrap_or_default(), code);
            stack.extend(stack.is_empty().then(|| complaint(job, &had, &output)).flatten());
        }

        let timeout = job.timeout * machine.slowdown();
        let what =
            format!("{} `{}` of {} {}", prepared.kind, job.name(), self.plan.name, exit.describe(timeout));
        let mut error = Error::verdict(what).at(stack.first().unwrap_or(&job.place));
        for place in stack.iter().skip(1) {
            error = error.detail(format!("called from {place}"));
        }
        error = match script {
            Some(script) if stack.is_empty() => error.detail(format!("in {script}")),
            Some(_) => error.detail(format!("declared at {}", job.place)),
            None => error,
        };
        error = with_output(error, &output).detail(format!("log: {}", log.path.display()));

        error = sandbox_refusal(&machine.isolation(), exit, &output).iter().fold(error, Error::hint);
        Ok(match exit {
            Exit::TimedOut => error.hint("if it needs longer, raise its `timeout`"),
            Exit::OutOfMemory(_) => {
                error.hint(format!("it ran at size {}; give a larger `size`", self.plan.target.size))
            }
            Exit::Code(_) => self.with_unshipped(error, prepared, &had, &output),
        })
    }

    /// As `with_unshipped`, for a `start` or a `ready`.
    pub(super) fn with_unbaked(&self, error: Error, fork: &Fork) -> Error {
        let Some(seal) = self.plan.steps.last() else { return error };
        let output = error.report().details.join("\n");
        let paths = unshipped_mentions(&self.workspace.tree, &seal.trace, &fork.inputs_folder(), &output);
        paths.iter().take(MAX_UNSHIPPED).fold(error, |error, path| {
            error.hint(format!(
                "`{path}` is in the project, but not in the build; run it as `{{ script = … }}`, \
                 or name it in `inputs` beside that"
            ))
        })
    }

    /// A file that the job needed and did not get is one that it complains of.
    fn with_unshipped(&self, error: Error, prepared: &PreparedJob, had: Had, output: &str) -> Error {
        let (job, kind) = (prepared.job, prepared.kind);
        let paths = unshipped_mentions(&self.workspace.tree, &job.trace, &job.mount, output);
        paths.iter().filter(|path| job.runs_code() && !had(path)).take(MAX_UNSHIPPED).fold(
            error,
            |error, path| {
                let remedy = match job.trace.request.as_deref() {
                    Some(request) if request.excludes(path) => format!("narrow the {kind}'s `exclude`"),
                    Some(request) if !request.follow => format!("add it to the {kind}'s `inputs`"),
                    _ => {
                        let quoted = shlex::try_quote(path.as_str()).unwrap_or_default();
                        format!("add `# tmpl: input {quoted}` to the script")
                    }
                };
                error
                    .hint(format!("`{path}` is in the project, but was not shipped to this {kind}; {remedy}"))
            },
        )
    }
}

pub fn with_output(error: Error, output: &str) -> Error {
    // Of a line that was drawn over, such as a progress bar, only the last state counts.
    let lines: Vec<_> =
        output.trim_end().lines().filter_map(|line| line.trim_end().rsplit('\r').next()).collect();
    let last = &lines[lines.len().saturating_sub(TAIL_LINES)..];
    last.iter()
        .fold(error, |error, line| error.detail(format!("│ {}", console::truncate_str(line, 400, "…"))))
}

/// Adds what the apt proxy could not fetch, which apt's own words would hide.
pub fn with_causes(error: Error, causes: &[Error]) -> Error {
    let Some(cause) = causes.first() else { return error };
    let error = cause.report().details.iter().fold(error.detail(cause.to_string()), Error::detail);
    cause.report().hints.iter().fold(error, Error::hint)
}

pub fn placed(error: Error, job: &Job) -> Error {
    if error.kind() == Kind::Interrupted { error } else { error.at(&job.place) }
}

/// Reads the notes of `lines.bash`, and returns the failing line and then its callers.
fn call_stack(job: &Job, had: Had, notes: &str, code: u8) -> Vec<Place> {
    let mut stack = Vec::new();
    let mut outer_process = None;
    // The last note is the outermost script's. One just before it belongs to the same failure if a
    // child of that script made it, with the same status.
    for note in notes.lines().rev() {
        let mut fields = note.split('\t');
        let (Some(head), Some(folder)) = (fields.next(), fields.next()) else { break };
        let [status, process, parent] = head.split(' ').collect::<Vec<_>>()[..] else { break };
        if status.parse() != Ok(code) || outer_process.is_some_and(|outer| outer != parent) {
            break;
        }
        outer_process = Some(process);
        let frames = fields.filter_map(|frame| frame.split_once(':'));
        stack.splice(
            ..0,
            frames.filter_map(|(line, file)| locate(job, had, folder, file, line.parse().ok()?)),
        );
    }
    stack
}

/// The last line that the shell itself complained of, as in "FILE: line 3: …" or dash's "FILE: 3: …".
fn complaint(job: &Job, had: Had, output: &str) -> Option<Place> {
    let line = output.trim_end().lines().next_back()?;
    let parts: Vec<_> = line.split(": ").collect();
    let number = |part: &str| part.trim_start_matches("line ").parse().ok();
    let at = parts.iter().skip(1).position(|part| number(part).is_some())?;
    // dash names a sourced file after the number, and BusyBox before it.
    let sourced = parts.get(at + 2).filter(|_| parts.len() > at + 3 && !parts[at + 1].starts_with("line"));
    let mut files = sourced.into_iter().chain([&parts[at]]);
    files.find_map(|file| locate(job, had, "/", file, number(parts[at + 1])?))
}

fn locate(job: &Job, had: Had, folder: &str, file: &str, line: u32) -> Option<Place> {
    if file == INLINE {
        return Some(Place::new(&job.place.file, job.place.line + line.checked_sub(1)?));
    }
    let whole = if file.starts_with('/') { file.to_owned() } else { format!("{folder}/{file}") };
    let path = ProjectPath::new(whole.strip_prefix(&job.mount)?.strip_prefix('/')?)?;
    (line > 0 && had(&path)).then(|| Place::new(path.as_str(), line))
}

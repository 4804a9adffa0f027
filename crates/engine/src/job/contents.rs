//! What each kind of job comes to in the guest: its files, and its commands.

use std::io;
use std::sync::LazyLock;

use tmpl_model::plan::{Item, Job, Work};
use tmpl_model::project::Placement;
use tmpl_model::reads::JobKind;
use tmpl_model::{guest, strict_shell};
use tmpl_trace::tree::{ProjectPath, Role};

use super::PreparedJob;
use crate::frozen_inputs::FrozenInputs;
use crate::staging_tar::StagingTar;

pub const INLINE: &str = "/tmpl/inline.sh";

static ERR_TRAP: LazyLock<regex::bytes::Regex> =
    LazyLock::new(|| regex::bytes::Regex::new(r"(?i-u)\btrap\b(?s:.*)\bERR\b").expect("a constant"));
static ANY_TRAP: LazyLock<regex::bytes::Regex> =
    LazyLock::new(|| regex::bytes::Regex::new(r"(?-u)\btrap\b").expect("a constant"));

pub fn traps_errors(job: &Job) -> bool {
    mentions(job, &ERR_TRAP)
}

pub fn has_traps(job: &Job) -> bool {
    mentions(job, &ANY_TRAP)
}

/// Whether any of a job's code matches. The hooks that find a failing line stand back where they could
/// change what a script's own traps do.
fn mentions(job: &Job, pattern: &LazyLock<regex::bytes::Regex>) -> bool {
    let code = job
        .input_set
        .files()
        .filter(|(path, _)| job.trace.inputs.get(*path).is_some_and(|i| i.role > Role::Data));
    let inline = if let Work::Inline { text, .. } = &job.work { Some(text.as_bytes()) } else { None };
    let mut texts = code.filter_map(|(_, content)| content.bytes.as_deref()).chain(inline);
    texts.any(|text| memchr::memmem::find(text, b"trap").is_some() && pattern.is_match(text))
}

/// Adds what a job needs in `/tmpl`.
pub fn fill(stage: &mut StagingTar, prepared: &PreparedJob, frozen_inputs: &FrozenInputs) -> io::Result<()> {
    let (job, input_set) = (prepared.job, &prepared.job.input_set);
    match &job.work {
        Work::Packages(_) | Work::Download { .. } => Ok(()),
        Work::Copy { from, .. } => stage.inputs(input_set, from, "payload", frozen_inputs),
        Work::Write { text, executable, .. } => {
            stage.text("payload", if *executable { 0o755 } else { 0o644 }, text)
        }
        Work::Seal(inputs) => {
            for (name, text) in prepared.fork.bake(&job.env) {
                stage.text(
                    &format!("payload/{name}"),
                    if text.starts_with("#!") { 0o755 } else { 0o644 },
                    &text,
                )?;
            }
            if inputs.items.is_empty() {
                return Ok(());
            }
            let folder = prepared.fork.inputs_folder().replacen("/etc/tmpl", "payload", 1);
            stage.inputs(inputs, &ProjectPath::root(), &folder, frozen_inputs)
        }
        Work::Scripts { .. } | Work::Inline { .. } => {
            stage.inputs(input_set, &ProjectPath::root(), "src", frozen_inputs)?;
            stage.text("lines.bash", 0o644, guest::LINES.text)?;
            stage.text("failures", 0o666, "")?;
            if prepared.kind == JobKind::Check {
                stage.folder("evidence", 0o1777)?;
            }
            if let Work::Inline { text, .. } = &job.work {
                let strict = strict_shell::rewritten(text, "/tmpl/strict.sh", "/tmpl/notes/failure");
                stage.text("inline.sh", 0o644, strict.as_ref().unwrap_or(text))?;
                if strict.is_some() {
                    stage.text("strict.sh", 0o644, strict_shell::HELPERS.text)?;
                    stage.folder("notes", 0o1777)?;
                }
            }
            if has_traps(job) {
                stage.text("traps", 0o644, "")
            } else if job.trace.inputs.values().all(|input| input.role != Role::Sourced) {
                stage.text("one-file", 0o644, "")
            } else {
                Ok(())
            }
        }
    }
}

/// A job's commands, each with the project script that it runs.
pub fn commands<'a>(prepared: &PreparedJob<'a>) -> Vec<(Option<&'a ProjectPath>, Vec<String>)> {
    let job = prepared.job;
    let place = |Placement { to, mode, owner }: &Placement| {
        let mode = mode.map(|mode| format!("{mode:o}"));
        guest::PLACE.argv([to.clone(), mode.unwrap_or_default(), owner.clone().unwrap_or_default()])
    };
    let argv = match &job.work {
        Work::Packages(names) if names.is_empty() => return Vec::new(),
        Work::Packages(names) => guest::PACKAGES.argv(names),
        Work::Inline { args, .. } => {
            guest::RUN.argv(["bash", "-e", INLINE].into_iter().chain(args.iter().map(String::as_str)))
        }
        Work::Copy { placement, .. } | Work::Write { placement, .. } | Work::Download { placement, .. } => {
            place(placement)
        }
        Work::Seal(_) => guest::SEAL.argv([prepared.fork.inputs_folder()]),
        Work::Scripts { paths, args } => {
            let command = |path| {
                let argv = [format!("{}/{path}", job.mount)].into_iter().chain(args.iter().cloned());
                match shell_for(job, path) {
                    Some(shell) => guest::RUN.argv(shell.map(String::from).into_iter().chain(argv)),
                    None => argv.collect(),
                }
            };
            return paths.iter().map(|path| (Some(path), command(path))).collect();
        }
    };
    vec![(None, argv)]
}

/// The shell and flags with which `run.sh` should run a script, or `None` if its shebang can be left to the kernel.
fn shell_for<'a>(job: &'a Job, path: &ProjectPath) -> Option<[&'a str; 2]> {
    let Some(Item::File { content, .. }) = job.input_set.items.get(path) else { return None };
    let first = content.bytes.as_deref()?.split(|&byte| byte == b'\n').next()?;
    let Some(shebang) = first.strip_prefix(b"#!") else {
        return (!first.starts_with(b"\x7fELF")).then_some(["bash", "+e"]);
    };
    match str::from_utf8(shebang).ok()?.split_whitespace().collect::<Vec<_>>()[..] {
        ["/bin/sh"] | ["/usr/bin/env", "sh"] => Some(["sh", "+e"]),
        ["/bin/sh", flags @ ("-e" | "-eu" | "-ue" | "-u")] => Some(["sh", flags]),
        _ => None,
    }
}

//! Evaluates a text in a process of its own, under the kernel's limits. minijinja's fuel bounds loops and strings,
//! but its parser can overflow the stack, and it prints or compares a value without end if that contains itself.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::Arc;

use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tmpl_base::error::{Context, Error, Place, Result};

use super::engine::{Answer, Question, SIMPLIFY, Task};

const NAME: &str = "tmpl-render";
const LIMITS: [(Resource, u64); 4] =
    [(Resource::Cpu, 1), (Resource::Data, 160 << 20), (Resource::Stack, 8 << 20), (Resource::Core, 0)];
const MAX_PLAIN_BYTES: usize = 32 << 10;
const MAX_PLAIN_TOKENS: usize = 500;

#[derive(Serialize, Deserialize)]
enum Message {
    Question(Question),
    Done(String),
    Refused { message: String, place: Option<Place>, hints: Vec<String> },
}

/// Whether a text is short, and neither names nor repeats a value. Most are, and starting a process would take
/// as long as all the rest of a build with nothing to do.
pub fn is_plain(text: &str, is_expression: bool) -> bool {
    let tokens = tokenize(text, is_expression, SyntaxConfig::default()).map_while(Result::ok);
    let mut opens_block = false;
    text.len() <= MAX_PLAIN_BYTES
        && tokens.enumerate().all(|(count, (token, _))| {
            let plain = match token {
                Token::Ident(tag) if opens_block => matches!(tag, "if" | "elif" | "else" | "endif"),
                Token::Mul | Token::Ident("tojson" | "map") => false,
                _ => true,
            };
            opens_block = matches!(token, Token::BlockStart);
            plain && count < MAX_PLAIN_TOKENS
        })
}

pub fn evaluate(task: &Task, answer: &dyn Fn(Question) -> Answer) -> Result<String> {
    let doing = || "cannot run tmpl again, to render";
    let mut command = Command::new(std::env::current_exe().context(doing)?);
    command.arg0(NAME).env_remove("RUST_BACKTRACE").stderr(Stdio::null());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context(doing)?;
    let outcome = converse(&mut child, task, answer);
    let status = child.wait().context(doing)?;
    let limit = match status.signal().and_then(Signal::from_named_raw) {
        None if status.code() != Some(101) => return outcome.context(doing)?,
        Some(Signal::INT | Signal::TERM | Signal::HUP) => return Err(Error::interrupted()),
        Some(Signal::KILL | Signal::XCPU) => "it passes the limit of 1 s of CPU time",
        _ => "it passes the limit of its nesting, or of 160 MiB of memory",
    };
    Err(task.refusal(limit).hint(SIMPLIFY))
}

fn converse(
    child: &mut Child,
    task: &Task,
    answer: &dyn Fn(Question) -> Answer,
) -> io::Result<Result<String>> {
    let (mut input, output) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    let mut output = BufReader::new(output);
    send(&mut input, task)?;
    loop {
        match receive(&mut output)? {
            Message::Question(question) => send(&mut input, &answer(question))?,
            Message::Done(text) => return Ok(Ok(text)),
            Message::Refused { message, place, hints } => {
                let error = place.iter().fold(Error::usage(message), Error::at);
                return Ok(Err(hints.into_iter().fold(error, Error::hint)));
            }
        }
    }
}

pub fn become_worker_if_asked() -> Option<ExitCode> {
    // Only the pipes can fail here, so there is nobody to tell.
    (std::env::args_os().next()? == NAME).then(|| serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

fn serve() -> io::Result<()> {
    for (resource, most) in LIMITS {
        let most = Some(getrlimit(resource).maximum.map_or(most, |given| given.min(most)));
        match setrlimit(resource, Rlimit { current: most, maximum: most }) {
            // macOS has no limit on memory.
            Err(_) if cfg!(target_os = "macos") && resource != Resource::Cpu => {}
            set => set?,
        }
    }
    let task: Task = receive(&mut io::stdin().lock())?;
    let ask = |question| {
        let asked = send(&mut io::stdout(), &Message::Question(question));
        asked.and_then(|()| receive(&mut io::stdin().lock())).map_err(|error| error.to_string())?
    };
    let message = match task.evaluate(Arc::new(ask)) {
        Ok(text) => Message::Done(text),
        Err(error) => {
            let report = error.report().clone();
            Message::Refused { message: report.message, place: report.place, hints: report.hints }
        }
    };
    send(&mut io::stdout(), &message)
}

fn send(pipe: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    pipe.write_all(&line)
}

fn receive<T: DeserializeOwned>(pipe: &mut impl BufRead) -> io::Result<T> {
    let mut line = String::new();
    pipe.read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

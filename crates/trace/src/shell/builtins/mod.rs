//! The shell's builtins. What they compute from known values is exact.

mod command_lookup;
mod declare;
mod folders;
mod print;
pub mod read;
pub mod settings;

use super::Tracer;
use super::fields::{self, Count, Field};
use super::flow::{Boundary, Flow, Status};
use super::programs::Options;
use super::truth::Truth;
use super::value::Value;

impl Tracer<'_> {
    /// `None` if `name` is no builtin.
    pub fn builtin(&mut self, name: &str, arguments: &[Field]) -> Option<Flow> {
        Some(match name {
            ":" | "true" => self.outcome(true),
            "false" => self.outcome(false),
            "." | "source" => self.source(arguments),
            "eval" => self.evaluate(&fields::joined(arguments, " ")),
            "[" | "test" => {
                let closed = name == "[" && arguments.last().is_some_and(|last| last.text() == "]");
                let truth = self.test(&arguments[..arguments.len() - usize::from(closed)]);
                self.outcome(truth)
            }
            "let" => {
                let last = arguments
                    .iter()
                    .map(|argument| self.arithmetic(&argument.value))
                    .collect::<Vec<_>>()
                    .pop();
                self.outcome(last.flatten().map(|number| number != 0))
            }
            "exit" | "logout" => self.jump(self.shell_frame(), Some(self.given_status(arguments))),
            "return" => self.leave_function(arguments),
            "break" | "continue" => self.leave_loop(name == "break", arguments),
            "exec" => self.exec(arguments),
            "builtin" => self.invoke(arguments, false),
            "command" => match Options::leading(arguments, "") {
                options if options.has("v V") => self.locate_command(&options.operands, |name| name.into()),
                options => self.invoke(&options.operands, false),
            },
            "type" | "hash" | "which" => match Options::leading(arguments, "") {
                options if options.has("t") => self.command_kind(&options.operands),
                options => self.locate_command(&options.operands, |_| Value::unknown()),
            },
            "compgen" => self.compgen(arguments),
            "echo" => self.echo(arguments),
            "printf" => self.printf(arguments),
            "read" => self.read_line(arguments),
            "mapfile" | "readarray" => self.read_lines(arguments),
            "getopts" => self.getopts(arguments),
            "cd" => self.cd(arguments),
            "pushd" => self.pushd(arguments),
            "popd" => self.popd(),
            "pwd" => self.pwd(arguments),
            "local" | "export" | "declare" | "typeset" | "readonly" => self.declare_fields(name, arguments),
            declare::REDEFINE => self.redefine(arguments),
            "unset" => self.unset(arguments),
            "alias" => self.alias(arguments),
            "set" => self.set_options(arguments),
            "shopt" => self.shopt(arguments),
            "shift" => self.shift(arguments),
            "trap" => self.trap(arguments),
            "wait" | "umask" | "ulimit" | "kill" | "jobs" | "disown" | "times" | "caller" | "dirs"
            | "unalias" | "complete" | "bind" | "history" | "fg" | "bg" | "enable" => self.opaque(),
            _ => return None,
        })
    }

    /// A command of which neither the output nor the status is known.
    pub fn opaque(&mut self) -> Flow {
        self.print(&Value::unknown());
        self.outcome(Truth::Maybe)
    }

    fn given_status(&self, arguments: &[Field]) -> Status {
        if arguments.is_empty() {
            return self.status;
        }
        let code = |text: &str| text.parse::<i64>().ok().map(|code| code as u8);
        let value = fields::nth(arguments, 0);
        Status {
            ok: value.test(|text| code(text).map(|code| code == 0).into()),
            code: value.known().and_then(code),
        }
    }

    fn leave_function(&mut self, arguments: &[Field]) -> Flow {
        let mut own = self.frames.iter().rev().take_while(|frame| frame.boundary != Boundary::Process);
        let allowed = own.any(|frame| matches!(frame.boundary, Boundary::Function | Boundary::Source));
        match self.frames.iter().rposition(|frame| frame.boundary != Boundary::Loop) {
            Some(frame) if allowed => self.jump(frame, Some(self.given_status(arguments))),
            // Bash complains and goes on, which is how a script tests whether it is sourced.
            _ => self.with_status(Status { ok: Truth::from(self.state.posix).and(Truth::Maybe), code: None }),
        }
    }

    fn leave_loop(&mut self, breaks: bool, arguments: &[Field]) -> Flow {
        let reachable = self
            .frames
            .iter()
            .enumerate()
            .rev()
            .take_while(|(_, frame)| matches!(frame.boundary, Boundary::Loop | Boundary::Source));
        let mut loops: Vec<usize> =
            reachable.filter(|(_, frame)| frame.boundary == Boundary::Loop).map(|(at, _)| at).collect();
        if loops.is_empty() {
            return self.outcome(true);
        }
        if let Some(count) = arguments.first().map_or(Some(1), |count| count.known()?.parse::<usize>().ok()) {
            loops = vec![loops[count.clamp(1, loops.len()) - 1]];
        }
        self.each_of(loops, |tracer, frame| tracer.jump(frame, breaks.then_some(Status::OK)))
    }

    fn exec(&mut self, arguments: &[Field]) -> Flow {
        let command = Options::leading(arguments, "a").operands;
        let flow = self.program(&command);
        let may_be_absent = command.iter().all(|field| field.count != Count::One);
        let rest = if may_be_absent { self.outcome(true) } else { Flow::default() };
        if self.resume(flow) {
            self.jump(self.shell_frame(), Some(Status::UNKNOWN));
        }
        rest
    }
}

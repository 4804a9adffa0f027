//! Programs. One rule covers most: a word that lands in the project is read. Only those that run code,
//! write, delete, or compute paths have a model of their own.

mod archives;
mod builders;
mod compilers;
mod containers;
mod downloads;
mod environment;
mod files;
mod filter_output;
mod filter_programs;
mod filters;
mod find;
mod interpreters;
mod operands;
mod options;
mod other_languages;
mod patches;
mod paths;
mod system_tools;
mod text;
mod unasked;
mod unknown;
mod wrappers;

pub use environment::{Exports, may_be_relative_path};
pub use options::Options;
pub use text::Model as FilterModel;

use super::Tracer;
use super::fields::{Count, Field};
use super::find_script::Code;
use super::flow::Flow;
use super::word_to_files::Intent;
use crate::languages::Language;
use crate::partial_text::{GAPS, basename, dirname, is_unknown};

/// Runs a program, given its name and its arguments.
type Model = for<'a> fn(&mut Tracer<'a>, &str, &[Field]) -> Flow;

fn model(name: &str) -> Option<Model> {
    let model: Model = match name {
        "cp" | "install" | "mv" | "rsync" => |tracer, name, arguments| tracer.copy(name, arguments),
        "ln" => |tracer, _, arguments| tracer.link(arguments),
        "rm" | "rmdir" | "unlink" | "shred" => |tracer, _, arguments| tracer.remove(arguments),
        "chmod" | "chown" | "chgrp" => |tracer, name, arguments| tracer.change_mode(name, arguments),
        "mkdir" | "touch" | "mkfifo" | "truncate" => {
            |tracer, name, arguments| tracer.make_file(name, arguments)
        }
        "tee" => |tracer, _, arguments| tracer.tee(arguments),
        "dd" => |tracer, _, arguments| tracer.dd(arguments),
        "curl" | "wget" => |tracer, name, arguments| tracer.download(name, arguments),
        "docker" | "podman" | "buildah" | "nerdctl" => {
            |tracer, name, arguments| tracer.container_tool(name, arguments)
        }
        "patch" => |tracer, _, arguments| tracer.patch(arguments),
        "git" => |tracer, _, arguments| tracer.git(arguments),
        "tar" | "bsdtar" | "gtar" => |tracer, _, arguments| tracer.tar(arguments),
        "unzip" | "gunzip" | "unxz" | "bunzip2" | "unzstd" => {
            |tracer, name, arguments| tracer.unpack(name, arguments)
        }
        "dirname" | "basename" => |tracer, name, arguments| tracer.path_part(name, arguments),
        "realpath" | "readlink" | "grealpath" | "greadlink" => {
            |tracer, name, arguments| tracer.resolve_path(name.trim_start_matches('g'), arguments)
        }
        "mktemp" => |tracer, _, arguments| tracer.mktemp(arguments),
        "ls" => |tracer, _, arguments| tracer.ls(arguments),
        "seq" => |tracer, _, arguments| tracer.seq(arguments),
        "printenv" => |tracer, _, arguments| tracer.printenv(arguments),
        "find" => |tracer, _, arguments| tracer.find_files(arguments),
        "run-parts" => |tracer, _, arguments| tracer.run_parts(arguments),
        "script" => |tracer, _, arguments| tracer.script_command(arguments),
        "at" | "batch" | "newgrp" => |tracer, _, arguments| {
            tracer.interpret("sh", &Vec::from_iter(Options::parse(arguments, "f q t").value("f").cloned()))
        },
        "xargs" => |tracer, _, arguments| tracer.xargs(arguments),
        "su" | "runuser" | "sg" => |tracer, name, arguments| tracer.su(name, arguments),
        "true" | "false" | "echo" | "printf" | "test" | "[" | "pwd" | "which" => {
            |tracer, name, arguments| tracer.builtin(name, arguments).unwrap_or_default()
        }

        "expr" => |tracer, _, arguments| tracer.expr(arguments),
        "logger" | "sleep" | "tput" | "cowsay" | "notify-send" => |tracer, _, _| tracer.opaque(),
        _ if wrappers::is_wrapper(name) => |tracer, name, arguments| tracer.wrapper(name, arguments),
        _ if filters::is_filter(name) => |tracer, name, arguments| tracer.filter(name, arguments),
        _ if system_tools::reads_metadata(name) => |tracer, _, arguments| tracer.metadata_tool(arguments),
        _ if system_tools::takes_names(name) => |tracer, name, arguments| tracer.system_tool(name, arguments),
        _ if builders::is_builder(name) => |tracer, name, arguments| tracer.build(name, arguments),
        _ if compilers::is_compiler(name) => |tracer, _, arguments| tracer.compile(arguments),
        _ if Language::of_interpreter(name).is_some() => {
            |tracer, name, arguments| tracer.interpret(name, arguments)
        }
        _ => return None,
    };
    Some(model)
}

pub fn is_known(name: &str) -> bool {
    model(name).is_some()
}

impl Tracer<'_> {
    /// Runs a command as `execvp` would: no function or builtin comes into it.
    pub fn program(&mut self, command: &[Field]) -> Flow {
        self.for_each_name(command, &|tracer, command| {
            let (name, arguments) = (command[0].text(), &command[1..]);
            if name.is_empty() {
                return tracer.opaque_status();
            }
            // An unknown `$SUDO` before a command is tried as nothing too, and that is the likelier reading.
            let is_prefix = is_unknown(name) && arguments.len() > 1 && arguments[0].count == Count::Many;
            let is_path = name.contains('/') || name.starts_with(GAPS);
            let path = (!is_prefix && (is_path || tracer.path_reaches_project()))
                .then(|| tracer.on_path(&name.into(), false));
            let Some(path) = path.filter(|path| path.known() != Some("")) else {
                return tracer.guest_program(name, arguments);
            };
            let mut options = tracer.find_code(&Field::new(path), Intent::Run);
            // What is found on the path of one branch may be the guest's program on another.
            if !is_path
                && tracer.value("PATH").known().is_none()
                && !matches!(options.last(), Some(Code::Elsewhere))
            {
                options.push(Code::Elsewhere);
            }
            tracer.each_of(options, |tracer, code| match code {
                Code::File(target) => tracer.following(&target, |tracer| tracer.execute(&target, arguments)),
                Code::Text(text) => tracer.execute_text(name, &text, arguments),
                Code::Elsewhere => tracer.guest_program(name, arguments),
            })
        })
    }

    fn path_reaches_project(&self) -> bool {
        let reaches = |folder: &str| {
            !(folder.starts_with('/') || folder.starts_with(GAPS))
                || self.names_project(folder)
                || self.mount.is_empty()
        };
        self.guest.holds_code || self.value("PATH").texts().any(|path| path.split(':').any(reaches))
    }

    fn guest_program(&mut self, path: &str, arguments: &[Field]) -> Flow {
        let is_installed = !path.contains('/') || dirname(path).ends_with("bin");
        let name = basename(path);
        if is_installed {
            self.search_upward(name);
        }
        match model(name).filter(|_| is_installed) {
            Some(model) => self.nested(|tracer| model(tracer, name, arguments)),
            None => self.unknown_program(name, arguments),
        }
    }
}

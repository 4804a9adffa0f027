//! Programs that run another: `sudo`, `env`, `timeout`, `su -c`, `xargs` and their kind.

use super::Options;
use crate::partial_text::{NUL, has_gap, is_unknown};
use crate::shell::Tracer;
use crate::shell::access::Extent;
use crate::shell::builtins::read::lines;
use crate::shell::fields::{self, Count, Field};
use crate::shell::flow::Flow;
use crate::shell::truth::Truth;
use crate::shell::value::Value;
use crate::shell::word_to_files::Intent;
use crate::syntax::is_name;

/// A wrapper's options that take a value, and how many operands come before the command.
fn syntax(name: &str) -> Option<(&'static str, usize)> {
    Some(match name {
        "sudo" => ("u g h p C D R T U r t user group host prompt chdir", 0),
        "doas" => ("u C", 0),
        "pkexec" => ("user", 0),
        "env" => ("u C S unset chdir split-string", 0),
        "nice" => ("n adjustment", 0),
        "ionice" => ("c n class classdata", 0),
        "time" => ("f o format output", 0),
        "stdbuf" => ("i o e", 0),
        "strace" | "ltrace" => ("o e s p u E", 0),
        "xvfb-run" => ("n s f e p w server-args server-num", 0),
        "unshare" | "nsenter" => ("t R w S G target", 0),
        "setpriv" => ("reuid regid groups inh-caps bounding-set", 0),
        "systemd-run" => ("u p E unit property setenv uid gid", 0),
        "nohup" | "setsid" | "eatmydata" | "fakeroot" | "busybox" | "ccache" | "dbus-run-session"
        | "dbus-launch" | "chronic" | "unbuffer" | "tini" | "dumb-init" | "linux32" | "linux64"
        | "caffeinate" | "xcrun" => ("", 0),
        "timeout" => ("s k signal kill-after", 1),
        "flock" => ("w E timeout wait", 1),
        "chroot" => ("userspec groups", 1),
        "taskset" | "chrt" | "gosu" | "su-exec" | "setuidgid" | "setuser" | "setarch" | "arch-chroot" => {
            ("", 1)
        }
        _ => return None,
    })
}

pub fn is_wrapper(name: &str) -> bool {
    syntax(name).is_some()
}

impl Tracer<'_> {
    pub(super) fn wrapper(&mut self, name: &str, arguments: &[Field]) -> Flow {
        let (valued, skipped) = syntax(name).unwrap_or_default();
        let options = Options::leading(arguments, valued);
        let (own, command) = options.operands.split_at(skipped.min(options.operands.len()));
        for file in own.iter().filter(|_| name == "flock") {
            self.read_if_there(&file.value, Intent::Operand, Extent::Presence, "locks");
        }
        self.in_process(|tracer| {
            let (is_sudo, is_env) = (matches!(name, "sudo" | "doas"), name == "env");
            let is_dash = is_env && command.first().is_some_and(|first| first.text() == "-");
            if is_dash
                || (is_env && options.has("i ignore-environment"))
                || (is_sudo && options.has("i login"))
            {
                tracer.clear_environment();
            } else if is_sudo
                && !options.has("E")
                && !options.given.iter().any(|(name, list)| name == "preserve-env" && list.is_none())
            {
                tracer.keep_only(options.values("preserve-env"));
            }
            if is_sudo {
                tracer.change_user(options.has("i login"));
            }
            for name in options.values("u unset").filter(|_| is_env) {
                tracer.export(name.text(), Value::unset());
            }
            let folder = options.value(if is_env {
                "C chdir"
            } else if is_sudo {
                "D chdir"
            } else {
                ""
            });
            if let Some(folder) = folder
                .map(|folder| folder.value.clone())
                .or_else(|| name.ends_with("chroot").then(|| "/".into()))
            {
                tracer.enter_folder(&folder, false);
            }
            let mut command = tracer.leading_assignments(&command[usize::from(is_dash)..]);
            if command.first().is_some_and(|first| first.text() == "--") {
                command = &command[1..];
            }
            match (command, options.value("S split-string").filter(|_| is_env)) {
                (_, Some(text)) => tracer.interpret(
                    "sh",
                    &[Field::new("-c"), Field::new(text.value.concat(&" \"$@\"".into())), Field::new("sh")]
                        .into_iter()
                        .chain(command.iter().cloned())
                        .collect::<Vec<_>>(),
                ),
                ([flag, ..], _) if flag.text() == "-c" => tracer.interpret("sh", command),
                ([], _) if is_env => tracer.print_environment(),
                ([], _) if name.ends_with("chroot") || options.has("i s login shell") => {
                    tracer.interpret("bash", &[])
                }
                // These go through a shell, so a builtin such as `source` works.
                _ if is_sudo && options.has("i s login shell") => tracer.invoke(command, false),
                _ => tracer.program(command),
            }
        })
    }

    /// Exports each leading `NAME=VALUE`, and returns the rest.
    fn leading_assignments<'f>(&mut self, mut words: &'f [Field]) -> &'f [Field] {
        while let Some((first, rest)) = words.split_first() {
            let pairs: Option<Vec<_>> = first
                .value
                .texts()
                .map(|text| text.split_once('=').filter(|(name, _)| is_name(name)))
                .collect();
            let Some(pairs) = pairs else { break };
            for (name, _) in &pairs {
                let mut value =
                    Value::any_of(pairs.iter().filter(|(other, _)| other == name).map(|(_, value)| *value));
                if first.count != Count::One || pairs.iter().any(|(other, _)| other != name) {
                    value = value.union(&self.value(name));
                }
                self.export(name, value);
                self.exports.note_prefix(name);
            }
            words = rest;
        }
        words
    }

    fn keep_only<'f>(&mut self, lists: impl Iterator<Item = &'f Field>) {
        let kept: Vec<_> =
            lists.flat_map(|list| list.text().split(',')).map(|name| (name, self.value(name))).collect();
        self.clear_environment();
        kept.into_iter().for_each(|(name, value)| self.export(name, value));
    }

    fn change_user(&mut self, login: bool) {
        // It may be the same user as before.
        let home = self
            .collector
            .request
            .env
            .get("HOME")
            .cloned()
            .flatten()
            .into_iter()
            .chain(["/home/\0".into(), "/root".into()]);
        let home = Value::any_of(home);
        self.export("HOME", home.clone());
        for name in ["USER", "LOGNAME", "SUDO_USER", "SUDO_UID", "SUDO_GID", "SUDO_COMMAND", "MAIL", "LANG"] {
            self.export(name, Value::unknown().union(&Value::unset()));
        }
        if login {
            let shell = self.shell();
            (shell.cwd, shell.open) = (home, true);
        }
    }

    pub(super) fn su(&mut self, name: &str, arguments: &[Field]) -> Flow {
        let options = Options::parse(
            arguments,
            "c s g G u w command session-command shell group user whitelist-environment",
        );
        let is_login = options.has("l login") || options.operands.iter().any(|operand| operand.text() == "-");
        let operands: Vec<Field> =
            options.operands.iter().filter(|operand| operand.text() != "-").cloned().collect();
        let after_user = operands.get(1..).unwrap_or_default();
        self.in_process(|tracer| {
            if is_login {
                tracer.keep_only(options.values("w whitelist-environment"));
            }
            if !options.has("m p preserve-environment") {
                tracer.change_user(is_login);
            }
            match options.value("c command session-command") {
                _ if name == "runuser" && options.has("u user") => {
                    tracer.program(&Options::leading(arguments, "u g G user group").operands)
                }
                Some(code) => {
                    tracer.interpret("bash", &[&[Field::new("-c"), code.clone()], after_user].concat())
                }
                None if name == "sg" => tracer.interpret("sh", &[&[Field::new("-c")], after_user].concat()),
                None => tracer.interpret("bash", after_user),
            }
        })
    }

    /// `script`, which runs a shell on a terminal of its own.
    pub(super) fn script_command(&mut self, arguments: &[Field]) -> Flow {
        let options = Options::parse(arguments, "c E O T command echo log-out log-timing");
        options.operands.iter().for_each(|log| self.create(&log.value));
        self.print(&Value::unknown());
        let code = options.value("c command").map(|code| [Field::new("-c"), code.clone()]);
        self.interpret("bash", code.as_ref().map_or(&[], |code| code))
    }

    pub(super) fn xargs(&mut self, arguments: &[Field]) -> Flow {
        let options = Options::leading(arguments, "a d E I L n P s arg-file delimiter max-args max-procs");
        let input = match options.value("a arg-file") {
            Some(file) => {
                let lookup = self.read(file, Extent::Presence, "reads");
                self.contents(&lookup)
            }
            None => self.input_text(),
        };
        // With no command it only tidies up blanks.
        if options.operands.is_empty() && input.texts().all(|text| is_unknown(text.trim())) {
            self.print(&input);
            return self.opaque_status();
        }
        let placeholder =
            options.value("I replace").map(Field::text).or(options.has("i replace").then_some("{}"));
        let delimiter =
            options.value("d delimiter").and_then(|given| given.text().replace("\\n", "\n").chars().next());
        let mut items = lines(&input, if options.has("0 null") { NUL } else { delimiter.unwrap_or('\n') });
        if placeholder.is_none() && delimiter.is_none() && !options.has("0 null") {
            let words = |line: &str| {
                shlex::split(line)
                    .filter(|_| !has_gap(line))
                    .unwrap_or_else(|| line.split_whitespace().map(Into::into).collect())
            };
            let split = |line: Field| match line.known() {
                Some(text) => words(text).into_iter().map(Field::new).collect(),
                None => vec![Field::many(line.value.flat_map(words))],
            };
            items = items.into_iter().flat_map(split).collect();
        }
        let command =
            if options.operands.is_empty() { vec![Field::new("echo")] } else { options.operands.clone() };
        let batch = options
            .value("n max-args")
            .and_then(|count| count.text().parse().ok())
            .filter(|_| fields::length(&items).is_some());
        let batch =
            if placeholder.is_some() || options.has("L") { 1 } else { batch.unwrap_or(usize::MAX).max(1) };
        let flow = self.in_process(|tracer| {
            tracer.shell().set_input(0, None);
            for items in items.chunks(batch) {
                let command = match placeholder {
                    Some(placeholder) => with_placeholder(&command, placeholder, &items[0].value),
                    None => [&command, items].concat(),
                };
                tracer.run_for(items[0].count, &command);
            }
            tracer.outcome(Truth::Maybe)
        });
        flow.changed(|shell| shell.set_input(0, None))
    }

    /// Runs a program for an item that is there as often as `count` says.
    pub fn run_for(&mut self, count: Count, command: &[Field]) {
        let flow = match count {
            Count::One => self.nested(|tracer| tracer.program(command)),
            _ => self.until_stable(|tracer| tracer.nested(|tracer| tracer.program(command))),
        };
        self.resume(flow);
    }
}

pub fn with_placeholder(command: &[Field], placeholder: &str, item: &Value) -> Vec<Field> {
    let fill = |word: &Field| {
        let value = word.value.flat_map(|text| {
            item.texts().map(move |item| text.replace(placeholder, &item[..item.floor_char_boundary(4096)]))
        });
        Field { value, count: word.count }
    };
    command.iter().map(|word| if placeholder.is_empty() { word.clone() } else { fill(word) }).collect()
}

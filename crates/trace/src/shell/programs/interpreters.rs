//! Runs code: a project file by its shebang, or whatever an interpreter is given.

use super::Options;
use super::text::from_perl;

use crate::languages::python::Program;
use crate::languages::{Language, Shebang, build_files};
use crate::partial_text::{GAPS, UNKNOWN, dirname, is_unknown};
use crate::shell::Tracer;
use crate::shell::access::Extent;
use crate::shell::fields::{Count, Field};
use crate::shell::find_script::Code;
use crate::shell::flow::Flow;
use crate::shell::state::Stream;
use crate::shell::truth::Truth;
use crate::shell::value::Value;
use crate::shell::word_to_files::{Intent, Target};
use crate::tree::{Entry, Role};

impl Tracer<'_> {
    pub fn execute(&mut self, target: &Target, arguments: &[Field]) -> Flow {
        self.execute_as(target, arguments, Role::Run)
    }

    /// Follows a script that may only be data, and so is shipped as it is.
    pub fn execute_in_case(&mut self, target: &Target, arguments: &[Field]) -> Flow {
        let outer = self.collector.begin_guess(
            target.found.path.as_str(),
            "a program that is not known is given this script, and may run it",
        );
        let flow = self.execute_as(target, arguments, Role::Data);
        self.collector.site.widened = outer;
        flow
    }

    fn execute_as(&mut self, target: &Target, arguments: &[Field], role: Role) -> Flow {
        let (path, shebang) = (&target.found.path, self.shebang(&target.found.path));
        let by_name =
            Language::of_extension(path.as_str()).filter(|_| role == Role::Data || target.guess.is_some());
        let language = shebang.language.or(by_name).unwrap_or(Language::Bash);
        if !language.is_shell() {
            self.collector.take(&target.found, role, "runs");
            return self.other_language(language, target, arguments);
        }
        // Autoconf's output is too long to follow, and reads its folder as a build tool does.
        if path.name() == "configure"
            && let Some(folder) = self.collector.probe(dirname(path.as_str()))
        {
            self.collector.take(&target.found, role, "runs");
            build_files::follow(&mut self.collector, &folder, "configure");
            self.fill(&".".into());
            return self.unknown_program("configure", arguments);
        }
        let options: Vec<Field> = shebang.options.iter().map(|option| Field::new(option.as_str())).collect();
        self.in_process(|tracer| {
            tracer.start_shell(language == Language::Posix, target.spelt.as_str().into(), arguments);
            tracer.shell_options(&options);
            tracer.shell_file(target, role)
        })
    }

    /// Runs a file that the script wrote itself.
    pub fn execute_text(&mut self, name: &str, text: &Value, arguments: &[Field]) -> Flow {
        let language = text
            .texts()
            .find_map(|text| Shebang::of(text.replace(GAPS, " ").as_bytes()).language)
            .unwrap_or(Language::Bash);
        self.run_text(language, name.into(), text, arguments)
    }

    fn run_text(&mut self, language: Language, zero: Value, text: &Value, arguments: &[Field]) -> Flow {
        if language.is_shell() {
            return self.in_process(|tracer| {
                tracer.start_shell(language == Language::Posix, zero, arguments);
                tracer.evaluate(text)
            });
        }
        self.other_language_text(language, zero.single().unwrap_or(UNKNOWN), text, arguments)
    }

    /// A shell, Python or another interpreter, by its name.
    pub fn interpret(&mut self, name: &str, arguments: &[Field]) -> Flow {
        // An unknown `$FLAGS` comes before the script, and is not it.
        let is_flags = |field: &&Field| field.count != Count::One && field.value.texts().all(is_unknown);
        let flags = arguments.iter().take_while(is_flags).count();
        let arguments = if flags < arguments.len() { &arguments[flags..] } else { arguments };
        let language = Language::of_interpreter(name).unwrap_or(Language::Scripting);
        if language.is_shell() {
            return self.in_process(|tracer| tracer.shell_program(name, language, arguments));
        }
        let (valued, inline) = match name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
            _ if language == Language::Python => ("c m W X", "c"),
            "node" | "nodejs" | "bun" => ("e p r eval print require", "e p eval print"),
            "php" => ("r d c", "r"),
            "expect" | "fish" | "pwsh" => ("c", "c"),
            _ => ("e E r I M eval require", "e E eval"),
        };
        let end = arguments
            .iter()
            .position(|argument| language == Language::Python && matches!(argument.text(), "-c" | "-m"));
        let (own, later) = arguments.split_at(end.map_or(arguments.len(), |at| arguments.len().min(at + 2)));
        // Node's `-pe` is `-p`, and not `-p` with the code `e`.
        let own: Vec<Field> =
            own.iter()
                .map(|word| {
                    if word.text() == "-pe" && inline.contains('p') { Field::new("-p") } else { word.clone() }
                })
                .collect();
        let mut options = Options::leading(&own, valued);
        options.operands.extend_from_slice(later);
        if name == "perl"
            && options.has("p")
            && options.only("p e l").is_some()
            && let Some(script) = options.value("e").and_then(Field::known).and_then(from_perl)
        {
            return self
                .filter("sed", &[&[Field::new("-E"), Field::new(script)], &options.operands[..]].concat());
        }
        for value in options.other_values(&format!("m {inline}")) {
            self.operand(&value.value);
        }
        if matches!(name, "deno" | "bun")
            && options.operands.first().is_some_and(|first| first.text() == "run")
        {
            return self.interpret("node", &options.operands[1..]);
        }
        match (options.value(inline), options.value("m"), options.operands.split_first()) {
            (Some(code), ..) => self.run_text(language, name.into(), &code.value, &options.operands),
            (_, Some(module), _) if language == Language::Python => {
                module.value.texts().for_each(|module| self.python(Program::Module(module)));
                match module.text() {
                    tool @ ("pip" | "build" | "pytest") => self.build(tool, &options.operands),
                    "venv" => self.make_file("mkdir", &options.operands),
                    _ => self.unknown_program(name, &options.operands),
                }
            }
            (.., Some((script, _))) if script.text() != "-" => {
                self.interpret_file(name, language, &options.operands)
            }
            _ => self.interpret_input(name, language, options.operands.get(1..).unwrap_or_default()),
        }
    }

    fn shell_program(&mut self, name: &str, language: Language, arguments: &[Field]) -> Flow {
        self.start_shell(language == Language::Posix, name.into(), &[]);
        let (letters, rest) = self.shell_options(arguments);
        if letters.contains(['l', 'i']) {
            self.shell().open = true;
            [name, "profile"].into_iter().for_each(|files| self.hand_over_settings(files));
        }
        match rest {
            [code, rest @ ..] if letters.contains('c') => {
                let shell = self.shell();
                shell.zero = rest.first().map_or(name.into(), |zero| zero.value.clone());
                shell.arguments = rest.get(1..).unwrap_or_default().into();
                self.evaluate(&code.value)
            }
            [script, ..] if letters.contains('n') => {
                self.read(script, Extent::Presence, "checks");
                self.outcome(Truth::Maybe)
            }
            [_, ..] if !letters.contains('s') => self.interpret_file(name, language, rest),
            _ => self.interpret_input(name, language, rest),
        }
    }

    /// Runs the first of `words`. For a shell, the current process is that shell already.
    fn interpret_file(&mut self, name: &str, language: Language, words: &[Field]) -> Flow {
        let Some((script, arguments)) = words.split_first() else { return self.opaque() };
        let mut folders = self.find(&script.value, Intent::Folder).targets;
        folders.retain(|target| {
            target.found.entry == Some(Entry::Folder) && target.guess.is_none() && !language.is_shell()
        });
        let options = if folders.is_empty() {
            self.find_code(script, Intent::Run)
        } else {
            folders.into_iter().map(Code::File).collect()
        };
        self.each_of(options, |tracer, code| match code {
            Code::File(target) => tracer
                .following(&target, |tracer| tracer.run_file(language, &target, &target.spelt, arguments)),
            Code::Text(text) => tracer.run_text(language, script.value.clone(), &text, arguments),
            // A script that may be absent leaves the next word in its place.
            Code::Elsewhere if script.count != Count::One && !arguments.is_empty() => {
                tracer.nested(|tracer| tracer.interpret_file(name, language, arguments))
            }
            Code::Elsewhere => tracer.unknown_program(name, arguments),
        })
    }

    fn run_file(&mut self, language: Language, target: &Target, zero: &str, arguments: &[Field]) -> Flow {
        if !language.is_shell() {
            self.collector.take(
                &target.found,
                if target.guess.is_some() { Role::Data } else { Role::Run },
                "runs",
            );
            return self.other_language(language, target, arguments);
        }
        let shell = self.shell();
        (shell.zero, shell.arguments) = (zero.into(), arguments.into());
        self.shell_file(target, Role::Run)
    }

    /// Code on standard input. Code that is downloaded is assumed to name no project file.
    fn interpret_input(&mut self, name: &str, language: Language, arguments: &[Field]) -> Flow {
        let input = self.state.inputs.get(&0).cloned();
        let before = self.state.clone();
        self.shell().set_input(0, None);
        let flow = match input {
            Some(Stream::File(path)) => {
                let targets = self.find(&path, Intent::Path).targets;
                self.each_of(targets, |tracer, target| {
                    tracer.following(&target, |tracer| tracer.run_file(language, &target, name, arguments))
                })
            }
            Some(stream)
                if let text = self.stream_text(&stream)
                    && text.single() != Some(UNKNOWN) =>
            {
                if language.is_shell() {
                    self.shell().arguments = arguments.into();
                    self.evaluate(&text)
                } else {
                    self.run_text(language, name.into(), &text, arguments)
                }
            }
            _ => self.unknown_program(name, arguments),
        };
        flow.changed(|shell| shell.inputs = before.inputs.clone())
    }
}

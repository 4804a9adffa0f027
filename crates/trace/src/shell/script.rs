//! Code from a file or a string: `source`, a child script, `eval`, `-c`, and what to do when it does not parse.

use std::mem::replace;
use std::rc::Rc;
use std::sync::Arc;

use tmpl_base::error::{Error, Result};

use super::call::Callee;
use super::fields::Field;
use super::find_script::Code;
use super::flow::{Boundary, Flow};
use super::truth::Truth;
use super::value::Value;
use super::word_to_files::{Intent, Target};
use super::{FUEL_PER_BYTE, Tracer};
use crate::input_collector::DECLARE;
use crate::languages::{Language, Shebang};
use crate::partial_text::{COMPUTED, GAPS, PICKED, basename, has_gap, tidy};
use crate::syntax::{Script, parse};
use crate::tree::{Entry, ProjectPath, Role, TEXT_LIMIT, Tree, normalised};

/// The names that `/etc/os-release` and `/etc/lsb-release` set, even over a script's own.
const RELEASE_NAMES: &str = "NAME ID ID_LIKE PRETTY_NAME VERSION VERSION_ID VERSION_CODENAME UBUNTU_CODENAME \
    VARIANT VARIANT_ID BUILD_ID PLATFORM_ID DISTRIB_ID DISTRIB_RELEASE DISTRIB_CODENAME DISTRIB_DESCRIPTION";

/// Separates a trap's code from the line and file that set it.
const TRAP_PLACE: char = '\x12';

/// A script's syntax tree, less any binary payload.
fn load(tree: &Tree, path: &ProjectPath) -> Result<Script> {
    let head = if tree.size(path)? > TEXT_LIMIT { tree.head(path, TEXT_LIMIT)? } else { Vec::new() };
    let bytes = if head.contains(&0) { head.into() } else { tree.read(path)? };
    let bytes = normalised(&bytes);
    let text = &bytes[..memchr::memchr(0, &bytes).unwrap_or(bytes.len())];
    if !text.contains(&b'\n') && text.trim_ascii_end().contains(&b'\r') {
        return Err(Error::usage(format!(
            "the lines of `{path}` end in a bare CR, so a shell would see only one"
        ))
        .hint("save it with LF or CRLF line ends"));
    }
    Ok(parse(&String::from_utf8_lossy(text), 1))
}

impl Tracer<'_> {
    /// What a file's first line says. Only a file that may be small enough for a script is read in full.
    pub fn shebang(&mut self, path: &ProjectPath) -> Arc<Shebang> {
        let tree = self.collector.tree;
        let shebang = tree.derive(path, || match tree.size(path)? {
            0..=0x4_0000 => Ok(Shebang::of(&tree.read(path)?)),
            _ => Ok(Shebang::of(&tree.head(path, 512)?)),
        });
        self.collector.checked(shebang).unwrap_or_default()
    }

    /// The language of a file that says it is a script, by its shebang or its name.
    pub fn evident_language(&mut self, target: &Target) -> Option<Language> {
        let Some(Entry::File { .. }) = target.found.entry else { return None };
        self.shebang(&target.found.path)
            .language
            .or_else(|| Language::of_extension(target.found.path.as_str()))
    }

    /// Traces a project file as shell in the current state.
    pub fn shell_file(&mut self, target: &Target, role: Role) -> Flow {
        let (tree, path) = (self.collector.tree, &target.found.path);
        let verb = if role == Role::Run { "runs" } else { "sources" };
        let evident = self.evident_language(target);
        let script = match evident {
            Some(Language::Binary) => None,
            _ if target.guess.is_some() && tree.size(path).is_ok_and(|size| size > TEXT_LIMIT) => None,
            _ => self.collector.checked(tree.derive(path, || load(tree, path))),
        };
        // A guess sweeps up files that are no scripts, and those must reach the guest unchanged.
        let plausible = target.guess.is_none() || evident.is_some_and(Language::is_shell);
        self.collector.take(&target.found, if plausible { role } else { Role::Data }, verb);
        let Some(script) = script.filter(|script| plausible || (evident.is_none() && script.fault.is_none()))
        else {
            return self.outcome(Truth::Maybe);
        };
        if target.guess.is_some() && self.is_guessed_enough(path) {
            self.shell().open = true;
            return self.outcome(Truth::Maybe);
        }
        if self.fuelled.insert(path.clone()) && !self.stopped() {
            self.fuel += tree.size(path).unwrap_or(0).min(TEXT_LIMIT) as usize * FUEL_PER_BYTE + 64;
        }
        let (code, file, source) = (Arc::as_ptr(&script).addr(), path.as_str(), target.spelt.as_str().into());
        let name = if role == Role::Run { "main" } else { "source" };
        self.call(Callee { code, name, file, source, verb, object: file }, |tracer| {
            tracer.collector.site.muted |= !plausible && tracer.is_prose(path);
            if role == Role::Run {
                return tracer.script(&script, path.parent().as_ref());
            }
            tracer.push_frame(Boundary::Source);
            let flow = tracer.script(&script, path.parent().as_ref());
            tracer.pop_frame(flow).0
        })
    }

    fn is_prose(&self, path: &ProjectPath) -> bool {
        matches!(
            crate::partial_text::extension(path.as_str()),
            "md" | "txt" | "rst" | "json" | "yml" | "yaml" | "toml"
        )
    }

    /// If the script does not parse, `folder` is taken in place of what it may have named.
    pub fn script(&mut self, script: &Script, folder: Option<&ProjectPath>) -> Flow {
        self.under_directives(&script.directives, |tracer| tracer.outcome(true));
        let flow = self.list(&script.body);
        // A shell runs what comes before a fault, so whatever follows a last `exit` is no concern of its.
        let Some(fault) = script.fault.as_ref().filter(|_| self.resume(flow.clone())) else { return flow };
        if let Some(folder) = folder {
            self.collector.site.line = fault.line;
            let because = format!("the script does not parse: {}", fault.message);
            let hint = "fix it, or set `trace = false` on the step and list its `inputs`";
            // Code that is only nested too deep is valid, and may name anything.
            if folder.is_root() || fault.too_deep {
                self.collector.take_everything(&because, hint);
            } else if let Some(found) = self.collector.look(folder.as_str()) {
                self.collector.unsure(format!("{because}, so all of `{folder}` is an input"), hint);
                self.collector.guessing(&format!("{folder}/**"), &because, |collector| {
                    collector.take_whole(&found, "may read")
                });
            }
        }
        for statement in script.salvage.chunks(1) {
            // Nothing is known of the branches that these were in.
            self.perhaps(|tracer| tracer.list(statement));
        }
        self.shell().open = true;
        self.outcome(Truth::Maybe)
    }

    /// Runs code that may not run at all, and that cannot end the script.
    pub fn perhaps(&mut self, run: impl FnOnce(&mut Self) -> Flow) {
        let before = self.state.clone();
        self.push_frame(Boundary::Subshell);
        let flow = self.doubtful(true, run);
        self.frames.pop();
        let after = self.join_states(flow.ok, flow.failed);
        self.state = self.join_states(Some(before.clone()), after).unwrap_or(before);
    }

    /// Runs a string as code in the current shell.
    pub fn evaluate(&mut self, code: &Value) -> Flow {
        if code.is_several() {
            return self.until_stable(|tracer| tracer.evaluate(&code.one()));
        }
        self.each_of(code.texts().collect(), |tracer, text| {
            tracer.nested(|tracer| tracer.once_if_costly(text, |tracer| tracer.evaluate_text(text)))
        })
    }

    fn evaluate_text(&mut self, text: &str) -> Flow {
        self.spend(text.len() / 16);
        let line = self.collector.site.line;
        // The output of a guest tool is assumed to set variables and to name no project file.
        if has_gap(text) && text.trim_matches(|c: char| GAPS.contains(&c) || c.is_whitespace()).is_empty() {
            if text.contains([COMPUTED, PICKED]) {
                self.run_filtered_code();
            }
            self.shell().open = true;
            return self.outcome(Truth::Maybe);
        }
        let script = parse(text, line);
        if let Some(fault) = script.fault.as_ref().filter(|_| self.names_project(text)) {
            self.collector
                .unsure(format!("code that names the project does not parse: {}", fault.message), DECLARE);
            self.take_mentions(&text.into(), "names");
        }
        // Code that comes back to itself with nothing changed has nothing new to read.
        if self.evaluating.iter().any(|(outer, state)| outer == text && *state == self.state) {
            return self.outcome(Truth::Maybe);
        }
        self.evaluating.push((text.into(), self.state.clone()));
        let too_deep = self.evaluating.len() > 64;
        let flow = if too_deep { self.too_deep_to_evaluate(text) } else { self.script(&script, None) };
        self.evaluating.pop();
        self.collector.site.line = line;
        flow
    }

    fn too_deep_to_evaluate(&mut self, text: &str) -> Flow {
        self.collector.unsure("`eval` goes deeper than the limit of 64".into(), DECLARE);
        self.take_mentions(&text.into(), "names");
        self.outcome(Truth::Maybe)
    }

    /// A trap's code, tied to the current line.
    pub fn placed_trap(&self, code: &Value) -> Value {
        let site = &self.collector.site;
        code.map(|text| format!("{text}{TRAP_PLACE}{}{TRAP_PLACE}{}", site.line, site.file))
    }

    pub fn trap_code(&mut self, code: &Value) -> Flow {
        let site = self.collector.site.clone();
        let flow = self.each_of(code.texts().collect(), |tracer, text| {
            let mut parts = text.split(TRAP_PLACE);
            let code = parts.next().unwrap_or_default();
            if let (Some(Ok(line)), Some(file)) = (parts.next().map(str::parse), parts.next()) {
                tracer.collector.site = site.clone();
                if file != site.file {
                    tracer.collector.enter(file, "ends with a trap of", file);
                }
                tracer.collector.site.line = line;
            }
            tracer.evaluate(&code.into())
        });
        self.collector.site = site;
        flow
    }

    /// `source FILE [ARGUMENT…]`
    pub fn source(&mut self, arguments: &[Field]) -> Flow {
        let arguments = if arguments.first().is_some_and(|first| first.text() == "--") {
            &arguments[1..]
        } else {
            arguments
        };
        let Some((file, arguments)) = arguments.split_first() else { return self.outcome(false) };
        let outer =
            (!arguments.is_empty()).then(|| replace(&mut self.shell().arguments, Rc::from(arguments)));
        let file = Field { value: self.on_path(&file.value, true), count: file.count };
        let options = self.find_code(&file, Intent::Source);
        let flow = self.each_of(options, |tracer, code| match code {
            Code::File(target) => {
                tracer.following(&target, |tracer| tracer.shell_file(&target, Role::Sourced))
            }
            Code::Text(text) => {
                tracer.push_frame(Boundary::Source);
                let flow = tracer.evaluate(&text);
                tracer.pop_frame(flow).0
            }
            Code::Elsewhere => tracer.source_guest_file(&file.value),
        });
        match outer {
            Some(outer) => flow.changed(|shell| shell.arguments = outer.clone()),
            None => flow,
        }
    }

    fn source_guest_file(&mut self, path: &Value) -> Flow {
        if path.texts().any(|path| basename(path).ends_with("-release")) {
            for name in RELEASE_NAMES.split(' ') {
                if self.state.variable(name).is_some() {
                    self.set(name, self.value(name).union(&Value::unknown()));
                }
            }
        }
        // What is left of a file that the script has edited is its keys.
        let paths = path.texts().flat_map(|text| self.absolute(text)).collect::<Vec<_>>();
        if paths.iter().any(|path| !has_gap(path) && self.guest.any(&tidy(path), |change| change.edited)) {
            let lookup = self.find(path, Intent::Operand);
            let settings = self.contents(&lookup);
            self.unsettle_keys(&settings);
        }
        if !self.state.open && !matches!(path.known(), Some("/dev/null" | "")) {
            self.shell().open = true;
        }
        self.outcome(Truth::Maybe)
    }
}

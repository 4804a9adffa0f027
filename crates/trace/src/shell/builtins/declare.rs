//! `local`, `export`, `declare`, `unset` and `alias`.

use std::rc::Rc;
use std::sync::Arc;

use crate::partial_text::{COMPUTED, PICKED, UNTOLD, has_gap};
use crate::shell::Tracer;
use crate::shell::assign::{AssignedValue, Binding, split_subscript};
use crate::shell::fields::{Count, Field};
use crate::shell::flow::{Boundary, Flow};
use crate::shell::programs::Options;
use crate::shell::state::{Body, Function};
use crate::shell::truth::Truth;
use crate::shell::value::Value;
use crate::shell::variable::{Attribute, Data, Variable};
use crate::syntax::{Kind, Part, Word, is_name, parse};

/// What `declare -f` prints in place of a function's text: a command that defines the function again.
pub const REDEFINE: &str = "\x05function";

/// The option letters that were given with a minus, and with a plus.
#[derive(Default)]
struct Flags {
    on: String,
    off: String,
}

impl Tracer<'_> {
    /// Operands that look like assignments are not split, so they are taken as words.
    pub fn declare_words(&mut self, builtin: &str, words: &[Word]) -> Flow {
        let mut operands = Vec::new();
        for word in words {
            match &word[..] {
                [Part::Assign(assign)] => operands.push(Ok(self.expand_assignment(assign))),
                _ => operands.extend(self.fields_that_count(std::slice::from_ref(word)).into_iter().map(Err)),
            }
        }
        self.declare(builtin, operands)
    }

    pub fn declare_fields(&mut self, builtin: &str, arguments: &[Field]) -> Flow {
        self.declare(builtin, arguments.iter().cloned().map(Err).collect())
    }

    fn declare(&mut self, builtin: &str, operands: Vec<Result<Binding, Field>>) -> Flow {
        let (mut flags, mut found, mut named) = (Flags::default(), Truth::Yes, false);
        for operand in operands {
            match operand {
                Err(ref field) if let Some(letters) = field.text().strip_prefix('-') => {
                    flags.on.push_str(letters)
                }
                Err(ref field) if let Some(letters) = field.text().strip_prefix('+') => {
                    flags.off.push_str(letters)
                }
                operand => {
                    named = true;
                    match operand {
                        Err(name) if flags.on.contains(['f', 'F']) => {
                            found = found.and(self.declare_function(builtin, &flags, name.text()))
                        }
                        _ if flags.on.contains('p') => return self.print_environment(),
                        Ok(binding) => {
                            self.declare_one(builtin, &flags, &binding.name.clone(), Some(binding))
                        }
                        Err(field) => self.declare_text(builtin, &flags, &field),
                    }
                }
            }
        }
        match named {
            true => self.outcome(found),
            false if flags.on.contains('F') => self.list_functions("", "declare -f "),
            false if flags.on.contains('f') => {
                self.state
                    .functions
                    .names()
                    .iter()
                    .for_each(|name| _ = self.declare_function(builtin, &flags, name));
                self.outcome(true)
            }
            false => self.print_environment(),
        }
    }

    /// Prints the name of each function that starts with `start`, after `lead`.
    pub(super) fn list_functions(&mut self, start: &str, lead: &str) -> Flow {
        let mut names = self.state.functions.names();
        names.sort_unstable();
        self.spend(names.len());
        self.functions_listed = true;
        for name in names.iter().filter(|name| name.starts_with(start)) {
            if let Some(function) = self.state.function(name) {
                let count = if function.sure { Count::One } else { Count::Optional };
                self.print_line(&format!("{lead}{name}").into(), count);
            }
        }
        self.outcome(Truth::Maybe)
    }

    pub fn print_environment(&mut self) -> Flow {
        let request = self.collector.request;
        request.env.keys().for_each(|name| self.collector.read_variable(name));
        self.opaque()
    }

    fn declare_function(&mut self, builtin: &str, flags: &Flags, name: &str) -> Truth {
        let Some(function) = self.state.function(name).cloned() else {
            return Truth::from(self.state.open || name.is_empty() || has_gap(name)).and(Truth::Maybe);
        };
        if builtin == "export" || flags.on.contains('x') {
            let exported = Function { exported: true, process: self.state.process, ..function.clone() };
            self.shell().functions.set(name, Some(exported));
        } else if flags.on.contains('F') {
            self.print_line(&name.into(), if function.sure { Count::One } else { Count::Optional });
        } else if self.state.output.is_some() {
            self.print(&format!("{REDEFINE} {name}\n").into());
            self.printed_functions.insert(name.into(), function.clone());
        }
        Truth::from(function.sure).or(Truth::Maybe)
    }

    pub(super) fn redefine(&mut self, arguments: &[Field]) -> Flow {
        for name in arguments.iter().map(Field::text) {
            if let Some(function) = self.printed_functions.get(name) {
                let function = Function { exported: false, process: self.state.process, ..function.clone() };
                self.shell().functions.set(name, Some(function));
            }
        }
        self.outcome(true)
    }

    /// An operand that was computed, such as `"$name=$value"`.
    fn declare_text(&mut self, builtin: &str, flags: &Flags, field: &Field) {
        let sure = field.count == Count::One && field.value.single().is_some();
        for text in field.value.texts() {
            let before = (!sure).then(|| self.state.clone());
            let (target, value) =
                text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
            let (name, index) = split_subscript(target.trim_end_matches('+'));
            let binding = value.or(has_gap(name).then_some("\0")).map(|value| Binding {
                name: name.into(),
                index: index.map(Value::from),
                append: target.ends_with('+'),
                given: AssignedValue::Scalar(value.into()),
            });
            match binding {
                Some(binding) if has_gap(name) => {
                    if let Some(settings) =
                        self.last_filtered.clone().filter(|_| name.contains([COMPUTED, PICKED, UNTOLD]))
                    {
                        self.unsettle_keys(&settings);
                    }
                    self.bind(binding);
                }
                Some(_)
                    if is_name(name)
                        && flags.on.contains(['a', 'A'])
                        && text.contains("=(")
                        && text.ends_with(')') =>
                {
                    self.declare_one(builtin, flags, name, None);
                    let flow = self.evaluate(&text.into());
                    self.resume(flow);
                }
                _ if is_name(name) => self.declare_one(builtin, flags, name, binding),
                _ => {}
            }
            if let Some(state) = self.join_states(before, Some(self.state.clone())) {
                self.state = state;
            }
        }
    }

    fn declare_one(&mut self, builtin: &str, flags: &Flags, name: &str, binding: Option<Binding>) {
        let mut variable = self.variable_or_unset(name);
        let scope = self.scope();
        if !matches!(builtin, "export" | "readonly")
            && !flags.on.contains('g')
            && (variable.scope < scope || variable.leaks)
        {
            let hidden = if variable.scope < scope {
                self.state.variables.get(name).cloned().map(Rc::new)
            } else {
                variable.hidden
            };
            // A local starts with the outer value in dash, and unset in bash.
            let value =
                if self.state.posix { self.value(name).union(&Value::unset()) } else { Value::unset() };
            variable = Variable {
                scope,
                hidden,
                exported: variable.exported,
                ..Variable::new(Data::Scalar(value), variable.process)
            };
            if let Some(frame) = self.frames.iter_mut().rfind(|frame| frame.boundary == Boundary::Function)
                && !frame.locals.iter().any(|local| local == name)
            {
                frame.locals.push(name.into());
            }
        }
        let attributes = [
            ('i', Attribute::Integer),
            ('l', Attribute::Lower),
            ('u', Attribute::Upper),
            ('n', Attribute::Reference),
        ];
        let attribute =
            attributes.into_iter().find(|(letter, _)| flags.on.contains(*letter) && builtin != "export");
        variable.attribute = attribute.map_or(variable.attribute, |(_, attribute)| attribute);
        if flags.off.contains(['i', 'l', 'u', 'n']) {
            variable.attribute = Attribute::Plain;
        }
        match &variable.data {
            Data::Map(_) => {}
            _ if flags.on.contains('A') => variable.data = Data::Map(Rc::default()),
            Data::Scalar(_) if flags.on.contains('a') => {
                variable.data = Data::List(Rc::new(variable.data.slots()))
            }
            _ => {}
        }
        if flags.off.contains('x') || (builtin == "export" && flags.on.contains('n')) {
            variable.exported = Truth::No;
        } else if builtin == "export" || flags.on.contains('x') {
            variable.exported = Truth::Yes;
        }
        match binding {
            Some(Binding { given: AssignedValue::Scalar(target), .. })
                if matches!(attribute, Some(('n', _))) =>
            {
                self.store(name, Variable { data: Data::Scalar(target), ..variable });
            }
            Some(binding) => {
                self.shell().variables.set(name, Some(variable));
                self.bind(binding);
            }
            None => self.store(name, variable),
        }
    }

    pub(super) fn unset(&mut self, arguments: &[Field]) -> Flow {
        let options = Options::leading(arguments, "");
        for operand in &options.operands {
            for text in operand.value.texts() {
                let before = operand.known().is_none().then(|| self.state.clone());
                let (name, index) = split_subscript(text);
                let mut variable = self.variable_or_unset(name);
                match index.filter(|index| !matches!(*index, "@" | "*")) {
                    _ if options.has("f") => self.shell().functions.set(name, None),
                    // Bash removes a caller's local, which uncovers what that hid.
                    None if (1..self.scope()).contains(&variable.scope)
                        && !self.state.posix
                        && variable.attribute != Attribute::Reference =>
                    {
                        self.shell().variables.set(name, variable.hidden.as_deref().cloned());
                    }
                    None if variable.attribute != Attribute::Reference || options.has("n") => {
                        if !options.has("v n")
                            && self.state.variable(name).is_none()
                            && self.state.function(name).is_some()
                        {
                            self.shell().functions.set(name, None);
                        }
                        (variable.data, variable.attribute, variable.exported) =
                            (Data::Scalar(Value::unset()), Attribute::Plain, Truth::No);
                        self.store(name, variable);
                    }
                    _ => self.set_named(&text.into(), &Value::unset()),
                }
                if let Some(state) = self.join_states(before, Some(self.state.clone())) {
                    self.state = state;
                }
            }
        }
        self.outcome(true)
    }

    /// Whether a script expands aliases depends on its shell, so an alias is a function that may not exist.
    pub(super) fn alias(&mut self, arguments: &[Field]) -> Flow {
        for (name, text) in arguments.iter().filter_map(|argument| argument.text().split_once('=')) {
            let own = if text.split(' ').next() == Some(name) { "command " } else { "" };
            let script = parse(&format!("f() {{ {own}{text} \"$@\"; }}"), self.collector.site.line);
            let definition = script.body.first().and_then(|statement| statement.first.commands.first());
            if let Some(Kind::Function { body, .. }) = definition.map(|command| &command.kind)
                && self.state.function(name).is_none()
            {
                let body = Body {
                    command: Arc::clone(body),
                    file: self.collector.site.file.clone(),
                    source: self.current_source(),
                };
                let function = Function {
                    bodies: [body].into(),
                    sure: false,
                    exported: false,
                    process: self.state.process,
                };
                self.shell().functions.set(name, Some(function));
            }
        }
        self.outcome(true)
    }
}

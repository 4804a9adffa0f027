//! Reads and sets variables, including those that the shell itself provides.

use std::borrow::Cow;
use std::rc::Rc;

use smol_str::SmolStr;

use super::Tracer;
use super::fields::{self, Field};
use super::programs::may_be_relative_path;
use super::state::Setting;
use super::truth::Truth;
use super::value::{Merge, Value};
use super::variable::{Attribute, Data, Variable};
use crate::partial_text::{UNKNOWN, has_gap};
use crate::syntax::{Assign, Assigned, is_name};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Whether the shell works the variable out afresh each time.
pub fn is_computed(name: &str) -> bool {
    matches!(
        name,
        "PWD"
            | "BASH_SOURCE"
            | "FUNCNAME"
            | "RANDOM"
            | "SRANDOM"
            | "SECONDS"
            | "LINENO"
            | "EPOCHSECONDS"
            | "EPOCHREALTIME"
            | "BASHPID"
            | "PIPESTATUS"
            | "BASH_LINENO"
            | "BASH_COMMAND"
            | "BASH_SUBSHELL"
            | "DIRSTACK"
            | "BASH_ARGV"
            | "_"
    )
}

/// The right side of an assignment, expanded.
pub enum AssignedValue {
    Scalar(Value),
    Array(Vec<(Option<Value>, Field)>),
}

/// An assignment, expanded.
pub struct Binding {
    pub name: SmolStr,
    pub index: Option<Value>,
    pub append: bool,
    pub given: AssignedValue,
}

impl Tracer<'_> {
    pub fn variable_or_unset(&self, name: &str) -> Variable {
        self.state.variable(name).map_or_else(|| Variable::unset(self.state.process), Cow::into_owned)
    }

    /// The name that a chain of `declare -n` ends at. `None` if that is not known.
    fn referent(&self, name: &str) -> Option<SmolStr> {
        let mut name = SmolStr::from(name);
        for _ in 0..8 {
            match self.state.variable(&name).filter(|variable| variable.attribute == Attribute::Reference) {
                Some(reference) if !reference.data.scalar().may_be_unset() => {
                    name = reference.data.scalar().known()?.into()
                }
                _ => return Some(name).filter(|name| is_name(name)),
            }
        }
        None
    }

    pub fn data(&self, name: &str) -> Data {
        if is_computed(name) {
            return self.computed(name);
        }
        let Some(variable) = self.state.variable(name) else { return self.by_default(name) };
        match &variable.data {
            Data::Scalar(value) if variable.attribute == Attribute::Reference => match self.referent(name) {
                Some(target) if target != name => self.data(&target),
                _ => self.any_of_named(value),
            },
            Data::Scalar(value) if variable.scope == 0 && value.may_be_unset() => {
                let otherwise = self.by_default(name).scalar();
                Data::Scalar(value.union(&otherwise))
            }
            data => data.clone(),
        }
    }

    /// What may be behind a name that is itself in doubt.
    pub fn any_of_named(&self, names: &Value) -> Data {
        let mut options = Vec::new();
        for name in names.texts() {
            let name = name.split('[').next().unwrap_or_default();
            let (start, end) = (crate::partial_text::known_start(name), crate::partial_text::known_end(name));
            let candidates = if has_gap(name) { self.state.variables.names() } else { vec![name.into()] };
            // With nothing known of the name, it is taken for one of the guest's.
            let fits = |other: &SmolStr| {
                start.len() + end.len() > 0 && other.starts_with(start) && other.ends_with(end)
            };
            let variables = candidates.into_iter().filter(fits).filter_map(|name| self.state.variable(&name));
            options.extend(variables.flat_map(|variable| variable.data.elements()));
        }
        options.push(Field::new(Value::unknown().union(&Value::unset())));
        Data::List(Rc::new(vec![Field::many(fields::any(&options))]))
    }

    pub fn value(&self, name: &str) -> Value {
        self.data(name).scalar()
    }

    fn computed(&self, name: &str) -> Data {
        let own = self.calls.iter().rev();
        let depth = own.clone().position(|call| call.name == "main").map_or(self.calls.len(), |at| at + 1);
        let mut list: Vec<Field> = match name {
            "PWD" => return Data::Scalar(self.state.cwd.clone()),
            "BASH_SOURCE" => own.take(depth).map(|call| Field::new(call.source.clone())).collect(),
            "FUNCNAME" if self.scope() == 0 => Vec::new(),
            "FUNCNAME" => own.take(depth).map(|call| Field::new(call.name.clone())).collect(),
            _ => vec![Field::new(Value::unknown()), Field::many(Value::unknown())],
        };
        // Inline code may be run from a file of tmpl's own.
        if list.is_empty() && name == "BASH_SOURCE" {
            list.push(Field::new(Value::unset().union(&self.state.zero)));
        }
        Data::List(Rc::new(list))
    }

    /// A name that the script has not set.
    fn by_default(&self, name: &str) -> Data {
        Data::Scalar(match name {
            "IFS" => " \t\n".into(),
            "OPTIND" => "1".into(),
            "PATH" => DEFAULT_PATH.into(),
            "BASH" => "/bin/bash".into(),
            "SHELL" => Value::any_of(["/bin/bash", "/bin/sh", "/bin/\0"]),
            "BASH_VERSION" if !self.state.posix => format!("{UNKNOWN}.{UNKNOWN}").into(),
            "BASH_VERSINFO" | "GROUPS" => return Data::List(Rc::new(vec![Field::many(Value::unknown())])),
            "UID" | "EUID" | "PPID" | "HOSTNAME" | "OSTYPE" | "HOSTTYPE" | "MACHTYPE" | "SHLVL" | "TERM"
            | "BASH_VERSION" | "SHELLOPTS" | "BASHOPTS" | "PS4" | "OPTERR" => {
                Value::unknown().union(&Value::unset())
            }
            _ if self.state.open => Value::unknown().union(&Value::unset()),
            _ => Value::unset(),
        })
    }

    pub fn set(&mut self, name: &str, value: Value) {
        self.bind(Binding {
            name: name.into(),
            index: None,
            append: false,
            given: AssignedValue::Scalar(value),
        });
    }

    pub fn set_list(&mut self, name: &str, elements: Vec<Field>) {
        let given = AssignedValue::Array(elements.into_iter().map(|element| (None, element)).collect());
        self.bind(Binding { name: name.into(), index: None, append: false, given });
    }

    /// Sets a variable whose name is an operand, as for `read`. It may have a subscript.
    pub fn set_named(&mut self, names: &Value, value: &Value) {
        for text in names.texts() {
            let (name, index) = split_subscript(text);
            let value = if names.single().is_some() { value.clone() } else { value.union(&self.value(name)) };
            self.bind(Binding {
                name: name.into(),
                index: index.map(Value::from),
                append: false,
                given: AssignedValue::Scalar(value),
            });
        }
    }

    pub fn export(&mut self, name: &str, value: Value) {
        let variable =
            Variable { exported: Truth::Yes, ..Variable::new(Data::Scalar(value), self.state.process) };
        self.store(name, variable);
    }

    pub fn store(&mut self, name: &str, variable: Variable) {
        self.spend(variable.data.bytes() / 128);
        if variable.exported.possible()
            && let Data::Scalar(value) = &variable.data
            && value.texts().any(|text| self.names_project(text) || may_be_relative_path(name, text))
            && !matches!(name, "TMPL_SRC" | "PATH" | "OLDPWD" | "PWD")
        {
            self.exports.insert(name, self.collector.site.clone());
        }
        self.shell().variables.set(name, Some(variable));
    }

    pub fn expand_assignment(&mut self, assign: &Assign) -> Binding {
        let given = match &assign.value {
            Assigned::Scalar(word) => AssignedValue::Scalar(self.assigned_string(word)),
            Assigned::Array(elements) => {
                let mut given = Vec::new();
                for (key, word) in elements {
                    match key {
                        Some(key) => given.push((Some(self.string(key)), Field::new(self.string(word)))),
                        None => given.extend(
                            self.fields_that_count(std::slice::from_ref(word))
                                .into_iter()
                                .map(|field| (None, field)),
                        ),
                    }
                }
                AssignedValue::Array(given)
            }
        };
        let index = assign.index.as_ref().map(|index| self.string(index));
        Binding { name: assign.name.clone(), index, append: assign.append, given }
    }

    pub fn bind(&mut self, Binding { name, index, append, given }: Binding) {
        let Some(name) = self.referent(&name) else { return self.bind_unknown(&name, &given) };
        let mut variable = self.variable_or_unset(&name);
        if append && variable.scope == 0 {
            variable.data = self.data(&name);
        }
        match given {
            AssignedValue::Scalar(value) => {
                let index = index.or_else(|| (!matches!(variable.data, Data::Scalar(_))).then(|| "0".into()));
                let position = index
                    .as_ref()
                    .filter(|_| !matches!(variable.data, Data::Map(_)))
                    .map(|index| self.arithmetic(index));
                let old = || match (position, &index) {
                    (Some(position), _) => variable.data.at_index(position),
                    (None, Some(key)) => variable.data.at_key(key),
                    (None, None) => variable.data.scalar(),
                };
                let value = self.converted(variable.attribute, append.then(|| old().or_empty()), value);
                match (position, &index) {
                    (Some(position), _) => variable.data.set_index(position, value),
                    (None, Some(key)) => variable.data.set_key(key, &value),
                    (None, None) => variable.data = Data::Scalar(value),
                }
            }
            AssignedValue::Array(elements) => self.fill_array(&mut variable.data, elements, append),
        }
        variable.exported = variable.exported.or(self.state.option(Setting::Allexport));
        self.store(&name, variable);
    }

    /// An assignment to a name with a gap may have set any variable that fits it.
    fn bind_unknown(&mut self, name: &str, given: &AssignedValue) {
        let value = match given {
            AssignedValue::Scalar(value) => value.clone(),
            AssignedValue::Array(elements) => {
                fields::any(&elements.iter().map(|(_, field)| field.clone()).collect::<Vec<_>>())
            }
        };
        let names = self.state.variable(name).map_or(name.into(), |reference| reference.data.scalar());
        let fits = |other: &str| {
            names.texts().any(|name| {
                other == name
                    || (has_gap(name)
                        && name.len() > 1
                        && other.starts_with(crate::partial_text::known_start(name)))
            })
        };
        let mut others = self.state.variables.names();
        self.spend(others.len() / 8);
        others.extend(names.texts().filter(|name| is_name(name)).map(SmolStr::from));
        for other in others.iter().filter(|other| fits(other)) {
            let mut variable = self.variable_or_unset(other);
            variable.data = variable.data.merge(&Data::Scalar(value.clone()), Merge::Join);
            self.store(other, variable);
        }
        self.shell().open = true;
    }

    fn converted(&mut self, attribute: Attribute, old: Option<Value>, new: Value) -> Value {
        let new = match attribute {
            Attribute::Integer => {
                let sum =
                    old.map_or(new.clone(), |old| old.concat(&"+(".into()).concat(&new).concat(&")".into()));
                return self.arithmetic(&sum).map_or_else(Value::unknown, |number| number.to_string().into());
            }
            Attribute::Lower => new.map(str::to_lowercase),
            Attribute::Upper => new.map(str::to_uppercase),
            Attribute::Plain | Attribute::Reference => new,
        };
        old.map_or(new.clone(), |old| old.concat(&new))
    }

    fn fill_array(&mut self, data: &mut Data, elements: Vec<(Option<Value>, Field)>, append: bool) {
        if let Data::Map(map) = data {
            *map = if append { map.clone() } else { Rc::default() };
            let mut elements = elements.into_iter();
            while let Some((key, field)) = elements.next() {
                match key {
                    Some(key) => data.set_key(&key, &field.value),
                    None => {
                        data.set_key(&field.value, &elements.next().map_or("".into(), |(_, next)| next.value))
                    }
                }
            }
            return;
        }
        *data = Data::List(Rc::new(if append { data.slots() } else { Vec::new() }));
        for (key, field) in elements {
            match (key, &mut *data) {
                (None, Data::List(list)) => Rc::make_mut(list).push(field),
                (key, _) => {
                    self.spend(data.bytes() / 128);
                    data.set_index(key.and_then(|key| self.arithmetic(&key)), field.value);
                }
            }
        }
    }
}

/// `name[index]` in its parts.
pub fn split_subscript(text: &str) -> (&str, Option<&str>) {
    match text.strip_suffix(']').and_then(|text| text.split_once('[')) {
        Some((name, index)) => (name, Some(index)),
        None => (text, None),
    }
}

//! All that is known of one shell at one point of a script. Where paths meet, their states are merged.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use smol_str::SmolStr;

use super::fields::{self, Field};
use super::persistent_map::Table;
use super::truth::Truth;
use super::value::{Merge, Value};
use super::variable::{Data, Variable};
use crate::syntax::Command;

pub type State = Rc<Shell>;

#[derive(Clone, PartialEq, Eq)]
pub struct Shell {
    pub variables: Table<Variable>,
    pub functions: Table<Function>,
    pub arguments: Rc<[Field]>,
    pub zero: Value,
    pub cwd: Value,
    /// What `pushd` has saved, oldest first.
    pub folders: Rc<[Field]>,
    pub options: [Truth; Setting::COUNT],
    /// A guest file was sourced, so a name that seems unset may have any value.
    pub open: bool,
    /// The code of the `EXIT` trap, and of all others.
    pub traps: [Option<Value>; 2],
    pub inputs: Rc<BTreeMap<u32, Stream>>,
    /// What has been printed, if something will read it.
    pub output: Option<Value>,
    /// How many processes deep this is.
    pub process: u32,
    /// Nothing is inherited from a process shallower than this: `sudo` or `env -i` came between.
    pub floor: u32,
    /// This is `sh`, which may or may not be bash.
    pub posix: bool,
}

#[derive(Clone, Copy)]
pub enum Setting {
    Errexit,
    Pipefail,
    Noglob,
    Allexport,
    Nullglob,
    Dotglob,
    Globstar,
    Lastpipe,
    Nocaseglob,
    /// `nocasematch`
    Nocase,
}

impl Setting {
    pub const COUNT: usize = Self::Nocase as usize + 1;
}

/// What a descriptor will yield.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stream {
    /// A project file, by its absolute path, that nothing has read from yet.
    File(Value),
    Text {
        text: Value,
        consumed: usize,
    },
}

impl Stream {
    pub fn of(text: Value) -> Self {
        Self::Text { text, consumed: 0 }
    }

    fn merge(old: Option<&Self>, new: Option<&Self>, merge: Merge) -> Self {
        let left = |stream: Option<&Self>| match stream {
            Some(Self::Text { text, consumed }) => text.map(|text| &text[*consumed..]),
            _ => Value::unknown(),
        };
        match (old, new) {
            (Some(old), Some(new)) if old == new => old.clone(),
            // What is left to read later is part of what was left before.
            (Some(Self::Text { text: a, consumed: x }), Some(Self::Text { text: b, consumed: y }))
                if a == b =>
            {
                Self::of(left(if x < y { old } else { new }).several_if(true))
            }
            _ => Self::of(left(old).merge(&left(new), merge).several_if(true)),
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Function {
    /// More than one if branches define it differently.
    pub bodies: Rc<[Body]>,
    /// It is defined on every path.
    pub sure: bool,
    pub exported: bool,
    pub process: u32,
}

#[derive(Clone)]
pub struct Body {
    pub command: Arc<Command>,
    /// The file that defines it, as messages name it and as `BASH_SOURCE` does.
    pub file: SmolStr,
    pub source: Value,
}

impl PartialEq for Body {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.command, &other.command)
    }
}

impl Eq for Body {}

impl Shell {
    pub fn new(cwd: &str) -> Self {
        Self {
            variables: Table::default(),
            functions: Table::default(),
            arguments: Rc::default(),
            zero: "sh".into(),
            cwd: cwd.into(),
            folders: Rc::default(),
            options: Default::default(),
            open: false,
            traps: Default::default(),
            inputs: Rc::default(),
            output: None,
            process: 0,
            floor: 0,
            posix: false,
        }
    }

    pub fn option(&self, setting: Setting) -> Truth {
        self.options[setting as usize]
    }

    pub fn variable(&self, name: &str) -> Option<Cow<'_, Variable>> {
        self.visible(self.variables.get(name)?)
    }

    fn visible<'v>(&self, variable: &'v Variable) -> Option<Cow<'v, Variable>> {
        if variable.process == self.process {
            return Some(Cow::Borrowed(variable));
        }
        let Data::Scalar(value) = &variable.data else { return None };
        let value = match variable.exported {
            Truth::Yes if variable.process >= self.floor => value.clone(),
            Truth::Maybe if variable.process >= self.floor => value.union(&Value::unset()),
            _ => return None,
        };
        Some(Cow::Owned(Variable {
            exported: variable.exported,
            ..Variable::new(Data::Scalar(value), self.process)
        }))
    }

    pub fn function(&self, name: &str) -> Option<&Function> {
        self.functions.get(name).filter(|function| self.sees(function))
    }

    fn sees(&self, function: &Function) -> bool {
        function.process == self.process || (function.exported && function.process >= self.floor)
    }

    /// A state that covers both, and the work that it took. `absorbed` is one that `self` covers already.
    pub fn merge(&self, new: &Self, absorbed: Option<&Self>, merge: Merge) -> (Self, usize) {
        let mut work = 1;
        let unset = Variable::unset(new.process);
        let variables =
            self.variables.merge(&new.variables, absorbed.map(|seen| &seen.variables), &mut |a, b| {
                let (a, b) = (a.and_then(|a| self.visible(a)), b.and_then(|b| new.visible(b)));
                let merged = a.as_deref().unwrap_or(&unset).merge(b.as_deref().unwrap_or(&unset), merge);
                work += 1 + merged.data.bytes() / 128;
                merged
            });
        let functions =
            self.functions.merge(&new.functions, absorbed.map(|seen| &seen.functions), &mut |a, b| {
                let sides = [a.filter(|a| self.sees(a)), b.filter(|b| new.sees(b))];
                let mut bodies: Vec<Body> = Vec::new();
                for body in sides.iter().flatten().flat_map(|side| side.bodies.iter()) {
                    if !bodies.contains(body) {
                        bodies.push(body.clone());
                    }
                }
                work += bodies.len();
                Function {
                    bodies: bodies.into(),
                    sure: sides.iter().all(|side| side.is_some_and(|side| side.sure)),
                    exported: sides.iter().flatten().any(|side| side.exported),
                    process: new.process,
                }
            });
        let list = |a: &Rc<[Field]>, b: &Rc<[Field]>| {
            if a == b { a.clone() } else { fields::merge(a, b, merge).into() }
        };
        let either = |a: &Option<Value>, b: &Option<Value>| match (a, b) {
            (Some(a), Some(b)) => Some(a.merge(b, merge)),
            _ => a.clone().or_else(|| b.clone()),
        };
        let inputs = if self.inputs == new.inputs {
            self.inputs.clone()
        } else {
            let stream = |&fd: &u32| (fd, Stream::merge(self.inputs.get(&fd), new.inputs.get(&fd), merge));
            Rc::new(self.inputs.keys().chain(new.inputs.keys()).map(stream).collect())
        };
        let merged = Self {
            variables,
            functions,
            arguments: list(&self.arguments, &new.arguments),
            zero: self.zero.union(&new.zero),
            cwd: self.cwd.merge(&new.cwd, merge).one(),
            folders: list(&self.folders, &new.folders),
            options: std::array::from_fn(|index| self.options[index].join(new.options[index])),
            open: self.open || new.open,
            traps: std::array::from_fn(|index| either(&self.traps[index], &new.traps[index])),
            inputs,
            output: either(&self.output, &new.output),
            process: new.process,
            floor: new.floor,
            posix: new.posix,
        };
        let printed = merged.output.as_ref().map_or(0, Value::bytes);
        (merged, work + printed / 256)
    }
}

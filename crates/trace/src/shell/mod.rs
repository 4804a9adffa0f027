//! An abstract interpreter for shell. It computes exactly what follows from known values, takes both ways
//! where it cannot tell, and records each project file that a command would open.

mod access;
mod arithmetic;
mod assign;
mod branch;
mod builtins;
mod call;
mod command;
mod condition;
mod derived_text;
mod directives;
mod expand;
mod fields;
mod file_tests;
mod find_script;
mod flow;
mod guessed_runs;
mod guest_files;
mod loops;
mod origins;
mod persistent_map;
mod process;
mod programs;
mod redirect;
mod run;
mod script;
mod state;
mod truth;
mod value;
mod variable;
mod word_to_files;
mod writes;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use smol_str::SmolStr;
use tmpl_base::error::Place;

use self::call::Call;
use self::directives::Declared;
use self::fields::Field;
use self::flow::{Frame, Status};
use self::guest_files::Guest;
use self::redirect::Saved;
use self::state::{Setting, Shell, State};
use self::truth::Truth;
use self::value::Value;
use self::variable::{Data, Variable};
use crate::input_collector::InputCollector;
use crate::partial_text::{UNTOLD, tidy};
use crate::syntax::parse;
use crate::tree::{ProjectPath, Resolved, Role};

/// The work allowed for any trace, in units of about one command. Each script adds to it by its size.
const BASE_FUEL: usize = 600_000;
const FUEL_PER_BYTE: usize = 2;

pub struct Tracer<'a> {
    collector: InputCollector<'a>,
    /// Without a slash at its end, so empty if the project is the guest's root.
    mount: &'a str,
    state: State,
    status: Status,
    frames: Vec<Frame>,
    calls: Vec<Call>,
    /// Code that was seen to call itself without end.
    runaways: HashSet<usize>,
    recent: call::Recent,
    redirections: Vec<Saved>,
    guest: Guest,
    /// The undecided branches that enclose the current command. Each branch and frame gets the next number.
    doubts: Vec<usize>,
    regions: usize,
    /// How deep the tracer's own recursion is.
    nesting: usize,
    /// The strings that are being run as code, each with the state in which it began.
    evaluating: Vec<(String, State)>,
    /// The current command's failure is handled, as in a condition.
    tested: bool,
    /// Another command of this shell comes after the current one.
    followed: bool,
    /// Whatever started this shell goes on if it fails.
    survived: bool,
    /// The status of the last command substitution in the current command.
    substituted: Option<Status>,
    /// What the current command's globs matched.
    matched: Vec<Resolved>,
    /// The variables of the current command whose values are not known, and those that are unset.
    blamed: Vec<(SmolStr, bool)>,
    declared: Declared,
    /// The last known text that went into a filter with no model.
    last_filtered: Option<Value>,
    filter_models: HashMap<String, Option<Rc<programs::FilterModel>>>,
    /// Those of `[[ =~ ]]`.
    regexes: HashMap<String, Option<Rc<regex::Regex>>>,
    exports: programs::Exports,
    guessed_runs: guessed_runs::GuessedRuns,
    /// The functions whose text `declare -f` has printed.
    printed_functions: BTreeMap<SmolStr, state::Function>,
    /// The script has asked for the names of its functions, so it may call any by a computed name.
    functions_listed: bool,
    /// The absent names that each line has tested for, where a program may have made them.
    probed: BTreeMap<Place, BTreeSet<SmolStr>>,
    /// The folders that a build tool has been given, and whether that counted for nothing.
    built: HashSet<(ProjectPath, bool)>,
    last_jump: Option<(SmolStr, u32)>,
    /// Code that never runs is traced too, for an explanation.
    exploring: bool,
    explored: BTreeMap<Place, usize>,
    /// Files that will be shipped as executable since the step runs them, and those tested as if not.
    executable: BTreeSet<ProjectPath>,
    not_executable: BTreeSet<ProjectPath>,
    fuelled: HashSet<ProjectPath>,
    fuel: usize,
    spent: usize,
}

impl<'a> Tracer<'a> {
    pub fn new(collector: InputCollector<'a>, exploring: bool, executable: BTreeSet<ProjectPath>) -> Self {
        let request = collector.request;
        let mut shell = Shell::new(&tidy(&request.cwd));
        let mount = request.mount.trim_end_matches('/');
        let mut exports = programs::Exports::default();
        for (name, value) in &request.env {
            if value.as_ref().is_some_and(|value| value.contains(mount))
                && !matches!(&**name, "TMPL_SRC" | "PATH")
            {
                exports.insert(name, collector.site.clone());
            }
            let unknown = if name == "HOME" { "/home/\0".into() } else { Value::gap(UNTOLD) };
            let data = Data::Scalar(value.as_deref().map_or(unknown, Value::from));
            shell.variables.set(name, Some(Variable { exported: Truth::Yes, ..Variable::new(data, 0) }));
        }
        Self {
            collector,
            mount,
            state: Rc::new(shell),
            status: Status::OK,
            frames: Vec::new(),
            calls: Vec::new(),
            runaways: HashSet::new(),
            recent: call::Recent::default(),
            redirections: Vec::new(),
            guest: Guest::default(),
            doubts: Vec::new(),
            regions: 0,
            nesting: 0,
            evaluating: Vec::new(),
            tested: false,
            followed: false,
            survived: false,
            substituted: None,
            matched: Vec::new(),
            blamed: Vec::new(),
            declared: Declared::default(),
            last_filtered: None,
            filter_models: HashMap::new(),
            regexes: HashMap::new(),
            exports,
            guessed_runs: guessed_runs::GuessedRuns::default(),
            printed_functions: BTreeMap::new(),
            functions_listed: false,
            probed: BTreeMap::new(),
            built: HashSet::new(),
            last_jump: None,
            exploring,
            explored: BTreeMap::new(),
            executable,
            not_executable: BTreeSet::new(),
            fuelled: HashSet::new(),
            fuel: BASE_FUEL,
            spent: 0,
        }
    }

    /// Runs one of the step's scripts, by its path from the root.
    pub fn run_script(&mut self, path: &str, arguments: &[String]) {
        let mut command = vec![Field::new(format!("{}/{path}", self.mount))];
        command.extend(arguments.iter().map(|argument| Field::new(argument.as_str())));
        let start = self.state.clone();
        self.in_process(|tracer| tracer.program(&command));
        self.state = start;
    }

    pub fn run_inline(&mut self, text: &str, arguments: &[String]) {
        let arguments: Vec<Field> = arguments.iter().map(|argument| Field::new(argument.as_str())).collect();
        self.fuel += text.len() * FUEL_PER_BYTE;
        let text = crate::tree::normalised(text.as_bytes());
        let script = parse(&String::from_utf8_lossy(&text), self.collector.site.line);
        self.in_process(|tracer| {
            tracer.start_shell(false, "bash".into(), &arguments);
            tracer.shell().options[Setting::Errexit as usize] = Truth::Yes;
            tracer.script(&script, Some(&ProjectPath::root()))
        });
    }

    /// The inputs so far, and the files whose `-x` test was decided wrongly because the step also runs them.
    pub fn finish(mut self) -> (InputCollector<'a>, BTreeSet<ProjectPath>) {
        self.warn_of_handed_over_folders();
        self.not_executable.retain(|path| self.collector.role(path) == Some(Role::Run));
        (self.collector, self.not_executable)
    }

    fn shell(&mut self) -> &mut Shell {
        Rc::make_mut(&mut self.state)
    }

    fn spend(&mut self, work: usize) {
        let had_fuel = self.spent <= self.fuel;
        self.spent = self.spent.saturating_add(work);
        if had_fuel && self.spent > self.fuel {
            // No directive answers for this, since all that comes after it goes untraced.
            let site = self.collector.site.clone();
            (self.collector.site.muted, self.collector.site.settled) = (false, false);
            let hint = "set `trace = false` on the step and list its `inputs`";
            self.collector.take_everything("this takes too many steps to follow", hint);
            self.collector.site = site;
        }
    }

    /// Half of the fuel is gone, so loops and recursion are summed up and no longer unrolled.
    fn hurried(&self) -> bool {
        self.spent > self.fuel / 2
    }

    fn stopped(&self) -> bool {
        self.spent > self.fuel || self.collector.halted()
    }
}

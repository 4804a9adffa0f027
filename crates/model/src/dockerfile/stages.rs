//! Follows the stages that the target needs, with the variables that each instruction sees.

use std::collections::BTreeMap;

use tmpl_base::error::{Error, Result};
use tmpl_base::target::Arch;

use super::syntax::{self, Instruction, first_word};
use super::words::{Lexer, UNKNOWN};
use super::{DockerfileAnalysis, MARK, Request};
use crate::guest::plain_env;
use crate::pin::ImageName;
use crate::project::Env;

const MAX_DEPTH: usize = 64;

struct Stage<'a> {
    /// In lower case.
    name: Option<String>,
    from: &'a Instruction,
    body: &'a [Instruction],
}

#[derive(Clone, Default)]
pub struct State {
    /// The stage's number.
    number: usize,
    root: Option<ImageName>,
    /// The root has no pin yet, so it may set any variable.
    pub unpinned: bool,
    env: Env,
    /// `ARG` and `ENV` together. The later one wins.
    variables: Env,
    /// For the stages that begin with this one.
    triggers: Vec<Instruction>,
    /// The image whose trigger is being read.
    pub trigger_of: Option<String>,
}

pub struct Reader<'a> {
    pub request: &'a Request<'a>,
    pub lexer: Lexer,
    pub reading: DockerfileAnalysis,
    stages: &'a [Stage<'a>],
    globals: State,
    done: BTreeMap<usize, State>,
    depth: usize,
}

pub fn read(request: &Request, lexer: Lexer, all: &[Instruction]) -> Result<DockerfileAnalysis> {
    let first = all.iter().position(|it| it.verb != "ARG" || it.onbuild);
    let Some(first) = first.filter(|&first| all[first].verb == "FROM") else {
        let line = first.map_or(0, |first| all[first].line);
        return Err(request.fault(line, "a Dockerfile begins with FROM, after any ARG"));
    };
    let groups = all[first..].chunk_by(|_, next| next.verb != "FROM");
    let stages = groups.map(|group| Stage::new(request, group)).collect::<Result<Vec<_>>>()?;
    let name = request.target.or(stages[stages.len() - 1].name.as_deref());
    let globals = State { variables: predefined(request, name.unwrap_or("default")), ..State::default() };
    let (reading, done) = (DockerfileAnalysis::default(), BTreeMap::new());
    let mut reader = Reader { request, lexer, reading, stages: &stages, globals, done, depth: 0 };
    if lexer.0 != Lexer::DEFAULT.0 {
        reader.reading.parts.insert(0, format!("# escape={}", lexer.0).into());
    }
    for instruction in &all[..first] {
        let mut globals = std::mem::take(&mut reader.globals);
        let text = reader.follow(instruction, &mut globals)?;
        reader.reading.parts.insert(instruction.line, text);
        reader.globals = globals;
    }
    // Empty, and not left out, so that every stage's number and name mean what they did.
    for stage in &stages {
        reader.reading.parts.insert(stage.from.line, stage.head("scratch"));
    }
    let target = match request.target {
        None => stages.len() - 1,
        Some(name) => reader.stage(&name.to_lowercase(), stages.len()).ok_or_else(|| {
            let error = Error::usage(format!("the Dockerfile has no stage `{name}`"));
            error.at(request.place).hint("give `target` a name that follows `AS`")
        })?,
    };
    let State { root, env, .. } = reader.visit(target)?;
    let env = env.into_iter().map(|(name, value)| (name.replace(UNKNOWN, ""), value.replace(UNKNOWN, "")));
    Ok(DockerfileAnalysis { root, env: env.collect(), ..reader.reading })
}

fn predefined(request: &Request, target: &str) -> Env {
    let (arch, platform) = (request.arch.as_str(), format!("linux/{}", request.arch));
    let parts =
        [("PLATFORM", &*platform), ("OS", "linux"), ("OSVERSION", ""), ("ARCH", arch), ("VARIANT", "")];
    let of = |side| parts.map(|(name, value)| (format!("{side}{name}"), value));
    let all = ["TARGET", "BUILD"].into_iter().flat_map(of).chain([("TARGETSTAGE".into(), target)]);
    all.map(|(name, usual)| (name.clone(), request.args.get(&name).map_or(usual, |it| it).to_owned()))
        .collect()
}

impl<'a> Stage<'a> {
    fn new(request: &Request, group: &'a [Instruction]) -> Result<Self> {
        let name = match Vec::from_iter(group[0].rest.split_whitespace())[..] {
            [_] => None,
            [_, word, name] if word.eq_ignore_ascii_case("AS") => Some(name.to_lowercase()),
            _ => return Err(request.fault(group[0].line, "FROM takes an image, and then at most `AS NAME`")),
        };
        Ok(Self { name, from: &group[0], body: &group[1..] })
    }

    fn head(&self, base: &str) -> Vec<u8> {
        let name = self.name.as_ref().map(|name| format!(" AS {name}"));
        format!("FROM {base}{}", name.unwrap_or_default()).into()
    }
}

impl Reader<'_> {
    /// Of several with one name, the last.
    fn stage(&self, name: &str, before: usize) -> Option<usize> {
        self.stages[..before].iter().rposition(|stage| stage.name.as_deref() == Some(name))
    }

    fn visit(&mut self, number: usize) -> Result<State> {
        if let Some(state) = self.done.get(&number) {
            return Ok(state.clone());
        }
        let (stage @ Stage { from, body, .. }, request) = (&self.stages[number], self.request);
        if self.depth > MAX_DEPTH {
            return Err(
                request.fault(from.line, format!("the stages pass the limit of {MAX_DEPTH} in a row"))
            );
        }
        self.depth += 1;
        if let Some(platform) = from.flag("--platform") {
            let (platform, arch) = (self.expand(platform, from, &self.globals)?, request.arch);
            if !is_for(&platform, arch) {
                let why = format!("this stage is for {platform}, and the build for linux/{arch}");
                return Err(request.fault(from.line, why));
            }
        }
        let base = self.expand(first_word(&from.rest).0, from, &self.globals)?;
        let (base, mut state) = match self.stage(&base, number) {
            Some(parent) => (base, self.visit(parent)?),
            None if base == "scratch" => (base, State { env: plain_env(), ..State::default() }),
            None => self.begin_with(&base, from)?,
        };
        state.number = number;
        // A stage inherits its parent's `ARG`, but its `ENV` comes on top.
        state.variables.extend(state.env.clone());
        let mut head = vec![stage.head(&base)];
        for trigger in std::mem::take(&mut state.triggers) {
            let text = self.follow(&trigger, &mut state);
            head.push(text.map_err(|error| blame(error, state.trigger_of.as_deref()))?);
        }
        self.reading.parts.insert(from.line, head.join(&b'\n'));
        state.trigger_of = None;
        for instruction in *body {
            if instruction.onbuild {
                state.triggers.push(instruction.clone());
            } else {
                let text = self.follow(instruction, &mut state)?;
                self.reading.parts.insert(instruction.line, text);
            }
        }
        self.depth -= 1;
        self.done.insert(number, state.clone());
        Ok(state)
    }

    /// What the builder is to call an image, and how a stage on it begins.
    fn begin_with(&mut self, name: &str, from: &Instruction) -> Result<(String, State)> {
        let ((alias, image), request) = (self.image(name, from)?, self.request);
        let pin = request.pins.iter().find(|pin| pin.is_of(&image, request.arch));
        let mut state = State { unpinned: pin.is_none(), env: plain_env(), ..State::default() };
        state.env.extend(pin.into_iter().flat_map(|pin| pin.env[&request.arch].clone()));
        for trigger in pin.into_iter().flat_map(|pin| pin.triggers(request.arch)) {
            let parsed = syntax::parse(trigger.as_bytes()).ok().filter(|_| !trigger.contains(UNKNOWN));
            match parsed.as_ref().map(|parsed| &parsed.instructions[..]) {
                Some([one]) if one.verb != "FROM" && !one.onbuild => {
                    state.triggers.push(Instruction { line: from.line, ..one.clone() });
                }
                _ => {
                    let error =
                        Error::usage(format!("{name} has a trigger that is no instruction: {trigger:?}"));
                    return Err(error.at(&request.place(from.line)).hint("use another image"));
                }
            }
        }
        Ok((alias, State { root: Some(image), trigger_of: Some(name.into()), ..state }))
    }

    fn image(&mut self, name: &str, at: &Instruction) -> Result<(String, ImageName)> {
        let image = ImageName::try_from(name.to_owned()).map_err(|why| self.request.fault(at.line, why))?;
        let images = &mut self.reading.images;
        let known = images.iter().position(|known| known.to_string() == image.to_string());
        let position = known.unwrap_or(images.len());
        images.extend(known.is_none().then(|| image.clone()));
        Ok((format!("{}{position}", char::from(MARK)), image))
    }

    /// What the builder is to call the stage or image after `from=`. Only `COPY` takes a stage's number.
    pub fn other(&mut self, name: &str, at: &Instruction, state: &State) -> Result<String> {
        let fault = |why: String| self.request.fault(at.line, why);
        if name.contains('$') {
            return Err(Error::usage(format!("Docker expands no variable in `from={name}`"))
                .at(&self.request.place(at.line))
                .hint(format!("add a stage `FROM {name} AS NAME` above this one, and name that")));
        }
        let number = name.parse().ok().filter(|_| at.verb == "COPY");
        match number.or_else(|| self.stage(&name.to_lowercase(), self.stages.len())) {
            Some(stage) if stage < state.number => self.visit(stage).map(|_| name.to_lowercase()),
            Some(stage) if stage == state.number => Err(fault(format!("the stage `{name}` needs itself"))),
            Some(stage) if stage < self.stages.len() => {
                let below = self.request.place(self.stages[stage].from.line).line;
                Err(fault(format!("the stage `{name}` is used before it is defined, on line {below}")))
            }
            Some(_) => Err(fault(format!("there is no stage {name}"))),
            None if name == "scratch" => Ok(name.into()),
            None => Ok(self.image(name, at)?.0),
        }
    }

    pub fn expand(&self, word: &str, at: &Instruction, state: &State) -> Result<String> {
        let value =
            |name: &str| state.variables.get(name).cloned().or(state.unpinned.then(|| UNKNOWN.into()));
        self.lexer.expand(word, &value).map_err(|why| self.request.fault(at.line, why))
    }

    /// Returns the text that the builder gets for it.
    fn follow(&mut self, instruction: &Instruction, state: &mut State) -> Result<Vec<u8>> {
        let mut instruction = instruction.clone();
        match &*instruction.verb {
            "ENV" => self.env(&instruction, state)?,
            "ARG" => self.arg(&instruction, state)?,
            "COPY" | "ADD" => self.copy(&mut instruction, state)?,
            "RUN" => self.run(&mut instruction, state)?,
            _ => {}
        }
        Ok([instruction.head, instruction.heredocs].concat())
    }

    /// No value sees another of the same instruction.
    fn env(&self, at: &Instruction, state: &mut State) -> Result<()> {
        let (words, mut added) = (self.lexer.split(&at.rest), Env::new());
        let pairs = match words.first().is_some_and(|word| word.contains('=')) {
            true => words.iter().map(|word| word.split_once('=').ok_or(word.as_str())).collect(),
            false => vec![Some(first_word(&at.rest)).filter(|(_, value)| !value.is_empty()).ok_or(&*at.rest)],
        };
        for pair in pairs {
            let (name, value) =
                pair.map_err(|word| self.request.fault(at.line, format!("`{word}` has no `=`")))?;
            added.insert(self.expand(name, at, state)?, self.expand(value, at, state)?);
        }
        state.variables.extend(added.clone());
        state.env.extend(added);
        Ok(())
    }

    fn arg(&self, at: &Instruction, state: &mut State) -> Result<()> {
        for word in self.lexer.split(&at.rest) {
            let (name, default) = word.split_once('=').map_or((&*word, None), |(name, it)| (name, Some(it)));
            let value = match (self.request.args.get(name), default) {
                (None, Some(default)) => Some(self.expand(default, at, state)?),
                (given, _) => given.or(self.globals.variables.get(name)).cloned(),
            };
            state.variables.extend(value.map(|value| (name.to_owned(), value)));
        }
        Ok(())
    }
}

/// A platform may leave out its system or its architecture, and the latter has several names.
fn is_for(platform: &str, arch: Arch) -> bool {
    let names: &[_] = match arch {
        Arch::Amd64 => &["linux", "amd64", "x86_64", "x86-64"],
        Arch::Arm64 => &["linux", "arm64", "aarch64"],
    };
    platform.to_lowercase().split('/').take(2).all(|part| names.contains(&part))
}

/// Says so if the instruction at fault is an image's trigger, which the user cannot see.
pub fn blame(error: Error, trigger_of: Option<&str>) -> Error {
    match trigger_of {
        Some(image) => error.detail(format!("an ONBUILD trigger of {image} asks for this")),
        None => error,
    }
}

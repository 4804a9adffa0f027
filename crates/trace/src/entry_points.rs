//! Turns a request into the first things to trace.

use std::collections::BTreeSet;

use tmpl_base::error::{Error, Result};

use crate::glob::Rules;
use crate::input_collector::InputCollector;
use crate::languages::c::{self, Compilation};
use crate::partial_text::{below, tidy};
use crate::shell::Tracer;
use crate::tree::{Entry, ProjectPath, Resolved, Role, Tree};
use crate::{Request, Start};

/// If `exploring`, code that known values rule out is traced too, apart from the answer.
pub fn run<'a>(tree: &'a Tree, request: &'a Request, exploring: bool) -> Result<InputCollector<'a>> {
    let mut executable = BTreeSet::new();
    loop {
        let mut collector = InputCollector::new(tree, request)?;
        let scripts = outright(&mut collector).map_err(|error| error.at(&request.origin))?;
        let mut tracer = Tracer::new(collector, exploring, executable.clone());
        match &request.start {
            _ if !request.follow => {}
            Start::Script { args, .. } | Start::Scripts { args, .. } => {
                scripts.iter().for_each(|script| tracer.run_script(script, args));
            }
            Start::Inline { text, args } => tracer.run_inline(text, args),
            Start::Data { .. } => {}
        }
        // A file that the step runs is shipped as executable, which an earlier `[ -x … ]` could not know.
        let (mut collector, misjudged) = tracer.finish();
        if misjudged.is_empty() || collector.halted() {
            declared_inputs(&mut collector);
            return Ok(collector);
        }
        executable.extend(misjudged);
    }
}

/// Takes what the request names itself, and returns the scripts to run.
fn outright(collector: &mut InputCollector) -> Result<Vec<String>> {
    let request = collector.request;
    if let Some(inside) = below(&tidy(&request.cwd), &request.mount) {
        let folder = existing(collector, inside)?;
        collector.take(&folder, Role::Data, "starts in");
    }
    let mut scripts = Vec::new();
    match &request.start {
        Start::Data { path } => {
            let found = existing(collector, path.as_str())?;
            collector.take_whole(&found, "copies");
        }
        Start::Script { path, .. } if c::is_source(path.as_str()) => {
            existing(collector, path.as_str())?;
            let user = request.include_dirs.iter().map(ProjectPath::to_string).collect();
            c::follow(
                collector,
                Compilation { files: vec![path.to_string()], user, ..Compilation::default() },
            );
        }
        Start::Script { path, .. } => scripts.push(path.to_string()),
        Start::Scripts { patterns, .. } => {
            for pattern in patterns {
                let mut found =
                    collector.declared(inside_project(pattern)?, Rules { dots: false, ..Rules::WIDE });
                found.retain(|found| found.found.entry != Some(Entry::Folder));
                if found.is_empty() && pattern.contains(['*', '?', '[', '{']) {
                    return Err(Error::usage(format!("`{pattern}` matches no script"))
                        .hint("give a glob from the project's root"));
                }
                scripts.extend(found.is_empty().then(|| pattern.clone()));
                scripts.extend(found.into_iter().map(|found| found.spelt));
            }
        }
        Start::Inline { text, .. } => {
            if !request.follow {
                collector.mention_variables(text.as_bytes());
            }
        }
    }
    for script in &scripts {
        let found = existing(collector, script)?;
        if found.entry == Some(Entry::Folder) {
            return Err(Error::usage(format!("`{script}` is a folder, not a script"))
                .hint("name a file, or a glob in `scripts`"));
        }
        collector.take(&found, Role::Run, "runs");
        if !request.follow {
            collector.mention_variables_in(&found.path);
        }
        collector.add_script(ProjectPath::new(script).unwrap_or(found.path));
    }
    Ok(scripts)
}

fn inside_project(glob: &str) -> Result<&str> {
    let outside = || {
        Error::usage(format!("`{glob}` is not inside the project"))
            .hint("give a path from the project's root")
    };
    ProjectPath::new(glob).map(|_| glob).ok_or_else(outside)
}

fn existing(collector: &mut InputCollector, relative: &str) -> Result<Resolved> {
    let path = ProjectPath::new(inside_project(relative)?).unwrap_or_else(ProjectPath::root);
    if collector.excluded(&path) {
        return Err(Error::usage(format!("the step needs `{path}`, but its `exclude` drops it"))
            .hint("narrow `exclude`"));
    }
    let found = collector.tree.resolve(&path)?;
    if found.entry.is_some() { Ok(found) } else { Err(collector.tree.missing(&found.path)) }
}

fn declared_inputs(collector: &mut InputCollector) {
    let request = collector.request;
    collector.return_to_origin();
    for glob in &request.inputs {
        let Some(glob) = collector.checked(inside_project(glob)) else { return };
        let found = collector.declared(glob, Rules::WIDE);
        if found.is_empty() {
            collector
                .warn(format!("`{glob}` in `inputs` matches nothing"), "give a glob from the project's root");
        }
        for found in found {
            collector.take_whole(&found.found, "declares");
            if matches!(found.found.entry, Some(Entry::File { .. })) && !request.follow {
                collector.mention_variables_in(&found.found.path);
            }
        }
    }
}

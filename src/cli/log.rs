//! `tmpl log`

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use serde_json::json;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::fs::names_in;
use tmpl_base::ui::plain;
use tmpl_engine::BuildRef;
use tmpl_model::project::name_from;

use super::context::print;
use super::{App, Code};

#[derive(clap::Args)]
pub struct Args {
    /// [default build: the one last worked on, even if it failed]
    #[arg(value_name = "NAME[@BUILD]")]
    build_ref: BuildRef,
    /// Only the step with this number, or the steps and checks with this in their names
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    step: Option<String>,
}

pub async fn run(app: &App, Args { build_ref, step }: Args) -> Result<Code> {
    let workspace = app.workspace()?;
    workspace.project.require_declared(&build_ref.name)?;
    let journal = workspace.journal(&build_ref.name);
    let start = build_ref.build.as_deref().unwrap_or("");
    let build = match journal.last()?.map(|last| last.build).filter(|last| last.as_str().starts_with(start)) {
        Some(last) if start.is_empty() || last.as_str() == start => last,
        // One that failed in a step has a log and no receipt.
        Some(last) => {
            let mut kept =
                build_ref.record(&workspace).await?.builds.into_iter().map(|receipt| receipt.build);
            if let Some(other) = kept.find(|kept| *kept != last && kept.as_str().starts_with(start)) {
                return Err(Error::usage(format!(
                    "several builds of `{}` begin with `{start}`",
                    build_ref.name
                ))
                .hint(format!("give more of the id: {last} or {other}")));
            }
            last
        }
        None => build_ref.receipt(&workspace).await?.build,
    };
    let log_folder = journal.log_folder(&build);
    let all: Vec<_> = names_in(&log_folder)?
        .iter()
        .filter_map(|file| file.strip_suffix(".log"))
        .map(String::from)
        .collect();
    if all.is_empty() {
        return Err(Error::usage(format!("this machine has no log of {}@{build}", build_ref.name))
            .hint("logs stay on the machine that ran the build"));
    }
    let wanted = |name: &&String| match step.as_deref().map(|step| (step, step.parse::<u32>())) {
        None => true,
        Some((_, Ok(number))) => name.starts_with(&format!("{number:03}-")),
        Some((step, Err(_))) => name.contains(&name_from(step)),
    };
    let logs: Vec<_> =
        all.iter().filter(wanted).map(|name| (name, log_folder.join(format!("{name}.log")))).collect();
    if logs.is_empty() {
        return Err(Error::usage(format!("{}@{build} has no such step", build_ref.name))
            .hint(format!("its logs: {}", all.join(", "))));
    }
    if app.globals.json {
        let logs: Vec<_> =
            logs.iter().map(|(name, path)| json!({ "name": name, "path": path.to_string_lossy() })).collect();
        return app
            .result(&json!({ "name": build_ref.name, "build": build, "logs": logs }), [""; 0])
            .map(|()| 0);
    }
    for (name, path) in &logs {
        if logs.len() > 1 {
            print(format!("==> {name} <==\n").as_bytes())?;
        }
        copy(path)?;
    }
    Ok(0)
}

/// A pipe gets the bytes as they are. A terminal gets nothing that could steer it.
fn copy(path: &Path) -> Result<()> {
    let doing = || format!("cannot read {}", path.display());
    let mut file = io::BufReader::new(File::open(path).context(doing)?);
    let (terminal, mut line) = (io::stdout().is_terminal(), Vec::new());
    while io::BufRead::read_until(&mut file.by_ref().take(1 << 16), b'\n', &mut line).context(doing)? > 0 {
        match terminal {
            true => print(
                plain(&String::from_utf8_lossy(&line).replace("\r\n", "\n").replace('\r', "\n")).as_bytes(),
            )?,
            false => print(&line)?,
        }
        line.clear();
    }
    Ok(())
}

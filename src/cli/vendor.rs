//! `tmpl vendor`

use std::num::NonZeroUsize;
use std::path::PathBuf;

use indicatif::HumanBytes;
use tmpl_base::error::Result;
use tmpl_base::ui::count;

use super::{App, Code};

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write to. What it has already stays
    dir: PathBuf,
    /// Templates whose files to write, with their parents' [default: all]
    names: Vec<String>,
    /// How many independent templates to run at once
    #[arg(short, long, default_value = "1", value_name = "N")]
    jobs: NonZeroUsize,
}

pub async fn run(app: &App, Args { dir, names, jobs }: Args) -> Result<Code> {
    let mut workspace = app.workspace()?;
    let _listening = app.catch_signals()?;
    let vendored = tmpl_engine::vendor(&mut workspace, &app.folder()?.join(&dir), &names, jobs.get()).await?;
    let code = app.conclude(&vendored.errors);
    let (files, size) = (count(vendored.files, "file"), HumanBytes(vendored.bytes));
    let mut line = format!("{}: {files} ({size}), {} new", dir.display(), vendored.added);
    if vendored.others > 0 {
        line += &format!(", beside {} that these locks do not need", vendored.others);
    }
    if code != 0 {
        line += "; it is not complete";
    }
    app.result(&vendored, [line]).map(|()| code)
}

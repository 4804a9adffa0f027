//! `tmpl completions`, `tmpl man` and `tmpl schema`: what shells, `man` and editors need.

use std::path::PathBuf;

use clap::{CommandFactory, ValueEnum};
use tmpl_base::error::{Context, Result};

use super::context::print;
use super::{App, Cli, Code};

#[derive(Clone, Copy, ValueEnum)]
pub enum Schema {
    /// tmpl.toml
    Project,
    /// images/NAME.toml
    Image,
    /// templates/NAME.toml
    Template,
}

pub fn completions(shell: clap_complete::Shell) -> Result<Code> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tmpl", &mut script);
    print(&script).map(|()| 0)
}

pub fn man(app: &App, dir: Option<PathBuf>) -> Result<Code> {
    let command = Cli::command().disable_help_subcommand(true);
    let Some(dir) = dir else {
        let mut page = Vec::new();
        clap_mangen::Man::new(command).render(&mut page).context(|| "cannot make the page")?;
        return print(&page).map(|()| 0);
    };
    let folder = app.folder()?.join(dir);
    std::fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(command, &folder))
        .context(|| format!("cannot write in {}", folder.display()))?;
    app.ui.note(format!("wrote a page for each command in {}", folder.display()));
    Ok(0)
}

pub fn schema(file: Schema) -> Result<Code> {
    let text = match file {
        Schema::Project => include_str!("../../schemas/project.json"),
        Schema::Image => include_str!("../../schemas/image.json"),
        Schema::Template => include_str!("../../schemas/template.json"),
    };
    print(text.as_bytes()).map(|()| 0)
}

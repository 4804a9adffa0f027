//! `-e` and `--env-file`. Any of these values may be a secret, so all are handled as such.

mod env_file;

use std::path::{Path, PathBuf};

use tmpl_backend::secret::Secrets;
use tmpl_base::error::{Error, Result};
use tmpl_model::project::Env;

/// These describe the host, and would break a guest. Only naming one outright passes it on.
const HOSTS_OWN: [&str; 9] =
    ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "PWD", "OLDPWD", "TMPDIR", "BASH_ENV"];

pub fn read(items: &[String], files: &[PathBuf], folder: &Path) -> Result<Secrets> {
    let mut env = Env::new();
    for file in files {
        let text = std::fs::read_to_string(folder.join(file)).map_err(|error| {
            Error::usage(format!("cannot read {}: {error}", file.display()))
                .hint("give `--env-file` a UTF-8 text file")
        })?;
        for (place, entry) in env_file::parse(&file.display().to_string(), &text)? {
            add(&mut env, &entry).map_err(|error| error.at(&place))?;
        }
    }
    items.iter().try_for_each(|item| add(&mut env, item))?;
    Ok(env.into())
}

fn add(env: &mut Env, item: &str) -> Result<()> {
    let (name, value) = item.split_once('=').map_or((item, None), |(name, value)| (name, Some(value)));
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || (value.is_none() && "*?".contains(c));
    if name.is_empty() || !name.chars().all(allowed) || item.contains('\0') {
        // The text is not repeated, since it may be half of a secret.
        return Err(Error::usage("this is not a variable")
            .hint("write NAME, NAME=VALUE or a pattern such as 'AWS_*'"));
    }
    if let Some(value) = value {
        env.insert(name.to_owned(), value.to_owned());
    } else if let (true, Ok(glob)) = (name.contains(['*', '?']), globset::Glob::new(name)) {
        let glob = glob.compile_matcher();
        let all = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        env.extend(all.filter(|(name, _)| glob.is_match(name) && !HOSTS_OWN.contains(&name.as_str())));
    } else {
        let unset = |_| {
            Error::usage(format!("the variable {name} is not set"))
                .hint(format!("export it, or write {name}=VALUE"))
        };
        env.insert(name.to_owned(), std::env::var(name).map_err(unset)?);
    }
    Ok(())
}

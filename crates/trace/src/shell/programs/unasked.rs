//! The files that a program looks for in its working directory without being told to. A watch learns them, so
//! they are guessed only where there is none.

use crate::glob::Rules;
use crate::partial_text::{as_glob, basename, has_gap, joined};
use crate::shell::Tracer;
use crate::shell::fields::Field;
use crate::shell::word_to_files::Target;

/// The globs of a program's files, apart from those that are named after it.
fn files_of(program: &str) -> &'static str {
    match program {
        "quilt" | "dquilt" => "patches series .pc debian/patches",
        "docker-compose" | "podman-compose" | "docker compose" | "podman compose" => {
            "?(docker-)compose*.y?(a)ml .env"
        }
        "terraform" | "tofu" | "terragrunt" => "*.tf *.tf.json *.tfvars *.hcl .terraform.lock.hcl modules",
        "ansible" | "ansible-playbook" | "ansible-galaxy" | "ansible-inventory" => {
            "ansible.cfg group_vars host_vars"
        }
        "brew bundle" => "Brewfile Brewfile.lock.json",
        "pipenv" => "Pipfile Pipfile.lock .env",
        "conda env" | "mamba env" => "environment.y?(a)ml",
        "asdf" | "mise" | "rtx" => ".tool-versions",
        "nvm" | "fnm" | "nodenv" => ".nvmrc .node-version",
        "pyenv" => ".python-version",
        "rbenv" | "rvm" => ".ruby-version",
        "direnv" => ".envrc .env",
        "foreman" | "honcho" | "overmind" => "Procfile .env",
        "pre-commit" => ".pre-commit-config.yaml",
        "doxygen" => "Doxyfile",
        "tsc" => "tsconfig*.json **/*.ts?(x)",
        "mkdocs" => "docs",
        "hugo" => "config.@(toml|yaml|json) config content layouts static themes assets data",
        "jekyll" => "_* *.md *.html assets",
        "dotnet" => "*.sln *.?sproj *.props global.json **/*.cs",
        "makepkg" => "PKGBUILD *.install *.patch",
        "nix" | "nix-build" | "nix-shell" => "*.nix flake.lock",
        "dh" | "dch" | "dpkg-source" | "dpkg-parsechangelog" | "dpkg-checkbuilddeps" | "mk-build-deps" => {
            "debian"
        }
        "aclocal" | "autoheader" | "libtoolize" | "autoupdate" => "configure.ac *.m4 m4",
        "alembic" | "flyway" | "dbmate" | "diesel" | "sqlx" => "migrations db/migrations sql",
        "supervisorctl" => "supervisord.conf",
        "cpanm" | "carton" => "cpanfile",
        "mix" => "mix.exs mix.lock config lib",
        "ant" => "build.xml",
        "stow" => ".stowrc",
        _ => "",
    }
}

impl Tracer<'_> {
    pub(super) fn take_unasked_by_subcommand(&mut self, program: &str, arguments: &[Field]) {
        let command = format!("{program} {}", arguments.first().map_or("", Field::text));
        if !files_of(&command).is_empty() {
            self.take_unasked(&command);
        }
    }

    /// `program` may be followed by a space and a sub-command.
    pub(super) fn take_unasked(&mut self, program: &str) {
        let name = basename(program);
        if self.collector.request.watched || has_gap(name) || name.is_empty() {
            return;
        }
        let settings = ["toml", "yml", "yaml", "json", "ini", "cfg"].map(|kind| format!("{name}.{kind}"));
        let capital = name.get(..1).map(|first| format!("{}{}file", first.to_uppercase(), &name[1..]));
        let own = settings.into_iter().flat_map(|file| [format!(".{file}"), file]).chain(capital);
        let own: Vec<String> = own.filter(|_| !name.contains(' ')).collect();
        for cwd in self.project_cwds().iter().filter(|cwd| !has_gap(cwd)) {
            // Most programs have no such file, and one listing serves them all.
            let Some(folder) = self.collector.probe(cwd) else { continue };
            let names = self.collector.tree.list(&folder.path).unwrap_or_default();
            let own = own.iter().filter(|file| names.binary_search(file).is_ok()).map(|file| as_glob(file));
            for glob in own.chain(files_of(name).split_whitespace().map(String::from)) {
                self.take_unasked_matches(name, &joined(&as_glob(cwd), &glob));
            }
        }
    }

    fn take_unasked_matches(&mut self, program: &str, glob: &str) {
        let because = format!("`{program}` looks for it in its working directory");
        let outer = self.collector.begin_guess(glob.trim_start_matches("./"), &because);
        let mut found = self.collector.glob(glob, Rules::WIDE);
        self.spend(1 + found.len());
        found.iter().for_each(|found| self.collector.take_whole(&found.found, "may read"));
        if program.ends_with("quilt") {
            found.extend(self.collector.glob(&format!("{glob}/**"), Rules::WIDE));
        }
        let target = |found: crate::glob::Match| Target {
            spelt: found.spelt,
            found: found.found,
            guess: None,
            copied: false,
        };
        let targets: Vec<Target> = found.into_iter().map(target).collect();
        match program.ends_with("quilt") {
            true => self.take_patched_by(&targets, &".".into()),
            false => self.follow_includes(&targets),
        }
        self.collector.site.widened = outer;
    }
}

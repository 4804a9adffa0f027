//! The files that a program looks for in its working directory without being told to. A watch learns them, so
//! they are guessed only where there is none.

use crate::glob::Rules;
use crate::partial_text::{as_glob, basename, has_gap, joined};
use crate::shell::Tracer;
use crate::shell::fields::Field;
use crate::shell::word_to_files::Target;

/// The globs of the files of a program, or of one of its sub-commands, apart from those that are named after it.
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
        "dotnet build" | "dotnet publish" | "dotnet run" | "dotnet test" | "dotnet restore" => {
            "*.sln *.?sproj *.props global.json **/*.cs"
        }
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

/// `tool.toml`, `.tool.yml`, `Toolfile` and the like.
fn is_named_after(program: &str, file: &str) -> bool {
    match file.trim_start_matches('.').split_at_checked(program.len()) {
        Some((start, ".toml" | ".yml" | ".yaml" | ".json" | ".ini" | ".cfg")) => start == program,
        // A Dockerfile and a Brewfile are for one sub-command only.
        Some((start, "file")) => start.eq_ignore_ascii_case(program) && !matches!(program, "docker" | "brew"),
        _ => false,
    }
}

impl Tracer<'_> {
    pub(super) fn take_unasked(&mut self, program: &str, arguments: &[Field]) {
        let (name, first) = (basename(program), arguments.first().map_or("", Field::text));
        let only_reports = matches!(first, "--version" | "version" | "--help" | "help" | "--info");
        if self.collector.request.watched || has_gap(name) || name.is_empty() || only_reports {
            return;
        }
        for cwd in self.project_cwds().iter().filter(|cwd| !has_gap(cwd)) {
            let Some(folder) = self.collector.probe(cwd) else { continue };
            let names = self.collector.tree.list(&folder.path).unwrap_or_default();
            self.spend(names.len() / 256);
            let own = names.iter().filter(|file| is_named_after(name, file)).map(|file| as_glob(file));
            let listed = [files_of(name), files_of(&format!("{name} {first}"))]
                .into_iter()
                .flat_map(str::split_whitespace);
            for glob in own.chain(listed.map(String::from)) {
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

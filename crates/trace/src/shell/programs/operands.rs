//! Tells which words of an unknown program's command line can be paths. A project often has a folder called
//! `install` or `git`, and `tool install git` reads neither.

use crate::partial_text::extension;
use crate::shell::fields::Field;
use crate::word_list::WordList;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    Path,
    /// Most likely the name of a package or the like, so a folder of that name is a coincidence.
    FileAtMost,
    /// A sub-command, a pattern or a destination.
    Name,
}

/// Sub-commands whose operands are names, and those whose operands are often folders.
static NAMING_VERBS: WordList = WordList::new(
    "install uninstall reinstall remove rm delete purge update upgrade add del get set unset \
    use list ls show info search status start stop restart reload enable disable version help config configure \
    init setup login logout pull plugin plugins global local default alias completion completions clean doctor tap \
    env create new describe inspect logs service system",
);
static READING_VERBS: WordList = WordList::new(
    "build apply deploy run exec test lint check validate verify package pack import load \
    push upload publish copy cp sync serve compile generate template link up",
);

/// Sub-commands whose last operand is where they put something.
static COPYING_VERBS: WordList =
    WordList::new("cp copy mv move sync rsync get download pull fetch clone checkout export extract");

/// Programs whose first word is always a sub-command.
static WITH_SUBCOMMANDS: WordList = WordList::new(
    "aws az gcloud gh glab docker podman buildah nerdctl docker-compose kubectl oc helm \
    kind minikube terraform tofu packer vagrant vault consul nomad openssl gem rustup asdf mise nvm fnm volta pyenv \
    rbenv nodenv sdk conda mamba micromamba nix lxc incus virsh nmcli dotnet deno flutter dart tmux certbot \
    supervisorctl pm2 wp occ cpanm luarocks opam dconf xdg-mime xdg-settings btrfs zfs zpool",
);

/// Programs with no sub-commands that are given folders by their bare names.
static FOLDER_TAKERS: WordList = WordList::new(
    "stow xstow zip 7z 7za jar scp tree lndir mkisofs genisoimage xorriso mksquashfs \
    dpkg-deb fpm rg ag fd cloc shfmt black ruff flake8 mypy pylint yamllint prettier eslint",
);

static QUERY_TOOLS: WordList = WordList::new("dasel fx fq jaq jp jj mlr oq");

/// Whether a long option has one of `parts` in its name.
fn has_part(option: &str, parts: &str) -> bool {
    option.starts_with("--") && parts.split(' ').any(|part| option.contains(part))
}

/// `is_piped` if the program has something on its standard input.
pub fn meanings(program: &str, arguments: &[Field], is_piped: bool) -> Vec<Meaning> {
    let has_subcommands = WITH_SUBCOMMANDS.contains(program);
    let takes_folders = FOLDER_TAKERS.contains(program);
    // Once a sub-command has been seen, whether what follows it is read.
    let (mut reads, mut operands) = (None, 0);
    let mut meanings = Vec::with_capacity(arguments.len());
    for (at, argument) in arguments.iter().enumerate() {
        let (word, before) = (argument.text(), at.checked_sub(1).map_or("", |at| arguments[at].text()));
        let option = match word.split_once('=') {
            Some((option, _)) if word.starts_with("--") => option,
            _ if before.starts_with('-') && !before.contains('=') && !word.starts_with('-') => before,
            _ => "",
        };
        let wants_path = matches!(option, "-f" | "-r" | "-R" | "-d" | "-C" | "-c" | "-i" | "-k")
            || has_part(option, "dir file path from conf source src root context chart recurs");
        let is_bare =
            argument.value.texts().all(|text| !text.starts_with('-') && !text.contains(['/', '.', '=', '@']));
        let is_verb = NAMING_VERBS.contains(word) || READING_VERBS.contains(word);
        meanings.push(match () {
            () if has_part(option, "exclude ignore overwrite skip pattern regex")
                && !has_part(option, "file from path") =>
            {
                Meaning::Name
            }
            () if matches!(word, "." | "./") && is_no_source(program, arguments, at, option, is_piped) => {
                Meaning::Name
            }
            () if word == "."
                && reads == Some(false)
                && arguments[at + 1..]
                    .iter()
                    .any(|it| it.text().contains('=') && !it.text().starts_with('-')) =>
            {
                Meaning::Name
            }
            () if !is_bare || takes_folders || (wants_path && !(is_verb && operands == 0)) => Meaning::Path,
            () if is_verb && reads != Some(true) && (operands == 0 || reads.is_some() || has_subcommands) => {
                reads = Some(READING_VERBS.contains(word) || program == "helm");
                Meaning::Name
            }
            () if has_subcommands && (operands == 0 || !option.is_empty()) => Meaning::Name,
            () if reads == Some(false) || (has_subcommands && reads.is_none()) => Meaning::FileAtMost,
            () => Meaning::Path,
        });
        operands += usize::from(!word.starts_with('-') && option.is_empty() && argument.known().is_some());
    }
    meanings
}

/// Whether the `.` at `at` is a query in the manner of jq, or the place where something is put.
fn is_no_source(program: &str, arguments: &[Field], at: usize, option: &str, is_piped: bool) -> bool {
    let operands = |words: &[Field]| -> Vec<String> {
        let texts = words.iter().flat_map(|word| word.value.texts());
        texts.filter(|text| !text.starts_with('-')).map(String::from).collect()
    };
    let (earlier, later) = (operands(&arguments[..at]), operands(&arguments[at + 1..]));
    let is_data = |file: &String| {
        file.starts_with("/etc/") || matches!(extension(file), "json" | "yml" | "yaml" | "toml" | "xml")
    };
    let is_query =
        QUERY_TOOLS.contains(program) || (earlier.is_empty() && later.first().map_or(is_piped, is_data));
    let is_copy =
        matches!(program, "scp" | "rclone") || earlier.iter().any(|word| COPYING_VERBS.contains(word));
    let is_download =
        later.is_empty() && (is_copy || earlier.last().is_some_and(|source| source.contains("://")));
    is_query || is_download || option == "-o" || has_part(option, "output dest")
}

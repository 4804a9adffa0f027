//! A scratch project, and what the tracer says of it.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use tempfile::TempDir;
use tmpl_base::error::{Report, Result};
use tmpl_trace::explain;
use tmpl_trace::standalone::{self, Options, from_root, listing};
use tmpl_trace::tree::Tree;

/// The files that every [`Kit::new`] has. Each test names the few that it expects; the rest are decoys.
const FILES: &str = "a b c d conf/x.conf conf/y.conf conf/.hidden conf/sub/z.conf lib/log.sh lib/net.sh lib/README \
                     s/a s/own.sh parts/1.sh parts/2.sh parts/notes.txt";

pub const CONF: &str = "conf/.hidden conf/sub/z.conf conf/x.conf conf/y.conf";

/// `run.sh` reads `a`, so whether it was traced shows.
pub fn kit() -> Kit {
    Kit::new().file("run.sh", "#!/bin/sh\ncat \"$TMPL_SRC/a\"\n")
}

pub struct Kit {
    folder: TempDir,
    options: Options,
    why: Option<String>,
}

/// What `tmpl trace` would print, and exit with.
pub struct Traced {
    pub code: u8,
    pub stdout: String,
    pub stderr: String,
    script: String,
}

impl Kit {
    pub fn empty() -> Self {
        Self { folder: TempDir::new().unwrap(), options: Options::default(), why: None }
    }

    pub fn new() -> Self {
        FILES.split(' ').fold(Self::empty(), |kit, path| kit.file(path, ""))
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    /// A file is executable if it has a shebang.
    pub fn file(self, path: &str, text: impl AsRef<[u8]>) -> Self {
        self.write(path, text);
        self
    }

    pub fn write(&self, path: &str, text: impl AsRef<[u8]>) {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, &text).unwrap();
        let mode = if text.as_ref().starts_with(b"#!") { 0o755 } else { 0o644 };
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }

    pub fn link(self, path: &str, target: &str) -> Self {
        symlink(target, self.root().join(path)).unwrap();
        self
    }

    /// Sets options by the flags of `tmpl trace`, with spaces between them.
    pub fn with(mut self, flags: &str) -> Self {
        let mut words = flags.split(' ').map(String::from);
        while let Some(flag) = words.next() {
            match flag.as_str() {
                "--env" => self.options.env.push(words.next().unwrap()),
                "--cwd" => self.options.cwd = words.next().unwrap(),
                "--mount" => self.options.mount = words.next().unwrap(),
                "-I" => self.options.include.push(words.next().unwrap()),
                "--strict" => self.options.strict = true,
                "--watched" => self.options.watched = true,
                "--why" => self.why = words.next(),
                "--" => self.options.args.extend(&mut words),
                _ => panic!("`{flag}` is not a flag"),
            }
        }
        self
    }

    pub fn trace(&self, file: &str) -> Traced {
        let (code, answer, messages) = match self.answer_and_messages(file) {
            Ok((answer, messages)) => (0, answer, messages),
            Err(error) => {
                let Report { details, hints, .. } = error.report();
                (error.kind().exit_code(), Vec::new(), [&[error.to_string()], &details[..], hints].concat())
            }
        };
        let text = |lines: Vec<String>| lines.into_iter().map(|line| line + "\n").collect();
        let script = fs::read(self.root().join(file)).unwrap_or_default();
        let script = String::from_utf8_lossy(&script).chars().take(3000).collect();
        Traced { code, stdout: text(answer), stderr: text(messages), script }
    }

    fn answer_and_messages(&self, file: &str) -> Result<(Vec<String>, Vec<String>)> {
        let tree = Tree::new(self.root().canonicalize().unwrap());
        let trace = standalone::trace(&tree, file, &self.options)?;
        let answer = match &self.why {
            Some(path) => explain::why(&tree, &[(file, &trace)], &from_root(&tree, path)?)?.lines(),
            None => Vec::from_iter(listing(&tree, &trace)),
        };
        let warnings = trace.warnings.iter().map(ToString::to_string);
        let notes = trace.left_out.iter().map(|(path, omission)| omission.note(path));
        Ok((answer, warnings.chain(notes).collect()))
    }

    /// Traces `code` as line 2 onwards of `s/main.sh`, where `$src` is the root.
    pub fn run(&self, code: &str) -> Traced {
        self.write("s/main.sh", format!("src=$TMPL_SRC\n{code}\n"));
        self.trace("s/main.sh")
    }

    /// Each script reads exactly its files, and draws no warning.
    pub fn check(&self, cases: &[(&str, &str)]) {
        let faults = cases.iter().filter_map(|(code, files)| {
            let traced = self.run(code);
            let right = traced.code == 0 && traced.stderr.is_empty() && traced.files() == set(files);
            (!right).then(|| {
                format!("{code}\n  wanted {:?}\n  got    {:?}\n{}", set(files), traced.files(), traced.stderr)
            })
        });
        let faults: Vec<String> = faults.collect();
        assert!(faults.is_empty(), "\n{}", faults.join("\n"));
    }

    /// As [`Kit::check`], with a watch and without one.
    pub fn check_both(mut self, cases: &[(&str, &str)]) -> Self {
        for watched in [true, false] {
            self.options.watched = watched;
            self.check(cases);
        }
        self
    }

    /// Each script reads its first files under a watch, and the second ones too without one.
    pub fn check_levels(mut self, cases: &[(&str, &str, &str)]) {
        for (code, sure, unsure) in cases {
            self.options.watched = true;
            self.check(&[(code, sure)]);
            self.options.watched = false;
            // A folder is listed only while nothing in it is read.
            let sure = sure.split(' ').filter(|path| !path.ends_with('/') || !unsure.contains(path));
            self.run(code).reads(&format!("{} {unsure}", sure.collect::<Vec<_>>().join(" ")));
        }
    }

    /// Adds empty files, with spaces between their paths.
    pub fn files(self, paths: &str) -> Self {
        paths.split_whitespace().fold(self, |kit, path| kit.file(path, ""))
    }
}

/// Paths with spaces between them. A `␣` is a space within one.
fn set(files: &str) -> BTreeSet<String> {
    files.split_whitespace().map(|file| file.replace('␣', " ")).collect()
}

impl Traced {
    /// The inputs but `s/main.sh`.
    pub fn files(&self) -> BTreeSet<String> {
        self.stdout.lines().filter(|line| *line != "s/main.sh").map(String::from).collect()
    }

    #[track_caller]
    pub fn reads(&self, files: &str) -> &Self {
        assert_eq!((self.code, self.files()), (0, set(files)), "\n{}\n{}", self.script, self.stderr);
        self
    }

    #[track_caller]
    pub fn reads_at_least(&self, files: &str) -> &Self {
        let right = self.code == 0 && self.files().is_superset(&set(files));
        assert!(right, "\n{}\nwanted {files}, got {:?}\n{}", self.script, self.files(), self.stderr);
        self
    }

    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.stderr.contains(words), "\n{}\nwanted `{words}` in:\n{}", self.script, self.stderr);
        self
    }

    #[track_caller]
    pub fn is_silent(&self) -> &Self {
        assert_eq!(self.stderr, "", "\n{}", self.script);
        self
    }

    #[track_caller]
    pub fn refuses(&self, words: &str) -> &Self {
        assert_eq!((self.code, self.stdout.as_str()), (2, ""), "\n{}\n{}", self.script, self.stderr);
        self.says(words)
    }
}

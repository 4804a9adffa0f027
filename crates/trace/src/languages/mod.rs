//! The languages other than shell whose references to project files are followed.

pub mod ancestor_configs;
pub mod build_files;
pub mod c;
mod c_scan;
pub mod includes;
mod literals;
pub mod python;
mod python_scan;
pub mod scripting;

use std::borrow::Cow;

use tmpl_base::error::Result;

pub use literals::Started;

use crate::input_collector::InputCollector;
use crate::partial_text::{basename, extension};
use crate::tree::{ProjectPath, TEXT_LIMIT, Tree};

/// Generated C can pass the limit for scripts. Past this size, only the start of a file is scanned.
const SCAN_LIMIT: u64 = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Bash,
    /// `sh`, which may be dash, BusyBox or bash.
    Posix,
    Python,
    Make,
    /// Perl, Ruby, JavaScript and the like.
    Scripting,
    Binary,
}

impl Language {
    pub fn of_interpreter(program: &str) -> Option<Self> {
        Some(match basename(program).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
            "bash" | "zsh" | "ksh" | "mksh" | "rbash" => Self::Bash,
            "sh" | "dash" | "ash" | "posh" => Self::Posix,
            "python" | "pypy" => Self::Python,
            "make" | "gmake" => Self::Make,
            "node" | "nodejs" | "deno" | "bun" | "tsx" | "ts-node" | "ruby" | "perl" | "php" | "lua"
            | "luajit" | "pwsh" | "expect" | "tclsh" | "Rscript" | "fish" => Self::Scripting,
            _ => return None,
        })
    }

    pub fn of_extension(path: &str) -> Option<Self> {
        Some(match extension(path) {
            "sh" | "bash" => Self::Bash,
            "py" => Self::Python,
            "js" | "mjs" | "cjs" | "ts" | "rb" | "pl" | "pm" | "php" | "lua" | "ps1" | "psm1" => {
                Self::Scripting
            }
            _ => return None,
        })
    }

    pub fn is_shell(self) -> bool {
        matches!(self, Self::Bash | Self::Posix)
    }
}

/// What a file's first line says of it.
#[derive(Default)]
pub struct Shebang {
    /// `None` for text with no shebang.
    pub language: Option<Language>,
    /// What follows the interpreter, such as `-eu`.
    pub options: Vec<String>,
}

impl Shebang {
    pub fn of(bytes: &[u8]) -> Self {
        let start = &bytes[..bytes.len().min(512)];
        let line = start.split(|&byte| byte == b'\n').next().unwrap_or_default();
        if line.contains(&0) || line.starts_with(b"\x7fELF") {
            return Self { language: Some(Language::Binary), options: Vec::new() };
        }
        let line = String::from_utf8_lossy(line);
        let Some(command) = line.trim_start_matches('\u{feff}').strip_prefix("#!") else {
            return Self::default();
        };
        let mut words = command.split_whitespace();
        match words.by_ref().find_map(Language::of_interpreter) {
            Some(language) => Self { language: Some(language), options: words.map(Into::into).collect() },
            None => Self { language: Some(Language::Scripting), options: Vec::new() },
        }
    }
}

/// A file's text for a scanner, which minds neither Latin-1 nor size.
fn scan<T>(tree: &Tree, path: &ProjectPath, scanner: impl FnOnce(&str) -> T) -> Result<T> {
    let (small, large);
    let bytes: &[u8] = if tree.size(path)? <= TEXT_LIMIT {
        small = tree.read(path)?;
        &small
    } else {
        large = tree.head(path, SCAN_LIMIT)?;
        &large
    };
    let bytes: Cow<[u8]> = crate::tree::normalised(bytes);
    Ok(scanner(&String::from_utf8_lossy(&bytes)))
}

impl InputCollector<'_> {
    /// Notes the variables that a program in another language may read.
    pub fn mention_variables_in(&mut self, path: &ProjectPath) {
        if self.tree.size(path).is_ok_and(|size| size <= TEXT_LIMIT)
            && let Some(bytes) = self.checked(self.tree.read(path))
        {
            self.mention_variables(&bytes);
        }
    }
}

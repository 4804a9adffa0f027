//! Comments that tell the tracer what it cannot work out.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Directive {
    /// `# tmpl: input GLOB…`
    Input(Vec<String>),
    /// `# tmpl: ignore`
    Ignore,
    /// `# shellcheck source=PATH`
    Source(String),
    /// `# tmpl:` and something else.
    Misspelt(String),
}

impl Directive {
    /// `comment` starts with its `#`.
    pub fn from_comment(comment: &str) -> Option<Self> {
        let text = comment.trim_start_matches('#').trim();
        let words = |text: &str| {
            shlex::split(text).unwrap_or_else(|| text.split_whitespace().map(Into::into).collect())
        };
        if let Some(settings) = text.strip_prefix("shellcheck ") {
            let path =
                words(settings).into_iter().find_map(|word| word.strip_prefix("source=").map(Into::into));
            return path.map(Self::Source);
        }
        let words = words(text.strip_prefix("tmpl:")?);
        match words.split_first()? {
            (verb, globs) if verb == "input" && !globs.is_empty() => Some(Self::Input(globs.to_vec())),
            (verb, _) if verb == "ignore" => Some(Self::Ignore),
            // Prose may start with the program's name too.
            (verb, _) => {
                tmpl_base::error::nearest(verb, ["input", "ignore"]).map(|_| Self::Misspelt(words.join(" ")))
            }
        }
    }
}

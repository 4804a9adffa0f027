//! A sandbox's name, the one thing about it that can change, and so where tmpl keeps how it stands:
//!
//! `acme/web tmpl1:k3j2h4g5 built pub:1766660000 pass:3fa9c2d1e0b4@2x4 fail:77d0c2a1b9e3@4x8`
//!
//! The name repeats the sandbox's own id, so a fork that inherits it is not taken for a template.

use tmpl_base::digest::Digest;
use tmpl_base::target::Size;

const FORMAT: u32 = 1;
const LONGEST: usize = 120;
/// What is always left for the words that are there for people.
const TITLE: usize = 12;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Name {
    pub stage: Stage,
    /// Of a template's builds, the one with the highest number has its name.
    pub published: Option<u64>,
    pub rejected: bool,
    /// The number of the build that a rollback took the name from. A rename cannot compare and swap, so a
    /// rollback is written on both sandboxes, and a proof that is written on either of them undoes nothing.
    pub undoes: Option<u64>,
    /// The start of the commit that it was published from, if it was built from another.
    pub commit: Option<String>,
    /// Oldest first.
    pub verdicts: Vec<Verdict>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// Only just made, or renamed by somebody else.
    #[default]
    Unnamed,
    /// Or half-built, if it has stopped.
    Working,
    /// Every step is done, and its run is waiting for the disk.
    Saving,
    Built,
    /// Kept by `--keep-failed`.
    Failed,
    /// Left running by `tmpl fork`.
    Fork,
    /// Named by a later tmpl.
    Newer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Verdict {
    /// Abbreviated.
    pub key: Digest,
    pub size: Size,
    pub passed: bool,
}

const STAGES: [(Stage, &str); 5] = [
    (Stage::Working, "working"),
    (Stage::Saving, "saving"),
    (Stage::Built, "built"),
    (Stage::Failed, "failed"),
    (Stage::Fork, "fork"),
];

impl Name {
    pub fn at(stage: Stage) -> Self {
        Self { stage, ..Self::default() }
    }

    pub fn read(text: &str, id: &str) -> Self {
        let format = |word: &str| {
            let (format, owner) = word.strip_prefix("tmpl")?.split_once(':')?;
            format.parse::<u32>().ok().filter(|_| id.strip_prefix("bx_") == Some(owner))
        };
        let mut words = text.split(' ');
        let mut name = match words.find_map(format) {
            None => return Self::default(),
            Some(FORMAT) => Self::default(),
            Some(_) => return Self::at(Stage::Newer),
        };
        for word in words {
            match word.split_once(':') {
                Some(("pub", number)) => name.published = number.parse().ok(),
                Some(("undoes", number)) => name.undoes = number.parse().ok(),
                Some(("at", commit)) => name.commit = Some(commit.to_owned()),
                Some((outcome @ ("pass" | "fail"), rest)) => {
                    name.verdicts.extend(verdict(rest, outcome == "pass"))
                }
                None if word == "rejected" => name.rejected = true,
                _ => name.stage = STAGES.iter().find(|(_, it)| *it == word).map_or(name.stage, |(it, _)| *it),
            }
        }
        name
    }

    /// Where there is no room for every verdict the oldest go, failed ones first.
    pub fn write(&self, project: &str, template: &str, id: &str) -> String {
        let mut verdicts = self.verdicts.clone();
        loop {
            let mut words = vec![format!("tmpl{FORMAT}:{}", id.trim_start_matches("bx_"))];
            words.extend(
                STAGES.iter().find(|(stage, _)| *stage == self.stage).map(|(_, word)| word.to_string()),
            );
            words.extend(self.published.map(|number| format!("pub:{number}")));
            words.extend(self.rejected.then(|| "rejected".to_owned()));
            words.extend(self.undoes.map(|number| format!("undoes:{number}")));
            words.extend(self.commit.iter().map(|commit| format!("at:{commit}")));
            words.extend(verdicts.iter().map(|Verdict { key, size, passed }| {
                format!("{}:{}@{size}", if *passed { "pass" } else { "fail" }, key.short())
            }));
            let facts = words.join(" ");
            let room = LONGEST.saturating_sub(facts.len() + 1);
            if room >= TITLE || verdicts.len() <= 1 {
                let whole = format!("{project}/{template}");
                let title = if whole.len() <= room { &whole } else { template };
                return format!("{title:.room$} {facts}");
            }
            let older = &verdicts[..verdicts.len() - 1];
            verdicts.remove(older.iter().position(|verdict| !verdict.passed).unwrap_or(0));
        }
    }

    pub fn add(&mut self, verdict: Verdict) {
        self.verdicts.retain(|old| old.key != verdict.key || old.size != verdict.size);
        self.verdicts.push(verdict);
    }
}

fn verdict(text: &str, passed: bool) -> Option<Verdict> {
    let (key, size) = text.split_once('@')?;
    Some(Verdict { key: format!("{key:0<64}").parse().ok()?, size: size.parse().ok()?, passed })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "bx_k3j2h4g5";

    fn built(outcomes: &[bool]) -> Name {
        let verdict = |(n, &passed): (usize, _)| Verdict {
            key: Digest::of(n.to_string()).abbreviated(),
            size: Size::new(16, 32),
            passed,
        };
        let verdicts = outcomes.iter().enumerate().map(verdict).collect();
        Name {
            stage: Stage::Built,
            published: Some(1_766_660_000),
            rejected: true,
            verdicts,
            ..Name::default()
        }
    }

    #[test]
    fn a_name_is_read_as_it_was_written_and_only_by_its_own_sandbox() {
        let name = built(&[true, false]);
        let text = name.write("acme", "web", ID);
        assert!(text.starts_with("acme/web tmpl1:k3j2h4g5 built pub:1766660000 rejected pass:"), "{text}");
        assert_eq!(Name::read(&text, ID), name);
        assert_eq!(Name::read(&text, "bx_22222222"), Name::default());
        assert_eq!(Name::read(&text.replace("tmpl1", "tmpl2"), ID).stage, Stage::Newer);
    }

    #[test]
    fn a_full_name_keeps_the_newest_verdict_and_a_passed_one() {
        let name = built(&[true, false, false, false, false]);
        let text = name.write(&"p".repeat(63), &"t".repeat(63), ID);
        assert!(text.len() <= LONGEST, "{text}");
        assert_eq!(Name::read(&text, ID).verdicts, [name.verdicts[0], name.verdicts[4]]);

        let name = Name { undoes: name.published, commit: Some("0123456789".into()), ..name };
        let text = name.write("acme", "web", ID);
        assert!(text.len() <= LONGEST, "{text}");
        assert_eq!(Name::read(&text, ID), Name { verdicts: name.verdicts[4..].into(), ..name });
    }
}

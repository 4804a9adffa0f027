//! Programs that pack or unpack. What they make is no input, even where it lands in the project.

use super::Options;
use crate::partial_text::joined;
use crate::shell::Tracer;
use crate::shell::access::Extent;
use crate::shell::fields::{Count, Field};
use crate::shell::flow::Flow;
use crate::shell::value::Value;
use crate::shell::word_to_files::Intent;

/// Starts each line of what stands for an archive's bytes: a member's name, a tab, and its path from the root.
const MEMBER: &str = "\x05member\t";

impl Tracer<'_> {
    pub(super) fn tar(&mut self, arguments: &[Field]) -> Flow {
        const VALUED: &str = "f C T X I b H file directory files-from exclude exclude-from owner group mode transform \
            strip-components use-compress-program mtime format sort";
        let arguments = with_dashes(arguments);
        let all = Options::parse(&arguments, VALUED);
        let archive = all.value("f file").filter(|archive| archive.text() != "-");
        for list in all.values("X exclude-from") {
            self.read(list, Extent::Presence, "reads");
        }
        if !all.has("c r u create append update") {
            let members = match archive {
                Some(archive) => self
                    .read(archive, Extent::Presence, "unpacks")
                    .texts
                    .into_iter()
                    .next()
                    .unwrap_or_else(Value::unknown),
                None => self.input_text(),
            };
            if all.has("x extract get") {
                self.extract(
                    &members,
                    &all.value("C directory").map_or(".".into(), |folder| folder.value.clone()),
                );
            }
            return self.opaque();
        }
        // Each `-C` moves the base of the operands after it.
        let (mut base, mut members) = (Value::from("."), String::new());
        let moves = |word: &Field| word.text().starts_with("-C") || word.text().starts_with("--directory");
        for run in arguments.chunk_by(|_, next| !moves(next)) {
            let options = Options::parse(run, VALUED);
            if let Some(folder) = options.value("C directory") {
                base = base.flat_map(|base| folder.value.texts().map(move |folder| joined(base, folder)));
                self.read_if_there(&base, Intent::Folder, Extent::Presence, "enters");
            }
            let mut names = options.operands.clone();
            for list in options.values("T files-from") {
                names.push(Field::many(self.listed_names(list)));
            }
            for name in names {
                let paths = name.value.flat_map(|name| {
                    base.texts().map(move |base| if base == "." { name.into() } else { joined(base, name) })
                });
                for target in
                    self.read(&Field { value: paths, count: name.count }, Extent::Contents, "packs").targets
                {
                    members +=
                        &format!("{MEMBER}{}\t{}\n", name.text().trim_start_matches('/'), target.found.path);
                }
            }
        }
        let members = Value::from(members + "\0");
        match archive {
            Some(archive) => {
                self.create(&archive.value);
                self.change(&archive.value, |change| change.text = Some(members.clone()));
            }
            None => self.print(&members),
        }
        self.opaque_status()
    }

    fn extract(&mut self, members: &Value, folder: &Value) {
        self.fill(folder);
        for line in members.texts().flat_map(str::lines) {
            if let Some((name, origin)) = line.strip_prefix(MEMBER).and_then(|member| member.split_once('\t'))
            {
                let origin = joined(self.mount, origin);
                let paths = folder.map(|folder| joined(folder, name));
                self.change(&paths, |change| change.copies.push(origin.clone()));
                if members.single().and(folder.single()).is_some() {
                    self.note_placed(&paths);
                }
            }
        }
    }

    pub(super) fn unpack(&mut self, name: &str, arguments: &[Field]) -> Flow {
        let options = Options::parse(arguments, if name == "unzip" { "d P x" } else { "S o" });
        for archive in options.operands.iter().take(if name == "unzip" { 1 } else { usize::MAX }) {
            self.read(&archive.clone().at_least(Count::Optional), Extent::Presence, "unpacks");
            if name != "unzip" {
                self.create(&archive.value.map(|path| path.rsplit_once('.').map_or(path, |(stem, _)| stem)));
            }
        }
        if name == "unzip" {
            self.fill(&options.value("d").map_or(".".into(), |folder| folder.value.clone()));
        }
        self.opaque()
    }
}

/// Spells tar's old `xzf FILE` as `-x -z -f FILE`.
fn with_dashes(arguments: &[Field]) -> Vec<Field> {
    let Some((letters, rest)) =
        arguments.split_first().filter(|(first, _)| first.text().starts_with(char::is_alphabetic))
    else {
        return arguments.to_vec();
    };
    let (mut spelt, mut rest) = (Vec::new(), rest.iter().cloned());
    for letter in letters.text().chars() {
        spelt.push(Field::new(format!("-{letter}")));
        spelt.extend("fCTXIbH".contains(letter).then(|| rest.next()).flatten());
    }
    spelt.extend(rest);
    spelt
}

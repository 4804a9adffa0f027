//! Programs that pack, unpack or download. What they make is no input, even where it lands in the project.

use super::Options;
use crate::trace::shell::Tracer;
use crate::trace::shell::access::Extent;
use crate::trace::shell::fields::{Count, Field};
use crate::trace::shell::flow::Flow;
use crate::trace::shell::lookup::Intent;
use crate::trace::shell::value::Value;
use crate::trace::text::{basename, joined};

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
                let lookup = (list.text() != "-").then(|| self.read(list, Extent::Presence, "reads"));
                let text = if let Some(lookup) = lookup { self.contents(&lookup) } else { self.input_text() };
                names.push(Field::many(text.flat_map(|text| {
                    text.split(['\n', crate::trace::text::NUL]).filter(|name| !name.is_empty())
                })));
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
                self.change(&folder.map(|folder| joined(folder, name)), |change| {
                    change.copies.push(origin.clone())
                });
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

    pub(super) fn download(&mut self, name: &str, arguments: &[Field]) -> Flow {
        let (valued, outputs) = match name {
            "curl" => (
                "o H d X u A e w m x D c F T K E b r output header data request user retry retry-delay max-time \
                connect-timeout output-dir proto write-out",
                "o output D c",
            ),
            _ => (
                "O o a P t T U i e output-document directory-prefix tries timeout header",
                "O output-document o a",
            ),
        };
        let options = Options::parse(arguments, valued);
        let folder =
            options.value("P directory-prefix output-dir").map_or(".".into(), |folder| folder.value.clone());
        for file in options.values(outputs).filter(|file| file.text() != "-") {
            self.write(&file.value, &Value::unknown(), false);
        }
        for word in options
            .other_values(&format!("{outputs} P directory-prefix output-dir X H request header"))
            .chain(&options.operands)
        {
            let is_url =
                |text: &str| text.starts_with('\0') || (text.contains("://") && !text.starts_with("file:"));
            if let Some(local) = word.value.filter(|text| !is_url(text)) {
                self.operand(&local);
            }
            let keeps_name =
                if name == "curl" { options.has("O remote-name") } else { !options.has("O output-document") };
            if let Some(urls) = word.value.filter(is_url).filter(|_| keeps_name) {
                let files =
                    urls.flat_map(|url| folder.texts().map(move |folder| joined(folder, basename(url))));
                if urls.known().is_some() { self.create(&files) } else { self.fill(&folder) }
            }
        }
        self.opaque()
    }

    pub(super) fn git(&mut self, arguments: &[Field]) -> Flow {
        let global = Options::leading(arguments, "C c git-dir work-tree");
        let Some((verb, rest)) = global.operands.split_first() else { return self.opaque() };
        self.in_process(|tracer| {
            global.values("C").for_each(|folder| _ = tracer.enter_folder(&folder.value, false));
            let options = Options::parse(rest, "b o c m j depth branch origin config reference filter jobs");
            match (verb.text(), &options.operands[..]) {
                // Only a checkout has a top, but a script that asks for it means the project's.
                ("rev-parse", _) if options.has("show-toplevel") && !tracer.project_cwds().is_empty() => {
                    tracer.print_line(&tracer.mount.into(), Count::One);
                    return tracer.opaque_status();
                }
                ("clone", [source, rest @ ..]) => {
                    tracer.operand(&source.value);
                    let own_name =
                        source.value.map(|url| format!("./{}", basename(url).trim_end_matches(".git")));
                    tracer.create(&rest.last().map_or(own_name, |folder| folder.value.clone()));
                }
                ("apply" | "am" | "bundle" | "hash-object", files) => {
                    files.iter().for_each(|file| _ = tracer.operand(&file.value))
                }
                // The rest work on a repository, and `.git` is never shipped. They may still be given a file.
                _ => {
                    for path in rest.iter().flat_map(|word| tracer.mentioned(&word.value)).collect::<Vec<_>>()
                    {
                        tracer.read_if_there(&path.into(), Intent::Folder, Extent::Presence, "reads");
                    }
                }
            }
            tracer.opaque()
        })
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

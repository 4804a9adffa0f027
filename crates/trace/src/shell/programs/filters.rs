//! Programs that read the files that they are given, and print something of them.

use super::Options;
use crate::partial_text::{NUL, dirname, has_gap, joined};
use crate::shell::Tracer;
use crate::shell::access::Extent;
use crate::shell::builtins::read::lines;
use crate::shell::fields::{self, Count, Field};
use crate::shell::flow::Flow;
use crate::shell::value::Value;
use crate::shell::word_to_files::Intent;
use crate::syntax::{Escapes, unescape};
use crate::tree::Entry;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Output {
    Same,
    Sorted,
    /// Some of the lines, unless one of these options is given.
    Lines(&'static str),
    /// Text computed from the input, in which a path may live on.
    Derived,
    Unrelated,
}

struct Filter {
    valued: &'static str,
    /// The options that give the program. With none of them, the first operand is the program.
    program: &'static str,
    /// The options whose value is a file to read.
    files: &'static str,
    output: Output,
}

fn filter(name: &str) -> Option<Filter> {
    let plain = |valued, output| Filter { valued, program: "", files: "", output };
    Some(match name {
        "cat" => plain("", Output::Same),
        "sort" => plain("k t o S T key field-separator output", Output::Sorted),
        "uniq" | "tac" | "shuf" => plain("f s w n", Output::Lines("c count")),
        "head" | "tail" => plain("n c lines bytes", Output::Lines("c bytes")),
        "grep" | "egrep" | "fgrep" => Filter {
            valued: "e f m A B C d regexp file max-count include exclude exclude-dir",
            program: "e f regexp file",
            files: "f file",
            output: Output::Lines("o c l L n b H h r R only-matching count files-with-matches line-number"),
        },
        "sed" => Filter {
            valued: "e f l expression file",
            program: "e f expression file",
            files: "f file",
            output: Output::Derived,
        },
        "awk" | "gawk" | "mawk" => {
            Filter { valued: "F v f e file", program: "f e file", files: "f file", output: Output::Derived }
        }
        "jq" | "yq" | "gojq" => Filter {
            valued: "f L from-file indent",
            program: "f from-file",
            files: "f from-file",
            output: Output::Derived,
        },
        "envsubst" => Filter { valued: "", program: "none", files: "", output: Output::Derived },
        "cut" | "paste" | "rev" | "fold" | "column" | "nl" => {
            plain("d f c b w s delimiter fields", Output::Derived)
        }
        "wc" | "md5sum" | "sha1sum" | "sha256sum" | "sha512sum" | "b2sum" | "cksum" | "base64" | "cmp"
        | "diff" | "comm" | "stat" | "file" | "zcat" | "xzcat" | "bzcat" | "shellcheck" | "dos2unix"
        | "strings" => plain("w f e s S U x X I format printf wrap exclude", Output::Unrelated),
        _ => return None,
    })
}

pub fn is_filter(name: &str) -> bool {
    filter(name).is_some()
}

impl Tracer<'_> {
    pub(super) fn filter(&mut self, name: &str, arguments: &[Field]) -> Flow {
        let Some(filter) = filter(name) else { return self.opaque() };
        let arguments = if name == "jq" { self.without_jq_variables(arguments) } else { arguments.to_vec() };
        let valued = if name == "stat" { "c format printf" } else { filter.valued };
        let options = Options::parse(&arguments, valued);
        let has_program = !filter.program.is_empty() && !options.has(filter.program);
        let (program, files) =
            options.operands.split_at(usize::from(has_program).min(options.operands.len()));
        for file in options.values(filter.files) {
            self.read(file, Extent::Presence, "reads");
        }
        let is_pattern = |_: &&Field| name.ends_with("grep");
        for text in program
            .iter()
            .chain(options.other_values("f file from-file o output"))
            .filter(|text| !is_pattern(text))
        {
            self.files_named_in(&text.value);
        }
        options.values("o output").filter(|_| name == "sort").for_each(|file| self.create(&file.value));
        let recursive = name == "diff" || (name.ends_with("grep") && options.has("r R recursive"));
        let dot = [Field::new(".")];
        let files = if files.is_empty() && recursive && name != "diff" { &dot } else { files };
        // An optional program may leave the next word in its place, which then is no file.
        let sure = !options.unsure && program.iter().all(|program| program.count == Count::One);
        let wanted = self.state.output.is_some() && filter.output != Output::Unrelated;
        let mut text = if files.is_empty() && wanted { self.input_text() } else { "".into() };
        for file in files {
            let is_setting = name.ends_with("awk") && file.text().contains('=');
            let file = if (sure && !is_setting) || file.text().starts_with('/') {
                file.clone()
            } else {
                file.clone().at_least(Count::Many)
            };
            let part = self.filtered_file(name, &options, &file, recursive, wanted);
            text = text.concat(&part.several_if(file.count != Count::One));
        }
        if name == "envsubst" {
            self.input_text().texts().for_each(|text| self.collector.mention_variables(text.as_bytes()));
        }
        if wanted {
            let printed = self.printed(filter.output, &options, &text);
            self.print(&printed);
        } else {
            self.print(&Value::unknown());
        }
        self.opaque_status()
    }

    /// Takes one operand, and returns its text if that is wanted.
    fn filtered_file(
        &mut self,
        name: &str,
        options: &Options,
        file: &Field,
        recursive: bool,
        wanted: bool,
    ) -> Value {
        if matches!(file.text(), "-" | "/dev/stdin") {
            return self.input_text();
        }
        let extent = if recursive { Extent::Contents } else { Extent::Presence };
        let lookup = match file.count {
            Count::Many => self.read_if_there(&file.value, Intent::Path, extent, "reads"),
            _ => self.read(file, extent, "reads"),
        };
        let checks = name.ends_with("sum") && options.has("c check");
        let text = if wanted || checks { self.contents(&lookup) } else { Value::unknown() };
        if checks {
            let names = text.flat_map(|text| {
                text.lines().filter_map(|line| Some(line.split_once(' ')?.1.trim_start_matches([' ', '*'])))
            });
            self.read_if_there(&names, Intent::Operand, Extent::Presence, "checks");
        }
        if (name == "dos2unix" || (name == "sed" && options.has("i in-place")))
            && !(lookup.targets.is_empty() && lookup.texts.is_empty())
        {
            self.change(&file.value, |change| change.edited = true);
        }
        text
    }

    fn printed(&mut self, output: Output, options: &Options, text: &Value) -> Value {
        let end = if options.has("z zero-terminated null-data") { NUL } else { '\n' };
        let plain = options.given.iter().all(|(name, _)| matches!(name.as_str(), "u" | "z"));
        match (output, text.known()) {
            (Output::Same, _) if options.given.is_empty() => text.clone(),
            (Output::Sorted, Some(text)) if plain => {
                let mut lines: Vec<&str> = text.split_terminator(end).collect();
                lines.sort_unstable();
                if options.has("u") {
                    lines.dedup();
                }
                lines.into_iter().flat_map(|line| [line.into(), end.to_string()]).collect::<String>().into()
            }
            (Output::Lines(unless), _) if options.has(unless) => self.derived_from(text),
            (Output::Sorted | Output::Lines(_), _) => {
                self.spend(text.bytes() / 64);
                fields::any(&lines(text, end)).concat(&end.to_string().into()).several_if(true)
            }
            _ => self.derived_from(text),
        }
    }

    /// `tr`
    pub(super) fn translate(&mut self, arguments: &[Field]) -> Flow {
        if self.state.output.is_none() {
            return self.opaque_status();
        }
        let text = self.input_text();
        let is_separators = |set: &Field| {
            let plain = |set: &str| unescape(set, Escapes::C, NUL);
            set.known()
                .is_some_and(|set| !plain(set).contains(|c: char| c.is_alphanumeric() || "/._-".contains(c)))
        };
        // Lines often go through it only to have their ends changed.
        let printed = if Options::parse(arguments, "").operands.iter().all(is_separators) {
            let words = text
                .flat_map(|text| text.split(|c: char| c.is_whitespace() || c == NUL || ":,;".contains(c)));
            let paths = words.filter(|word| self.names_project(word));
            paths.map_or_else(Value::unknown, |paths| paths.union(&Value::unknown()).several_if(true))
        } else {
            self.derived_from(&text)
        };
        self.print(&printed);
        self.opaque_status()
    }

    /// A program such as sed's can read a file, as in `/x/r FILE`. A folder in it is only text.
    fn files_named_in(&mut self, program: &Value) {
        program.texts().for_each(|text| self.collector.mention_variables(text.as_bytes()));
        let mut paths = self.mentioned(program);
        paths.retain(|path| {
            !has_gap(path) || !has_gap(dirname(path)) && !path.ends_with(crate::partial_text::GAPS)
        });
        let reads = program
            .texts()
            .flat_map(str::lines)
            .filter_map(|line| line.rsplit_once("r ").or_else(|| line.rsplit_once("R ")));
        paths.extend(
            reads
                .flat_map(|(_, file)| self.state.cwd.texts().map(move |cwd| joined(cwd, file.trim())))
                .filter(|path| !has_gap(path)),
        );
        for path in paths {
            for target in self.find(&path.into(), Intent::Operand).targets {
                if target.found.entry != Some(Entry::Folder) {
                    self.take_target(&target, Extent::Presence, "reads");
                }
            }
        }
    }

    /// jq has options with two values.
    fn without_jq_variables(&mut self, arguments: &[Field]) -> Vec<Field> {
        let (mut kept, mut rest) = (Vec::new(), arguments);
        loop {
            rest = match rest {
                [flag, _, _, rest @ ..] if matches!(flag.text(), "--arg" | "--argjson") => rest,
                [flag, _, file, rest @ ..]
                    if matches!(flag.text(), "--slurpfile" | "--rawfile" | "--argfile") =>
                {
                    self.read(file, Extent::Presence, "reads");
                    rest
                }
                [first, rest @ ..] => {
                    kept.push(first.clone());
                    rest
                }
                [] => return kept,
            };
        }
    }
}

//! Programs that read the files that they are given, and print something of them.

use super::Options;
use super::filter_output::Output;
use crate::partial_text::{NUL, basename, joined};
use crate::shell::Tracer;
use crate::shell::access::Extent;
use crate::shell::fields::{self, Count, Field};
use crate::shell::flow::Flow;
use crate::shell::value::{MAX_LENGTH, Value};
use crate::shell::word_to_files::Intent;

struct Filter {
    valued: &'static str,
    /// The options that give the program. With none of them, the first operand is the program.
    program: &'static str,
    /// The options whose value is a file that holds the program.
    files: &'static str,
    output: Output,
}

fn filter(name: &str) -> Option<Filter> {
    let plain = |valued, output| Filter { valued, program: "", files: "", output };
    let programmed = |valued, program, files, output| Filter { valued, program, files, output };
    Some(match name {
        "cat" => plain("", Output::Same),
        "sort" => plain("k t o S T key field-separator output", Output::Lines("")),
        "uniq" | "tac" | "shuf" => plain("f s w n", Output::Lines("c count")),
        "head" | "tail" => plain("n c lines bytes", Output::Lines("c bytes")),
        "grep" | "egrep" | "fgrep" => programmed(
            "e f m A B C d regexp file max-count include exclude exclude-dir",
            "e f regexp file",
            "f file",
            Output::Lines("o c l L n b H h r R only-matching count files-with-matches line-number"),
        ),
        "sed" | "gsed" => {
            programmed("e f l expression file", "e f expression file", "f file", Output::Rewritten)
        }
        "awk" | "gawk" | "mawk" | "nawk" => {
            programmed("F v f e i file", "f e file", "f file", Output::Queried)
        }
        "jq" | "gojq" | "yq" | "xq" | "tomlq" => programmed(
            "f L o p I from-file indent library-path",
            "f from-file",
            "f from-file",
            Output::Queried,
        ),
        "envsubst" => programmed("", "none", "", Output::Rewritten),
        "tr" => plain("", Output::Rewritten),
        "cut" | "paste" | "fold" | "fmt" | "expand" | "less" | "more" | "column" | "nl" | "dos2unix"
        | "comm" | "strings" => plain(
            if name == "cut" { "d f c b delimiter fields characters bytes" } else { "d w" },
            Output::Words,
        ),
        "rev" | "base64" => plain("w wrap", Output::Decoded),
        "zcat" | "xzcat" | "bzcat" => plain("S", Output::Rewritten),
        "stat" => plain("c format printf", Output::Unrelated),
        "shasum" | "cksum" => plain("a algorithm", Output::Unrelated),
        "wc" | "md5sum" | "sha1sum" | "sha224sum" | "sha256sum" | "sha384sum" | "sha512sum" | "b2sum"
        | "b3sum" => plain("", Output::Unrelated),
        "cmp" | "diff" | "file" | "shellcheck" => {
            plain("w f e s S U x X I format exclude", Output::Unrelated)
        }
        _ => return None,
    })
}

pub fn is_filter(name: &str) -> bool {
    filter(name).is_some()
}

impl Tracer<'_> {
    pub(super) fn filter(&mut self, name: &str, arguments: &[Field]) -> Flow {
        let Some(filter) = filter(name) else { return self.opaque() };
        let options = match name.ends_with('q') && filter.output == Output::Queried {
            true => self.jq_options(arguments, filter.valued),
            false => Options::parse(arguments, filter.valued),
        };
        let has_program = !filter.program.is_empty() && !options.has(filter.program);
        let own = if name == "tr" { usize::MAX } else { usize::from(has_program) };
        let (operands, files) = options.operands.split_at(own.min(options.operands.len()));
        let program = self.filter_program(&filter, &options, operands);
        if !name.ends_with("grep") {
            self.follow_filter_program(name, &options, &program);
        }
        options.values("o output").filter(|_| name == "sort").for_each(|file| self.create(&file.value));
        for list in options.values(if name == "file" { "f" } else { "files0-from" }) {
            let names = self.listed_names(list);
            self.read_if_there(&names, Intent::Operand, Extent::Presence, "reads");
        }
        let recursive = name == "diff" || (name.ends_with("grep") && options.has("r R recursive"));
        let dot = [Field::new(".")];
        let files = if files.is_empty() && recursive && name != "diff" { &dot } else { files };
        // An optional program may leave the next word in its place, which then is no file.
        let sure = !options.unsure && operands.iter().all(|program| program.count == Count::One);
        let checks = name.ends_with("sum") && options.has("c check");
        let is_printed = self.state.output.is_some() && (filter.output != Output::Unrelated || name == "wc");
        let wanted = is_printed || checks || name.ends_with("grep");
        let mut text = if files.is_empty() && wanted { self.input_text() } else { "".into() };
        for file in files {
            let is_setting = name.ends_with("awk") && file.text().contains('=');
            let file = if (sure && !is_setting) || file.text().starts_with('/') {
                file.clone()
            } else {
                file.clone().at_least(Count::Many)
            };
            let part = self.filtered_file(name, &options, &file, recursive, wanted);
            let part = part.several_if(file.count != Count::One);
            self.spend(if wanted { (text.bytes() + part.bytes()) / 256 } else { 0 });
            // Past what a value holds, only the lines matter and no longer their order.
            let is_long = text.bytes() * part.texts().len() + part.bytes() * text.texts().len() > MAX_LENGTH;
            text = if is_long { text.union(&part).several_if(true) } else { text.concat(&part) };
        }
        if checks {
            self.checked_files(&text);
        }
        if name == "envsubst" {
            self.input_text().texts().for_each(|text| self.collector.mention_variables(text.as_bytes()));
        }
        if !wanted {
            return self.opaque();
        }
        // With several files, most filters name each or start anew in it.
        let is_one_text = files.len() <= 1 || matches!(name, "sort" | "cut") || options.has("h no-filename");
        self.print_filtered(
            name,
            filter.output,
            &options,
            &program,
            &text.several_if(!is_one_text && name != "cat"),
        )
    }

    /// The script, pattern or query, from wherever it is given.
    fn filter_program(&mut self, filter: &Filter, options: &Options, operands: &[Field]) -> Value {
        let mut parts = operands.to_vec();
        for (name, value) in &options.given {
            let is_in = |names: &str| names.split(' ').any(|listed| listed == name);
            match value {
                Some(file) if is_in(filter.files) => {
                    let text = self.filtered_file("cat", options, file, false, true);
                    parts.push(Field::new(text.map(|text| text.strip_suffix('\n').unwrap_or(text))));
                }
                Some(text) if is_in(filter.program) => parts.push(text.clone()),
                _ => {}
            }
        }
        fields::joined(&parts, "\n")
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
        let text = if wanted { self.contents(&lookup) } else { Value::unknown() };
        let edits = name == "dos2unix"
            || (matches!(name, "sed" | "gsed" | "yq") && options.has("i in-place inplace"));
        if edits && !(lookup.targets.is_empty() && lookup.texts.is_empty()) {
            self.change(&file.value, |change| change.edited = true);
            // It may leave a backup.
            lookup
                .targets
                .iter()
                .for_each(|it| self.guest.note_stem(&joined(self.mount, it.found.path.as_str())));
        }
        text
    }

    /// The names in a file, or for `-` on the standard input, that has one on each line or before each NUL.
    pub(super) fn listed_names(&mut self, list: &Field) -> Value {
        let text = self.filtered_file("cat", &Options::default(), list, false, true);
        text.flat_map(|text| text.split(['\n', NUL]).filter(|name| !name.is_empty()))
    }

    /// Takes the files in a list of checksums: `SUM  NAME`, or `KIND (NAME) = SUM`.
    fn checked_files(&mut self, list: &Value) {
        fn name(line: &str) -> Option<&str> {
            let rest = line.split_once(' ')?.1.trim_start_matches([' ', '*']);
            Some(
                rest.strip_prefix('(')
                    .and_then(|rest| rest.rsplit_once(") = "))
                    .map_or(rest, |(name, _)| name),
            )
        }
        let names = list.flat_map(|text| text.lines().filter_map(name));
        self.read_if_there(&names, Intent::Operand, Extent::Presence, "checks");
    }

    /// jq has options with two values, and yq a sub-command. Each `--arg` is kept as `NAME=VALUE`.
    fn jq_options(&mut self, arguments: &[Field], valued: &str) -> Options {
        self.hand_over_settings("jq");
        let (mut kept, mut settings) = (Vec::new(), Vec::new());
        let mut rest = match arguments {
            [verb, rest @ ..] if matches!(verb.text(), "e" | "eval" | "ea" | "eval-all") => rest,
            _ => arguments,
        };
        while let Some((first, after)) = rest.split_first() {
            rest = match (first.text(), after) {
                ("--arg", [name, value, rest @ ..]) => {
                    settings.push((
                        "arg".into(),
                        Some(Field::new(name.value.concat(&"=".into()).concat(&value.value))),
                    ));
                    rest
                }
                ("--argjson", [_, _, rest @ ..]) => rest,
                ("--slurpfile" | "--rawfile" | "--argfile", [_, file, rest @ ..]) => {
                    self.read(file, Extent::Presence, "reads");
                    rest
                }
                _ => {
                    kept.push(first.clone());
                    after
                }
            };
        }
        let mut options = Options::parse(&kept, valued);
        options.given.extend(settings);
        // yq takes a lone file for its input.
        if let [only] = &options.operands[..]
            && [".yml", ".yaml"].iter().any(|end| basename(only.text()).ends_with(end))
        {
            options.operands.insert(0, Field::new("."));
        }
        options
    }
}

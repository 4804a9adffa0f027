//! `docker` and its kind. A build in the project's root reads what its Dockerfile copies, and not all there is.

use super::Options;
use crate::glob::Rules;
use crate::input_collector::DECLARE;
use crate::partial_text::{has_gap, joined, tidy};
use crate::shell::Tracer;
use crate::shell::access::Extent;
use crate::shell::fields::Field;
use crate::shell::flow::Flow;
use crate::shell::value::Value;
use crate::shell::word_to_files::Intent;

/// The globs from the context that a Dockerfile reads. A variable may be any text.
fn sources(dockerfile: &str) -> Vec<String> {
    let lines = dockerfile.lines().map(str::trim).filter(|line| !line.starts_with('#') && !line.is_empty());
    let text = lines.collect::<Vec<_>>().join("\n").replace("\\\n", " ");
    let mut sources = Vec::new();
    for line in text.lines() {
        let words = line.split(|c: char| c.is_whitespace() || "\"[]".contains(c));
        let (flags, words): (Vec<&str>, Vec<&str>) =
            words.filter(|word| !matches!(*word, "" | ",")).partition(|word| word.starts_with("--"));
        for mount in flags.iter().filter_map(|flag| flag.strip_prefix("--mount=")) {
            let setting = |key: &str| mount.split(',').find_map(|pair| pair.strip_prefix(key));
            if setting("type=").is_none_or(|kind| kind == "bind") && setting("from=").is_none() {
                sources.push(setting("source=").or(setting("src=")).unwrap_or("."));
            }
        }
        if let [instruction, copied @ .., _] = &words[..]
            && ["COPY", "ADD"].iter().any(|name| instruction.eq_ignore_ascii_case(name))
            && !flags.iter().any(|flag| flag.starts_with("--from"))
        {
            sources
                .extend(copied.iter().filter(|source| !source.starts_with("<<") && !source.contains("://")));
        }
    }
    let glob = |source: &str| match source.split_once('$') {
        Some((start, _)) => start.rsplit_once('/').map_or(".", |(folder, _)| folder).to_owned(),
        None => source.into(),
    };
    sources.into_iter().map(|source| tidy(glob(source).trim_start_matches('/'))).collect()
}

impl Tracer<'_> {
    pub(super) fn container_tool(&mut self, name: &str, arguments: &[Field]) -> Flow {
        let is_root =
            |tracer: &Self, text: &str| tracer.absolute(text).iter().all(|path| tidy(path) == tracer.mount);
        let is_build = arguments.iter().take(2).any(|word| matches!(word.text(), "build" | "bud"))
            && arguments.first().is_some_and(|first| first.text() != "compose");
        let mut rest = arguments.to_vec();
        if is_build
            && let Some(at) =
                rest.iter().rposition(|word| word.known().is_some_and(|text| is_root(self, text)))
        {
            rest.remove(at);
            self.build_root(name, &Options::parse(arguments, "f file"));
        } else if self.collector.request.watched {
            // What a container reads of the root, the watch sees.
            let mounts_root = |text: &str| {
                let text = text.trim_start_matches("--volume=");
                text.split_once(':').is_some_and(|(source, _)| !source.is_empty() && is_root(self, source))
            };
            rest.retain(|word| !word.value.texts().all(mounts_root));
        }
        // A working directory is the container's own.
        if let Some(at) = rest.iter().position(|word| matches!(word.text(), "-w" | "--workdir")) {
            rest.drain(at..rest.len().min(at + 2));
        }
        self.unknown_program(name, &rest)
    }

    fn build_root(&mut self, name: &str, options: &Options) {
        let in_root = |file: &str| joined(self.mount, file);
        let usual = Value::any_of(["Dockerfile", "Containerfile"].map(in_root));
        let file = options.value("f file").map_or(usual, |file| file.value.clone());
        let mut lookup = self.read_if_there(&file, Intent::Operand, Extent::Presence, "builds");
        lookup.missing.retain(|_| lookup.targets.is_empty());
        let text = if file.known() == Some("-") { self.input_text() } else { self.contents(&lookup) };
        let is_known = !text.texts().any(has_gap);
        let globs: Vec<String> =
            text.texts().flat_map(sources).chain(["?(*).@(docker|container)ignore".into()]).collect();
        if !is_known || globs.iter().any(|glob| glob == ".") {
            return self.collector.take_everything(&format!("`{name}` builds the project's root"), DECLARE);
        }
        for glob in globs {
            for found in self.collector.glob_words(&glob, Rules::WIDE) {
                self.collector.take_whole(&found.found, "builds with");
            }
        }
    }
}

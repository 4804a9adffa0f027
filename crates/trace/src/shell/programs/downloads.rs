//! `curl`, `wget` and `git`. What they fetch is no input, even where it lands in the project.

use super::Options;
use crate::partial_text::{GAPS, basename, has_gap, joined};
use crate::shell::Tracer;
use crate::shell::access::Extent;
use crate::shell::fields::{Count, Field};
use crate::shell::flow::Flow;
use crate::shell::value::Value;
use crate::shell::word_to_files::Intent;

impl Tracer<'_> {
    pub(super) fn download(&mut self, name: &str, arguments: &[Field]) -> Flow {
        let (valued, outputs) = match name {
            "curl" => (
                "o H d X u A e w m x D c F T K E b r output header data request user retry retry-delay max-time \
                connect-timeout config output-dir proto write-out",
                "o output D c",
            ),
            _ => (
                "O o a P t T U i e output-document directory-prefix tries timeout header",
                "O output-document o a",
            ),
        };
        self.hand_over_settings(name);
        let options = Options::parse(arguments, valued);
        let folder =
            options.value("P directory-prefix output-dir").map_or(".".into(), |folder| folder.value.clone());
        for file in options.values(outputs).filter(|file| file.text() != "-") {
            self.write(&file.value, &Value::unknown(), false);
        }
        for file in options.values("K config").filter(|_| name == "curl") {
            let targets = self.operand(&file.value);
            self.follow_includes(&targets);
        }
        for word in options
            .other_values(&format!("{outputs} P directory-prefix output-dir X H request header"))
            .chain(&options.operands)
        {
            let is_url =
                |text: &str| text.starts_with(GAPS) || (text.contains("://") && !text.starts_with("file:"));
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
        self.hand_over_settings("git");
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
                ("apply" | "am", _) => {
                    let options = Options::parse(rest, "p C directory");
                    tracer.apply_patches(
                        &options.operands,
                        &options.value("directory").map_or(".".into(), |it| it.value.clone()),
                    );
                }
                ("bundle", files) => files.iter().for_each(|file| _ = tracer.operand(&file.value)),
                // The rest work on a repository, and `.git` is never shipped. They may still be given a file.
                _ => {
                    if options.has("stdin-paths pathspec-from-file") {
                        tracer.hand_over_input();
                    }
                    let mut paths: Vec<Value> = rest.iter().map(|word| word.value.clone()).collect();
                    paths.extend(rest.iter().flat_map(|word| tracer.mentioned(&word.value)).map(Value::from));
                    for path in paths.iter().filter_map(|path| path.filter(|path| !has_gap(path))) {
                        let lookup = tracer.read_if_there(&path, Intent::Operand, Extent::Presence, "reads");
                        if verb.text() == "config" && options.has("f file") {
                            tracer.follow_includes(&lookup.targets);
                        }
                    }
                }
            }
            tracer.opaque()
        })
    }
}

//! Applies the comments that settle what cannot be known. Each covers the statement that it stands by.

use std::rc::Rc;

use super::Tracer;
use super::flow::Flow;
use crate::glob::Rules;
use crate::partial_text::{dirname, joined};
use crate::syntax::Directive;
use crate::tree::Resolved;

/// What the directives in force have named.
#[derive(Clone, Default)]
pub struct Declared {
    pub inputs: Rc<[Resolved]>,
    /// `# shellcheck source=`. The inner `None` is `/dev/null`.
    pub source: Option<Option<Resolved>>,
}

impl Tracer<'_> {
    pub fn under_directives(
        &mut self,
        directives: &[(u32, Directive)],
        run: impl FnOnce(&mut Self) -> Flow,
    ) -> Flow {
        if directives.is_empty() {
            return run(self);
        }
        let outer = (self.declared.clone(), self.collector.site.muted, self.collector.site.settled);
        let mut muted = false;
        for (line, directive) in directives {
            self.collector.site.line = *line;
            match directive {
                Directive::Input(globs) => globs.iter().for_each(|glob| self.declare_input(glob)),
                Directive::Ignore => muted = true,
                Directive::Source(path) if path == "/dev/null" => self.declared.source = Some(None),
                Directive::Source(path) => {
                    let found = self.spellings(path).iter().find_map(|spelt| self.collector.probe(spelt));
                    self.declared.source = found.map(Some);
                }
                Directive::Misspelt(text) => self.collector.unsure(
                    format!("`# tmpl: {text}` is not a directive"),
                    "write `# tmpl: input GLOB` or `# tmpl: ignore`",
                ),
            }
        }
        self.collector.site.muted |= muted;
        let flow = run(self);
        (self.declared, self.collector.site.muted, self.collector.site.settled) = outer;
        flow
    }

    /// A directive's path is from the root or, failing that, from the script's folder.
    fn spellings(&self, path: &str) -> [String; 2] {
        let inside = path.strip_prefix("$TMPL_SRC/").or_else(|| crate::partial_text::below(path, self.mount));
        let path = inside.unwrap_or(path);
        [path.into(), joined(dirname(&self.collector.site.file), path.trim_start_matches("SCRIPTDIR/"))]
    }

    fn declare_input(&mut self, glob: &str) {
        let spellings = self.spellings(glob).into_iter().filter(|spelt| !spelt.starts_with('/'));
        let found = spellings
            .map(|spelt| self.collector.declared(&spelt, Rules::WIDE))
            .find(|found| !found.is_empty());
        let Some(found) = found else {
            let hint = "give a glob from the project's root";
            return self.collector.unsure(format!("`# tmpl: input {glob}` matches nothing"), hint);
        };
        // What a directive names is no guess, even in a script that is one.
        let outer = self.collector.site.widened.take();
        found.iter().for_each(|found| self.collector.take_whole(&found.found, "declares"));
        self.collector.site.widened = outer;
        let inputs = self.declared.inputs.iter().cloned().chain(found.into_iter().map(|found| found.found));
        self.declared.inputs = inputs.collect();
        self.collector.site.settled = true;
    }
}

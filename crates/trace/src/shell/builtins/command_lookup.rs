//! The builtins that ask what a name is: `command -v`, `type`, `which` and `compgen`.

use crate::partial_text::HOLE;
use crate::shell::Tracer;
use crate::shell::access::Extent;
use crate::shell::fields::{Count, Field};
use crate::shell::flow::Flow;
use crate::shell::programs::Options;
use crate::shell::truth::Truth;
use crate::shell::value::Value;
use crate::shell::word_to_files::Intent;
use crate::syntax::{Part, Word};

impl Tracer<'_> {
    fn is_function(&self, name: &Field) -> bool {
        self.state.function(name.text()).is_some_and(|function| function.sure)
    }

    /// `of_function` gives what is printed for a function.
    pub(super) fn locate_command(&mut self, names: &[Field], of_function: fn(&str) -> Value) -> Flow {
        let mut found = Truth::Yes;
        for name in names {
            if self.is_function(name) {
                self.print_line(&of_function(name.text()), Count::One);
                continue;
            }
            let path = self.on_path(&name.value, false).filter(|path| !path.is_empty());
            if let Some(path) = &path {
                self.read_if_there(path, Intent::Operand, Extent::Presence, "looks for");
            }
            // Some folder of the guest's, with the name kept so that running it is still understood.
            let guest = name
                .value
                .map(|name| if name.contains('/') { name.into() } else { format!("/usr/{HOLE}bin/{name}") });
            let options = path.map_or(guest.clone(), |path| path.union(&guest)).concat(&"\n".into());
            self.print(&options.union(&"".into()));
            found = Truth::Maybe;
        }
        self.outcome(found)
    }

    /// `type -t`
    pub(super) fn command_kind(&mut self, names: &[Field]) -> Flow {
        if matches!(names, [name] if self.is_function(name)) && !self.state.posix {
            self.print(&"function\n".into());
            return self.outcome(true);
        }
        self.captured(|tracer| tracer.locate_command(names, |_| Value::unknown()));
        self.opaque()
    }

    pub(super) fn compgen(&mut self, arguments: &[Field]) -> Flow {
        let options = Options::leading(arguments, "A G W o P S X");
        if options.value("A").is_some_and(|action| action.text() == "function") {
            return self.list_functions(options.operands.first().and_then(Field::known).unwrap_or(""), "");
        }
        let Some(globs) = options.value("G") else { return self.opaque() };
        let words: Vec<Word> =
            globs.value.texts().map(|glob| Word::from_buf([Part::Bare(glob.into())])).collect();
        for path in self.fields_that_count(&words) {
            self.read_if_there(&path.value, Intent::Operand, Extent::Presence, "matches");
            self.print_line(&path.value, Count::Many);
        }
        self.outcome(Truth::Maybe)
    }
}

//! Decides what to insert into a text, and where. `helpers.sh` has the functions that are named here.

use std::ops::Range;

use tmpl_trace::syntax::{AndOrOperator, Command, Kind, Pipeline, Redirection, Statement};

use super::expected_failures::{ExpectedFailure, Functions, bodies, is_variable, pipelines, question};
use super::script_wide_flags::{ScriptWideFlags, script_flags};
use super::walk::{Substitution, conditions, name_of, substitutions};

/// What becomes of a command's status.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// Any but 0 is a failure.
    Required,
    /// The text tests it.
    Tested,
    /// Only tmpl sees it, as with the writer of a pipe, so an answer of "no" must leave 0.
    Hidden,
}

struct Rewriter<'a> {
    text: &'a str,
    script_flags: ScriptWideFlags<'a>,
    functions: Functions<'a>,
    /// Those at one offset are in order.
    insertions: Vec<(usize, String)>,
    sites: usize,
    /// Whether this statement or the next asks how each command of a pipeline ended.
    reads_pipestatus: bool,
    /// Whether this is in a function that only asks.
    in_question: bool,
    in_substitution: bool,
}

/// What goes before a pipeline that `&&` follows, after it, and at the end of its statement.
struct Link {
    used: Use,
    opener: &'static str,
    middle: String,
    closer: &'static str,
}

pub fn insertions<'a>(text: &'a str, body: &'a [Statement]) -> Vec<(usize, String)> {
    let (script_flags, functions) = (script_flags(body), Functions::default());
    let mut rewriter = Rewriter {
        text,
        script_flags,
        functions,
        insertions: Vec::new(),
        sites: 0,
        reads_pipestatus: false,
        in_question: false,
        in_substitution: false,
    };
    rewriter.list(body, Use::Required);
    rewriter.insertions
}

fn span_of(pipeline: &Pipeline) -> Range<usize> {
    let (first, last) = (pipeline.commands.first(), pipeline.commands.last());
    first.zip(last).map_or(0..0, |(first, last)| first.span.start..last.span.end)
}

impl<'a> Rewriter<'a> {
    fn insert(&mut self, at: usize, words: impl Into<String>) {
        self.insertions.push((at, words.into()));
    }

    /// With the `!` before it.
    fn start_of(&self, pipeline: &Pipeline) -> usize {
        let start = span_of(pipeline).start;
        self.text[..start].rfind('!').filter(|_| pipeline.negated).unwrap_or(start)
    }

    fn extent(&self, statement: &Statement) -> Range<usize> {
        let last = statement.rest.last().map_or(&statement.first, |(_, last)| last);
        self.start_of(&statement.first)..span_of(last).end
    }

    fn mentions(&self, statements: &[Statement], word: &str) -> bool {
        statements.iter().any(|it| self.text.get(self.extent(it)).is_some_and(|text| text.contains(word)))
    }

    /// `used` is for the last statement, which gives the list its status.
    fn list(&mut self, list: &'a [Statement], used: Use) {
        for (index, statement) in list.iter().enumerate() {
            self.reads_pipestatus = self.mentions(&list[index..list.len().min(index + 2)], "PIPESTATUS");
            let own = if index + 1 == list.len() || used == Use::Tested { used } else { Use::Required };
            if pipelines(statement).any(|pipeline| span_of(pipeline).is_empty()) {
                // A bare `!`, a coprocess, or a part of `for ((…))`, none of which can be put in brackets.
                let commands = pipelines(statement).flat_map(|pipeline| &pipeline.commands);
                commands.filter(|_| !statement.background).for_each(|command| self.command(command, own));
            } else if statement.background {
                self.job(statement);
            } else {
                self.statement(statement, own);
            }
        }
    }

    /// A job counts if the text waits for it. One that the text may end is left as it is, with its `$!`.
    fn job(&mut self, statement: &'a Statement) {
        let ScriptWideFlags { kills, waits_for_all, waits_for_one, .. } = self.script_flags;
        let extent = self.extent(statement);
        match (kills, waits_for_one, waits_for_all) {
            (false, true, _) => self.statement(statement, Use::Required),
            (false, false, true) => {
                self.insert(extent.start, " ( __tmpl_watch job && :; ( ");
                self.statement(statement, Use::Hidden);
                self.insert(extent.end, " ) )");
            }
            _ => {}
        }
    }

    /// Pipelines joined by `&&` and `||`. All before the last `||` are tested. After that, one that is no
    /// question is required, unless the end of the statement only acts on its answer.
    fn statement(&mut self, statement: &'a Statement, used: Use) {
        let all: Vec<_> = pipelines(statement).collect();
        let (last, extent) = (all[all.len() - 1], self.extent(statement));
        let tested =
            statement.rest.iter().rposition(|(joint, _)| *joint == AndOrOperator::Or).map_or(0, |at| at + 1);
        let acts = last.commands.last().is_some_and(|command| self.functions.is_verdict(command));
        // In `test -f a && test -f b` nothing acts on the first answer.
        let asserts = used != Use::Hidden
            && (last.negated || last.commands.last().and_then(question) == Some(ExpectedFailure::Test));
        let reads_pipestatus = self.reads_pipestatus;

        let link = |index: usize| {
            let pipeline = all[index];
            let required = asserts || !(acts || self.functions.is_question(pipeline));
            Some((index, self.link(pipeline, required, used)?))
        };
        let mut links = (tested..all.len() - 1).filter_map(link).collect::<Vec<_>>().into_iter().peekable();
        let mut closers = Vec::new();
        for (index, &pipeline) in all.iter().enumerate() {
            // `a || b && c` is `{ a || b; } && c`.
            if let Some((_, link)) =
                links.peek().filter(|(at, _)| index == if *at == tested { 0 } else { *at })
            {
                self.insert(self.start_of(pipeline), link.opener);
            }
            let link = links.next_if(|(at, _)| *at == index).map(|(_, link)| link);
            let own = if index + 1 == all.len() {
                used
            } else {
                link.as_ref().map_or(Use::Tested, |link| link.used)
            };
            self.reads_pipestatus = reads_pipestatus;
            self.pipeline(pipeline, own);
            if let Some(Link { middle, closer, .. }) = link {
                self.insert(span_of(pipeline).end, middle);
                closers.push(closer);
            }
        }
        closers.into_iter().rev().for_each(|closer| self.insert(extent.end, closer));
    }

    /// For a pipeline before `&&`, in a statement that is `used` so.
    fn link(&self, pipeline: &Pipeline, required: bool, used: Use) -> Option<Link> {
        let branch =
            |used, middle: &str| Link { used, opener: " if ", middle: middle.into(), closer: "; fi" };
        let failure = |then: &str| branch(Use::Required, &format!("; __tmpl_nonzero; then {then}; else :"));
        Some(match (used, required) {
            (Use::Tested, _) | (Use::Required, false) => return None,
            (Use::Hidden, false) => branch(Use::Tested, "; then :"),
            // An `if` would switch `-e` off inside the text's own code. Sourced code, such as nvm, needs that.
            _ if pipeline.commands.iter().any(|it| self.is_own_code(it)) => {
                Link { used: Use::Required, opener: " { ", middle: "; __tmpl_same".into(), closer: "; }" }
            }
            _ if is_variable(pipeline) => {
                let no = if used == Use::Hidden { ":" } else { "__tmpl_return && :" };
                failure(&format!(
                    "case {} in (false) {no};; (*) (__tmpl_return);; esac",
                    &self.text[span_of(pipeline)]
                ))
            }
            _ => failure("(__tmpl_return)"),
        })
    }

    fn is_own_code(&self, command: &Command) -> bool {
        !bodies(command).is_empty() || self.functions.called_by(command).is_some()
    }

    fn pipeline(&mut self, pipeline: &'a Pipeline, used: Use) {
        let (span, last) = (span_of(pipeline), &pipeline.commands[pipeline.commands.len() - 1]);
        if pipeline.negated && used != Use::Tested {
            self.insert(self.start_of(pipeline), " { ");
            return self.insert(span.end, " || false; }");
        }
        // The last command may answer for all, as in `ldd --version 2>&1 | grep -q musl`.
        let asked = (used == Use::Tested || self.in_question) && self.functions.asks(last);
        let writers = &pipeline.commands[..pipeline.commands.len() - 1];
        // `jobs` and `trap` would list nothing in a further subshell.
        let sure = |it| matches!(name_of(it), Some("echo" | "yes" | "true" | ":" | "jobs" | "trap"));
        let piped = !asked && !self.reads_pipestatus && !writers.iter().all(sure);
        let hidden = |command| self.hidden_substitutions(command) > 0;
        let substitutes = !asked
            && pipeline.commands.iter().any(hidden)
            && (piped || writers.is_empty() || !self.reads_pipestatus);
        let waits = self.text[span.clone()] == *"wait";
        self.sites += 1;
        let site = self.sites;

        if piped || substitutes {
            self.insert(span.start, format!(" {{ __tmpl_begin {site} && :; "));
        } else if waits {
            self.insert(span.start, " { ");
        }
        for (index, command) in pipeline.commands.iter().enumerate() {
            let (writes, reads) = (piped && index < writers.len(), piped && index > 0);
            let shown = |it| matches!(name_of(it), Some("tee" | "cat" | "head" | "tail"));
            let no = match question(command) {
                Some(ExpectedFailure::Comparison)
                    if writes && pipeline.commands[index + 1..].iter().all(shown) =>
                {
                    "0"
                }
                _ => self.functions.no(command),
            };
            let answers = index == writers.len() && used == Use::Hidden && no != "0";
            if writes {
                self.insert(command.span.start, format!(" ( __tmpl_watch pipe {no} && :; ( "));
            } else if reads || answers {
                self.insert(command.span.start, " { ");
            }
            let watched = if substitutes { self.hidden_substitutions(command) } else { 0 };
            let own = match (index < writers.len(), piped) {
                (true, true) => Use::Hidden,
                (true, false) => Use::Tested,
                (false, _) => used,
            };
            self.member(command, own, watched);
            let end = command.span.end;
            if writes {
                self.insert(end, if reads { " ); __tmpl_hold && : )" } else { " ) )" });
            } else if reads || answers {
                if answers {
                    self.insert(end, format!(" || __tmpl_answer {no}"));
                }
                self.insert(end, if reads { "; __tmpl_hold && :; }" } else { "; }" });
            }
        }
        if piped || substitutes || waits {
            let failed = if waits { "__tmpl_job_failed".to_owned() } else { format!("__tmpl_failed {site}") };
            self.insert(
                span.end,
                format!("; if {failed}; then (__tmpl_return); else __tmpl_return && :; fi; }}"),
            );
        }
    }

    /// One command of a pipeline. The first `watched` of its substitutions note their failures.
    fn member(&mut self, command: &'a Command, used: Use, watched: usize) {
        // In a substitution, bash 5.2 loses the first `;` after a here-document. It gets one to lose.
        let pads = self.in_substitution
            && command.redirects.iter().any(|it| matches!(it.kind, Redirection::HereDocument(_)));
        if pads {
            self.insert(command.span.start, " { ");
        }
        let unwatched = if used == Use::Tested { Use::Tested } else { Use::Required };
        for (index, found) in substitutions(command).into_iter().enumerate() {
            self.substitution(&found, if index < watched { Use::Hidden } else { unwatched });
        }
        self.command(command, used);
        if pads {
            self.insert(command.span.end, "; __tmpl_same && :; __tmpl_same && :; }");
        }
    }

    /// How many of a command's first substitutions have a status that the shell forgets. That of the last
    /// in a mere assignment is the command's own.
    fn hidden_substitutions(&self, command: &Command) -> usize {
        let assigns = matches!(&command.kind, Kind::Simple { words, .. } if words.is_empty())
            && command.redirects.is_empty();
        substitutions(command).len().saturating_sub(usize::from(assigns))
    }

    fn substitution(&mut self, found: &Substitution<'a>, used: Use) {
        let (Some(first), Some(last)) = (found.list.first(), found.list.last()) else { return };
        let (start, commands) = (self.extent(first).start, &last.first.commands);
        let alone = found.list.len() == 1 && last.rest.is_empty();
        // `$(<file)` is a form of its own, and nothing waits for a `>(…)`.
        let special =
            commands.iter().any(|it| it.span.is_empty() || self.text[it.span.clone()].starts_with('<'))
                || (found.process && self.text[..start].trim_end().ends_with(">("));
        if special || span_of(&first.first).is_empty() {
            return;
        }
        // `$(cmd; echo $?)` and `$(cmd; true)` have dealt with a failure.
        let handled = !alone
            && (self.mentions(&found.list[1..], "$?")
                || (last.rest.is_empty()
                    && matches!(&commands[..], [it] if matches!(name_of(it), Some("true" | ":")))));
        let used = if handled { Use::Tested } else { used };
        if used == Use::Hidden {
            self.insert(
                start,
                format!(" __tmpl_watch {} && :; ", if found.process { "pipe" } else { "text" }),
            );
        }
        // A substitution starts without `-e`.
        let several = !alone || commands.iter().any(|it| self.is_own_code(it));
        if several && used != Use::Tested && !self.script_flags.turns_errexit_off {
            self.insert(start, " set -e; ");
        }
        let outer = std::mem::replace(&mut self.in_substitution, true);
        self.list(found.list, used);
        self.in_substitution = outer;
    }

    /// What is inside a compound command.
    fn command(&mut self, command: &'a Command, used: Use) {
        if let Kind::Function { name, body } = &command.kind {
            let asks = self.functions.define(name, body).asks;
            if !self.script_flags.exported.contains(name.as_str())
                && !self.script_flags.exported.contains("?")
            {
                let outer = std::mem::replace(&mut self.in_question, asks);
                self.command(body, Use::Required);
                self.in_question = outer;
            }
        }
        conditions(command).into_iter().for_each(|list| self.list(list, Use::Tested));
        bodies(command).into_iter().for_each(|list| self.list(list, used));
    }
}

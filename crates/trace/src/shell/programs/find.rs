//! `find` and `run-parts`. Only what their tests select is taken, and what they run is traced.

use super::Options;
use super::wrappers::with_placeholder;
use crate::glob::Rules;
use crate::partial_text::{DEEP, HOLE, NUL, basename, below, dirname, joined, tidy};
use crate::pattern::escaped;
use crate::shell::Tracer;
use crate::shell::access::Extent;
use crate::shell::condition::pattern_match;
use crate::shell::fields::{Count, Field};
use crate::shell::flow::Flow;
use crate::shell::truth::Truth;
use crate::shell::value::Value;
use crate::shell::word_to_files::{Intent, Target};
use crate::tree::{Entry, Resolved, Role};

/// The tests and options of `find` that take one value.
const VALUED: &str = "-name -iname -path -ipath -wholename -regex -iregex -regextype -type -xtype -maxdepth -mindepth -perm \
    -size -user -group -uid -gid -newer -mtime -mmin -atime -amin -ctime -cmin -links -lname -samefile -printf -fprint -fstype";

/// One file that `find` has come to.
struct Visit<'v> {
    path: &'v str,
    /// `f`, `d` or `l`, if it is known.
    kind: Option<char>,
    rest: &'v [Field],
    /// The actions that may be taken on it, and how surely.
    actions: Vec<(&'v [Field], Truth)>,
}

impl<'v> Visit<'v> {
    fn eat(&mut self, words: &[&str]) -> bool {
        self.rest
            .split_first()
            .filter(|(first, _)| words.contains(&first.text()))
            .map(|(_, rest)| self.rest = rest)
            .is_some()
    }

    /// `reached` is whether this part of the expression is evaluated at all.
    fn any(&mut self, reached: Truth, depth: usize) -> Truth {
        let mut truth = Truth::No;
        loop {
            let mut all = Truth::Yes;
            while self.rest.first().is_some_and(|next| !matches!(next.text(), "-o" | "-or" | "," | ")")) {
                all = all.and(self.one(reached.and(!truth).and(all), depth));
            }
            truth = truth.or(all);
            if !self.eat(&["-o", "-or", ","]) {
                return truth;
            }
        }
    }

    fn one(&mut self, reached: Truth, depth: usize) -> Truth {
        if depth < 64 && self.eat(&["!", "-not"]) {
            return !self.one(reached, depth + 1);
        }
        if depth < 64 && self.eat(&["("]) {
            let truth = self.any(reached, depth + 1);
            self.eat(&[")"]);
            return truth;
        }
        let Some(first) = self.rest.first() else { return Truth::Maybe };
        let length = match first.text() {
            "-exec" | "-execdir" | "-ok" => self
                .rest
                .iter()
                .position(|word| matches!(word.text(), ";" | "+"))
                .map_or(usize::MAX, |end| end + 1),
            test => 1 + usize::from(VALUED.split(' ').any(|valued| valued == test)),
        };
        let words;
        (words, self.rest) = self.rest.split_at(length.min(self.rest.len()));
        let value = words.get(1).map_or_else(Value::unknown, |word| word.value.clone());
        let truth = match first.text() {
            "-name" => value.test(|pattern| pattern_match(basename(self.path), pattern)),
            "-iname" => value
                .test(|pattern| pattern_match(&basename(self.path).to_lowercase(), &pattern.to_lowercase())),
            "-path" | "-wholename" => value.test(|pattern| pattern_match(self.path, pattern)),
            "-type" => self.kind.zip(value.known()).map(|(kind, wanted)| wanted.contains(kind)).into(),
            "-maxdepth" | "-mindepth" | "-a" | "-and" | "-true" | "-depth" | "-xdev" | "-follow"
            | "-regextype" => Truth::Yes,
            action @ ("-print" | "-print0" | "-printf" | "-prune" | "-delete" | "-ls" | "-exec"
            | "-execdir" | "-ok") => {
                self.actions.extend(reached.possible().then_some((words, reached)));
                Truth::from(!action.starts_with("-exec")).or(Truth::Maybe)
            }
            _ => Truth::Maybe,
        };
        if first.count == Count::One { truth } else { Truth::Maybe }
    }
}

/// The command line of one `find`.
struct Search<'s> {
    expression: &'s [Field],
    depths: std::ops::RangeInclusive<usize>,
    follows_links: bool,
}

impl Tracer<'_> {
    /// The names in a project folder, in order, each with what it leads to.
    pub fn children(&mut self, folder: &Target, dots: bool) -> Vec<(String, Resolved)> {
        let found = self.collector.glob_words(
            &joined(&escaped(folder.found.path.as_str()), "*"),
            Rules { dots, deep: false, nocase: false },
        );
        self.spend(found.len() / 2);
        found.into_iter().map(|child| (basename(&child.spelt).to_owned(), child.found)).collect()
    }

    pub(super) fn find_files(&mut self, arguments: &[Field]) -> Flow {
        let flags = arguments.iter().take_while(|flag| matches!(flag.text(), "-L" | "-H" | "-P")).count();
        let is_start = |word: &&Field| {
            !word.value.texts().all(|text| text.starts_with('-') || matches!(text, "(" | "!"))
        };
        let (starts, expression) =
            arguments[flags..].split_at(arguments[flags..].iter().take_while(is_start).count());
        let number = |name: &str| {
            expression
                .windows(2)
                .find(|pair| pair[0].text() == name)
                .and_then(|pair| pair[1].known()?.parse().ok())
        };
        let depths = number("-mindepth").unwrap_or(0)..=number("-maxdepth").unwrap_or(64);
        let search = Search {
            expression,
            depths,
            follows_links: arguments.iter().any(|flag| matches!(flag.text(), "-L" | "-follow")),
        };
        let mut starts = if starts.is_empty() { vec![Field::new(".")] } else { starts.to_vec() };
        // A search by name from a folder above the project comes through it.
        let is_above = |start: &Field| {
            start.known().and_then(|path| below(self.mount, path)).is_some_and(|rest| !rest.is_empty())
        };
        let has = |test: &str| expression.iter().any(|word| word.text() == test);
        if starts.iter().any(is_above)
            && (has("-name") || has("-iname"))
            && !["-maxdepth", "-o", "!", "-not"].into_iter().any(has)
        {
            starts.push(Field::many(self.mount.into()));
        }
        for start in starts {
            let lookup = self.read_if_there(&start.value, Intent::Folder, Extent::Presence, "searches");
            let sure = start.count == Count::One && lookup.targets.len() == 1 && !lookup.elsewhere;
            let mut disturbed = lookup.elsewhere || !lookup.missing.is_empty();
            for target in &lookup.targets {
                disturbed |= self.guest.may_have_made(&tidy_target(self.mount, target));
                self.following(target, |tracer| {
                    tracer.search(&search, target, Truth::from(sure).or(Truth::Maybe));
                    Flow::default()
                });
            }
            if disturbed {
                // A guest path stands for what is not the project's.
                let found_below = |start: &str| {
                    let reaches_project = |path: &String| {
                        self.inside(path).is_some() || below(self.mount, &tidy(path)).is_some()
                    };
                    if self.absolute(start).iter().any(reaches_project) {
                        format!("/tmp/{HOLE}")
                    } else {
                        joined(start, &format!("{HOLE}{DEEP}"))
                    }
                };
                for path in start.value.map(found_below).texts() {
                    self.visit(&search, path, None, None, Truth::Maybe);
                }
            }
        }
        self.opaque_status()
    }

    fn search(&mut self, search: &Search, start: &Target, sure: Truth) {
        let mut pending = vec![(start.clone(), 0, false)];
        while let Some((target, depth, is_link)) = pending.pop().filter(|_| !self.stopped()) {
            let is_folder = target.found.entry == Some(Entry::Folder) && (!is_link || search.follows_links);
            let kind = if is_folder {
                'd'
            } else if is_link && !search.follows_links {
                'l'
            } else {
                'f'
            };
            let pruned = search.depths.contains(&depth)
                && self.visit(search, &target.spelt, Some(kind), Some(&target.found), sure);
            if is_folder && !pruned && depth < *search.depths.end() {
                for (name, mut found) in self.children(&target, true).into_iter().rev() {
                    let is_link = found.through.contains(&target.found.path.child(&name));
                    found.through.extend(target.found.through.iter().cloned());
                    pending.push((
                        Target { spelt: joined(&target.spelt, &name), found, ..target.clone() },
                        depth + 1,
                        is_link,
                    ));
                }
            }
        }
    }

    /// Evaluates the expression for one path, and returns whether it is pruned.
    fn visit(
        &mut self,
        search: &Search,
        path: &str,
        kind: Option<char>,
        found: Option<&Resolved>,
        sure: Truth,
    ) -> bool {
        self.spend(1 + search.expression.len() / 2);
        let mut visit = Visit { path, kind, rest: search.expression, actions: Vec::new() };
        let truth = visit.any(Truth::Yes, 0);
        let is_action = |word: &Field| {
            ["-print", "-exec", "-ok", "-delete", "-ls"].iter().any(|action| word.text().starts_with(action))
        };
        let print = [Field::new("-print")];
        if truth.possible() && !search.expression.iter().any(is_action) {
            visit.actions.push((&print, truth));
        }
        let mut pruned = false;
        for (words, reached) in visit.actions {
            let count = if reached.and(sure) == Truth::Yes { Count::One } else { Count::Many };
            let action = words[0].text();
            if let Some(found) = found.filter(|_| !matches!(action, "-prune" | "-delete")) {
                self.collector.take(found, Role::Data, "finds");
            }
            match action {
                "-prune" => pruned = reached == Truth::Yes,
                "-print" => self.print_line(&path.into(), count),
                "-print0" => self.print(&Value::from(format!("{path}{NUL}")).several_if(count != Count::One)),
                "-printf" => {
                    let format = words
                        .get(1)
                        .map_or("\0", Field::text)
                        .replace("\\n", "\n")
                        .replace("\\0", &NUL.to_string());
                    let text =
                        format.replace("%p", path).replace("%f", basename(path)).replace("%h", dirname(path));
                    let text = if text.contains('%') { self.derived_from(&path.into()) } else { text.into() };
                    self.print(&text.several_if(count != Count::One));
                }
                "-delete" if found.is_some() => self.change(&path.into(), |change| change.removed = true),
                "-exec" | "-execdir" | "-ok" if words.len() > 2 => {
                    let flow = self.in_process(|tracer| {
                        let mut name = path.to_owned();
                        if action == "-execdir" {
                            tracer.enter_folder(&dirname(path).into(), false);
                            name = joined(".", basename(path));
                        }
                        tracer.run_for(
                            count,
                            &with_placeholder(&words[1..words.len() - 1], "{}", &name.into()),
                        );
                        tracer.opaque_status()
                    });
                    self.resume(flow);
                }
                _ => {}
            }
        }
        pruned
    }

    pub(super) fn run_parts(&mut self, arguments: &[Field]) -> Flow {
        let options = Options::parse(arguments, "a u arg umask regex");
        let given: Vec<Field> = options.values("a arg").cloned().collect();
        for folder in &options.operands {
            for target in self.read(folder, Extent::Presence, "runs").targets {
                // Which names are skipped differs between systems, so none is.
                for (name, found) in self.children(&target, false) {
                    let part = Target { spelt: joined(&target.spelt, &name), found, ..target.clone() };
                    if part.found.entry == Some(Entry::Folder) {
                        continue;
                    }
                    // It runs only what is executable already, and shipping must not change that.
                    self.collector.take(&part.found, Role::Data, "runs");
                    if part.found.entry == Some(Entry::File { executable: true }) {
                        self.perhaps(|tracer| {
                            tracer.following(&part, |tracer| tracer.execute(&part, &given))
                        });
                    } else if self.evident_language(&part).is_some() {
                        self.perhaps(|tracer| tracer.execute_in_case(&part, &given));
                    }
                }
            }
        }
        self.opaque()
    }
}

fn tidy_target(mount: &str, target: &Target) -> String {
    tidy(&joined(mount, target.found.path.as_str()))
}

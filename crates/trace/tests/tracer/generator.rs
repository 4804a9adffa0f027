//! Random trees of scripts that always end, and never read a file that is not there.
//!
//! Every value is one of `WORDS`. Each place that reads has a folder of its own with a file for each
//! word, so the files that are opened show which places were reached, and with which values.

use fastrand::Rng;

use crate::support::Kit;

pub const WORDS: [&str; 4] = ["", "a", "b", "c"];
pub const COINS: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct Recipe {
    pub seed: u64,
    /// If not, the scripts are POSIX and say `#!/bin/sh`.
    pub bash: bool,
    /// Branches and values also depend on the files `0`, `1`, … of `$COINS`, which is not in the project.
    pub undecided: bool,
}

/// Where a statement stands.
#[derive(Clone, Copy, Default)]
struct Scope {
    depth: usize,
    in_loop: bool,
    in_function: bool,
    may_return: bool,
}

struct Generator<'k> {
    kit: &'k Kit,
    recipe: Recipe,
    random: Rng,
    names: usize,
    functions: Vec<String>,
    statements_left: usize,
    listing: String,
}

/// Writes `main.sh` and all that it needs, and returns the text of the scripts.
pub fn generate(kit: &Kit, recipe: Recipe) -> String {
    let random = Rng::with_seed(recipe.seed);
    let (functions, listing) = Default::default();
    let mut generator = Generator { kit, recipe, random, names: 0, functions, statements_left: 60, listing };
    let body: Vec<String> = (0..10).map(|_| generator.statement(Scope::default())).collect();
    let last = generator.read();
    generator.script("main.sh", &format!("{}\n{last}", body.join("\n")));
    generator.listing
}

impl Generator<'_> {
    fn name(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("{stem}{}", self.names)
    }

    fn pick(&mut self, options: &[&'static str]) -> &'static str {
        options[self.random.usize(..options.len())]
    }

    /// One of `posix`, or of `bash` and `undecided` too where the recipe allows.
    fn form(
        &mut self,
        posix: &[&'static str],
        bash: &[&'static str],
        undecided: &[&'static str],
    ) -> &'static str {
        let allowed =
            |forms: &[&'static str], allowed: bool| if allowed { forms.to_vec() } else { Vec::new() };
        let all =
            [posix.to_vec(), allowed(bash, self.recipe.bash), allowed(undecided, self.recipe.undecided)];
        self.pick(&all.concat())
    }

    fn script(&mut self, path: &str, body: &str) {
        let shell = if self.recipe.bash { "bash" } else { "sh" };
        self.kit.write(path, format!("#!/bin/{shell}\n{body}\n"));
        self.listing += &format!("--- {path}\n{body}\n");
    }

    /// Fills in each `@X` of a form. Lower-case ones are the same throughout it.
    fn fill(&mut self, form: &str, scope: Scope) -> String {
        let (variable, name) = (self.pick(&["u", "v", "w"]), self.name("n"));
        let mut pieces = form.split('@');
        let mut out = pieces.next().unwrap().to_owned();
        for piece in pieces {
            let inner = Scope { depth: scope.depth + 1, ..scope };
            let apart = Scope { depth: inner.depth, ..Scope::default() };
            out += &match &piece[..1] {
                "v" => variable.to_owned(),
                "n" => name.clone(),
                "V" => self.pick(&["u", "v", "w"]).to_owned(),
                "L" => self.pick(&WORDS[1..]).to_owned(),
                "K" => format!("$COINS/{}", self.random.usize(..COINS)),
                "W" => self.word(),
                "C" => self.condition(),
                "R" => self.read(),
                "B" => self.block(inner),
                "O" => self.block(Scope { in_loop: true, ..inner }),
                "S" => self.block(apart),
                "F" => {
                    let body = self.block(Scope { in_function: true, may_return: true, ..apart });
                    self.functions.push(name.clone());
                    body
                }
                "G" => self.random.choice(&self.functions).cloned().unwrap_or(":".into()),
                kind @ ("P" | "I") => {
                    let body = self.block(Scope { may_return: kind == "I", ..apart });
                    let path = format!("{}/{name}.sh", self.pick(&["lib", "lib/deep"]));
                    self.script(&path, &body);
                    format!("\"$TMPL_SRC/{path}\"")
                }
                "Q" => format!("'{}'", self.block(apart).replace('\'', r"'\''")),
                "T" => format!("'{}'", self.read().replace('\'', r"'\''")),
                other => format!("@{other}"),
            };
            out += &piece[1..];
        }
        out
    }

    /// Text for the inside of double quotes.
    fn word(&mut self) -> String {
        let form = self.form(
            &[
                "@L",
                "@L",
                "${@v}",
                "${@v}",
                "${@v}",
                "${1}",
                "${2:-@L}",
                "${@v:-@L}",
                "${@v-@L}",
                "${@v:+@L}",
                "${@v%a}",
                "${@v:-${@V}}",
                "$(echo \"$@v\")",
                "$(printf %s $@v)",
                "$(basename /x/@L.y .y)",
                "$(if [ \"$@v\" ]; then echo @L; fi)",
            ],
            &["${@v/a/b}", "${@v:0:1}", "${list[0]}", "${list[1]:-@L}", "$(r=@v; echo \"${!r}\")", "${@v,,}"],
            &["$(cat @K)", "$(cat @K)"],
        );
        self.fill(form, Scope::default())
    }

    fn condition(&mut self) -> String {
        let form = self.form(
            &[
                "[ \"@W\" = @L ]",
                "[ \"$@v\" != \"@W\" ]",
                "[ -z \"$@v\" ]",
                "test -n \"@W\"",
                "[ $# -gt 1 ]",
                "! [ \"$@v\" = @L ]",
                "{ @C && @C; }",
                "{ @C || @C; }",
                "[ \"${@v+set}\" ]",
                "[ \"$@v\" = @L -o \"$@V\" = @L ]",
                "(exit ${#@v})",
            ],
            &[
                "[[ \"@W\" == [ab] ]]",
                "[[ $@v != @L && -n $@V ]]",
                "(( ${#list[@]} > 1 ))",
                "[[ $@v =~ ^(a|c)$ ]]",
            ],
            &["[ -s @K ]", "[ -s @K ]", "grep -q a @K", "[ \"$(cat @K)\" = @L ]"],
        );
        self.fill(form, Scope::default())
    }

    fn read(&mut self) -> String {
        let folder = self.name("data/");
        WORDS
            .iter()
            .for_each(|word| self.kit.write(&format!("{folder}/x{word}"), format!("{folder}/x{word}\n")));
        let form = self.form(
            &[
                "cat \"$TMPL_SRC/DIR/x@W\"",
                "cat \"$TMPL_SRC/DIR/x$@v\"",
                "cat $TMPL_SRC/DIR/x$@v",
                "cat <\"$TMPL_SRC/DIR/x@W\"",
                "(cd \"$TMPL_SRC/DIR\" && cat \"x@W\")",
                "(cd \"$TMPL_SRC/data\"; cd ../DIR; head -n 1 ./x$@v)",
                "cat \"$TMPL_SRC\"/DIR/x[@L@L]",
                "{ p=$TMPL_SRC/DIR/x@W; if [ -f \"$p\" ]; then cat \"$p\"; fi; }",
                "echo \"$(cat \"$TMPL_SRC/DIR/x@W\")\"",
                "for p in \"$TMPL_SRC\"/DIR/x$@v*; do cat \"$p\"; done",
            ],
            &["cat \"$TMPL_SRC\"/DIR/x{@L,$@v}", "echo \"$(<\"$TMPL_SRC/DIR/x@W\")\""],
            &[],
        );
        self.fill(&form.replace("DIR", &folder), Scope::default())
    }

    fn block(&mut self, scope: Scope) -> String {
        (0..self.random.usize(1..4)).map(|_| self.statement(scope)).collect::<Vec<_>>().join("\n")
    }

    fn statement(&mut self, scope: Scope) -> String {
        self.statements_left = self.statements_left.saturating_sub(1);
        let form = match self.random.usize(..if scope.depth < 3 && self.statements_left > 0 { 14 } else { 8 })
        {
            0..3 => "@R",
            3..6 => self.form(
                &[
                    "@v=@W",
                    "@v=@W",
                    "@v=@L",
                    "export @v=\"@W\"",
                    "export @v",
                    "unset @v",
                    ": \"${@v:=@L}\"",
                    "set -- \"@W\" @L",
                    "set -- $@v \"$@\"",
                    "[ $# -eq 0 ] || shift",
                    "@G \"@W\" $@v",
                    "@G \"$@\"",
                    "read -r @v <<END\n@W\nEND",
                ],
                &[
                    "list=(@L \"@W\")",
                    "list+=($@v)",
                    "printf -v @v %s \"@W\"",
                    "declare @v=@W",
                    "read @v <<<\"@W\"",
                ],
                &["set -e", "read -r @v <@K || :"],
            ),
            6 if scope.in_function => "local @v=\"@W\"",
            7 if scope.in_loop => self.pick(&["@C && break", "@C || continue", "if @C; then break; fi"]),
            7 if scope.may_return => self.pick(&["@C && return", "if @C; then return 1; fi"]),
            7 if scope.depth > 0 => "if @C && @C; then exit 0; fi",
            6..8 => "@C && { @R; :; } || @v=@L",
            _ => self.form(
                &[
                    "if @C; then\n@B\nfi",
                    "if @C; then\n@B\nelif @C; then\n@B\nelse\n@B\nfi",
                    "case \"@W\" in\n@L|'') @B\n;;\n[ab]) @B\n;;\n*) @B\nesac",
                    "case $@v in\n@L) @B\n;;\n?) @B\nesac",
                    "for @v in @L \"@W\" $@V; do\n@O\ndone",
                    "for @v do\n@O\ndone",
                    "@n=0; while [ $((@n += 1)) -le 2 ]; do\n@O\ndone",
                    "printf '%s\\n' @L \"@W\" | while read -r @v; do\n{\n@O\n} </dev/null\ndone",
                    "(\n@S\n)",
                    "@n() {\n@F\n}\n@n \"@W\"",
                    "@n() {\n@F\n}\n@n @L; @n \"@W\" @L",
                    ". @I",
                    "@P \"@W\" $@v",
                    "@v=@L @P",
                    "env @v=\"@W\" \"$SH\" @P @L",
                    "\"$SH\" -c @Q name \"@W\"",
                    "eval @Q",
                    "(trap @T EXIT\n@v=@W)",
                ],
                &[
                    "for @v in \"${list[@]}\"; do\n@O\ndone",
                    "for ((@n = 0; @n < 2; @n++)); do\n@O\ndone",
                    "case \"@W\" in\n@L) @B\n;&\n@L) @B\n;;&\n[bc]) @B\nesac",
                ],
                &["for @v in $(cat @K @K); do\n@O\ndone", "@n() {\n@F\n}\nif @n \"@W\"; then\n@B\nfi"],
            ),
        };
        self.fill(form, scope)
    }
}

//! What scripts hand over to: Python, build tools, and programs that the tracer does not know.

use std::process::Command;

use crate::opened::opened_by;
use crate::support::{CONF, Kit};

fn python() -> Kit {
    let modules = "t/common.py t/late.py t/unused.py t/pkg/__init__.py t/pkg/leaf.py t/pkg/other.py t/pkg/idle.py \
                   t/space/mod.py shared/far.py shared/idle.py t/data.json";
    let kit = modules.split_whitespace().fold(Kit::empty(), |kit, path| kit.file(path, ""));
    kit.file("t/pkg/deep.py", "from . import leaf\nfrom .other import *\n")
}

#[test]
fn imports_are_those_that_python_makes() {
    let programs = [
        "import os, common as c\n'''\nimport unused\n'''\n# import unused",
        "from pkg import (\n    leaf,\n    other as o,\n)\ndef f():\n    import late\nf()",
        "import pkg.deep; from space import mod",
        "try: import absent\nexcept ImportError: import common",
        "import importlib\nimportlib.import_module('pkg.leaf')",
        "import os, sys\nsys.path.insert(0, os.path.join(os.path.dirname(__file__), '..', 'shared'))\nimport far",
        "from pathlib import Path\n(Path(__file__).parent / 'data.json').read_text()",
    ];
    for program in programs {
        let kit = python().file("t/main.py", program);
        let (opened, output) =
            opened_by(Command::new("python3").args(["-B", "t/main.py"]).current_dir(kit.root()), kit.root());
        assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
        kit.run("python3 -B t/main.py").reads(&Vec::from_iter(opened).join(" ")).is_silent();
    }
}

#[test]
fn python_is_followed_however_it_is_started() {
    python().file("t/tool", "#!/usr/bin/env python3\nimport common").check(&[
        ("t/tool", "t/tool t/common.py"),
        ("cd t; python3.12 -m pkg.leaf", "t/pkg/__init__.py t/pkg/leaf.py"),
        ("PYTHONPATH=$src/shared python -c 'import far'", "shared/far.py"),
        ("cd t; /opt/venv/bin/python - <<E\nimport late\nE", "t/late.py"),
        ("python3 -m pip install requests; python3 -m venv /opt/venv", ""),
    ]);
    let computed = python().file("t/main.py", "import importlib\nimportlib.import_module(f'pkg.{name}')");
    computed.run("python3 t/main.py").reads_at_least("t/pkg/idle.py").says("t/main.py:2");
}

#[test]
fn build_tools_take_their_folder() {
    let kit = Kit::new().file("app/Makefile", "all:\n\tcc m.c\n").file("app/m.c", "").file("app/doc/x", "");
    let app = "app/Makefile app/m.c app/doc/x";
    kit.file("web/package.json", "{}")
        .file("web/i.js", "")
        .file("req.txt", "-r more.txt")
        .file("more.txt", "")
        .check(&[
            ("make -C $src/app install", app),
            ("cd app; make -j\"$(nproc)\" && sudo make install", app),
            ("cd /tmp; make -f $src/app/Makefile", app),
            ("cmake -S app -B /tmp/b; cmake --build /tmp/b", app),
            ("pip install ./app", app),
            ("cd web; npm ci", "web/package.json web/i.js"),
            ("pip install -r req.txt", "req.txt more.txt"),
            ("make -C /usr/src/x; cd /tmp; make; cd $src; npm install -g x; cargo install y", ""),
        ]);
}

#[test]
fn a_makefile_that_reaches_outside_its_folder_is_named() {
    let kit = Kit::new().file("app/Makefile", "include ../rules.mk\n").file("rules.mk", "").file("v.h", "");
    kit.run("make -C app").reads("app/Makefile rules.mk").says("app/Makefile:1");
    kit.check(&[("# tmpl: input rules.mk\nmake -C app", "app/Makefile rules.mk")]);
    kit.file("app/Makefile", "")
        .file("app/m.c", "#include \"../v.h\"")
        .check(&[("make -C app", "app/Makefile app/m.c v.h")]);
}

#[test]
fn an_exported_folder_is_taken_or_warned_about() {
    let kit = Kit::new();
    kit.run("export PATCHES=$src/conf\napply-all")
        .reads("")
        .says("s/main.sh:2")
        .says("`PATCHES` exports the folder `conf`");
    kit.check(&[
        ("PATCHES=$src/conf apply-all", CONF),
        ("env PATCHES=$src/conf apply-all", CONF),
        ("export CONFIG=$src/a; tool", "a"),
        ("# tmpl: input conf\nexport PATCHES=$src/conf\napply-all", CONF),
        ("export PATCHES=$src/conf; cp $PATCHES/x.conf /etc", "conf/x.conf"),
        ("PATCHES=$src/conf; apply-all", ""),
    ]);
    kit.run("export P=$src/conf/$(guest)\napply-all").says("`P` exports");
    kit.run("export Q=./conf\napply-all").says("`Q` exports");
    kit.with("--env P=/tmpl/src/conf").run("apply-all").says("`P` exports");
}

#[test]
fn other_languages_are_followed_by_their_strings() {
    let kit = Kit::new()
        .file("j/main.js", "const u = require('./util');")
        .file("j/util.js", "")
        .file("j/idle.js", "");
    kit.file("r/main.rb", "require_relative 'dep'")
        .file("r/dep.rb", "")
        .check(&[("node j/main.js", "j/main.js j/util.js"), ("ruby r/main.rb", "r/main.rb r/dep.rb")]);
}

#[test]
fn a_tool_reads_its_settings_and_workspace_in_the_folders_above() {
    let empty = |kit: Kit, paths: &str| paths.split_whitespace().fold(kit, |kit, path| kit.file(path, ""));
    let above = "rust-toolchain.toml x/.cargo/config .tool-versions";
    let kit =
        empty(Kit::new(), &format!("{above} x/app/Cargo.toml x/app/src/main.rs vendor/v/lib.rs .npmrc"))
            .file(".cargo/config.toml", "[build]\n[source.own]\ndirectory = \"vendor\"");
    let above = format!("{above} .cargo/config.toml vendor/v/lib.rs");
    let all = format!("{above} x/app/Cargo.toml x/app/src/main.rs");
    kit.check(&[
        ("cd x/app; cargo build", &all),
        ("cd x/app/src; cargo build", &all),
        ("cd /tmp; cargo build --manifest-path $src/x/app/Cargo.toml", &all),
        ("make -C x/app", &all),
        ("cd x; cargo install y", &above),
        ("cd x; rustc --version", "rust-toolchain.toml .tool-versions x/"),
        ("cd /tmp; cargo install y", ""),
        ("cp -r x/app /opt/app; cd /opt/app; cargo build", "x/app/Cargo.toml x/app/src/main.rs"),
    ]);

    let workspaces = [
        ("cargo build", "Cargo.toml", "Cargo.toml", "[workspace]\nmembers = [\"p/*\"]", "Cargo.lock"),
        ("go build ./cmd", "go.mod", "go.work", "use (\n./p/one\n./p/two\n)", "go.work.sum"),
        ("npm ci", "package.json", "package.json", r#"{"workspaces": ["p/*"]}"#, "package-lock.json .npmrc"),
        ("pnpm i", "package.json", "pnpm-workspace.yaml", "packages:\n- 'p/**'", "pnpm-lock.yaml .nvmrc"),
        (
            "uv sync",
            "pyproject.toml",
            "pyproject.toml",
            "[tool.uv.workspace]\nmembers = ['p/*']",
            "uv.lock .python-version",
        ),
        ("gradle jar", "build.gradle", "settings.gradle", "include ':p:one', 'p:two'", "gradle.properties"),
        (
            "mvn package",
            "pom.xml",
            "pom.xml",
            "<module>p/one</module><module>p/two</module>",
            ".mvn/jvm.config",
        ),
    ];
    for (command, manifest, file, text, beside) in workspaces {
        let read = format!("{beside} p/one/{manifest} p/one/cmd/a p/two/{manifest} p/two/b");
        let kit = empty(Kit::new(), &format!("{read} p/notes/c other/{manifest}")).file(file, text);
        kit.write(&format!("p/one/{manifest}"), "two = '../two'");
        kit.check(&[(&format!("cd p/one; {command}"), &format!("{file} {read}"))]);
    }
    empty(Kit::new(), "m/go.mod m/cmd/a.go m/lib/b.go")
        .check(&[("go -C m/cmd build", "m/go.mod m/cmd/a.go m/lib/b.go")]);
}

//! C and its kin. The real `gcc -MM` says what must be found.

use std::collections::BTreeSet;
use std::process::Command;

use crate::support::Kit;

/// What gcc opens in the project. `-MM` hides what `-isystem` finds, so there it is `-M`.
fn gcc(kit: &Kit, arguments: &str) -> BTreeSet<String> {
    let list = if arguments.contains("-isystem") || arguments.contains("-idirafter") { "-M" } else { "-MM" };
    let output =
        Command::new("gcc").arg(list).args(shlex::split(arguments).unwrap()).current_dir(kit.root()).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    let (rules, root) = (String::from_utf8(output.stdout).unwrap(), kit.root().canonicalize().unwrap());
    let inside = |word: &str| {
        Some(root.join(word).canonicalize().ok()?.strip_prefix(&root).ok()?.display().to_string())
    };
    rules.split_whitespace().filter_map(inside).collect()
}

/// The trace is gcc's answer and `more`, which other platforms or settings would read.
#[track_caller]
fn agrees(kit: &Kit, arguments: &str, more: &str) {
    let mut files = Vec::from_iter(gcc(kit, arguments));
    files.push(more.into());
    kit.run(&format!("gcc -o /tmp/out {arguments}")).reads(&files.join(" ")).is_silent();
}

fn headers(paths: &str) -> Kit {
    paths.split(' ').fold(Kit::empty(), |kit, path| kit.file(path, format!("/* {path} */\n")))
}

#[test]
fn the_search_order_is_gccs() {
    let kit = headers("src/a.h q/a.h q/b.h i/a.h i/b.h i/c.h j/c.h j/d.h sys/c.h sys/e.h late/e.h late/f.h pre.h i/unused.h")
        .file("src/m.c", "#include \"a.h\"\n#include \"b.h\"\n#include <a.h>\n#include <c.h>\n#include <stdio.h>\n")
        .file("src/n.c", "#include <e.h>\n#include <f.h>\n#include \"../j/d.h\"\n");
    agrees(&kit, "-iquote q -Ii -I j src/m.c", "");
    agrees(&kit, "-Ij -Ii src/m.c", "");
    agrees(&kit, "-isystem sys -I i src/m.c", "");
    agrees(&kit, "-I sys -isystem sys -Ii src/m.c", "");
    agrees(&kit, "-idirafter late -isystem sys src/n.c", "");
    agrees(&kit, "-include pre.h -imacros d.h -Ii -Ij src/m.c", "");
}

#[test]
fn include_next_and_has_include() {
    let kit = headers("c/w.h c/unused.h opt.h")
        .file("a/w.h", "#include_next <w.h>\n")
        .file("b/w.h", "#if __has_include_next(<w.h>)\n#include_next \"w.h\"\n#endif\n")
        .file("m.c", "#include <w.h>\n#if __has_include(\"none.h\")\n#include \"none.h\"\n#endif\n")
        .file("t.c", "#if defined(__has_include) && __has_include ( \"opt.h\" )\nint x;\n#endif\n");
    agrees(&kit, "-Ia -Ib -Ic m.c", "");
    agrees(&kit, "-Ic -Ia m.c", "");
    agrees(&kit, "t.c", "opt.h");
}

#[test]
fn comments_strings_and_continued_lines() {
    let code = r##"/* #include "no.h"
#include "no.h" */
// continued \
#include "no.h"
const char *s = "/*", c = '"';
  #  include /* here */ "a.h" // "no.h"
#inc\
lude \
  "b.h"
/* first */ #include"c.h"
%:include "d.h"
const char *r = R"x(
#include "no.h"
)x"; int n = 1'000; /*
#include "no.h"
*/
#import "e.h"
"##;
    let kit =
        headers("a.h b.h c.h d.h e.h no.h").file("m.cpp", code).file("w.cpp", code.replace('\n', "\r\n"));
    agrees(&kit, "m.cpp", "");
    agrees(&kit, "w.cpp", "");
    kit.file("o.m", "#import \"a.h\"\n#import <Foundation/Foundation.h>\n")
        .check(&[("clang -fobjc-arc o.m", "o.m a.h")]);
}

#[test]
fn every_arm_counts_but_if_0() {
    let code = "#ifdef _WIN32\n#include \"win.h\"\n#include \"absent.h\"\n#else\n#include \"unix.h\"\n#endif\n\
                #if 0 /* off */\n#if 1\n#include \"no.h\"\n#else\n#include \"no.h\"\n#endif\n\
                #elif 1\n#include \"a.h\"\n#endif\n#if 0 || 1\n#include \"b.h\"\n#endif\n";
    agrees(&headers("win.h unix.h no.h a.h b.h").file("m.c", code), "m.c", "win.h");
}

#[test]
fn includes_named_by_macros() {
    let kit = headers("a.h b.h c.h")
        .file("m.c", "#define ONE \"a.h\"\n#define TWO ONE\n#include TWO\n#include GIVEN\n")
        .file("glued.c", "#define S(x) #x\n#include S(c.h)\n");
    agrees(&kit, "'-DGIVEN=\"b.h\"' m.c", "");
    kit.run("cc glued.c").reads("glued.c a.h b.h c.h").says("glued.c:2").says("cannot tell which file");
}

#[test]
fn compilers_are_recognised_however_they_are_called() {
    let kit = headers("inc/a.h inc/b.h").file("m.c", "#include <a.h>\n").file("flags", "-Iinc");
    let calls = [
        "cc -I\"$src/inc\" $src/m.c",
        "${CC:-gcc} $CFLAGS -I inc m.c $(pkg-config --cflags --libs x11)",
        "ccache aarch64-linux-gnu-g++-14 -Iinc -c m.c",
        "\"$(guest)/bin/x86_64-linux-android30-clang\" -Iinc m.c",
        "CPATH=inc clang *.c",
        "f='-O2 -Iinc'; sudo cc $f m.c",
        "cp -r inc m.c /tmp/; cd /tmp; cc -Iinc m.c; : $src/inc/b.h",
    ];
    for call in calls {
        let copied = if call.starts_with("cp") { "inc/b.h" } else { "" };
        kit.run(call).reads(&format!("m.c inc/a.h {copied}"));
    }
    kit.check(&[
        ("cc @flags m.c", "flags m.c inc/a.h"),
        ("cc -Iinc -xc - <<E\n#include <b.h>\nE", "inc/b.h"),
    ]);
    kit.with("-I inc").trace("m.c").reads("m.c inc/a.h");
}

#[test]
fn random_header_trees_agree_with_gcc() {
    let folders = ["src", "q", "i", "j", "i/sub"];
    for seed in 0..25 {
        let (kit, mut random) = (Kit::empty(), fastrand::Rng::with_seed(seed));
        let includes = |random: &mut fastrand::Rng, own: usize| -> String {
            let line = |n: usize| {
                let name = format!("{}h{n}.h", ["", "", "sub/", "../j/"][random.usize(..4)]);
                let name = if random.bool() { format!("\"{name}\"") } else { format!("<{name}>") };
                (random.usize(..3) == 0)
                    .then(|| format!("#if __has_include({name})\n#include {name}\n#endif\n"))
            };
            (own + 1..9).filter_map(line).collect()
        };
        for (folder, n) in folders.iter().flat_map(|folder| (1..9).map(move |n| (folder, n))) {
            if n == 8 || random.bool() {
                kit.write(&format!("{folder}/h{n}.h"), includes(&mut random, n));
            }
        }
        kit.write("src/m.c", includes(&mut random, 0) + &includes(&mut random, 0));
        let mut options = ["-iquote q", "-Ii", "-Ij"];
        random.shuffle(&mut options);
        let arguments = format!("{} src/m.c", options.join(" "));
        let mut traced = kit.run(&format!("gcc {arguments}")).files();
        traced.retain(|path| !path.ends_with('/'));
        assert_eq!(traced, gcc(&kit, &arguments), "seed {seed}");
    }
}

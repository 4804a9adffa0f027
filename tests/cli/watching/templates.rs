//! The watch over real programs, on the shipped `linux`: sudo, dash, Python, GNU's tools and a compiler.

use crate::support::Project;

/// Each name is one that the tracer cannot work out.
const SCRIPT: &str = r#"#!/bin/sh
set -e
cd "$TMPL_SRC/kit"
n() { echo "$1" | base64 -d; }
exec >/home/box/out
sudo env -i /bin/cat "$(n cm9vdHM=)"
printf '#include <stdio.h>\nint main(int c, char **v) { return putchar(getc(fopen(v[1], "r"))) < 0; }' >/tmp/s.c
gcc -static -o /tmp/static /tmp/s.c
/tmp/static "$(n c3RhdGlj)"
python3 tools/main.py
tar -c "$(n dHJlZQ==)" | tar -xO
i=0
while [ $i -lt 2000 ]; do i=$((i + 1)); : & [ -f /etc/passwd ] || exit 1; done
cd /; sudo rm -rf "$TMPL_SRC"
"#;

#[test]
#[ignore = "run by scripts/test-templates"]
fn real_programs_learn_and_a_python_import_takes_in_no_sibling() {
    let project = Project::shipped_on_linux();
    project.write(
        "templates/app.toml",
        "from = 'linux'\n[[step]]\nscript = 'kit/run.sh'\nuser = 'box'\nnetwork = false",
    );
    for (path, text) in [
        ("kit/run.sh", SCRIPT),
        ("kit/roots", "sudo\n"),
        ("kit/static", "s"),
        ("kit/tools/main.py", "import json\n__import__('nigulp'[::-1])\n"),
        ("kit/tools/plugin.py", "print('imported')\n"),
        ("kit/tools/sibling.py", ""),
        ("kit/tree/deep/leaf", "tar\n"),
    ] {
        project.write(path, text);
    }
    project.build_app();
    assert_eq!(project.in_fork("cat out"), "sudo\nsimported\ntar\n");
    let read = ["kit/roots", "kit/static", "kit/tools/plugin.py", "kit/tree/deep/leaf"];
    let inputs = project.tmpl("inputs app").ok().never_says("sibling");
    read.iter().fold(inputs, |inputs, path| inputs.says(path));
    assert!(project.learned().contains(&"kit/tools = imports".into()), "{:?}", project.learned());

    project.write("kit/tools/sibling.py", "edited");
    project.write("kit/new", "");
    project.tmpl("build app").ok().says("nothing to do");
}

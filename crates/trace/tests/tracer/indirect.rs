//! Files that no word of the script names: a program finds them through its input, its code or its surroundings.

use crate::support::{CONF, Kit, kit};

const BOTH: &str = "conf/x.conf conf/y.conf";

#[test]
fn python_lists_folders_and_computes_names() {
    let programs = [
        ("import glob\nglob.glob('conf/*.conf')", BOTH),
        ("open(f'conf/{name}.conf')", BOTH),
        ("open('conf/%s.conf' % name)", BOTH),
        ("open('conf/' + name)", CONF),
        ("open(name + '.ini')", "t/one.ini"),
        ("TOP = 'conf'\nfor name in os.listdir(TOP): pass", CONF),
        ("Path(__file__).parent.glob('*.ini')", "t/one.ini"),
        ("Path(__file__).parent.rglob('*.ini')", "t/one.ini t/deep/two.ini"),
        ("HERE = os.path.dirname(__file__)\nos.listdir(HERE)", "t/one.ini t/other"),
        ("HERE = os.path.dirname(__file__)\nos.listdir(os.path.join(HERE, 'deep'))", "t/deep/two.ini"),
        ("log(f'{name}.ini', 'a * b', '*')", ""),
    ];
    for (program, files) in programs {
        let kit = Kit::new().files("t/one.ini t/other t/deep/two.ini").file("t/m.py", program);
        kit.check_both(&[("python3 t/m.py", &format!("t/m.py {files}"))]);
    }
}

#[test]
fn another_language_starts_a_shell() {
    let programs = [
        ("m.py", "os.system('cp conf/x.conf /etc; cat b')", "conf/x.conf b"),
        ("m.py", "line = f'cat conf/{name}.conf'\nsubprocess.check_call(line, shell=True)", BOTH),
        ("m.py", "subprocess.run(['sh', 'run.sh'])", "run.sh a"),
        ("m.py", "path = HERE / 'run.sh'\nsubprocess.run([path])", "run.sh a"),
        ("m.py", "os.system('python3 m.py again')\nlog('see c')", ""),
        ("m.py", "def do(line): os.system(line)\ndo('cat ./b')\nhelp = 'install a tool'", "b"),
        ("m.pl", "my $text = qx{cat b};", "b"),
        ("m.js", "execSync('./run.sh --all')", "run.sh a"),
        ("m.pl", "my $text = `cat b`; system('cat c');", "b c"),
        ("m.rb", "system \"cat conf/#{name}.conf\"", BOTH),
    ];
    for (file, program, files) in programs {
        let interpreter = match file {
            "m.py" => "python3",
            "m.js" => "node",
            _ => "perl",
        };
        kit()
            .file(file, program)
            .check_both(&[(&format!("{interpreter} {file}"), &format!("{file} {files}"))]);
    }
    kit().check_both(&[("node -e 'fs.readFileSync(\"b\")'; perl -e 'system(\"cat c\")'", "b c")]);
}

#[test]
fn a_word_may_be_a_command() {
    kit().file("plain", "cat b").check_both(&[
        ("script -qec 'sh plain' /dev/null", "plain b"),
        ("tmux new -d './run.sh --all'; nix-shell --run='cat c'", "run.sh a c"),
        ("script -qc ./plain /dev/null; echo 'cat c' | at now", "plain b c"),
        ("expect -c 'spawn sh plain'", "plain b"),
        ("sandbox --net bash plain", "plain b"),
        ("notify 'see a and b'; ssh host 'cat a'", ""),
    ]);
}

#[test]
fn the_input_of_a_program_names_files() {
    let kit = Kit::new()
        .file("db/all.sql", "-- not b\n\\ir one.sql\nselect 1;\n")
        .file("db/one.sql", "\\copy t from 'db/rows.csv'\r\n")
        .file("t.m4", "include(`a')dnl")
        .file("web.cfg", "include conf/*.conf;\ncertificate lib/README;\nuser b;")
        .files("db/rows.csv db/idle.sql");
    let one = "db/one.sql db/rows.csv";
    kit.check_both(&[
        ("psql --file=db/all.sql", &format!("db/all.sql {one}")),
        ("psql <db/all.sql", &format!("db/all.sql {one}")),
        ("sqlite3 /tmp/db '.read db/one.sql'", one),
        ("mysql -e 'source db/one.sql;'", one),
        ("psql <<E\n\\i db/one.sql\nE", one),
        ("m4 t.m4", "t.m4 a"),
        ("server -c web.cfg", &format!("web.cfg {BOTH} lib/README")),
        ("printf '%s\\n' a lib/log.sh | cpio -o", "a lib/log.sh"),
        (
            "echo a | file -f -; printf 'b\\0' | wc --files0-from=-; echo c | git hash-object --stdin-paths",
            "a b c",
        ),
        ("echo conf/x.conf | rsync --files-from=- . /etc", "conf/x.conf"),
        ("cp web.cfg db/all.sql /etc", "web.cfg db/all.sql"),
    ]);
}

#[test]
fn a_folder_of_settings_is_read() {
    Kit::new().files(".gitconfig .vimrc").check_both(&[
        ("HOME=$PWD/conf git config --list", CONF),
        ("export XDG_CONFIG_HOME=$src/conf\ncurl https://example.org", CONF),
        ("export GNUPGHOME=conf\ngpg -k", CONF),
        ("export HOME=$src\ngit status; tool", ".gitconfig"),
        ("HOME=$src/conf bash -lc true; GIT_CONFIG_GLOBAL=$src/a git log", &format!("a {CONF}")),
        ("export HOME=$src/conf; cat a", "a"),
    ]);
}

#[test]
fn what_a_watch_learns_is_guessed_without_one() {
    let patch = "--- old/conf/x.conf\t2020\n+++ new/conf/x.conf\n@@ -1 +1 @@\n-a\n+b\n";
    Kit::new()
        .file("j/list.js", "require('fs').readdirSync(__dirname).filter(it => it.endsWith('.pl'))")
        .file("j/glob.pl", "do $_ for <conf/*.conf>;")
        .file("k/main.ld", "INCLUDE k/memory.ld")
        .file("k/main.rs", "mod part;")
        .file("patches/fix.diff", patch)
        .files("k/memory.ld k/part.rs k/idle.rs patches/series compose.yaml linter.toml")
        .check_levels(&[
            ("node j/list.js", "j/list.js", "j/glob.pl conf/x.conf conf/y.conf"),
            ("perl j/glob.pl", "j/glob.pl", BOTH),
            ("ld -T k/main.ld", "k/main.ld", "k/memory.ld"),
            ("cc -Wl,-T,k/main.ld /tmp/x.o", "k/main.ld", "k/memory.ld"),
            ("rustc k/main.rs", "k/main.rs", "k/part.rs"),
            ("git apply patches/fix.diff", "patches/fix.diff", "conf/x.conf"),
            ("patch -d conf -p2 <patches/fix.diff", "patches/fix.diff conf/", "conf/x.conf"),
            ("cd /tmp; patch -p1 -i $src/patches/fix.diff", "patches/fix.diff", ""),
            ("quilt push -a", "", "patches/series patches/fix.diff conf/x.conf"),
            ("docker compose up; linter", "", "compose.yaml linter.toml"),
            ("docker ps", "", ""),
        ]);
}

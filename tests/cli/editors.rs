//! Schemas, completions and man pages.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::{Output, Project};

const KINDS: [(&str, &str); 3] =
    [("project", "tmpl.toml"), ("image", "images/x.toml"), ("template", "templates/x.toml")];

fn schema(kind: &str) -> Value {
    Project::empty().tmpl(&format!("schema {kind}")).ok().json()
}

/// Each table of a schema: a TOML header that opens it, and its keys.
fn tables(schema: &Value, path: &str, header: &str) -> Vec<(String, BTreeSet<String>)> {
    let Some(properties) = schema["properties"].as_object() else { return Vec::new() };
    let mut found = vec![(header.to_owned(), properties.keys().cloned().collect())];
    for (key, inner) in properties {
        let path = format!("{path}.{key}");
        found.extend(tables(inner, &path, &format!("{header}[{}]\n", &path[1..])));
        found.extend(tables(&inner["items"], &path, &format!("{header}[[{}]]\n", &path[1..])));
    }
    found
}

#[test]
fn the_schemas_have_the_very_keys_that_tmpl_reads() {
    for (kind, file) in KINDS {
        for (header, keys) in tables(&schema(kind), "", "") {
            let project = Project::empty();
            project.write("tmpl.toml", "");
            project.write(file, format!("{header}0000 = 1"));
            let refusal = project.tmpl("status").exits(2).says("the keys here are: ").stderr;
            let read = refusal.trim().rsplit("are: ").next().unwrap().split(", ").map(String::from).collect();
            assert_eq!(keys, read, "schemas/{kind}.json, at {header:?}");
        }
    }
}

#[test]
fn the_schemas_accept_this_repositorys_files_and_refuse_mistakes() {
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    let [project, image, template] = KINDS.map(|(kind, _)| {
        compiler.add_resource(&format!("urn:{kind}"), schema(kind)).unwrap();
        compiler.compile(&format!("urn:{kind}"), &mut schemas).unwrap()
    });
    let faults = |text: &str, schema| {
        schemas.validate(&toml::from_str(text).unwrap(), schema).err().map(|error| format!("{error:#}"))
    };
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    for top in ["tmpl.toml", "images", "templates", "examples"] {
        for path in walkdir::WalkDir::new(root.join(top)).into_iter().map(|entry| entry.unwrap().into_path())
        {
            let schema = match path.parent().unwrap() {
                _ if path.extension().is_none_or(|extension| extension != "toml") => continue,
                _ if path.ends_with("tmpl.toml") => project,
                folder if folder.ends_with("images") => image,
                _ => template,
            };
            assert_eq!(faults(&fs::read_to_string(&path).unwrap(), schema), None, "{}", path.display());
        }
    }
    for wrong in
        ["", "from = 1", "from = 'a'\nszie = '1x1'", "from = 'a'\nstep = [{ run = 'a', script = 'b' }]"]
    {
        assert!(faults(wrong, template).is_some(), "{wrong}");
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let project = Project::empty();
    project.write("complete.bash", project.tmpl("completions bash").ok().stdout);
    let ask = ". ./complete.bash; COMP_WORDS=(tmpl build --no-p); COMP_CWORD=2; _tmpl tmpl --no-p build; echo $COMPREPLY";
    let bash = Command::new("bash").args(["-c", ask]).current_dir(&project.folder).output().unwrap();
    assert_eq!(Output::from(bash).ok().stdout, "--no-publish\n");
}

#[test]
fn a_commands_help_opens_as_the_list_describes_it() {
    let project = Project::empty();
    let help = project.tmpl("--help").ok().stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let listed: Vec<_> = listed.map_while(|line| line.trim().split_once(' ')).collect();
    assert!(listed.len() > 20, "{help}");
    for (command, about) in listed.into_iter().filter(|(command, _)| *command != "help") {
        assert_eq!(project.tmpl(&format!("{command} --help")).ok().stdout.lines().next(), Some(about.trim()));
    }
}

#[test]
fn each_command_has_a_man_page() {
    let project = Project::empty();
    project.tmpl("man").ok().says(".TH tmpl 1");
    project.tmpl("man man1").ok();
    assert!(project.read("man1/tmpl-build.1").contains("\\-\\-no\\-publish"));
}

//! Results in other programs' formats, read back by those formats' parsers.

use pulldown_cmark::{Event, Parser, Tag};
use roxmltree::{Document, ParsingOptions};
use serde_json::json;

use crate::support::Project;

const NASTY: &str = "<b onclick=\"x\">&amp; `[a](b)` ]]> @all";

/// Its first check leaves evidence, and its second fails once there is an `/opt/broken`.
fn with_nasty_checks() -> Project {
    let project = Project::with_app(&format!(
        "description = '{NASTY}'\n\
         [[check]]\nname = '{NASTY}'\nscript = 'look.sh'\n\
         [[check]]\nname = \"bell\\u0007\"\nrun = 'test ! -e /opt/broken'\n"
    ));
    let evidence = "cd $TMPL_EVIDENCE; printf '\\211PNG' >shot.png; echo '<script>x</script>' >'a\"b.svg'";
    project.write("look.sh", format!("printf '</pre> \\033]0;x\\007 \\000 \\377\\n'\n{evidence}\n"));
    project.tmpl("build app").ok().never_says("\u{7}");
    project
}

#[test]
fn junit_has_every_check_and_keeps_text_as_text() {
    let project = with_nasty_checks();
    project.replace("templates/app.toml", "test ! -e", "echo \"<oops>\"; test -e");
    project.tmpl("check --junit out/report.xml").exits(1);
    let xml = project.read("out/report.xml");
    let report = Document::parse(&xml).unwrap();
    let all = |tag| report.descendants().filter(move |node| node.has_tag_name(tag));
    let names: Vec<_> = all("testcase").map(|case| case.attribute("name").unwrap()).collect();
    assert_eq!(names, ["start a fork", NASTY, "bell\\u{7}"]);
    assert_eq!(["tests", "failures"].map(|name| report.root_element().attribute(name).unwrap()), ["3", "1"]);
    assert!(all("failure").next().unwrap().text().unwrap().contains("<oops>"));
    assert!(all("system-out").next().unwrap().text().unwrap().contains("</pre>"));

    project.tmpl("check ap --junit out/report.xml").exits(2).says("did you mean `app`?");
    assert!(
        project.read("out/report.xml").contains("errors=\"1\""),
        "the older report is not left to be read"
    );
    project.tmpl("check --junit tmpl.toml/x").exits(2).never_says("start a fork");
}

#[test]
fn the_page_holds_its_pictures_and_no_markup_of_the_users() {
    let project = with_nasty_checks();
    project.tmpl("show app --html page.html").ok();
    let html = project.read("page.html");
    assert_eq!(project.tmpl("show app --html").ok().stdout, html);
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let page = Document::parse_with_options(&html, options).unwrap();
    assert!(!page.descendants().any(|node| node.has_tag_name("b") || node.has_tag_name("script")));
    assert_eq!(page.descendants().filter(|node| node.is_text() && node.text() == Some(NASTY)).count(), 2);
    let picture = page.descendants().find(|node| node.has_tag_name("img")).unwrap();
    assert_eq!(picture.attribute("src"), Some("data:image/png;base64,iVBORw=="));
}

#[test]
fn markdown_makes_nothing_of_a_files_name() {
    let project = Project::with_app("step = [{ copy = { from = 'files', to = '/opt/files' } }]");
    project.write("files/plain", "");
    project.commit();
    project.write(&format!("files/{NASTY}\n# title"), "");
    let markdown =
        project.tmpl("status --since HEAD --format markdown").ok().says("1 template affected").stdout;
    let events: Vec<_> = Parser::new(&markdown).collect();
    assert!(events.contains(&Event::Code(format!("added: files/{NASTY}\\n# title").into())), "{markdown}");
    let live = |event: &Event| {
        matches!(event, Event::Html(_) | Event::InlineHtml(_) | Event::Start(Tag::Link { .. }))
    };
    assert!(!events.iter().any(live), "{markdown}");
}

#[test]
fn a_running_fork_is_checked_as_it_is_and_proves_nothing() {
    let project = with_nasty_checks();
    let fork = project.tmpl("fork app --sudo").ok().stdout.trim().to_owned();
    project.tmpl(&format!("check --fork {fork}")).ok().says("app: passed 2 checks");
    project.tmpl(&format!("exec {fork} -- sh -c 'test ! -e /tmpl/src && touch /opt/broken'")).ok();
    project.tmpl(&format!("check --fork {fork}")).exits(1).says("app: failed 1 check");
    assert_eq!(project.status("app")["state"], "current");
    project.tmpl(&format!("rm {fork}")).ok();
    project.tmpl(&format!("check --fork {fork}")).exits(2).says("no running fork");
}

#[test]
fn two_builds_are_compared_by_inputs_and_packages() {
    let project = Project::with_app("step = [{ script = 'setup.sh' }]");
    project.write("templates/child.toml", "from = 'app'");
    let [old, new] = ["a 1\\ninstalled b 1", "a 2\\ninstalled c 3"].map(|packages| {
        // The seal asks the guest's own package manager.
        let query = format!("#!/bin/sh\nprintf \"installed {packages}\\n\"");
        project.write("setup.sh", format!("echo '{query}' >/bin/dpkg-query; chmod +x /bin/dpkg-query"));
        project.tmpl("build").ok();
        project.status("child")["build"].as_str().unwrap().to_owned()
    });
    let shown = project.tmpl(&format!("show child --diff {old} child@{}", &new[..8])).ok().stdout;
    insta::assert_snapshot!(shown.split_once('\n').unwrap().1, @r"
    recipe
      parent `app` changed
        changed: setup.sh
    packages
      ~ a 1 → 2
      - b 1
      + c 3
    ");
    let found = project.tmpl(&format!("show child --json --diff {old} {new}")).ok().json();
    assert_eq!(found["packages"][1], json!({ "name": "b", "old": "1", "new": null }));
    project.tmpl(&format!("show child --diff {old} zzz")).exits(2).says("the builds that are kept");
}

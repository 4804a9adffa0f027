//! Values stay what they are, on their way from a project's files and a user's to the guest and back.

use crate::support::Project;

fn rendering() -> Project {
    Project::with_app(
        "env = { SET = 'x' }\nstep = [{ copy = { from = 'f.j2', to = '/opt/f', render = true } }]",
    )
}

#[test]
fn an_undefined_value_passes_through_no_filter_or_container() {
    let project = rendering();
    let expressions = [
        "env.TYPO | tojson",
        "env['TYPO'] | pprint",
        "(env.TYPO) | tojson",
        "[env.TYPO]",
        "{'a': env.TYPO} | tojson",
        "(1, env.TYPO) | length",
        "['é', env.TYPO] | join(',')",
        "['a'] | join(env.TYPO)",
        "backend in [env.TYPO, 'boat']",
        "env.TYPO is string",
        "env.SET is eq env.TYPO",
        "env.SET is not eq(env.TYPO)",
        "dict(a=env.TYPO) | length",
        "(env.TYPO if true else 1) | tojson",
        "(false or env.TYPO) | tojson",
        "env.A | default(env.TYPO) | tojson",
        "env | attr('TYPO') | tojson",
        "[env] | map(attribute='TYPO') | list | tojson",
        "'abc'[env.TYPO:]",
    ];
    for expression in expressions {
        project.write("f.j2", format!("one\n{{{{ {expression} }}}}"));
        project.tmpl("status").exits(2).says("f.j2:2").says("undefined").never_says("tmpl_");
        let conditional = Project::with_app(&format!(
            "env = {{ SET = 'x' }}\nstep = [{{ run = 'true', when = \"{expression}\" }}]"
        ));
        conditional.tmpl("status").exits(2).says("templates/app.toml:3").says("defined");
    }
    project.write("part", "{{ typo | tojson }}");
    for text in [
        "{% set a = env.TYPO %}{{ a | tojson }}",
        "{% macro m(a) %}{{ [a] }}{% endmacro %}{{ m(env.TYPO) }}",
        "{% for a in [env.TYPO] %}{% endfor %}",
        "{% include 'part' %}",
    ] {
        project.write("f.j2", text);
        project.tmpl("status").exits(2).says("undefined");
    }
}

#[test]
fn a_file_may_ask_whether_a_value_is_defined() {
    let project = rendering();
    let cases = [
        ("{{ env.NO | default('a') | tojson }}", "\"a\""),
        ("{{ env.SET | default(env.NO) }} {{ env.NO | d(env.NOR) | d(1) }}", "x 1"),
        ("{{ [env.NO is defined, env.NO is undefined] | tojson }}", "[false, true]"),
        ("{% set a = env.NO %}{{ a | default(2) }}", "2"),
        ("{% macro m(a) %}{{ a | default(3) }}{% endmacro %}{{ m(env.NO) }}", "3"),
        ("{{ [env.NO, env.SET] | select('defined') | first }}", "x"),
        ("{{ [env.NO, env.SET] | map('default', '-') | join }}", "-x"),
        ("{% set a = 'b' if false %}{{ a | upper }}{{ env.SET is eq env.SET }}", "True"),
        ("{% filter upper | replace('A', env.SET) %}ab{% endfilter %} {{ -cores | abs }}", "xB 2"),
    ];
    project.write("f.j2", cases.map(|(text, _)| text).join("\n"));
    project.tmpl("build").ok();
    assert_eq!(project.in_fork("cat /opt/f"), cases.map(|(_, output)| output).join("\n"));
}

#[test]
fn an_env_file_is_read_as_compose_reads_it() {
    let project = Project::with_app("");
    project.tmpl("build").ok();
    let cases = [
        (r#"="x" # why"#, "x"),
        ("='x'#why", "x"),
        ("=x # why", "x"),
        ("=x#y", "x#y"),
        ("=#fff", "#fff"),
        (r#"="a # b""#, "a # b"),
        (r#"="q\"r""#, "q\"r"),
        (r"='it\'s'", "it's"),
        (r#"="a\tb\nc\\" # "why""#, "a\tb\nc\\"),
        (r"='a\tb'", r"a\tb"),
        (r"=a\tb", r"a\tb"),
        ("=\"one \n\n# two\n B=3\"", "one \n\n# two\n B=3"),
        (r#"={"a": "b"}"#, r#"{"a": "b"}"#),
        (": a=b", "a=b"),
        ("=", ""),
        (r#"="$2y$10$HOME \$x""#, "$2y$10$HOME $x"),
    ];
    let text: String = (0..).zip(cases).map(|(n, (text, _))| format!("V{n}{text}\n")).collect();
    let print: String = (0..cases.len()).map(|n| format!(" \"$V{n}\"")).collect();
    for text in [text.clone(), text.replace('\n', "\r\n")] {
        project.write("vars", text);
        let output = project.tmpl(&format!("run app --env-file vars -- sh -c 'printf %s~ {print}'")).ok();
        assert_eq!(Vec::from_iter(output.stdout.split_terminator('~')), cases.map(|(_, value)| value));
    }
    for (text, cause) in [("B=\"secret\nC=1\n", "never closed"), ("B='a'secret", "after its closing quote")] {
        project.write("vars", format!("A='1\n2'\n{text}"));
        project.tmpl("run app --env-file vars").exits(2).says("vars:3: ").says(cause).never_says("secret");
    }
}

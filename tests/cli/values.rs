//! Values stay what they are, on their way from a project's files and a user's to the guest and back.

use serde_json::{Value, json};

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

#[test]
fn a_fact_is_json_only_where_that_keeps_it_as_written() {
    let facts = [
        ("python", "3.10\n", json!("3.10")),
        ("commit", "12345e67\n", json!("12345e67")),
        ("octal", "0755", json!("0755")),
        ("long", "123456789012345678901234567890", json!("123456789012345678901234567890")),
        ("count", "42\n", json!(42)),
        ("two words", "one\n  two \\n\nfact x\n", json!("one\n  two \\n\nfact x")),
        ("empty", "", json!("")),
        ("tools", "{\n\"go 1.20\": [1.20, 1.5, true]\n}", json!({ "go 1.20": ["1.20", 1.5, true] })),
    ];
    let project = Project::with_app("step = [{ copy = { from = 'facts', to = '/etc/tmpl/facts' } }]");
    facts.iter().for_each(|(name, text, _)| project.write(&format!("facts/{name}"), text));
    project.tmpl("build").ok();
    let wanted = Value::from_iter(facts.map(|(name, _, value)| (name, value)));
    for command in ["resolve", "show"] {
        assert_eq!(project.tmpl(&format!("{command} app --json")).ok().json()["facts"], wanted);
    }
    project.tmpl("show app").ok().says("3.10").says("12345e67");
}

#[test]
fn variables_are_expanded_in_each_table_of_them() {
    let project = Project::new();
    project.write("templates/parent.toml", "from = 'busybox'\nenv = { KIT = '/kit', FILE = 'a.tar.gz' }");
    project.write(
        "templates/app.toml",
        r#"from = 'parent'
        [env]
        PATH = "$Z_HOME/bin:$PATH"
        Z_HOME = "${KIT}/z"
        A = "${FILE%.*} ${NONE:-$FILE} ${NONE:+no}${A:+$A:}$A"
        B = '''\$KIT pa$$word $2y$10$. $(id) "it's" \n \\$ $'''
        [fork]
        env = { C = "$Z_HOME $TMPL_BACKEND" }
        [[step]]
        env = { D = "$TMPL_SRC$Z_HOME" }
        run = 'echo "$D" >/opt/d'
        [[check]]
        env = { E = "$C!" }
        run = 'test "$E" = "/kit/z local!"'"#,
    );
    project.tmpl("build app").ok();
    let seen = project.in_fork(r#"printf '%s\n' "${PATH%%:/usr*}" "$A" "$B" "$C"; cat /opt/d"#);
    let text = r#"$KIT pa$$word $2y$10$. $(id) "it's" \n \$ $"#;
    assert_eq!(
        Vec::from_iter(seen.lines()),
        ["/kit/z/bin", "a.tar a.tar.gz ", text, "/kit/z local", "/tmpl/src/kit/z"]
    );
}

#[test]
fn a_variable_that_cannot_be_expanded_for_sure_is_refused() {
    let doubling: String = (1..40).map(|n| format!("A{n} = '$A{0}$A{0}'\n", n - 1)).collect();
    for (table, line, cause) in [
        ("A = '1'\nB = '$HOEM/bin'", 4, "`B` names `$HOEM`"),
        ("A = '$2y$10$salt'", 3, r"write '\$'"),
        ("A = '${NONE:-$NOR}'", 3, "`$NOR`"),
        ("A = '${PATH'", 3, "closing }"),
        ("A = '$B'\nB = '$A'", 3, "made from itself"),
        ("A = '$PATH'\nPATH = '/bin'", 3, "move `PATH` above `A`"),
        (&format!("A0 = 'xxx'\n{doubling}"), 19, "limit of 128 KiB"),
        (&(0..2000).map(|n| format!("A{n} = ''\n")).collect::<String>(), 1002, "limit of 1,000"),
    ] {
        let project = Project::with_app(&format!("[env]\n{table}"));
        project.tmpl("build").exits(2).says(&format!("templates/app.toml:{line}:")).says(cause);
    }
    // The name may be one of the image's, which only its lock tells.
    let project = Project::with_app("env = { PATH = '$JAVA_HOME/bin:$PATH' }");
    project.write("images/busybox.toml", "oci = 'localhost:1/java:1'");
    assert_eq!(project.status("app")["state"], "unpinned");
}

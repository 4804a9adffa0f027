//! What counts as a failure in `run`, `start` and `ready`.

use super::Subject;

const QUESTIONS: &str = r#"
[ -f /missing ] && rm /missing
grep nobody-such /etc/passwd | wc -l
yes | head -n 1
(trap "" PIPE; while echo page; do :; done; exit 23) | grep -q page
false && echo a || echo b
"#;

pub fn a_failure_fails_and_a_question_does_not(project: &mut Subject) {
    let app = |step: &str, start: &str, check: &str| {
        project.app(&format!(
            "[[step]]\nuser = 'box'\nrun = '''{QUESTIONS}{step}\necho done'''\n\
             [fork]\nstart = '''{QUESTIONS}{start}\necho done'''\nready = '''{QUESTIONS}'''\n\
             [[check]]\nrun = '''{QUESTIONS}{check}\necho done'''"
        ));
        project.tmpl("build app")
    };
    app("cat /no/installer | sh", "", "").exits(1).says("/no/installer");
    app("", "sh -c \"$(cat /no/service)\"", "").exits(1).says("`start` of app failed");
    app("", "", "not-installed --version | head -1").exits(1).says("exit code 127");
    project.tmpl("resolve app").exits(2).says("no published build");
    app("", "", "").ok();
}

//! Checks as JUnit XML: a suite for each template, and a case for each check.

use std::path::Path;

use tmpl_base::error::{Error, Result};
use tmpl_model::plan::Plan;
use tmpl_model::receipt::CheckRecord;

use super::{check_logs, markup, one_line};

const HAS_BUILD: &str = "have a build of this checkout";

pub struct Suite {
    name: String,
    cases: Vec<Case>,
}

struct Case {
    name: String,
    seconds: f64,
    verdict: Verdict,
    output: String,
}

enum Verdict {
    Passed,
    Failed(Error),
    /// tmpl could not carry on.
    Aborted(Error),
    NotRun(String),
}

impl Suite {
    /// `failures` has one error for each record that failed, in their order.
    pub fn of(plan: &Plan, records: &[CheckRecord], failures: &[Error], log_folder: &Path) -> Result<Self> {
        let mut unrun: Vec<_> = plan.checks.iter().map(|check| check.name()).collect();
        let (mut cases, mut failures) = (Vec::new(), failures.iter().cloned());
        for (record, mut output) in records.iter().zip(check_logs(log_folder, &unrun, records)?) {
            if let Some(index) = unrun.iter().position(|name| *name == record.name) {
                unrun.remove(index);
            }
            // The form in which GitLab and Jenkins look for screenshots.
            let attached = |file| format!("\n[[ATTACHMENT|{}]]", log_folder.join(file).display());
            output.extend(record.evidence.iter().map(attached));
            let verdict = match &record.failure {
                None => Verdict::Passed,
                Some(words) => Verdict::Failed(failures.next().unwrap_or_else(|| Error::failed(words))),
            };
            cases.push(Case { name: record.name.clone(), seconds: record.seconds, verdict, output });
        }
        cases.extend(unrun.into_iter().map(Case::not_run));
        Ok(Self { name: plan.name.clone(), cases })
    }

    /// For a template that has no build to check.
    pub fn refused(plan: &Plan, error: &Error) -> Self {
        let unrun = plan.checks.iter().map(|check| Case::not_run(check.name()));
        let first = Case::empty(HAS_BUILD, Verdict::Failed(error.clone()));
        Self { name: plan.name.clone(), cases: [first].into_iter().chain(unrun).collect() }
    }

    pub fn skipped(plan: &Plan, why: String) -> Self {
        Self { name: plan.name.clone(), cases: vec![Case::empty(HAS_BUILD, Verdict::NotRun(why))] }
    }

    pub fn aborted(error: &Error) -> Self {
        Self {
            name: "tmpl".into(),
            cases: vec![Case::empty("run the checks", Verdict::Aborted(error.clone()))],
        }
    }
}

impl Case {
    fn not_run(name: &str) -> Self {
        Self::empty(name, Verdict::NotRun("not run".into()))
    }

    fn empty(name: &str, verdict: Verdict) -> Self {
        Self { name: name.to_owned(), seconds: 0.0, verdict, output: String::new() }
    }
}

pub fn xml(suites: &[Suite]) -> String {
    let all = totals(suites.iter().flat_map(|suite| &suite.cases));
    let mut xml = format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"tmpl\" {all}>\n");
    for Suite { name: suite, cases } in suites {
        xml += &format!("  <testsuite name=\"{}\" {}>\n", attribute(suite), totals(cases.iter()));
        for Case { name, seconds, verdict, output } in cases {
            let (suite, name) = (attribute(suite), attribute(name));
            xml += &format!("    <testcase classname=\"{suite}\" name=\"{name}\" time=\"{seconds:.3}\">\n");
            xml += &match verdict {
                Verdict::Passed => String::new(),
                Verdict::Failed(error) => fault("failure", error),
                Verdict::Aborted(error) => fault("error", error),
                Verdict::NotRun(why) => format!("      <skipped message=\"{}\"/>\n", attribute(why)),
            };
            if !output.is_empty() {
                xml += &format!("      <system-out>{}</system-out>\n", markup(output));
            }
            xml += "    </testcase>\n";
        }
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}

fn totals<'a>(cases: impl Iterator<Item = &'a Case>) -> String {
    let (mut tests, mut failures, mut errors, mut skipped, mut time) = (0, 0, 0, 0, 0.0);
    for case in cases {
        tests += 1;
        time += case.seconds;
        match case.verdict {
            Verdict::Passed => {}
            Verdict::Failed(_) => failures += 1,
            Verdict::Aborted(_) => errors += 1,
            Verdict::NotRun(_) => skipped += 1,
        }
    }
    format!(r#"tests="{tests}" failures="{failures}" errors="{errors}" skipped="{skipped}" time="{time:.3}""#)
}

fn fault(element: &str, error: &Error) -> String {
    let (message, report) = (error.to_string(), error.report());
    let lines: Vec<_> = [&message].into_iter().chain(&report.details).chain(&report.hints).cloned().collect();
    format!(
        "      <{element} message=\"{}\">{}</{element}>\n",
        attribute(&message),
        markup(&lines.join("\n"))
    )
}

fn attribute(text: &str) -> String {
    markup(&one_line(text))
}

//! The gateway's certificate is trusted during a step, and is in no layer.

use super::{project, set_step};
use crate::support::site::Site;

const SURVEY: &str = "find /etc /usr /var -path /etc/tmpl -prune -o -print | sort; cat /etc/ssl/certs/*; stat -c %Y /etc/ssl/certs/* /etc/ssl/certs";

#[test]
fn a_pinned_step_leaves_the_tree_that_a_step_with_no_network_would() {
    let site = Site::start();
    site.file("/a", "a");
    let project = project(&site, "");
    let furnish =
        "mkdir -p /etc/ssl/certs /etc/sudoers.d /etc/profile.d /usr/local/share /var/lib; cd /etc/ssl/certs
        printf \"# own\" >ca-certificates.crt; touch -d 2020-01-01 * .";
    let trees =
        [("true", "false"), ("curl -fsS https://files.example.org/a", "'pinned'")].map(|(run, network)| {
            project.app(&format!(
            "step = [{{ run = '''{furnish}''', network = false }}, {{ run = '{run}', network = {network} }}]"
        ));
            project.tmpl("build").ok();
            project.in_fork(SURVEY)
        });
    assert_eq!(trees[0], trees[1]);
}

#[test]
fn copies_of_the_certificate_are_taken_out_or_refused_and_its_key_is_never_there() {
    let site = Site::start();
    let project = project(&site, "");
    let script = "{ echo mine; cat $SSL_CERT_FILE; echo too; } >/opt/bundle; echo added >>$SSL_CERT_FILE
        if grep -rs 'PRIVATE KEY' /etc /tmpl/*.pem /tmp /run /var; then exit 1; fi";
    set_step(&project, script, "");
    project.tmpl("build").ok();
    assert_eq!(project.in_fork("cat /opt/bundle /etc/ssl/certs/*"), "mine\ntoo\nadded\n");

    // Deep in an earlier step's folders, with their times put back.
    let append = "cat $SSL_CERT_FILE >>/opt/a/b/old; touch -d 2020-01-01 /opt/a/b/old /opt/a/b /opt/a /opt";
    project.app(&format!(
        "step = [{{ run = 'mkdir -p /opt/a/b; echo old >/opt/a/b/old' }}, {{ run = '{append}' }}]"
    ));
    project.tmpl("build").ok();
    assert_eq!(project.in_fork("cat /opt/a/b/old"), "old\n");

    set_step(&project, "tar -cf /opt/backup.tar /etc", "");
    project
        .tmpl("build")
        .exits(1)
        .says("left the gateway's certificate in /opt/backup.tar")
        .says("`network = false`");
}

#[test]
fn a_bundle_that_the_template_names_is_given_the_certificate_and_a_program_with_its_own_is_named() {
    let site = Site::start();
    site.file("/a", "a");
    let project = project(&site, "");
    let step = |line| {
        format!(
            "env = {{ CURL_CA_BUNDLE = '/opt/own.pem' }}\n\
             step = [{{ run = 'echo | tee /opt/own.pem /opt/other.pem', network = false }}, {{ run = '{line}' }}]"
        )
    };
    project.app(&step("curl -fsS --capath /opt https://files.example.org/a"));
    project.tmpl("build").ok();
    assert_eq!(project.in_fork("cat /opt/own.pem"), "\n");

    project.write("roots.pem", std::fs::read("/etc/ssl/certs/ca-certificates.crt").unwrap());
    project.app(&step("curl -fsS --capath /opt --cacert $TMPL_SRC/roots.pem https://files.example.org/a"));
    project
        .tmpl("build")
        .exits(1)
        .says("did not trust the certificate that tmpl's gateway has for files.example.org");
}

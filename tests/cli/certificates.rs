//! Lending the host's certificate authorities to steps.

use std::fs;

use crate::support::Project;

fn certificate(body: &str) -> String {
    format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n")
}

/// Each step notes the checksum of what it was lent, so that the result never holds the text itself.
fn project() -> Project {
    let note =
        r#"run = 'md5sum <"${PIP_CERT:-/dev/null}" >>/lent; test "${SSL_CERT_FILE-}" = "${PIP_CERT-}"'"#;
    let mut project = Project::with_app(&format!(
        "[[step]]\n{note}\nhost_certificates = true\nnetwork = true\n[[step]]\n{note}\nnetwork = true\n[[step]]\n{note}\nnetwork = false\n"
    ));
    let path = project.beside("host.pem");
    fs::write(&path, certificate("SG9zdA") + "-----BEGIN PRIVATE KEY-----\nS2V5\n").unwrap();
    project.set_env("SSL_CERT_FILE", path);
    project
}

#[track_caller]
fn assert_lent(project: &Project, texts: [&str; 3]) {
    let sums = texts.map(|text| format!("printf %s '{text}' | md5sum")).join("; ");
    assert_eq!(project.in_fork("cat /lent"), project.in_fork(&sums));
    assert_eq!(project.in_fork("{ env; cat /etc/tmpl/env; ls /tmpl; } 2>/dev/null | grep -i cert || :"), "");
}

#[test]
fn a_step_that_asks_is_lent_the_hosts_certificates_without_its_keys() {
    let project = project();
    project.tmpl("build app").ok();
    assert_lent(&project, [&certificate("SG9zdA"), "", ""]);
}

#[test]
fn a_named_bundle_goes_to_every_step_with_the_network_and_is_not_hashed() {
    let mut project = project();
    let fingerprint = project.tmpl("fingerprint app").ok().stdout;
    let path = project.beside("proxy.pem");
    project.set_env("TMPL_CA_BUNDLE", &path);
    project.tmpl("build app").exits(2).says("cannot lend the certificates in");

    let proxy = certificate("UHJveHk");
    fs::write(path, &proxy).unwrap();
    project.tmpl("build app").ok();
    assert_lent(&project, [&proxy, &proxy, ""]);
    assert_eq!(project.tmpl("fingerprint app").ok().stdout, fingerprint);
}

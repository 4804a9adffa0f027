//! Real package managers and runtimes on Debian, against the package registries and a server on loopback.

mod loopback;

use super::{LOCK, forget_all};
use crate::support::site::Site;
use crate::support::{Output, Project};

const TOOLS: &str = r#"from = "debian"
[[step]]
packages = ["ca-certificates", "cargo", "curl", "git", "nodejs", "python3-venv", "sudo"]

[[step]]
name = "pip and uv"
run = """
python3 -m venv /opt/v
env -i /opt/v/bin/pip install -q requests uv
sudo /opt/v/bin/uv pip install -q -p /opt/v/bin/python flask
sudo /opt/v/bin/python -c 'import requests; requests.get("https://files.example.org/a").raise_for_status()'
"""

[[step]]
name = "uv with no variables"
run = "env -i /opt/v/bin/uv pip install -p /opt/v/bin/python rich"

[[step]]
name = "cargo"
run = """
cargo new -q /opt/c && cd /opt/c
echo 'serde_json = "1"' >>Cargo.toml
env -i HOME=/root PATH=/usr/bin cargo fetch -q
"""

[[step]]
name = "micromamba"
run = 'env -i HOME=/root "$TMPL_SRC/micromamba" create -qy -p /opt/m -c conda-forge jq'

[[step]]
name = "conda"
run = """
"$TMPL_SRC/micromamba" create -qy -p /opt/conda -c conda-forge conda
env -i HOME=/root /opt/conda/bin/conda create -qy -p /opt/e --override-channels -c conda-forge jq
"""

[[step]]
name = "Node"
run = """
js='fetch("https://files.example.org/a").then(r => r.text()).then(console.log)'
node -e "$js" >/opt/got
env -i node -e "$js" >>/opt/got
"""

[[step]]
name = "a Java that is installed in the step"
run = """
apt-get update -qq
apt-get install -qqy --no-install-recommends default-jdk-headless >/dev/null
env -i java "$TMPL_SRC/Get.java" >>/opt/got
"""

[[step]]
name = "a Java that is there"
run = 'env -i java "$TMPL_SRC/Get.java" >>/opt/got; test "$(java -version 2>&1 | head -c 7)" = openjdk'

[[step]]
name = "a Java that the step unpacks"
run = """
cp -RL /usr/lib/jvm/default-java /tmp/jdk 2>/dev/null || true
rm /tmp/jdk/lib/security/jssecacerts
/tmp/jdk/bin/java "$TMPL_SRC/Get.java" >>/opt/got
"""
"#;

const JAVA: &str = r#"class Get {
    public static void main(String[] words) throws Exception {
        java.net.URI.create("https://files.example.org/a").toURL().openStream().transferTo(System.out);
    }
}"#;

/// What was installed, and any trace of the gateway. Java reads its keystore only if the checksum is right.
const SURVEY: &str = "cat /opt/got /opt/c/Cargo.lock; /opt/v/bin/pip freeze --all; /opt/m/bin/jq --version; /opt/e/bin/jq --version
    keytool -list -cacerts -storepass changeit | grep -c trustedCertEntry
    echo traces:; keytool -list -v -cacerts -storepass changeit | grep -i tmpl || true
    openssl crl2pkcs7 -nocrl -certfile /etc/ssl/certs/ca-certificates.crt | openssl pkcs7 -print_certs | grep tmpl || true
    find /etc /usr /var -name '*tmpl-gateway*' -o -name jssecacerts -o -name '5469ff57.*' -o -name condarc -o -name uv.toml
    find /etc/ssl -xtype l";

fn debian_project(site: &Site, template: &str) -> Project {
    let project = Project::new();
    site.serve(&project);
    project.write("images/debian.toml", "bootstrap = { distribution = 'debian', suite = 'trixie' }");
    project.write("templates/app.toml", template);
    project
}

/// Builds from the checkout alone, and then from a vendor folder with no network. `survey` prints the same each time.
fn assert_rebuilt_alike(project: &Project, survey: &str) {
    let state = || (project.in_fork(survey), project.read(LOCK));
    let first = state();
    project.tmpl("show app").ok().says("pinned       wholly");

    forget_all(project);
    project.tmpl("build --locked").ok();
    assert_eq!(state(), first);

    project.tmpl("vendor ../vendor").ok();
    forget_all(project);
    let cut_off =
        project.program("unshare").args(["--net", "tmpl", "build", "--vendor", "../vendor"]).output();
    Output::from(cut_off.unwrap()).ok();
    assert_eq!(state(), first);
}

#[test]
#[ignore = "needs the package registries; scripts/test-tools runs it"]
fn real_tools_are_recorded_and_then_built_with_no_network() {
    let site = Site::start();
    site.file("/a", "a");
    let project = debian_project(&site, TOOLS);
    project.write("Get.java", JAVA);
    project.write("micromamba", std::fs::read(which::which("micromamba").unwrap()).unwrap());
    project.chmod("micromamba", 0o755);
    project
        .tmpl("build")
        .ok()
        .says("since uv did not trust the gateway")
        .says("since Java did not trust the gateway");
    let survey = project.in_fork(SURVEY);
    assert!(survey.starts_with("a\na\naaa") && survey.ends_with("traces:\n"), "{survey}");
    assert_rebuilt_alike(&project, SURVEY);
}

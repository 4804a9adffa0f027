//! A small apt archive on loopback, signed by the real `gpg`, with a mirror and a snapshot archive.
//!
//! The distribution is `acme`, and its suites are `one` and `one-security`. Like real mirrors, this
//! one has only the newest state, and no uncompressed index.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use jiff::{SignedDuration, Timestamp};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::Project;
use super::debs::{Deb, shell};
use super::http::{Reply, Request, Server};

pub const SUITES: [&str; 2] = ["one", "one-security"];

pub struct Archive {
    pub server: Server,
    /// The fingerprint of the key whose subkey signs.
    pub key: String,
    /// The folder of the packages that are published from now on.
    pub pool: &'static str,
    folder: TempDir,
    packages: [Vec<Deb>; 2],
    /// Each published state, and since when the snapshot archive has it.
    states: Arc<Mutex<Vec<(Timestamp, PathBuf)>>>,
}

impl Archive {
    /// Nothing is published yet. The base is `apt`, the keyring, and `greeting` 1.
    pub fn new() -> Self {
        let states = Arc::<Mutex<Vec<_>>>::default();
        let served = states.clone();
        let mut archive = Self {
            server: Server::start(move |request| answer(request, &served.lock().unwrap().clone())),
            key: String::new(),
            pool: "pool/main",
            folder: TempDir::new().unwrap(),
            packages: Default::default(),
            states,
        };
        archive.shell("mkdir -m 700 gnupg");
        archive.key = archive.new_key("archive");
        archive.packages[0].push(Deb::apt(archive.folder.path(), "Depends: absent | salute\n"));
        // With gpg's own trust packets, which Ubuntu's keyring has too.
        archive.add_keyring("1", &format!("--export-options backup --export {}", archive.key));
        archive.add("one", "greeting", "1", "Provides: salute\n");
        archive
    }

    /// Makes a key with a signing subkey, and returns its fingerprint.
    pub fn new_key(&self, name: &str) -> String {
        self.shell(&format!(
            "$gpg --quick-generate-key {name} ed25519 cert never
            key=$($gpg --with-colons --list-keys ={name} | grep -m1 ^fpr | cut -d: -f10)
            $gpg --quick-add-key $key ed25519 sign never
            printf %s $key"
        ))
    }

    /// Runs a script in the archive's scratch folder, where `$gpg` knows its keys.
    pub fn shell(&self, script: &str) -> String {
        let home = self.folder.path().join("gnupg");
        shell(
            self.folder.path(),
            &format!(
                "gpg='gpg --batch --quiet --passphrase-file /dev/null --pinentry-mode loopback --homedir {}'\n{script}",
                home.display()
            ),
        )
    }

    /// Adds a version of the keyring package that holds what `gpg ARGUMENTS` prints.
    pub fn add_keyring(&mut self, version: &str, arguments: &str) {
        self.shell(&format!("$gpg {arguments} >keys"));
        let fill = "mkdir -p usr/share/keyrings; cp ../keys usr/share/keyrings/acme-archive-keyring.gpg";
        self.add_filled("one", "acme-archive-keyring", version, "", fill);
    }

    /// Adds or replaces a package that holds `/usr/share/NAME` with its version.
    pub fn add(&mut self, suite: &str, name: &str, version: &str, fields: &str) {
        self.add_filled(
            suite,
            name,
            version,
            fields,
            &format!("mkdir -p usr/share; echo {version} >usr/share/{name}"),
        );
    }

    pub fn add_filled(&mut self, suite: &str, name: &str, version: &str, fields: &str, fill: &str) {
        let packages = &mut self.packages[usize::from(suite == SUITES[1])];
        packages.retain(|deb| !deb.control.starts_with(&format!("Package: {name}\n")));
        packages.push(Deb::build(self.folder.path(), name, version, fields, fill));
    }

    /// Publishes a state that is dated `hours` from now, and is in the snapshots from then on.
    /// Returns its folder. Its indexes expire a week after their date.
    pub fn publish(&self, hours: i64) -> PathBuf {
        self.publish_as(&self.key, hours, hours)
    }

    /// Publishes a state that a lock made just now cannot have seen in the snapshots.
    pub fn move_on(&self) -> PathBuf {
        self.publish_as(&self.key, -1, 1)
    }

    pub fn publish_as(&self, key: &str, dated: i64, captured: i64) -> PathBuf {
        let hours = |hours| Timestamp::now() + SignedDuration::from_hours(hours);
        let date = |time: Timestamp| time.strftime("%a, %d %b %Y %H:%M:%S UTC");
        let mut states = self.states.lock().unwrap();
        let state = self.folder.path().join(format!("state-{}", states.len()));
        for (suite, packages) in SUITES.iter().zip(&self.packages) {
            let root = state.join(suite);
            let index: String = packages.iter().map(|deb| place_in_pool(&root, self.pool, deb)).collect();
            let dists = root.join("dists").join(suite);
            let mut release = format!(
                "Suite: {suite}\nCodename: {suite}\nDate: {}\nValid-Until: {}\nAcquire-By-Hash: yes\n\
                 Architectures: amd64 arm64\nComponents: main\nSHA256:\n",
                date(hours(dated)),
                date(hours(dated) + SignedDuration::from_hours(7 * 24)),
            );
            let packed = liblzma::encode_all(index.as_bytes(), 1).unwrap();
            for folder in ["main/binary-amd64", "main/binary-arm64"] {
                release += &format!(" {} {} {folder}/Packages\n", sha256(&index), index.len());
                release += &format!(" {} {} {folder}/Packages.xz\n", sha256(&packed), packed.len());
                let by_hash = dists.join(folder).join("by-hash/SHA256");
                fs::create_dir_all(&by_hash).unwrap();
                fs::write(by_hash.join(sha256(&packed)), &packed).unwrap();
                fs::write(dists.join(folder).join("Packages.xz"), &packed).unwrap();
            }
            fs::write(self.folder.path().join("Release"), release).unwrap();
            self.shell(&format!("$gpg -u {key} --clearsign <Release >{}/InRelease", dists.display()));
        }
        states.push((hours(captured), state.clone()));
        state
    }

    /// Has the snapshot archive take in a published state `hours` from now instead.
    pub fn capture(&self, state: &Path, hours: i64) {
        let mut states = self.states.lock().unwrap();
        let (since, _) = states.iter_mut().find(|(_, folder)| folder == state).unwrap();
        *since = Timestamp::now() + SignedDuration::from_hours(hours);
    }

    /// What its server answers, for another server to stand before it.
    pub fn answers(&self) -> impl Fn(&Request) -> Reply + use<> {
        let states = self.states.clone();
        move |request| answer(request, &states.lock().unwrap().clone())
    }

    pub fn mirror(&self) -> String {
        format!("{}/mirror", self.server.url)
    }

    /// A project with the image `acme` from this archive, and the template `app`, which is `steps` on it.
    pub fn project(&self, steps: &str) -> Project {
        let mut project = Project::new();
        project.write("images/acme.toml", self.image());
        project.write("templates/app.toml", format!("from = 'acme'\n{steps}"));
        project.set_env("TMPL_APT_MIRROR", self.mirror());
        // This image's snapshot archive is the one on loopback.
        project.set_env("TMPL_APT_SNAPSHOT", "on");
        project
    }

    fn image(&self) -> String {
        let Self { server: Server { url, .. }, key, .. } = self;
        format!(
            "[bootstrap]\ndistribution = 'acme'\nsuite = 'one'\nkeys = ['{key}']\n\
             snapshot = '{url}/snapshot/{{date}}'\nsecurity_snapshot = '{url}/snapshot-security/{{date}}'\n"
        )
    }
}

impl Drop for Archive {
    fn drop(&mut self) {
        self.shell("gpgconf --homedir gnupg --kill gpg-agent");
    }
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Returns the package's entry in the index.
fn place_in_pool(root: &Path, pool: &str, deb: &Deb) -> String {
    let path = format!("{pool}/{}", deb.file.file_name().unwrap().display());
    let bytes = fs::read(&deb.file).unwrap();
    fs::create_dir_all(root.join(pool)).unwrap();
    fs::write(root.join(&path), &bytes).unwrap();
    format!("{}Filename: {path}\nSize: {}\nSHA256: {}\n\n", deb.control, bytes.len(), sha256(&bytes))
}

fn answer(request: &Request, states: &[(Timestamp, PathBuf)]) -> Reply {
    let find = || {
        let (service, mut path) = request.target.strip_prefix('/')?.split_once('/')?;
        let mut state = states.last();
        match service.trim_end_matches("-security") {
            "mirror" => {}
            "snapshot" => {
                let date;
                (date, path) = path.split_once('/')?;
                state =
                    states.iter().rfind(|(since, _)| *since.strftime("%Y%m%dT%H%M%SZ").to_string() <= *date);
            }
            _ => return None,
        }
        fs::read(state?.1.join(SUITES[usize::from(service.ends_with("-security"))]).join(path)).ok()
    };
    find().map_or(Reply::status(404), |bytes| Reply::ranged(request, &bytes))
}

//! Keys and signatures that the real gpg made, with gpgv as the judge.

use std::fs;
use std::path::Path;
use std::process::Command;

use fastrand::Rng;
use tempfile::TempDir;

use super::super::{Certificate, SignedMessage, armor};
use super::{armored, verified};
use crate::apt::host_mirrors::files_in;

const TEXT: &str =
    "Origin: acmé \t\n-dash\n\n-----BEGIN PGP SIGNATURE-----\nFrom here\nSHA256:\n 00 1 Packages\n";
const COVERED: &str =
    "Origin: acmé\r\n-dash\r\n\r\n-----BEGIN PGP SIGNATURE-----\r\nFrom here\r\nSHA256:\r\n 00 1 Packages";

struct Gpg(TempDir);

impl Gpg {
    fn new() -> Self {
        let gpg = Self(TempDir::new().unwrap());
        fs::write(gpg.0.path().join("text"), TEXT).unwrap();
        gpg
    }

    fn run(&self, arguments: &str) -> Vec<u8> {
        let options = "--batch --quiet --passphrase-file /dev/null --pinentry-mode loopback --homedir";
        let mut gpg = Command::new("gpg");
        gpg.args(options.split(' ')).arg(self.0.path()).args(arguments.split_whitespace());
        let output = gpg.current_dir(&self.0).output().expect("gpg is installed");
        assert!(output.status.success(), "gpg {arguments}: {}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    fn fingerprint(&self, name: &str) -> String {
        let listing = String::from_utf8(self.run(&format!("--with-colons --list-keys ={name}"))).unwrap();
        listing.lines().find_map(|line| line.strip_prefix("fpr")).unwrap().trim_matches(':').into()
    }

    /// Makes a key that signs, itself or by a subkey, and returns its keyring.
    fn key(&self, name: &str, algorithm: &str, by_subkey: bool, options: &str) -> Vec<u8> {
        let usage = if by_subkey { "cert" } else { "sign" };
        self.run(&format!("{options} --quick-generate-key {name} {algorithm} {usage} never"));
        if by_subkey {
            let algorithm =
                if algorithm.starts_with("nist") { &format!("{algorithm}/ecdsa") } else { algorithm };
            self.run(&format!("{options} --quick-add-key {} {algorithm} sign never", self.fingerprint(name)));
        }
        self.run(&format!("--export ={name}"))
    }

    fn sign(&self, name: &str, options: &str) -> Vec<u8> {
        self.run(&format!("-u ={name} {options} --output - --clearsign text"))
    }

    /// As apt asks it: one good signature is enough.
    fn gpgv_accepts(&self, keyring: &[u8], signed: &[u8]) -> bool {
        let [keys, file] = ["gpgv.gpg", "signed"].map(|name| self.0.path().join(name));
        fs::write(&keys, keyring).and_then(|()| fs::write(&file, signed)).unwrap();
        let mut gpgv = Command::new("gpgv");
        gpgv.args(["--status-fd", "1", "--homedir"]).arg(self.0.path()).arg("--keyring").args([keys, file]);
        String::from_utf8_lossy(&gpgv.output().expect("gpgv is installed").stdout)
            .contains("[GNUPG:] VALIDSIG ")
    }
}

impl Drop for Gpg {
    fn drop(&mut self) {
        _ = Command::new("gpgconf")
            .arg("--homedir")
            .arg(self.0.path())
            .args(["--kill", "gpg-agent"])
            .status();
    }
}

#[test]
fn each_kind_of_key_verifies_or_is_refused_in_words() {
    let gpg = Gpg::new();
    let other = gpg.key("other", "ed25519", false, "");
    let cannot = |what: &str| Err(format!("tmpl cannot verify {what}"));
    let good = || Ok(COVERED.to_owned());
    for (algorithm, by_subkey, hashes) in [
        ("ed25519", false, vec![("SHA256", good()), ("SHA384", good()), ("SHA512", good())]),
        ("ed25519", true, vec![("SHA256", good())]),
        ("nistp256", true, vec![("SHA256", good()), ("SHA384", good())]),
        ("nistp256", false, vec![("SHA512", good())]),
        ("nistp384", false, vec![("SHA384", good()), ("SHA512", good())]),
        ("nistp521", false, vec![("SHA512", good())]),
        ("secp256k1", false, vec![("SHA256", cannot("ECDSA on other curves than P-256, P-384 and P-521"))]),
        ("dsa1024", false, vec![("SHA256", cannot("DSA"))]),
        ("rsa1024", true, vec![("SHA512", good()), ("SHA384", cannot("RSA of 1024 bits with SHA384"))]),
        (
            "rsa2048",
            false,
            vec![
                ("SHA256", good()),
                ("SHA384", good()),
                ("SHA512", good()),
                ("SHA224", cannot("SHA224")),
                ("SHA1", Err("it is made with SHA1, which can be forged".into())),
                ("RIPEMD160", Err("it is made with RIPEMD160, which can be forged".into())),
            ],
        ),
    ] {
        let name = format!("{algorithm}-{by_subkey}");
        let keyring = gpg.key(&name, algorithm, by_subkey, "");
        let [key] = &Certificate::read_all(&keyring)[..] else { panic!("{name}") };
        assert_eq!((key.fingerprint(), &key.bytes), (gpg.fingerprint(&name), &keyring));
        for (hash, expected) in hashes {
            let signed = gpg.sign(&name, &format!("--digest-algo {hash}"));
            assert_eq!(verified(&keyring, &signed), expected, "{name} {hash}");
            assert_eq!(verified(&other, &signed), Err(String::new()));
            let altered = String::from_utf8(signed).unwrap().replace("00 1", "01 1");
            assert!(verified(&keyring, altered.as_bytes()).is_err());
        }
    }
}

#[test]
fn sha1_may_bind_a_key_and_a_keyring_may_be_armored() {
    let gpg = Gpg::new();
    let first = gpg.key("first", "ed25519", false, "");
    gpg.key("old", "rsa1024", true, "--cert-digest-algo SHA1 --allow-weak-key-signatures");
    let keyring =
        [b"\xff a note\n", armored("PUBLIC KEY BLOCK", &first).as_bytes(), &gpg.run("-a --export =old")]
            .concat();
    assert_eq!(
        verified(&keyring, &gpg.sign("old", "--digest-algo SHA256 --comment hello")).unwrap(),
        COVERED
    );
    let with_crlf = String::from_utf8(gpg.sign("first", "")).unwrap().replace('\n', "\r\n");
    assert_eq!(verified(&keyring, with_crlf.as_bytes()).unwrap(), COVERED);
}

fn mutated(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    const PIECES: [&str; 10] =
        ["\n", "\r", " ", "\t", "- ", "-", "\0", "=", "Hash: SHA512\n", "Comment: x\n"];
    let mut bytes = bytes.to_vec();
    let at = rng.usize(..bytes.len());
    let end = (at + rng.usize(1..200)).min(bytes.len());
    let line_end = bytes[at..].iter().position(|&byte| byte == b'\n').map_or(at, |offset| at + offset);
    let piece = PIECES[rng.usize(..PIECES.len())].bytes();
    match rng.u8(..8) {
        0..=2 => bytes[at] ^= 1 << rng.u8(..8),
        3 => bytes[at] = rng.u8(..),
        4 => drop(bytes.drain(at..end)),
        5 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
        6 => drop(bytes.splice(at..at, piece)),
        _ => {
            let at = line_end + rng.usize(..2);
            bytes.splice(at..at, piece);
        }
    }
    bytes
}

#[test]
fn no_mutation_passes_that_gpgv_rejects() {
    let rounds = std::env::var("TMPL_TEST_MUTATIONS").map_or(600, |rounds| rounds.parse().unwrap());
    let gpg = Gpg::new();
    // Made once, so that a seed always gives the same bytes. `version3` is from gpg 1.4's `--force-v3-sigs`.
    for algorithm in ["ed25519", "rsa1024", "nistp256", "version3"] {
        let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/apt/openpgp/tests/data");
        let [key, signed] =
            ["key", "signed"].map(|it| fs::read(data.join(format!("{algorithm}.{it}.asc"))).unwrap());
        let keyring = Certificate::read_all(&key).remove(0).bytes;
        let (head, tail) =
            str::from_utf8(&signed).unwrap().rsplit_once("-----BEGIN PGP SIGNATURE-----\n").unwrap();
        let packets = armor::read_block(&mut tail.lines(), "-----END PGP SIGNATURE-----").unwrap().bytes;
        let mut harmless = 0;
        for seed in 0..rounds {
            let rng = &mut Rng::with_seed(seed);
            let (keyring, signed) = match seed % 3 {
                0 => (mutated(rng, &keyring), signed.clone()),
                1 => (keyring.clone(), mutated(rng, &signed)),
                _ => (
                    keyring.clone(),
                    (head.to_owned() + &armored("SIGNATURE", &mutated(rng, &packets))).into(),
                ),
            };
            let Ok(text) = verified(&keyring, &signed) else { continue };
            // Each certificate as tmpl would hand it on, and alone: gpgv tries only the first copy of a key.
            let accepted =
                Certificate::read_all(&keyring).iter().any(|key| gpg.gpgv_accepts(&key.bytes, &signed));
            assert!(text == COVERED && accepted, "{algorithm}, seed {seed}");
            harmless += 1;
        }
        assert!(harmless > 0, "gpgv was never asked");
    }
}

#[test]
#[ignore = "needs the lists that `apt-get update` leaves"]
fn this_machines_indexes_are_judged_as_gpgv_judges_them() {
    let (gpg, mut accepted) = (Gpg::new(), 0);
    let read = |folder: &str, ending: &str| {
        let files =
            files_in(Path::new(folder)).into_iter().filter(|file| file.to_string_lossy().ends_with(ending));
        files.map(|file| (fs::read(&file).unwrap(), file)).collect::<Vec<_>>()
    };
    for (signed, index) in read("/var/lib/apt/lists", "InRelease") {
        assert!(SignedMessage::parse(&signed).is_some(), "{index:?}");
        for (keyring, file) in read("/usr/share/keyrings", ".gpg") {
            let ours = verified(&keyring, &signed).map(drop);
            assert_eq!(ours.is_ok(), gpg.gpgv_accepts(&keyring, &signed), "{index:?} by {file:?}: {ours:?}");
            accepted += usize::from(ours.is_ok());
        }
    }
    assert!(accepted > 0);
}

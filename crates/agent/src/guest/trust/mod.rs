//! Has the guest trust the gateway's certificate authority during one job, and leaves no trace of it afterwards.
//!
//! Variables do not outlast `env -i`, so the authority also goes where each tool looks by itself, even for a tool that the
//! job is yet to install.

mod copies;
mod keystore;
mod loans;

use std::collections::BTreeSet;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use crate::gateway_protocol::{AUTHORITY_NAME_HASH, SYSTEM_BUNDLES, Trust, pem};
use crate::protocol::{receive, reply};
use crate::{Failure, FailureContext, Reply};
use loans::Loans;

/// In the name of each file that holds the authority alone, and so of the links that are made to those.
const NAME: &str = "tmpl-gateway";
const CERTIFICATES: &str = "/etc/ssl/certs";
/// `update-ca-certificates` makes the bundle anew from these, when the job installs a package that calls it.
const DEBIAN_ANCHORS: &str = "/usr/local/share/ca-certificates";
const FEDORA_ANCHORS: &str = "/etc/pki/ca-trust/source/anchors";
/// Each has Java installations among its folders.
const JAVA_FOLDERS: [&str; 6] =
    ["/usr/lib/jvm", "/usr/java", "/usr/local", "/opt", "/opt/java", "/root/.sdkman/candidates/java"];

pub struct Trusting {
    trust: Trust,
    loans: Loans,
    pub bundle: &'static str,
}

/// In a process of its own, like all that handles the guest's files.
pub(super) fn serve(stream: &UnixStream, trust: Trust) -> io::Result<()> {
    tmpl_sys::block_signals();
    let trusting = match Trusting::begin(trust) {
        Ok(trusting) => trusting,
        Err(failure) => return reply(stream, Err::<(), _>(failure)),
    };
    // A caller that has hung up may yet keep the disk.
    let heard = reply(stream, Ok(trusting.bundle)).and_then(|()| receive::<()>(stream));
    let ended = trusting.end();
    heard.and_then(|()| reply(stream, ended))
}

impl Trusting {
    pub fn begin(trust: Trust) -> Reply<Self> {
        let bundle = SYSTEM_BUNDLES.into_iter().find(|path| Path::new(path).is_file());
        let mut trusting = Self { trust, loans: Loans::new(), bundle: bundle.unwrap_or(SYSTEM_BUNDLES[0]) };
        trusting.lend_certificate().and_then(|()| trusting.lend_settings()).map(|()| trusting)
    }

    fn lend_certificate(&mut self) -> Reply<()> {
        let Self { trust, loans, bundle } = self;
        let text = pem(&trust.der);
        let named = SYSTEM_BUNDLES.into_iter().chain(trust.own_bundles.iter().map(String::as_str));
        let existing = named.filter_map(|path| fs::canonicalize(path).ok()).filter(|path| path.is_file());
        let existing: BTreeSet<_> = existing.collect();
        existing.iter().try_for_each(|path| loans.append(path, &text))?;
        let by_hash = Path::new(CERTIFICATES).join(format!("{AUTHORITY_NAME_HASH}.0"));
        let mut files = vec![PathBuf::from(*bundle), by_hash];
        for anchors in [DEBIAN_ANCHORS, FEDORA_ANCHORS].map(Path::new) {
            files.extend(
                anchors.parent().filter(|it| it.is_dir()).map(|_| anchors.join(format!("{NAME}.crt"))),
            );
        }
        files.iter().try_for_each(|path| loans.create(path, text.as_bytes(), 0o644))?;
        // Debian makes the keystore of a new Java from such links alone.
        let anchor = Path::new(DEBIAN_ANCHORS).join(format!("{NAME}.crt"));
        loans.link(&Path::new(CERTIFICATES).join(format!("{NAME}.pem")), &anchor)?;
        // Java prefers this file to its `cacerts`. JAVA_TOOL_OPTIONS would add a line to what `java -version` prints.
        let keystore = keystore::holding(&trust.der);
        let mut stores =
            java_security_folders(&trust.java_hints).into_iter().map(|it| it.join("jssecacerts"));
        stores.try_for_each(|path| loans.create(&path, &keystore, 0o644))?;
        if let Some(path) = &trust.keystore {
            loans.create(path.as_ref(), &keystore, 0o644)?;
        }
        loans.watch();
        Ok(())
    }

    /// For the tools that carry their own roots. Where a tool has several files, this is one that scripts do not write.
    fn lend_settings(&mut self) -> Reply<()> {
        let Self { trust, loans, bundle } = self;
        let exports = trust.variables.iter().map(|name| format!("export {name}=\"${{{name}:-{bundle}}}\"\n"));
        let settings = [
            ("/etc", "xdg/pip/pip.conf".into(), format!("[global]\ncert = {bundle}\n")),
            ("/var/lib", "conda/condarc".into(), format!("ssl_verify: {bundle}\n")),
            (
                "/etc/sudoers.d",
                NAME.into(),
                format!("Defaults env_keep += \"{}\"\n", trust.variables.join(" ")),
            ),
            ("/etc/profile.d", format!("{NAME}.sh"), exports.collect()),
            ("/etc/apt/apt.conf.d", format!("00{NAME}"), trust.apt_settings.clone()),
        ];
        let for_uv = trust.uv_settings.clone().map(|text| ("/etc", "uv/uv.toml".into(), text));
        let settings: Vec<_> = settings.into_iter().chain(for_uv).collect();
        for (folder, name, text) in settings.iter().filter(|(folder, ..)| Path::new(folder).is_dir()) {
            let mode = if folder.contains("sudoers") { 0o440 } else { 0o644 };
            loans.create(&Path::new(folder).join(name), text.as_bytes(), mode)?;
        }
        Ok(())
    }

    pub fn end(self) -> Reply<()> {
        let (since, was_read) = (self.loans.since, self.loans.were_touched());
        let mut kept = Vec::new();
        // The packages that the job has installed would have made these.
        for (folder, witness) in
            [(DEBIAN_ANCHORS, "/usr/sbin/update-ca-certificates"), (CERTIFICATES, "/etc/ssl/openssl.cnf")]
        {
            kept.extend(Path::new(witness).exists().then_some(Path::new(folder)));
        }
        let made_folders = self.loans.take_back()?;
        if was_read {
            extract_fedora_bundles(since)?;
            copies::remove(&self.trust, since)?;
        }
        loans::remove_empty(made_folders.iter().filter(|folder| !kept.contains(&folder.as_path())))
    }
}

/// They are of many formats, so their own tool makes them again if the job has run it.
fn extract_fedora_bundles(since: loans::Time) -> Reply<()> {
    let extracted = fs::metadata("/etc/pki/ca-trust/extracted/java/cacerts");
    if !extracted.is_ok_and(|file| loans::changed_at(&file) >= since) {
        return Ok(());
    }
    let ran = Command::new("/usr/bin/update-ca-trust").output().doing(|| "cannot run update-ca-trust")?;
    let complaint =
        || Failure::new(format!("update-ca-trust failed: {}", String::from_utf8_lossy(&ran.stderr)));
    ran.status.success().then_some(()).ok_or_else(complaint)
}

fn java_security_folders(hints: &[String]) -> BTreeSet<PathBuf> {
    let listed =
        JAVA_FOLDERS.into_iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
    let of_program =
        |folder| Some(fs::canonicalize(Path::new(folder).join("java")).ok()?.parent()?.parent()?.into());
    let homes = listed.chain(hints.iter().map(PathBuf::from)).chain(hints.iter().filter_map(of_program));
    let folders = homes.flat_map(|home| ["lib/security", "jre/lib/security"].map(|below| home.join(below)));
    folders
        .filter(|it| it.join("cacerts").is_symlink() || it.join("cacerts").is_file())
        .flat_map(fs::canonicalize)
        .collect()
}

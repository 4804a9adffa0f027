//! The certificate authority of one run. Its key is only ever in this process's memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tmpl_agent::gateway_protocol::AUTHORITY_NAME;
use tmpl_agent::mux::locked;
use tmpl_base::error::{Context, Result};

use crate::net::tls;

pub const HTTP2: &[u8] = b"h2";
const MAX_REMEMBERED: usize = 1000;

pub struct Authority {
    pub der: Vec<u8>,
    issuer: Issuer<'static, KeyPair>,
    servers: Mutex<HashMap<String, Arc<ServerConfig>>>,
}

impl Authority {
    pub fn new() -> Result<Self> {
        let mut params = named(AUTHORITY_NAME, CertificateParams::default());
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let signed = KeyPair::generate().and_then(|key| Ok((params.self_signed(&key)?, key)));
        let (certificate, key) = signed.context(|| "cannot make the gateway's certificate")?;
        Ok(Self {
            der: certificate.der().to_vec(),
            issuer: Issuer::new(params, key),
            servers: Mutex::default(),
        })
    }

    /// A certificate for that host alone, and its own key.
    pub fn issue(&self, host: &str) -> Result<(CertificateDer<'static>, PrivatePkcs8KeyDer<'static>)> {
        let issue = || {
            let mut params = named("tmpl server", CertificateParams::new([host.to_owned()])?);
            params.use_authority_key_identifier_extension = true;
            params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
            params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
            let key = KeyPair::generate()?;
            Ok::<_, rcgen::Error>((params.signed_by(&key, &self.issuer)?.into(), key.serialize_der().into()))
        };
        issue().context(|| format!("cannot make a certificate for {host}"))
    }

    pub(super) fn server(&self, host: &str) -> Result<Arc<ServerConfig>> {
        let mut servers = locked(&self.servers);
        if let Some(known) = servers.get(host) {
            return Ok(known.clone());
        }
        let (certificate, key) = self.issue(host)?;
        let config = tls::server(certificate, key.into());
        let mut config = config.context(|| format!("cannot serve {host}"))?;
        // Without HTTP/2, cargo fetches only two files at a time.
        config.alpn_protocols = [HTTP2, b"http/1.1", b"http/1.0"].map(Vec::from).into();
        let config = Arc::new(config);
        if servers.len() < MAX_REMEMBERED {
            servers.insert(host.to_owned(), config.clone());
        }
        Ok(config)
    }
}

/// rcgen's dates span centuries, so the guest's clock does not matter.
fn named(name: &str, mut params: CertificateParams) -> CertificateParams {
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

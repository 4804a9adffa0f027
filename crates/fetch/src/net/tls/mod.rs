//! Which servers are trusted: those that the system trusts, and those that curl would trust beyond that.
//!
//! rustls takes a trusted certificate only as an authority. curl also takes it as the server's own, which is
//! what `openssl req -x509` makes.

mod certificate;

use std::env;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature_with_raw_key};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore, ServerConfig,
    SignatureScheme, WantsVerifier,
};
use rustls_native_certs::{load_certs_from_paths, load_native_certs};

use certificate::Certificate;

const FILE: &str = "SSL_CERT_FILE";
const FOLDER: &str = "SSL_CERT_DIR";
/// Every variable that is read here.
pub const VARIABLES: [&str; 2] = [FILE, FOLDER];
const USUAL_FOLDER: &str = "/etc/ssl/certs";

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with only a C compiler")]
static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(rustls::crypto::ring::default_provider()));

/// An error on a host with no certificates, which can still use plain HTTP.
static SYSTEM: LazyLock<Result<rustls_platform_verifier::Verifier, Error>> =
    LazyLock::new(|| rustls_platform_verifier::Verifier::new(PROVIDER.clone()));

/// Read only once the system has refused a server.
static TRUSTED: LazyLock<Vec<CertificateDer<'static>>> = LazyLock::new(|| {
    let mut trusted = load_native_certs().certs;
    // As in OpenSSL, the file takes the place of the usual bundle, but not of the usual folder.
    if env::var_os(FILE).is_some() && env::var_os(FOLDER).is_none() {
        trusted.extend(load_certs_from_paths(None, Some(Path::new(USUAL_FOLDER))).certs);
    }
    trusted
});

/// The system's verifier lacks that folder, and on macOS reads neither variable.
static BY_VARIABLES: LazyLock<Option<Arc<WebPkiServerVerifier>>> = LazyLock::new(|| {
    VARIABLES.into_iter().find_map(env::var_os)?;
    verifier_of(TRUSTED.iter().cloned())
});

/// The ciphers and versions of every client, before it is told whom to trust.
pub fn builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, Error> {
    ClientConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions()
}

/// None of the system's certificates is read before the first handshake. `also` has more authorities, in PEM.
pub(crate) fn config(also: Option<&str>) -> Result<ClientConfig, Error> {
    let also = also.and_then(|pem| verifier_of(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten()));
    Ok(builder()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { also }))
        .with_no_client_auth())
}

pub(crate) fn server(
    certificate: CertificateDer<'static>,
    key: PrivateKeyDer<'static>,
) -> Result<ServerConfig, Error> {
    let builder =
        ServerConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions()?;
    builder.with_no_client_auth().with_single_cert(vec![certificate], key)
}

fn verifier_of(
    authorities: impl Iterator<Item = CertificateDer<'static>>,
) -> Option<Arc<WebPkiServerVerifier>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities);
    WebPkiServerVerifier::builder_with_provider(roots.into(), PROVIDER.clone()).build().ok()
}

#[derive(Debug)]
struct Verifier {
    also: Option<Arc<WebPkiServerVerifier>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let ask =
            |verifier: &dyn ServerCertVerifier| verifier.verify_server_cert(own, chain, name, ocsp, now);
        let unknown = Error::from(CertificateError::UnknownIssuer);
        if let Some(
            verdict @ (Ok(_)
            | Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext { .. }))),
        ) = self.also.as_deref().map(|verifier| ask(verifier))
        {
            return verdict;
        }
        SYSTEM.as_ref().map_or(Err(unknown.clone()), |system| ask(system)).or_else(|refusal| {
            let certificate = Certificate::parse(own)?;
            if TRUSTED.contains(own) {
                certificate.check(name, now).map(|()| ServerCertVerified::assertion())
            } else if certificate.is_self_issued() {
                // rustls would complain that it is an authority's, which hides the next move.
                Err(unknown)
            } else {
                BY_VARIABLES.as_deref().map_or(Err(refusal), |verifier| ask(verifier))
            }
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, own, signature, &PROVIDER.signature_verification_algorithms)
    }

    /// By the bare key, since rustls cannot read the X.509 version 1 that `openssl req` makes without a configuration.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &PROVIDER.signature_verification_algorithms;
        let key = match ParsedCertificate::try_from(own) {
            Ok(parsed) => parsed.subject_public_key_info(),
            Err(_) => Certificate::parse(own)?.key(),
        };
        verify_tls13_signature_with_raw_key(message, &key, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

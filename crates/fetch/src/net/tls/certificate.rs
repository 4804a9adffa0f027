//! What curl checks of a certificate that is trusted as it stands: its dates, its purpose and its name.

use std::time::Duration;

use der::asn1::{AnyRef, GeneralizedTime, ObjectIdentifier, UtcTime};
use der::{Decode, Encode, Reader, SliceReader, Tag, Tagged};
use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, Error};

const COMMON_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.4.3");
const ALTERNATIVE_NAMES: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.17");
const PURPOSES: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.37");
const SERVER_AUTH: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.3.1");
/// The tags of RFC 5280's optional fields, and of its names for hosts.
const VERSION: u8 = 0xa0;
const EXTENSIONS: u8 = 0xa3;
const DNS_OR_ADDRESS: [u8; 2] = [0x82, 0x87];

pub struct Certificate<'a> {
    whole: &'a CertificateDer<'a>,
    is_self_issued: bool,
    not_before: UnixTime,
    not_after: UnixTime,
    key: Vec<u8>,
    /// The last one.
    common_name: Option<String>,
    has_alternative_hosts: bool,
    is_for_servers: bool,
}

impl<'a> Certificate<'a> {
    pub fn parse(whole: &'a CertificateDer<'a>) -> Result<Self, Error> {
        Self::read(whole).map_err(|_| CertificateError::BadEncoding.into())
    }

    fn read(whole: &'a CertificateDer<'a>) -> der::Result<Self> {
        let damaged = || Tag::Sequence.value_error();
        let signed = *items(AnyRef::from_der(whole)?)?.first().ok_or_else(damaged)?;
        let mut fields = items(signed)?;
        fields.retain(|field| field.tag().octet() != VERSION);
        let [_serial, _algorithm, issuer, validity, subject, key, optional @ ..] = &fields[..] else {
            return Err(damaged());
        };
        let [not_before, not_after] = items(*validity)?[..] else { return Err(damaged()) };

        let mut attributes = Vec::new();
        for set in items(*subject)? {
            attributes.extend(items(set)?);
        }
        let extensions = match optional.iter().find(|field| field.tag().octet() == EXTENSIONS) {
            Some(field) => items(AnyRef::from_der(field.value())?)?,
            None => Vec::new(),
        };
        let extension =
            |id| value_of(id, &extensions)?.map(|bytes| items(AnyRef::from_der(bytes.value())?)).transpose();
        Ok(Self {
            whole,
            is_self_issued: issuer == subject,
            not_before: time(not_before)?,
            not_after: time(not_after)?,
            key: key.to_der()?,
            common_name: value_of(COMMON_NAME, &attributes)?
                .map(|name| String::from_utf8_lossy(name.value()).to_ascii_lowercase()),
            has_alternative_hosts: extension(ALTERNATIVE_NAMES)?
                .is_some_and(|names| names.iter().any(|name| DNS_OR_ADDRESS.contains(&name.tag().octet()))),
            is_for_servers: extension(PURPOSES)?
                .is_none_or(|purposes| purposes.iter().any(|it| it.decode_as() == Ok(SERVER_AUTH))),
        })
    }

    pub fn is_self_issued(&self) -> bool {
        self.is_self_issued
    }

    pub fn key(self) -> SubjectPublicKeyInfoDer<'static> {
        self.key.into()
    }

    pub fn check(&self, name: &ServerName<'_>, time: UnixTime) -> Result<(), Error> {
        let Self { not_before, not_after, .. } = *self;
        let fault = if time < not_before {
            CertificateError::NotValidYetContext { time, not_before }
        } else if time > not_after {
            CertificateError::ExpiredContext { time, not_after }
        } else if !self.is_for_servers {
            CertificateError::InvalidPurpose
        } else if self.has_alternative_hosts {
            return verify_server_name(&ParsedCertificate::try_from(self.whole)?, name);
        } else if self.common_name.as_ref().is_some_and(|pattern| matches(pattern, name)) {
            return Ok(());
        } else {
            let presented = self.common_name.iter().cloned().collect();
            CertificateError::NotValidForNameContext { expected: name.to_owned(), presented }
        };
        Err(fault.into())
    }
}

/// A `*` stands for the first label of a name, and needs two more after it.
fn matches(pattern: &str, name: &ServerName<'_>) -> bool {
    let host = name.to_str().to_ascii_lowercase();
    let (pattern, host) = (pattern.trim_end_matches('.'), host.trim_end_matches('.'));
    match pattern.strip_prefix("*.").filter(|domain| domain.contains('.')) {
        Some(domain) => {
            matches!(name, ServerName::DnsName(_)) && host.split_once('.').is_some_and(|(_, it)| it == domain)
        }
        None => pattern == host,
    }
}

/// Of a sequence or a set.
fn items(list: AnyRef<'_>) -> der::Result<Vec<AnyRef<'_>>> {
    let (mut reader, mut items) = (SliceReader::new(list.value())?, Vec::new());
    while !reader.is_finished() {
        items.push(reader.decode()?);
    }
    Ok(items)
}

/// Attributes and extensions alike begin with their id and end with their value.
fn value_of<'a>(id: ObjectIdentifier, entries: &[AnyRef<'a>]) -> der::Result<Option<AnyRef<'a>>> {
    for entry in entries.iter().rev() {
        if let [first, .., value] = items(*entry)?[..]
            && first.decode_as() == Ok(id)
        {
            return Ok(Some(value));
        }
    }
    Ok(None)
}

fn time(field: AnyRef<'_>) -> der::Result<UnixTime> {
    let since: Duration = match field.tag() {
        Tag::UtcTime => field.decode_as::<UtcTime>()?.to_unix_duration(),
        _ => field.decode_as::<GeneralizedTime>()?.to_unix_duration(),
    };
    Ok(UnixTime::since_unix_epoch(since))
}

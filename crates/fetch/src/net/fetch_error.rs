//! Why one address did not give a file, and whether asking again could help.

use std::fmt;
use std::time::Duration;

use reqwest::{Response, StatusCode};
use tmpl_base::digest::Digest;
use tmpl_base::error::Error;

#[derive(Debug)]
pub enum FetchError {
    Status {
        status: StatusCode,
        retry_after: Option<Duration>,
    },
    /// No connection was made, so other files of that server need not be asked for.
    Unreachable(String),
    Untrusted(String),
    /// The transfer began and did not end.
    Cut(String),
    /// Nothing came for this long, or next to nothing.
    Stalled(Duration),
    /// The server said "not now" for longer than it is waited for.
    Busy(String),
    /// Asking again would end the same way.
    Refused(String),
    /// Other bytes came, with this hash.
    Mismatch(Digest),
    TooLong,
    /// Another version has taken the name, as is normal for that kind of file.
    Moved,
    /// This machine failed, so another server would not help.
    Local(Error),
}

impl FetchError {
    pub fn of_status(response: &Response) -> Self {
        Self::Status { status: response.status(), retry_after: super::retry_after(response.headers()) }
    }

    /// Whether the server says that it has no such file.
    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Status { status: StatusCode::NOT_FOUND | StatusCode::GONE, .. })
    }

    /// Whether an attempt that ended so, with this many new bytes, shows a line that is poor but works.
    pub fn is_headway(&self, gained: u64) -> bool {
        gained >= if matches!(self, Self::Stalled(_)) { super::stall_timeout::LEAST } else { 1 }
    }

    pub fn hint(&self) -> &'static str {
        match self {
            Self::Untrusted(why) if why.contains("for name") => {
                "use a name that the server's certificate has, or give it one with this subjectAltName"
            }
            Self::Untrusted(why) if why.contains("verification time") => {
                "renew the server's certificate, or correct this machine's clock"
            }
            Self::Untrusted(_) => {
                "add the server's certificate or its CA to the system's certificates, or name it in SSL_CERT_FILE"
            }
            Self::Unreachable(_) | Self::Stalled(_) => {
                "check the address, the network and the variables http_proxy and https_proxy"
            }
            Self::Status { status: StatusCode::PROXY_AUTHENTICATION_REQUIRED, .. } => {
                "give the proxy's user and password in http_proxy, as in http://USER:PASSWORD@HOST:PORT"
            }
            Self::Busy(_) => "try again later",
            Self::Cut(_) => "run it again; the download resumes where it stopped",
            Self::Status { status, .. } if status.is_server_error() || status.as_u16() == 429 => {
                "try again later"
            }
            _ => "check the address and its credentials",
        }
    }
}

impl From<reqwest::Error> for FetchError {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        // The outer causes only say "error sending request".
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
        let why = causes.last().map(ToString::to_string).unwrap_or_default();
        if error.is_builder() {
            Self::Refused("it is not an http or https address".into())
        } else if error.is_redirect() {
            Self::Refused(why)
        } else if why.contains("certificate") {
            Self::Untrusted(why)
        } else if error.is_connect() {
            Self::Unreachable(why)
        } else {
            Self::Cut(why)
        }
    }
}

impl AsRef<Self> for FetchError {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl From<Error> for FetchError {
    fn from(error: Error) -> Self {
        Self::Local(error)
    }
}

impl fmt::Display for FetchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status { status, .. } => write!(f, "the server answered {status}"),
            Self::Unreachable(why) => write!(f, "no connection: {why}"),
            Self::Cut(why) => write!(f, "the transfer broke off: {why}"),
            Self::Stalled(waited) => write!(f, "next to nothing moved for {} s", waited.as_secs()),
            Self::Untrusted(why) | Self::Busy(why) | Self::Refused(why) => f.write_str(why),
            Self::Mismatch(actual) => write!(f, "its checksum is wrong ({actual})"),
            Self::TooLong => f.write_str("it is longer than it can be"),
            Self::Moved => f.write_str("it has another version now"),
            Self::Local(error) => error.fmt(f),
        }
    }
}

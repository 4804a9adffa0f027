//! What a daemon's refusals mean: which of them pass, and the wording of the others.

use std::io::{self, ErrorKind};
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use bollard::errors::Error as Fault;
use tmpl_base::error::Error;

use super::endpoint::Endpoint;
use super::tls;

/// The pauses add up to about ten seconds.
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(10)).with_factor(1.25).with_max_times(24);

/// The containerd store's words for an image that went, or a tag that moved, half-way through a call.
const CONTAINERD_RACES: [&str; 6] = [
    "content digest sha256:",
    "blob not found",
    "data changed during operation",
    "failed to read config content",
    "failed because it already exists",
    "after deleting the existing one",
];

pub fn status(fault: &Fault) -> Option<u16> {
    match fault {
        Fault::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

/// Asks again while the daemon trips over a change that another client is making.
pub async fn settled<T, F: Future<Output = Result<T, Fault>>>(call: impl Fn() -> F) -> Result<T, Fault> {
    call.retry(BACKOFF).when(passes).await
}

fn passes(fault: &Fault) -> bool {
    match fault {
        // As a container starts or ends, Podman gives it states that Docker's API lacks.
        Fault::JsonDataError { message, .. } => message.starts_with("unknown variant"),
        Fault::DockerResponseServerError { status_code: 404 | 500, message } => {
            let lost_container = ["no such container", "has already been removed"];
            (status(fault) == Some(500) && lost_container.iter().any(|end| message.ends_with(end)))
                || is_containerd_race(message)
        }
        _ => false,
    }
}

pub fn is_containerd_race(message: &str) -> bool {
    CONTAINERD_RACES.iter().any(|sign| message.contains(sign))
}

/// Turns "no such thing" into `None`.
pub fn if_found<T>(result: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match result {
        Err(fault) if status(&fault) == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

pub fn explain(endpoint: &Endpoint, what: &str, fault: &Fault) -> Error {
    if let Some(why) = tls::cause(fault) {
        return Error::failed(format!("TLS with Docker at {endpoint} failed: {why}")).hint(tls::HINT);
    }
    let causes = std::iter::successors(Some(fault as &dyn std::error::Error), |cause| cause.source());
    let system = causes.filter_map(|cause| cause.downcast_ref::<io::Error>()).last();
    let absent = || {
        Error::failed(format!("no Docker daemon answers at {endpoint}"))
            .hint("start Docker, Colima or Podman's socket, or name another with DOCKER_HOST")
    };
    match (fault, system.map(io::Error::kind)) {
        (
            Fault::DockerResponseServerError { message, .. } | Fault::DockerStreamError { error: message },
            _,
        ) => {
            let error = Error::failed(format!("Docker cannot {what}: {}", message.trim()));
            match message {
                m if m.contains("max depth exceeded") => {
                    error.hint("Docker stacks about 125 layers; join steps with `scripts`")
                }
                m if m.contains("HTTP request to an HTTPS server") => {
                    error.hint("set DOCKER_TLS_VERIFY=1").hint(tls::HINT)
                }
                m if m.contains("no space left") => {
                    error.hint("free some of Docker's disk, as `tmpl gc` does")
                }
                _ => error,
            }
        }
        (_, Some(ErrorKind::PermissionDenied)) => {
            Error::failed(format!("this user may not use Docker at {endpoint}"))
                .hint("join the group that owns the socket and log in again, or run a rootless Docker")
        }
        (Fault::SocketNotFoundError(_), _)
        | (_, Some(ErrorKind::NotFound | ErrorKind::ConnectionRefused)) => absent(),
        (Fault::RequestTimeoutError, _) => {
            Error::failed(format!("Docker at {endpoint} did not {what} in time"))
                .hint("see whether `docker ps` answers")
        }
        _ => {
            let cause = system.map_or_else(|| fault.to_string(), ToString::to_string);
            Error::failed(format!("Docker at {endpoint} broke off when asked to {what}: {cause}"))
                .hint("see whether `docker ps` answers, and run again")
        }
    }
}

//! Repeats a request for as long as that could help: the one policy for downloads and registries.

use std::fmt::Display;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use tmpl_base::ui::Ui;

use super::FetchError;

const FIRST_PAUSE: Duration = Duration::from_millis(300);
/// Of those that a server asks for.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_factor(3.0).with_max_times(3);

/// `subject` is what is asked for, fit to be shown.
pub async fn retry<T, E: AsRef<FetchError>, F: Future<Output = Result<T, E>>>(
    ui: &Ui,
    subject: impl Display,
    attempt: impl FnMut() -> F,
) -> Result<T, E> {
    attempt
        .retry(BACKOFF)
        .adjust(|error, usual| pause(error.as_ref(), usual?))
        .notify(|error, _| announce(ui, &subject, error.as_ref()))
        .await
}

pub(super) fn announce(ui: &Ui, subject: impl Display, error: &FetchError) {
    ui.detail(format!("  {subject}: {error}; trying again"));
}

/// The pause before the next attempt, or `None` to give up.
fn pause(error: &FetchError, usual: Duration) -> Option<Duration> {
    match error {
        FetchError::Status { status, retry_after }
            if status.is_server_error() || [408, 429].contains(&status.as_u16()) =>
        {
            Some(retry_after.unwrap_or(usual).min(LONGEST_PAUSE))
        }
        FetchError::Unreachable(_) | FetchError::Cut(_) => Some(usual),
        // One connection may have died. Further tries would each cost as long.
        FetchError::Stalled(_) if usual == FIRST_PAUSE => Some(usual),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use backon::BackoffBuilder;
    use reqwest::StatusCode;

    use super::*;

    fn pauses(error: FetchError) -> Vec<u128> {
        BACKOFF
            .build()
            .map_while(|usual| pause(&error, usual))
            .map(|pause| (pause.as_micros() + 500) / 1000)
            .collect()
    }

    #[test]
    fn each_failure_has_its_pauses() {
        let status = |status, seconds: Option<u64>| FetchError::Status {
            status: StatusCode::from_u16(status).unwrap(),
            retry_after: seconds.map(Duration::from_secs),
        };
        assert_eq!(pauses(FetchError::Cut(String::new())), [300, 900, 2700]);
        assert_eq!(pauses(status(503, None)), [300, 900, 2700]);
        assert_eq!(pauses(status(429, Some(0))), [0; 3]);
        assert_eq!(pauses(status(408, Some(3600))), [60_000; 3]);
        assert_eq!(pauses(FetchError::Stalled(Duration::ZERO)), [300]);
        assert!(pauses(status(404, Some(1))).is_empty());
    }
}

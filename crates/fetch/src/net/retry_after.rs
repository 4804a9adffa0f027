//! The `Retry-After` header, for every client: seconds, or a date in any of HTTP's three spellings.

use std::time::{Duration, SystemTime};

use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};

/// So that callers can add to it. Each has a far lower limit of its own.
const LONGEST: Duration = Duration::from_secs(u32::MAX as u64);

/// How long the server asks to be left alone.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let until_date = || {
        // The date is by the server's clock, which may differ from ours.
        let now = date(DATE).unwrap_or_else(SystemTime::now);
        Some(date(RETRY_AFTER)?.duration_since(now).unwrap_or_default())
    };
    let seconds = text(RETRY_AFTER)?.parse().ok().map(Duration::from_secs);
    seconds.or_else(until_date).map(|wait| wait.min(LONGEST))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(value: &str, date: Option<&str>) -> Option<u64> {
        let headers = [(RETRY_AFTER, value)].into_iter().chain(date.map(|date| (DATE, date)));
        let headers = headers.map(|(name, value)| (name, value.parse().unwrap())).collect();
        retry_after(&headers).map(|wait| wait.as_secs())
    }

    #[test]
    fn seconds_and_dates_are_read() {
        for (value, expected) in [
            ("7", Some(7)),
            ("Sun, 06 Nov 1994 08:49:37 GMT", Some(37)),
            ("Sunday, 06-Nov-94 08:49:37 GMT", Some(37)),
            ("Sun Nov  6 08:49:37 1994", Some(37)),
            ("Sun, 06 Nov 1994 08:00:00 GMT", Some(0)),
            ("18446744073709551615", Some(u32::MAX.into())),
            ("-1", None),
            ("soon", None),
        ] {
            assert_eq!(seconds(value, Some("Sun, 06 Nov 1994 08:49:00 GMT")), expected, "{value}");
        }
    }

    #[test]
    fn without_the_servers_date_ours_counts() {
        assert_eq!(seconds("Sun, 06 Nov 1994 08:49:37 GMT", None), Some(0));
        assert!(seconds("Fri, 01 Jan 2100 00:00:00 GMT", None) > Some(86_400));
    }
}

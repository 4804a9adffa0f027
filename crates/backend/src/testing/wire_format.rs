//! Pins the messages that running forks speak.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Each message is read, and written again as it was.
#[track_caller]
pub fn assert_pinned<T: Serialize + DeserializeOwned>(messages: &[&str]) {
    for message in messages {
        let read: T = serde_json::from_str(message).unwrap_or_else(|error| panic!("{message}: {error}"));
        assert_eq!(&serde_json::to_string(&read).unwrap(), message);
    }
}

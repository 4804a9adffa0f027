//! Keeps credentials out of the addresses that a lock, a receipt or a message holds.

use std::sync::LazyLock;

use memchr::memmem;
use regex::Regex;
use reqwest::Url;
use tmpl_base::digest::Digest;

use super::Settings;

const HIDDEN: &str = "***";

/// The names of parameters that hold a credential.
static CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| {
    let words =
        "token|secret|passw|pwd|credential|signature|hmac|jwt|session|api.?key|access.?key|license.?key";
    Regex::new(&format!("(?i){words}|^(sig|key|auth|authorization|authparam|code|pass|hdnts|__gda__)$"))
        .expect("a constant")
});
/// Those that come with a signature, and differ each time as it does.
static SIGNED_WITH: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("(?i)^(x-(amz|goog|oss|xet)-.*|expires?|exp|policy|key-pair-id|s[etpvr]|spr|sk[a-z]+|nonce|timestamp|ts)$")
        .expect("a constant")
});

impl Settings {
    /// The address as a lock may hold it, and whether that left a credential out.
    pub(super) fn redacted(&self, url: &Url) -> (String, bool) {
        let mut bare = url.clone();
        let has_user = !url.username().is_empty() || url.password().is_some();
        // They fail only for an address that has no host.
        _ = bare.set_username("").and(bare.set_password(None));
        bare.set_query(None);
        bare.set_fragment(None);
        let pairs: Vec<_> = url.query().into_iter().flat_map(|query| query.split('&')).collect();
        let is_credential =
            |pair: &&str| pair.split_once('=').is_some_and(|(name, _)| CREDENTIAL.is_match(name));
        let is_signed = pairs.iter().any(is_credential);
        let shown = pairs.iter().map(|pair| match pair.split_once('=') {
            Some((name, value)) if is_credential(pair) || (is_signed && SIGNED_WITH.is_match(name)) => {
                format!("{name}={}", self.stand_in(value))
            }
            _ => (*pair).to_owned(),
        });
        let query = url.query().map(|_| format!("?{}", shown.collect::<Vec<_>>().join("&")));
        let address = format!("{bare}{}", query.unwrap_or_default());
        let masked = self.secrets.mask(&address);
        let is_private = has_user || is_signed || masked != address;
        (masked, is_private)
    }

    /// A value that the script spells out may well choose the file, so an edit of it must make a new address.
    fn stand_in(&self, value: &str) -> String {
        let is_committed = self.secrets.mask(value) == value
            && self.committed_text.iter().any(|text| memmem::find(text, value.as_bytes()).is_some());
        if is_committed { format!("{HIDDEN}{}", &Digest::of(value).short()[..8]) } else { HIDDEN.into() }
    }
}

//! When a cache is used again, copied or removed. The backends differ only in how they keep one.

use std::time::Duration;

use jiff::Timestamp;
use tmpl_base::error::Result;
use tmpl_model::project::Cache;

/// `gc` removes a cache that has not been used for this long.
pub const MAX_IDLE: Duration = Duration::from_secs(14 * 86_400);

/// What a machine's cache begins as. `T` is the backend's handle of a stored one.
#[derive(Debug, PartialEq)]
pub enum CacheStart<T> {
    Kept(T),
    CopyOf(T),
    Empty,
}

/// `find` gives the cache that is stored under a key, and when it was made. `evict` is given one that is past its
/// `ttl`, and returns whether it can go: one that is in use is left to its users, however old.
pub async fn choose<T>(
    cache: &Cache,
    find: impl AsyncFn(&str) -> Result<Option<(T, Timestamp)>>,
    evict: impl AsyncFnOnce(&T) -> Result<bool>,
) -> Result<CacheStart<T>> {
    if let Some((own, made)) = find(&cache.key).await?
        && !(is_expired(made, cache.ttl) && evict(&own).await?)
    {
        return Ok(CacheStart::Kept(own));
    }
    let Some(key) = cache.fallback.as_ref().filter(|key| **key != cache.key) else {
        return Ok(CacheStart::Empty);
    };
    let fallback = find(key).await?.filter(|(_, made)| !is_expired(*made, cache.ttl));
    Ok(fallback.map_or(CacheStart::Empty, |(fallback, _)| CacheStart::CopyOf(fallback)))
}

/// One that a clock which was ahead has dated in the future is new.
pub fn is_expired(made: Timestamp, ttl: Option<Duration>) -> bool {
    let age = Duration::try_from(Timestamp::now().duration_since(made)).unwrap_or_default();
    ttl.is_some_and(|ttl| age > ttl)
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::CacheStart::{CopyOf, Empty, Kept};
    use super::*;

    /// `stored` has each key's age in hours.
    async fn start(stored: &[(&'static str, i64)], is_in_use: bool) -> CacheStart<&'static str> {
        let cache = "/cache,key=new,fallback=old,ttl=2h".parse().unwrap();
        let find = async |wanted: &str| {
            let found = stored.iter().find(|(key, _)| *key == wanted);
            Ok(found.map(|&(key, hours)| (key, Timestamp::now() - SignedDuration::from_hours(hours))))
        };
        choose(&cache, find, async |_| Ok(!is_in_use)).await.unwrap()
    }

    #[tokio::test]
    async fn a_cache_lasts_until_its_ttl_and_then_while_it_is_in_use() {
        assert_eq!(start(&[("new", 1), ("old", 1)], false).await, Kept("new"));
        assert_eq!(start(&[("new", -3)], false).await, Kept("new"));
        assert_eq!(start(&[("new", 3)], true).await, Kept("new"));
        assert_eq!(start(&[("new", 3)], false).await, Empty);
    }

    #[tokio::test]
    async fn only_a_fallback_within_the_ttl_is_copied() {
        assert_eq!(start(&[("old", 1)], false).await, CopyOf("old"));
        assert_eq!(start(&[("new", 3), ("old", 1)], false).await, CopyOf("old"));
        assert_eq!(start(&[("old", 3)], true).await, Empty);
    }
}

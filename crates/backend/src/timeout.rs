//! Bounds on what is awaited.

use std::fs::File;
use std::time::{Duration, Instant};

use tmpl_base::error::{Error, Result};
use tmpl_base::home::Home;
use tmpl_base::ui::{Ui, seconds};
use tmpl_base::wait::{LONGEST_BUILD_LOCK, NOTICEABLE, still_locked};

/// Drops `work` once it has taken `limit`. `late` is given the limit in words.
pub fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T>>,
    late: impl FnOnce(String) -> Error,
) -> impl Future<Output = Result<T>> {
    let work = Box::pin(work);
    async move { tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(late(seconds(limit)))) }
}

/// Says, once, what is being waited for if `work` takes long.
pub fn announced<T>(ui: &Ui, what: String, work: impl Future<Output = T>) -> impl Future<Output = T> {
    let mut work = Box::pin(work);
    async move {
        if let Ok(done) = tokio::time::timeout(NOTICEABLE, &mut work).await {
            return done;
        }
        ui.note_once(&format!("waiting for {what}"));
        work.await
    }
}

/// Takes the home's lock called `name`, calling `waiting` once if another process has it.
/// Dropping the file gives it up.
pub async fn wait_for_lock(home: &Home, name: &str, waiting: impl FnOnce()) -> Result<File> {
    let (mut waiting, started) = (Some(waiting), Instant::now());
    loop {
        match home.try_lock(name)? {
            Some(file) => return Ok(file),
            None if started.elapsed() > LONGEST_BUILD_LOCK => {
                let path = home.path("locks").join(name);
                return Err(still_locked(&path.to_string_lossy(), LONGEST_BUILD_LOCK));
            }
            None => waiting.take().map_or((), |say| say()),
        }
        // Polled, so that Ctrl-C can end the wait.
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

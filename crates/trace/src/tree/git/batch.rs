//! A git that answers path after path. It is started at the first question.

use std::sync::{Mutex, PoisonError};

use tmpl_base::error::Result;

use crate::git::Batch;

#[derive(Default)]
pub struct Session(Mutex<Option<Batch>>);

impl Session {
    pub fn ask(
        &self,
        start: impl FnOnce() -> Result<Batch>,
        name: &[u8],
        count: usize,
    ) -> Result<Vec<Vec<u8>>> {
        let mut running = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut batch = running.take().map_or_else(start, Ok)?;
        let fields = batch.ask(name, count)?;
        *running = Some(batch);
        Ok(fields)
    }

    pub fn end(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
}

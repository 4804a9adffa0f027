//! Gives up on a server that is silent, or that drips so little that it might as well be.

use std::time::{Duration, Instant};

use bytes::Bytes;
use reqwest::{RequestBuilder, Response};

use super::FetchError;

/// Fewer bytes than this in one whole timeout count as silence.
pub(super) const LEAST: u64 = 16 << 10;

/// Only the time that is spent waiting for the server counts.
pub struct StallTimeout {
    timeout: Duration,
    waited: Duration,
    received: u64,
}

impl StallTimeout {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, waited: Duration::ZERO, received: 0 }
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Response, FetchError> {
        let answer = tokio::time::timeout(self.timeout, request.send()).await;
        Ok(answer.map_err(|_| FetchError::Stalled(self.timeout))??)
    }

    pub async fn chunk(&mut self, response: &mut Response) -> Result<Option<Bytes>, FetchError> {
        let started = Instant::now();
        let chunk = tokio::time::timeout(self.timeout.saturating_sub(self.waited), response.chunk()).await;
        let chunk = chunk.map_err(|_| FetchError::Stalled(self.timeout))??;
        self.waited += started.elapsed();
        self.received += chunk.as_ref().map_or(0, |bytes| bytes.len() as u64);
        if self.received >= LEAST {
            *self = Self::new(self.timeout);
        }
        Ok(chunk)
    }

    /// The rest of a body that may be no longer than `limit`.
    pub async fn body(mut self, mut response: Response, limit: u64) -> Result<Vec<u8>, FetchError> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.chunk(&mut response).await? {
            bytes.extend(chunk);
            if bytes.len() as u64 > limit {
                return Err(FetchError::TooLong);
            }
        }
        Ok(bytes)
    }
}

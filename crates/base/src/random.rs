//! Ids that no other run has.

use crate::error::{Context, Result};

/// Random hex digits.
pub fn random_id(digits: usize) -> Result<String> {
    let mut bytes = vec![0; digits / 2];
    getrandom::fill(&mut bytes).context(|| "cannot get random bytes")?;
    Ok(hex::encode(bytes))
}

//! Answers that are worked out once. If two threads race, both get the first one's answer.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tmpl_base::error::Result;

pub struct Memo<K, V> {
    answers: Mutex<HashMap<K, V>>,
    failed: AtomicBool,
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self { answers: Mutex::default(), failed: AtomicBool::new(false) }
    }
}

impl<K: Clone + Eq + Hash, V: Clone> Memo<K, V> {
    pub fn get(&self, key: &K, compute: impl FnOnce() -> Result<V>) -> Result<V> {
        if let Some(value) = self.peek(key) {
            return Ok(value);
        }
        let value = compute().inspect_err(|_| self.failed.store(true, Relaxed))?;
        Ok(self.lock().entry(key.clone()).or_insert(value).clone())
    }

    pub fn peek(&self, key: &K) -> Option<V> {
        self.lock().get(key).cloned()
    }

    /// Adds answers that were worked out elsewhere.
    pub fn extend(&self, answers: &[(K, V)]) {
        self.lock().extend(answers.iter().cloned());
    }

    /// Sorted by key. `None` if an answer could not be had.
    pub fn all<T>(&self, form: impl Fn(&V) -> T) -> Option<Vec<(K, T)>>
    where
        K: Ord,
    {
        let mut all: Vec<_> = self.lock().iter().map(|(key, value)| (key.clone(), form(value))).collect();
        all.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        (!self.failed()).then_some(all)
    }

    pub fn failed(&self) -> bool {
        self.failed.load(Relaxed)
    }

    pub fn lock(&self) -> MutexGuard<'_, HashMap<K, V>> {
        self.answers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

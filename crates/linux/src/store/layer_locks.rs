//! The locks with which a run keeps other runs from removing the layers that it may yet build on.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs::File;

/// A run may make more layers than it can have files open. The older ones have a layer or a build on them.
const MOST: usize = 128;

#[derive(Default)]
pub struct LayerLocks(RefCell<VecDeque<(String, File)>>);

impl LayerLocks {
    pub fn add(&self, layer: &str, lock: File) {
        self.remove(layer);
        let mut held = self.0.borrow_mut();
        held.push_front((layer.to_owned(), lock));
        held.truncate(MOST);
    }

    pub fn remove(&self, layer: &str) {
        self.0.borrow_mut().retain(|(held, _)| held != layer);
    }
}

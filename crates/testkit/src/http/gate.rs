//! Holds responses back until the test lets them go.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

/// Closed at first. Clones are the same gate.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets every held response go, and all later ones.
    pub fn open(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }

    /// Blocks until the gate opens or the server stops.
    pub(super) fn pass(&self, stopped: &AtomicBool) {
        let mut open = self.0.0.lock().unwrap();
        while !*open && !stopped.load(Ordering::Relaxed) {
            open = self.0.1.wait_timeout(open, Duration::from_secs(1)).unwrap().0;
        }
    }
}

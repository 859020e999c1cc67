//! Bounds how many servers start at once.

use std::sync::{Condvar, Mutex};

use crate::sync::{self, Locked};

#[derive(Default)]
pub struct Gate {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    width: usize,
    inside: usize,
}

/// A place inside the gate, which is given back when dropped.
pub struct Pass<'a>(&'a Gate);

impl Gate {
    pub fn set_width(&self, width: usize) {
        self.state.locked().width = width;
        self.changed.notify_all();
    }

    /// Waits for a place. Gives up if `is_unwanted`, which is asked again after each [`Gate::rouse`].
    pub fn enter(&self, is_unwanted: impl Fn() -> bool) -> Option<Pass<'_>> {
        let may_go = |state: &State| state.inside < state.width || is_unwanted();
        let mut state = sync::wait_until(&self.changed, self.state.locked(), None, may_go);
        (state.inside < state.width).then(|| {
            state.inside += 1;
            Pass(self)
        })
    }

    pub fn rouse(&self) {
        let _waiters_are_asleep = self.state.locked();
        self.changed.notify_all();
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        self.0.state.locked().inside -= 1;
        self.0.changed.notify_all();
    }
}

//! Locks and threads for a daemon in which a panic costs only the work that it interrupts.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Instant;

pub trait Locked<T> {
    /// Locks, even if a thread panicked while it held the lock.
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> Locked<T> for Mutex<T> {
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Waits until `done` holds or the deadline passes.
pub fn wait_until<'a, T>(
    changed: &Condvar,
    guard: MutexGuard<'a, T>,
    deadline: Option<Instant>,
    mut done: impl FnMut(&T) -> bool,
) -> MutexGuard<'a, T> {
    let pending = |value: &mut T| !done(value);
    match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
        Some(left) => {
            changed.wait_timeout_while(guard, left, pending).unwrap_or_else(PoisonError::into_inner).0
        }
        None => changed.wait_while(guard, pending).unwrap_or_else(PoisonError::into_inner),
    }
}

/// Starts a named, detached thread. Unlike `thread::spawn`, it does not panic when there are none left.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name.to_owned()).spawn(work).map(drop)
}

/// Runs `work`, and gives `None` if it panics. The panic hook has logged it by then.
pub fn contain<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

/// A bounded number of short-lived threads, for work that must not hold up the thread that has it.
pub struct Crew {
    name: &'static str,
    limit: usize,
    busy: AtomicUsize,
}

impl Crew {
    pub const fn new(name: &'static str, limit: usize) -> Self {
        Crew { name, limit, busy: AtomicUsize::new(0) }
    }

    pub fn is_idle(&self) -> bool {
        self.busy.load(Ordering::Relaxed) == 0
    }

    /// Runs `work` on `job` in a new thread. Gives the job back if no thread is to be had.
    pub fn run<T: Send + 'static>(
        &'static self,
        job: T,
        work: impl FnOnce(T) + Send + 'static,
    ) -> Result<(), T> {
        let (handover, handed) = crossbeam_channel::bounded(1);
        let take_and_work = move || {
            contain(|| handed.recv().map(work));
            self.busy.fetch_sub(1, Ordering::Relaxed);
        };
        if self.busy.fetch_add(1, Ordering::Relaxed) < self.limit && spawn(self.name, take_and_work).is_ok() {
            return handover.send(job).map_err(|unsent| unsent.0);
        }
        self.busy.fetch_sub(1, Ordering::Relaxed);
        Err(job)
    }
}

//! Waiting for a file lock, which the kernel offers only without a time limit.

use std::fs::{File, TryLockError};
use std::thread;
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_millis(10);

/// Tries at least once, and goes on for `patience` unless it is `called_off`.
pub fn lock(file: &File, patience: Duration, called_off: impl Fn() -> bool) -> Result<(), TryLockError> {
    let began = Instant::now();
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if began.elapsed() < patience && !called_off() => {
                thread::sleep(PAUSE)
            }
            outcome => return outcome,
        }
    }
}

//! The clock that `Instant` hides.

use std::io;
use std::mem::MaybeUninit;
use std::time::Duration;

use super::check;

/// The reading of `CLOCK_MONOTONIC`, for telling to another process.
pub fn monotonic() -> io::Result<Duration> {
    let mut now = MaybeUninit::<libc::timespec>::uninit();
    // SAFETY: the pointer is valid, and `now` is read only once the call has filled it in.
    let now = unsafe {
        check(libc::clock_gettime(libc::CLOCK_MONOTONIC, now.as_mut_ptr()))?;
        now.assume_init()
    };
    Ok(Duration::new(now.tv_sec.try_into().unwrap_or(0), now.tv_nsec.try_into().unwrap_or(0)))
}

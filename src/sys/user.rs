//! Who we run as.

/// The effective user id.
pub fn uid() -> u32 {
    // SAFETY: `geteuid` takes no arguments and cannot fail.
    unsafe { libc::geteuid() }
}

/// The effective group id.
pub fn gid() -> u32 {
    // SAFETY: `getegid` takes no arguments and cannot fail.
    unsafe { libc::getegid() }
}

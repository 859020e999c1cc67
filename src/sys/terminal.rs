//! The terminal: its width, and reading without echo.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::check;

/// How many columns the terminal has, if `fd` is one that knows.
pub fn columns(fd: BorrowedFd<'_>) -> Option<usize> {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: TIOCGWINSZ writes one `winsize`, and `size` is one.
    check(unsafe { libc::ioctl(fd.as_raw_fd(), libc::TIOCGWINSZ, &raw mut size) }).ok()?;
    (size.ws_col > 0).then_some(size.ws_col.into())
}

/// Hides what is typed, except the final newline, until it is dropped.
pub struct EchoOff<'a> {
    fd: BorrowedFd<'a>,
    before: libc::termios,
}

impl<'a> EchoOff<'a> {
    pub fn new(fd: BorrowedFd<'a>) -> io::Result<Self> {
        let mut before = MaybeUninit::<libc::termios>::zeroed();
        // SAFETY: `tcgetattr` writes one `termios`, which is plain integers and so valid when zeroed.
        let before = unsafe {
            check(libc::tcgetattr(fd.as_raw_fd(), before.as_mut_ptr()))?;
            before.assume_init()
        };
        let mut hidden = before;
        hidden.c_lflag = (hidden.c_lflag & !libc::ECHO) | libc::ECHONL;
        set_modes(fd, &hidden)?;
        Ok(Self { fd, before })
    }
}

impl Drop for EchoOff<'_> {
    fn drop(&mut self) {
        // Fails only when the terminal is gone, and then there is nothing to restore.
        let _ = set_modes(self.fd, &self.before);
    }
}

fn set_modes(fd: BorrowedFd<'_>, modes: &libc::termios) -> io::Result<()> {
    // SAFETY: `tcsetattr` only reads the `termios` that it is given.
    check(unsafe { libc::tcsetattr(fd.as_raw_fd(), libc::TCSANOW, modes) }).map(drop)
}

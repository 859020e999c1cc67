//! Standard input or output without `std`'s buffer, which would split and copy a long line.

use std::fs::File;
use std::io::{self, IoSlice, Read, Write};
use std::os::fd::AsFd;

use crate::sys::fd;

/// It blocks even if a parent that shares the stream has made it non-blocking.
pub struct Stdio(File);

impl Stdio {
    pub fn of(stream: impl AsFd) -> io::Result<Self> {
        stream.as_fd().try_clone_to_owned().map(|copy| Self(copy.into()))
    }
}

impl Read for Stdio {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    fd::wait_readable([self.0.as_fd()], None)?
                }
                outcome => return outcome,
            };
        }
    }
}

impl Write for Stdio {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        loop {
            match self.0.write_vectored(slices) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    fd::wait_writable(self.0.as_fd(), None)?
                }
                outcome => return outcome,
            };
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

//! TCP socket operations that `std` lacks.

use std::io;
use std::net::TcpStream;
use std::os::fd::AsRawFd;

use libc::c_int;

/// Has the kernel probe a silent peer, so that a stream whose other end vanished fails within
/// two minutes. The probes also keep a NAT from forgetting a long call.
pub fn keep_alive(socket: &TcpStream) -> io::Result<()> {
    set_option(socket, libc::SOL_SOCKET, libc::SO_KEEPALIVE, 1)?;
    set_option(socket, libc::IPPROTO_TCP, libc::TCP_KEEPIDLE, 60)?;
    set_option(socket, libc::IPPROTO_TCP, libc::TCP_KEEPINTVL, 15)?;
    set_option(socket, libc::IPPROTO_TCP, libc::TCP_KEEPCNT, 4)
}

fn set_option(socket: &TcpStream, level: c_int, name: c_int, value: c_int) -> io::Result<()> {
    let size = size_of::<c_int>() as libc::socklen_t;
    // SAFETY: the descriptor is open while it is borrowed, and `value` is `size` readable bytes.
    let status =
        unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const value).cast(), size) };
    super::check(status).map(drop)
}

/// Whether the peer has neither hung up nor sent anything that is still unread.
pub fn is_quiet(socket: &TcpStream) -> bool {
    let mut entry = libc::pollfd { fd: socket.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: `entry` is the one writable `pollfd` that the count promises.
    unsafe { libc::poll(&raw mut entry, 1, 0) == 0 }
}

//! Processes, signals and limits.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, Read};
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::ptr;
use std::sync::OnceLock;

use libc::{c_int, c_ulong, rlim_t, rlimit};

use super::check;

pub type Pid = libc::pid_t;
pub type Signal = c_int;

/// Linux numbers its signals from 1 to 64.
const LAST_SIGNAL: Signal = 64;

/// The soft limit on open files that we started with, once we have raised it.
static ORIGINAL_FILE_LIMIT: OnceLock<rlim_t> = OnceLock::new();

fn file_limit() -> io::Result<rlimit> {
    let mut limit = rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid for writes.
    check(unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) })?;
    Ok(limit)
}

fn set_file_limit(limit: &rlimit) -> io::Result<()> {
    // SAFETY: `limit` is valid for reads.
    check(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, limit) }).map(drop)
}

/// Raises the soft limit on open files to the hard one.
pub fn raise_file_limit() -> io::Result<()> {
    let limit = file_limit()?;
    ORIGINAL_FILE_LIMIT.get_or_init(|| limit.rlim_cur);
    set_file_limit(&rlimit { rlim_cur: limit.rlim_max, ..limit })
}

/// What servers are to get, since a program that uses `select` breaks above 1024.
pub fn original_file_limit() -> Option<rlim_t> {
    ORIGINAL_FILE_LIMIT.get().copied()
}

pub fn set_soft_file_limit(soft: rlim_t) -> io::Result<()> {
    set_file_limit(&rlimit { rlim_cur: soft, ..file_limit()? })
}

fn prctl(option: c_int, value: c_ulong) -> io::Result<()> {
    const UNUSED: c_ulong = 0;
    // SAFETY: the callers' options take a plain number, and no pointer.
    check(unsafe { libc::prctl(option, value, UNUSED, UNUSED, UNUSED) }).map(drop)
}

/// Makes orphaned descendants our children, instead of init's.
pub fn adopt_orphans() -> io::Result<()> {
    prctl(libc::PR_SET_CHILD_SUBREAPER, 1)
}

/// Sets the name that `ps` and `pgrep` go by, which is "exe" after running `/proc/self/exe`.
pub fn set_name(name: &str) {
    if let Ok(name) = CString::new(name) {
        // SAFETY: the kernel reads at most 16 bytes of a string that outlives the call.
        unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
    }
}

/// Whether we may run this file, or enter this folder.
pub fn may_execute(path: &Path) -> bool {
    // SAFETY: `path` is a C string that outlives the call.
    let allowed = |path: &CStr| unsafe { libc::access(path.as_ptr(), libc::X_OK) } == 0;
    CString::new(path.as_os_str().as_bytes()).is_ok_and(|path| allowed(&path))
}

/// Signals a process. That it is already gone is no error: nothing more could be done about it.
pub fn kill(pid: Pid, signal: Signal) {
    if pid > 0 {
        // SAFETY: plain numbers.
        unsafe { libc::kill(pid, signal) };
    }
}

/// Which children to collect.
#[derive(Clone, Copy)]
pub enum Children {
    Any,
    Only(Pid),
}

pub enum Reaped {
    Child(Pid, ExitStatus),
    StillRunning,
    NoneLeft,
}

/// Collects one child that has exited, without waiting.
pub fn reap(children: Children) -> Reaped {
    let pid = match children {
        Children::Any => -1,
        Children::Only(pid) => pid,
    };
    let mut status = 0;
    // SAFETY: `status` is valid for writes.
    match unsafe { libc::waitpid(pid, &mut status, libc::WNOHANG) } {
        -1 => Reaped::NoneLeft,
        0 => Reaped::StillRunning,
        pid => Reaped::Child(pid, ExitStatus::from_raw(status)),
    }
}

fn signal_set(signals: &[Signal]) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set before anything reads it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for &signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}

/// Blocks exactly these signals in the calling thread, and in the threads it starts.
fn block_only(set: &libc::sigset_t) {
    // SAFETY: `set` is initialised, and the old mask is not asked for.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, set, ptr::null_mut()) };
}

fn restore_default_action(signal: Signal) {
    // SAFETY: no handler is installed. Signals that can't be changed are refused, harmlessly.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// Undoes what our parent may have left us: blocked signals, and children that can't be waited for.
pub fn hear_signals() {
    restore_default_action(libc::SIGCHLD);
    block_only(&signal_set(&[]));
}

/// Signals that arrive by reading instead of through a handler. For a program with one thread.
pub struct Signals(File);

impl Signals {
    pub fn take(signals: &[Signal]) -> io::Result<Signals> {
        let set = signal_set(signals);
        block_only(&set);
        // SAFETY: `set` is initialised.
        let fd = check(unsafe { libc::signalfd(-1, &set, libc::SFD_CLOEXEC) })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Signals(unsafe { File::from_raw_fd(fd) }))
    }

    /// Waits for the next signal.
    pub fn receive(&self) -> io::Result<Signal> {
        let mut info = [0; mem::size_of::<libc::signalfd_siginfo>()];
        (&self.0).read_exact(&mut info)?;
        Ok(Signal::from_ne_bytes([info[0], info[1], info[2], info[3]]))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Clearing {
    Now,
    /// For a fork, since `Command` reports a failed exec through one of the descriptors.
    OnExec,
}

fn clear_extra_descriptors(when: Clearing) {
    /// Bounds the slow way, where the limit on open files is in the billions.
    const MOST_DESCRIPTORS: RawFd = 65_536;

    let flags = if when == Clearing::OnExec { libc::CLOSE_RANGE_CLOEXEC } else { 0 };
    // SAFETY: plain numbers. Those that are closed at once were inherited, so nothing here owns them.
    unsafe {
        if libc::syscall(libc::SYS_close_range, 3, u32::MAX, flags) != 0 {
            // Linux before 5.11.
            for fd in 3..MOST_DESCRIPTORS {
                match when {
                    Clearing::Now => libc::close(fd),
                    Clearing::OnExec => libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC),
                };
            }
        }
    }
}

/// Runs `step` in the child, between fork and exec. Every caller's step makes system calls and
/// nothing else: it takes no lock and allocates nothing.
fn before_exec(command: &mut Command, step: impl FnMut() -> io::Result<()> + Send + Sync + 'static) {
    // SAFETY: such steps are async-signal-safe.
    unsafe { command.pre_exec(step) };
}

/// Makes the child start as if by itself: in a new session, out of reach of our terminal, with
/// default signal handling, and only its standard descriptors.
pub fn isolate(command: &mut Command) {
    before_exec(command, || {
        // SAFETY: takes no arguments.
        check(unsafe { libc::setsid() })?;
        (1..=LAST_SIGNAL).for_each(restore_default_action);
        block_only(&signal_set(&[]));
        clear_extra_descriptors(Clearing::OnExec);
        Ok(())
    });
}

/// Leaves our parent's session, and closes what it has left open beyond the standard descriptors.
/// Call it before opening any file.
pub fn leave_parent() -> io::Result<()> {
    clear_extra_descriptors(Clearing::Now);
    // SAFETY: takes no arguments.
    check(unsafe { libc::setsid() }).map(drop)
}

/// Has the kernel kill the child when the calling thread ends.
pub fn die_with_this_thread(command: &mut Command) {
    before_exec(command, || prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as c_ulong));
}

/// Makes the program run in a grandchild, whose parent exits at once.
pub fn orphan(command: &mut Command) {
    before_exec(command, || {
        // SAFETY: this process has one thread, being a fresh fork itself.
        if check(unsafe { libc::fork() })? != 0 {
            // SAFETY: ends the process without running any of our code.
            unsafe { libc::_exit(0) };
        }
        Ok(())
    });
}

/// Lets go of stdin, stdout and stderr, by putting `replacement` in their place.
pub fn replace_stdio(replacement: BorrowedFd) -> io::Result<()> {
    for fd in libc::STDIN_FILENO..=libc::STDERR_FILENO {
        // SAFETY: both descriptors are open, and stay so.
        check(unsafe { libc::dup2(replacement.as_raw_fd(), fd) })?;
    }
    Ok(())
}

//! Processes, signals and limits.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, Read};
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::ptr;
use std::sync::OnceLock;

use libc::{c_int, c_ulong, rlimit};

use super::check;

pub type Pid = libc::pid_t;
pub type Signal = c_int;

/// Linux numbers its signals from 1 to 64.
const LAST_SIGNAL: Signal = 64;

/// The limit on open files that we started with, once we have raised it.
static ORIGINAL_FILE_LIMIT: OnceLock<rlimit> = OnceLock::new();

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

/// Raises the soft limit on open files to the hard one. [`isolate`] undoes it for children,
/// since a program that uses `select` breaks above 1024.
pub fn raise_file_limit() -> io::Result<()> {
    let limit = file_limit()?;
    ORIGINAL_FILE_LIMIT.get_or_init(|| limit);
    set_file_limit(&rlimit { rlim_cur: limit.rlim_max, ..limit })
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

fn set_close_on_exec(fd: RawFd, close: bool) -> io::Result<()> {
    // SAFETY: only the descriptor's flags change, and a closed one gives an error.
    check(unsafe { libc::fcntl(fd, libc::F_SETFD, if close { libc::FD_CLOEXEC } else { 0 }) }).map(drop)
}

/// Marks descriptors instead of closing them, as `Command` reports a failed exec through one.
fn close_extra_descriptors_on_exec() {
    /// Bounds the slow way, where the limit on open files is in the billions.
    const MOST_DESCRIPTORS: RawFd = 65_536;

    // SAFETY: plain numbers.
    let marked = unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) } == 0;
    if !marked {
        // Linux before 5.11.
        for fd in 3..MOST_DESCRIPTORS {
            set_close_on_exec(fd, true).ok();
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
/// default signal handling, our original limit on open files, and only its standard descriptors.
pub fn isolate(command: &mut Command) {
    let file_limit = ORIGINAL_FILE_LIMIT.get().copied();
    before_exec(command, move || {
        // SAFETY: takes no arguments.
        check(unsafe { libc::setsid() })?;
        (1..=LAST_SIGNAL).for_each(restore_default_action);
        block_only(&signal_set(&[]));
        close_extra_descriptors_on_exec();
        if let Some(limit) = &file_limit {
            // Refused only if the hard limit has been lowered since, which is no reason not to run.
            set_file_limit(limit).ok();
        }
        Ok(())
    });
}

/// Lets the child inherit `fd` under its present number. Call it after [`isolate`].
pub fn bequeath(command: &mut Command, fd: OwnedFd) {
    before_exec(command, move || set_close_on_exec(fd.as_raw_fd(), false));
}

/// Takes over what the parent passed with [`bequeath`]. Call it once, before opening any file.
pub fn inherit(fd: RawFd) -> io::Result<OwnedFd> {
    if fd <= libc::STDERR_FILENO {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    set_close_on_exec(fd, true)?;
    // SAFETY: it is open, as the call above shows, and nothing in this process has opened it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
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

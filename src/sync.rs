//! Locks and threads for a daemon in which a panic costs only the work that it interrupts.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, bounded};

static THREAD_ENDS: LazyLock<(Sender<()>, Receiver<()>)> = LazyLock::new(|| bounded(1));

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
    spawn_boxed(name, Box::new(work))
}

/// Not generic, so that the program holds one copy of it.
fn spawn_boxed(name: &str, work: Box<dyn FnOnce() + Send>) -> io::Result<()> {
    let work_and_say_so = move || {
        work();
        THREAD_ENDS.0.try_send(()).ok();
    };
    thread::Builder::new().name(name.to_owned()).spawn(work_and_say_so).map(drop)
}

/// Holds a signal if a thread of [`spawn`] has ended since the last one was taken.
pub fn thread_ends() -> &'static Receiver<()> {
    &THREAD_ENDS.1
}

/// Does `work` on each item, all at once. Those that get no thread take their turn on this one.
pub fn side_by_side<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let results: Vec<_> = items.iter().map(|_| Mutex::new(None)).collect();
    for_each_at_once(items.len(), &|at| *results[at].locked() = Some(work(&items[at])));
    results.iter().filter_map(|result| result.locked().take()).collect()
}

fn for_each_at_once(count: usize, work: &(dyn Fn(usize) + Sync)) {
    thread::scope(|scope| {
        for at in 0..count {
            if thread::Builder::new().spawn_scoped(scope, move || work(at)).is_err() {
                work(at);
            }
        }
    });
}

/// The giving end of one value on its way to another thread. Dropping it ends that thread's wait.
pub struct Promise<T> {
    value: Arc<Mutex<Option<T>>>,
    _unsettled: Sender<()>,
}

pub struct Awaited<T> {
    value: Arc<Mutex<Option<T>>>,
    /// Disconnects once the promise is kept or dropped.
    pub settled: Receiver<()>,
}

pub fn promise<T>() -> (Promise<T>, Awaited<T>) {
    let (value, (unsettled, settled)) = (Arc::default(), bounded(0));
    (Promise { value: Arc::clone(&value), _unsettled: unsettled }, Awaited { value, settled })
}

impl<T> Promise<T> {
    pub fn keep(self, value: T) {
        *self.value.locked() = Some(value);
    }
}

impl<T> Awaited<T> {
    /// Takes the value, unless the promise is dropped or the deadline passes first.
    pub fn wait(&self, deadline: Option<Instant>) -> Option<T> {
        match deadline {
            Some(deadline) => drop(self.settled.recv_deadline(deadline)),
            None => drop(self.settled.recv()),
        }
        self.take()
    }

    pub fn has_come(&self) -> bool {
        self.value.locked().is_some()
    }

    /// Takes the value, if it has come.
    pub fn take(&self) -> Option<T> {
        self.value.locked().take()
    }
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
        let job = Arc::new(Mutex::new(Some(job)));
        let handed = Arc::clone(&job);
        let take_and_work = move || {
            let Some(job) = handed.locked().take() else { return };
            work(job);
        };
        if self.start(Box::new(take_and_work)) {
            return Ok(());
        }
        job.locked().take().map_or(Ok(()), Err)
    }

    fn start(&'static self, work: Box<dyn FnOnce() + Send>) -> bool {
        let work_and_leave = move || {
            contain(work);
            self.busy.fetch_sub(1, Ordering::Relaxed);
        };
        let has_started = self.busy.fetch_add(1, Ordering::Relaxed) < self.limit
            && spawn(self.name, work_and_leave).is_ok();
        if !has_started {
            self.busy.fetch_sub(1, Ordering::Relaxed);
        }
        has_started
    }
}

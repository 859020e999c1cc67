//! Threads that each run one task at a time and stay a while for the next.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::sync::{self, Locked};

/// Short, because idle threads take turns: even a trickle of calls would keep all of a burst's alive.
const LINGER: Duration = Duration::from_secs(5);

type Task = Box<dyn FnOnce() + Send>;

/// A task never waits for another: it gets an idle thread or a new one. Callers bound their number.
#[derive(Clone, Default)]
pub struct Threads(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    work: Condvar,
    gone: Condvar,
}

#[derive(Default)]
struct State {
    /// Never longer than `idle`.
    tasks: VecDeque<Task>,
    idle: usize,
    threads: usize,
    dismissed: bool,
}

impl Threads {
    pub fn run(&self, task: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let mut state = self.state();
        if state.idle > state.tasks.len() {
            state.tasks.push_back(Box::new(task));
            drop(state);
            self.0.work.notify_one();
            return Ok(());
        }
        let pool = self.clone();
        sync::spawn("http", move || pool.serve(Box::new(task)))?;
        state.threads += 1;
        Ok(())
    }

    /// Threads end as soon as they have nothing to do.
    pub fn dismiss(&self) {
        self.state().dismissed = true;
        self.0.work.notify_all();
    }

    pub fn wait_until_gone(&self, limit: Duration) {
        drop(self.0.gone.wait_timeout_while(self.state(), limit, |state| state.threads > 0));
    }

    fn serve(&self, first: Task) {
        for task in [first].into_iter().chain(std::iter::from_fn(|| self.next_task())) {
            // A thread that died of a panic would still be counted.
            sync::contain(task);
        }
        self.state().threads -= 1;
        self.0.gone.notify_all();
    }

    fn next_task(&self) -> Option<Task> {
        let mut state = self.state();
        state.idle += 1;
        let waited = self.0.work.wait_timeout_while(state, LINGER, |s| s.tasks.is_empty() && !s.dismissed);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.idle -= 1;
        state.tasks.pop_front()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.locked()
    }
}

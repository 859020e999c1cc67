//! The worker's errands: whatever blocks runs on a thread of its own, one at a time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;

use super::{Event, OUT_OF_THREADS_PAUSE, Worker};
use crate::protocol::{Era, List, Object};
use crate::upstream::connect::{ConnectError, Connected, Connector};
use crate::upstream::lifecycle::Attempt;
use crate::upstream::link::{Link, NoResult};
use crate::upstream::listing::Fetched;
use crate::upstream::transport::Fault;
use crate::upstream::upkeep::{Chore, Wants};
use crate::{log, sync};

const PING_PATIENCE: Duration = Duration::from_secs(30);

pub enum Outcome {
    Connected(Box<Result<Connected, ConnectError>>),
    Refreshed {
        link: Arc<Link>,
        fetched: Box<Result<Fetched, NoResult>>,
        announced: Vec<List>,
        waiters: Vec<Sender<()>>,
    },
    Pinged(Arc<Link>, Result<(), NoResult>),
    Done,
}

pub enum Errand {
    Connecting(Arc<Connector>),
    Other,
}

impl Worker {
    /// Starts the errand that is due, or tells when one will be.
    pub(super) fn send_errand(&mut self, now: Instant) -> Option<Instant> {
        if self.errand.is_some() {
            return None;
        }
        if now < self.no_errand_before {
            return Some(self.no_errand_before);
        }
        if let Some(link) = self.closing.last().cloned() {
            if self.start_errand(Errand::Other, silently(move || link.transport().wait_closed())) {
                self.closing.pop();
            }
        } else if let Some((link, upkeep)) = &mut self.current {
            let link = Arc::clone(link);
            let is_watched = !self.server.subscriptions.is_empty();
            let chore = upkeep.next(&mut self.server.shared(), is_watched, now);
            match chore {
                Ok(chore) => self.do_chore(link, chore, now),
                Err(later) => return Some(later),
            }
        } else if let Some(attempt) = self.lifecycle.begin(now) {
            self.connect(attempt);
        } else {
            return self.lifecycle.next_attempt();
        }
        self.errand.is_none().then_some(now)
    }

    fn start_errand(&mut self, errand: Errand, work: impl FnOnce() -> Outcome + Send + 'static) -> bool {
        let server = Arc::clone(&self.server);
        let started = sync::spawn("errand", move || server.tell_worker(Event::Returned(sync::contain(work))));
        match &started {
            Ok(()) => self.errand = Some(errand),
            Err(error) => {
                log::error!(server: self.server.name, "cannot start a thread: {error}");
                self.no_errand_before = Instant::now() + OUT_OF_THREADS_PAUSE;
            }
        }
        started.is_ok()
    }

    fn connect(&mut self, attempt: Attempt) {
        self.server.shared().wants = Wants::default();
        let connector = Connector::new(&self.server);
        let last_seen = self.catalog.as_ref().map(|catalog| catalog.revision.era());
        let errand = Errand::Connecting(Arc::clone(&connector));
        if !self.start_errand(errand, move || Outcome::Connected(Box::new(connector.run(attempt, last_seen))))
        {
            self.attempt_failed(&ConnectError::Failed("the daemon is out of threads".to_owned()));
        }
    }

    fn do_chore(&mut self, link: Arc<Link>, chore: Chore, now: Instant) {
        let (server, patience) = (Arc::clone(&self.server), link.setup.config.connect_timeout);
        match chore {
            Chore::Recycle(setting) => {
                log::info!(server: server.name, "stopped until it is needed again (`{setting}`)");
                self.lifecycle.recycled(now);
                self.disconnect(&Fault::Lost(format!("it was recycled (`{setting}`)")), false);
                if !server.subscriptions.is_empty() {
                    self.lifecycle.wake(now);
                }
            }
            Chore::Subscribe => {
                self.start_errand(Errand::Other, silently(move || server.subscriptions.renew(&link)));
            }
            Chore::Refresh { lists, announced, waiters } => {
                let Some(catalog) = self.catalog.as_deref().cloned() else { return };
                let mut fetched = Fetched { catalog, warnings: self.list_warnings.clone() };
                self.start_errand(Errand::Other, move || {
                    let fetched = Box::new(fetched.update(&link, &lists, now + patience).map(|()| fetched));
                    Outcome::Refreshed { link, fetched, announced, waiters }
                });
            }
            Chore::Ping => {
                let method = if link.era() == Era::Legacy { "ping" } else { "server/discover" };
                self.start_errand(Errand::Other, move || {
                    let heard = link.request(method, Object::new(), now + patience.min(PING_PATIENCE));
                    Outcome::Pinged(link, heard.map(drop))
                });
            }
        }
    }

    pub(super) fn errand_returned(&mut self, outcome: Option<Outcome>) {
        if let Some(Errand::Connecting(connector)) = self.errand.take() {
            let result = match outcome {
                Some(Outcome::Connected(result)) => *result,
                _ => Err(ConnectError::Failed("an internal error ended the attempt; see the log".to_owned())),
            };
            return self.attempt_ended(&connector, result);
        }
        match outcome {
            Some(Outcome::Refreshed { link, fetched, announced, waiters: _waiters })
                if self.is_current(&link) =>
            {
                match *fetched {
                    Ok(fetched) => self.adopt(fetched, announced),
                    Err(NoResult::Loop) => {
                        self.forget_catalog();
                        self.lose(&Fault::Lost(link.explain(List::Tools.method(), &NoResult::Loop)));
                    }
                    Err(why) => {
                        let why = link.explain(List::Tools.method(), &why);
                        log::warn!(server: self.server.name, "keeping its earlier tools, because {why}");
                        self.current.iter_mut().for_each(|(_, upkeep)| upkeep.refresh_failed(Instant::now()));
                    }
                }
            }
            Some(Outcome::Pinged(link, Err(why))) if self.is_current(&link) => match why {
                NoResult::Silence => self.lose(&Fault::Lost("it did not answer the keepalive".to_owned())),
                NoResult::Fault(fault @ (Fault::Unreachable(_) | Fault::Lost(_) | Fault::NeedsLogin(_))) => {
                    self.lose(&fault)
                }
                // Any reply proves that it lives.
                _ => {}
            },
            _ => {}
        }
    }

    fn attempt_ended(&mut self, connector: &Connector, result: Result<Connected, ConnectError>) {
        let result = result.and_then(|connected| match connected.link.ended() {
            Some(fault) => Err(ConnectError::of(&fault, connected.link.describe(&fault))),
            None => Ok(connected),
        });
        match result {
            Ok(connected) if !connector.is_called_off() => self.go_live(connected),
            result => {
                let link = connector.link();
                link.iter().for_each(|link| link.close(&Fault::Lost("the handshake failed".to_owned())));
                self.closing.extend(link);
                result
                    .err()
                    .filter(|_| !connector.is_called_off())
                    .inspect(|error| self.attempt_failed(error));
            }
        }
    }

    pub(super) fn call_off_attempt(&self) {
        if let Some(Errand::Connecting(connector)) = &self.errand {
            connector.call_off();
        }
    }
}

/// An errand with nothing to report.
fn silently(work: impl FnOnce()) -> impl FnOnce() -> Outcome {
    || {
        work();
        Outcome::Done
    }
}

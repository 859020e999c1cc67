//! A server's worker thread: it keeps the deadlines, follows the lifecycle and sends out errands.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use super::cache::Cache;
use super::calls::Call;
use super::connect::{ConnectError, Connected, Connector};
use super::lifecycle::{Attempt, Lifecycle};
use super::link::{Link, NoResult};
use super::listing::Fetched;
use super::transport::{CallId, Fault};
use super::upkeep::{Chore, Upkeep, Wants};
use super::{Listing, Report, Server, State, Status};
use crate::config::Start;
use crate::protocol::{Catalog, Era, List, Object};
use crate::{log, sync, text};

const PING_PATIENCE: Duration = Duration::from_secs(30);
/// How soon to try again when no thread could be started for an errand.
const OUT_OF_THREADS_PAUSE: Duration = Duration::from_secs(1);

/// An order's sender is dropped when the order has been carried out.
pub enum Event {
    /// Look at the calls and at [`Wants`].
    Nudge,
    Launch(Launch, Sender<()>),
    Reconnect(Sender<()>),
    Republish(Sender<()>),
    Refresh(Sender<()>),
    Stop(Sender<()>),
    Lost(Arc<Link>, Fault),
    /// The session is gone, though calls that it had accepted may still be answered.
    Expired(Arc<Link>),
    CallFailed(CallId, Box<Call>, Fault),
    /// The errand is over. `None` means that it panicked.
    Returned(Option<Outcome>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Launch {
    AsConfigured,
    /// Even a lazy server.
    Now,
}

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

enum Errand {
    Connecting(Arc<Connector>),
    Other,
}

pub struct Worker {
    server: Arc<Server>,
    events: Receiver<Event>,
    lifecycle: Lifecycle,
    /// The established connection, and what it needs done.
    current: Option<(Arc<Link>, Upkeep)>,
    /// Closed connections whose processes must be gone before the next attempt.
    closing: Vec<Arc<Link>>,
    errand: Option<Errand>,
    no_errand_before: Instant,
    /// `None` until the first launch.
    cache: Option<Cache>,
    catalog: Option<Arc<Catalog>>,
    list_warnings: Vec<(List, String)>,
    unchecked: Option<String>,
    error: Option<String>,
    connections: u32,
    first_attempt: Option<Instant>,
    reported: Option<Status>,
}

impl Worker {
    pub fn new(server: Arc<Server>, events: Receiver<Event>) -> Self {
        Worker {
            lifecycle: idle_lifecycle(),
            server,
            events,
            current: None,
            closing: Vec::new(),
            errand: None,
            no_errand_before: Instant::now(),
            cache: None,
            catalog: None,
            list_warnings: Vec::new(),
            unchecked: None,
            error: None,
            connections: 0,
            first_attempt: None,
            reported: None,
        }
    }

    pub fn run(mut self) {
        loop {
            let alarm =
                sync::contain(|| self.look_around()).unwrap_or(Some(Instant::now() + OUT_OF_THREADS_PAUSE));
            let event = match alarm {
                Some(alarm) => self.events.recv_deadline(alarm).ok(),
                None => self.events.recv().ok(),
            };
            match event {
                Some(Event::Stop(_done)) => return self.stop(),
                Some(event) => drop(sync::contain(|| self.handle(event))),
                None => {}
            }
        }
    }

    /// Does what is due, and tells when to look again.
    fn look_around(&mut self) -> Option<Instant> {
        let now = Instant::now();
        self.server.shared().is_nudged = false;
        self.server.expire(now);
        let mut next = None;
        if self.cache.is_some() {
            let mut shared = self.server.shared();
            let is_needed = std::mem::take(&mut shared.wants.connection) || !shared.calls.waiting.is_empty();
            drop(shared);
            if is_needed {
                self.lifecycle.wake(now);
            }
            next = self.send_errand(now);
            self.report_status();
        }
        let mut shared = self.server.shared();
        shared.alarm = shared.calls.next_deadline().into_iter().chain(next).min();
        shared.alarm
    }

    /// Starts the errand that is due, or tells when one will be.
    fn send_errand(&mut self, now: Instant) -> Option<Instant> {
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

    fn handle(&mut self, event: Event) {
        match event {
            Event::Nudge | Event::Stop(_) => {}
            Event::Launch(launch, _done) => self.launch(launch),
            Event::Reconnect(_done) => {
                // Not closed: its calls keep it alive for as long as they need it.
                let earlier = (self.current.take(), self.server.shared().link.take());
                self.connections = self.connections.saturating_sub(earlier.0.is_some().into());
                self.launch(Launch::Now);
            }
            Event::Republish(_done) => self.report_listing(Vec::new()),
            Event::Refresh(done) => {
                if let Some((_, upkeep)) = &mut self.current {
                    upkeep.refresh_for(done);
                }
            }
            Event::Lost(link, fault) if self.is_current(&link) => self.lose(&fault),
            Event::Lost(link, fault) => {
                link.close(&fault);
                self.server.fail_calls_on(&link, &fault, true);
            }
            Event::Expired(link) if self.is_current(&link) => {
                log::info!(server: self.server.name, "its session has expired; opening another");
                // Not closed: its calls keep it alive for as long as they need it.
                self.current = None;
                self.lifecycle.renew(Instant::now());
            }
            Event::Expired(_) => {}
            Event::CallFailed(id, call, fault) => {
                self.report_status();
                match fault {
                    Fault::SessionExpired => self.server.offer_again(id, *call, &fault),
                    _ => self.server.fail(id, *call, &fault, true),
                }
                self.server.advance(self.server.shared());
            }
            Event::Returned(outcome) => self.errand_returned(outcome),
        }
    }

    fn errand_returned(&mut self, outcome: Option<Outcome>) {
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

    fn go_live(&mut self, Connected { link, fetched, unchecked }: Connected) {
        let (now, catalog) = (Instant::now(), &fetched.catalog);
        log::info!(server: self.server.name, "ready, with {} tools (MCP {})", catalog.tools.len(), catalog.revision);
        self.current = Some((Arc::clone(&link), Upkeep::new(&link.setup.config, catalog, now)));
        self.lifecycle.connected(now);
        self.connections += 1;
        (self.unchecked, self.error, self.first_attempt) = (unchecked, None, None);
        self.adopt(fetched, Vec::new());
        let mut shared = self.server.shared();
        (shared.link, shared.last_use, shared.last_answer) = (Some(link), now, now);
        drop(shared);
        self.report_status();
        self.server.advance(self.server.shared());
    }

    fn attempt_failed(&mut self, error: &ConnectError) {
        self.lifecycle.failed(Instant::now(), error.setback());
        self.first_attempt = None;
        if matches!(error, ConnectError::Blocked(_)) {
            self.forget_catalog();
        }
        self.note_error("cannot connect", error.cause());
        self.report_status();
        let strike = matches!(error, ConnectError::Failed(_));
        self.server.fail_waiting(&self.server.wording().not_connected(error), strike);
    }

    fn lose(&mut self, fault: &Fault) {
        let (Some((link, _)), now) = (&self.current, Instant::now()) else { return };
        let cause = link.describe(fault);
        match fault {
            Fault::SessionExpired | Fault::NeedsLogin(_) => self.lifecycle.renew(now),
            _ => self.lifecycle.lost(now),
        }
        self.note_error("lost the connection", &cause);
        self.disconnect(fault, true);
    }

    /// A parked server would otherwise log the same line every minute.
    fn note_error(&mut self, what: &str, cause: &str) {
        let cause = text::redact(cause).into_owned();
        if self.error.as_ref() != Some(&cause) {
            log::warn!(server: self.server.name, "{what}: {cause}");
        }
        self.error = Some(cause);
    }

    /// Closes the current connection, and settles its calls once `status` shows why.
    fn disconnect(&mut self, fault: &Fault, may_strike: bool) {
        self.server.shared().link = None;
        let Some((link, _)) = self.current.take() else { return };
        link.close(fault);
        self.report_status();
        self.server.fail_calls_on(&link, fault, may_strike);
        self.closing.push(link);
    }

    fn call_off_attempt(&self) {
        if let Some(Errand::Connecting(connector)) = &self.errand {
            connector.call_off();
        }
    }

    fn launch(&mut self, launch: Launch) {
        let (now, setup) = (Instant::now(), self.server.setup());
        self.call_off_attempt();
        let cache = Cache::new(&self.server.context.paths, &self.server.name, &setup.config);
        if self.cache.as_ref() != Some(&cache) {
            self.catalog = cache.load().map(Arc::new);
            (self.cache, self.list_warnings) = (Some(cache), Vec::new());
        }
        self.report_listing(Vec::new());
        (self.lifecycle, self.error, self.first_attempt) = (idle_lifecycle(), None, None);
        let is_lazy = setup.config.start == Start::Lazy && launch == Launch::AsConfigured;
        if !is_lazy || self.catalog.is_none() || !self.server.subscriptions.is_empty() {
            self.lifecycle.start(now);
            self.first_attempt = Some(now);
        }
        self.disconnect(&Fault::Lost("it was restarted".to_owned()), false);
        self.reported = None;
        self.report_status();
    }

    fn stop(mut self) {
        let cause = "it has been stopped";
        self.server.shared().is_stopped = true;
        self.call_off_attempt();
        self.disconnect(&Fault::Lost(cause.to_owned()), false);
        // Calls may be left on a connection whose session had expired.
        let stragglers = self.server.shared().calls.take_sent(|_, _| true);
        for (id, call) in stragglers {
            self.server.fail(id, call, &Fault::Lost(cause.to_owned()), false);
        }
        while let Some(event) =
            self.events.try_recv().ok().or_else(|| self.errand.as_ref().and_then(|_| self.events.recv().ok()))
        {
            if matches!(event, Event::Returned(_) | Event::CallFailed(..)) {
                self.handle(event);
            }
        }
        self.server.fail_waiting(&self.server.wording().unavailable(cause), false);
        self.closing.iter().for_each(|link| link.transport().wait_closed());
    }

    fn is_current(&self, link: &Arc<Link>) -> bool {
        self.current.as_ref().is_some_and(|(current, _)| Arc::ptr_eq(current, link))
    }

    fn adopt(&mut self, Fetched { catalog, warnings }: Fetched, announced: Vec<List>) {
        for (_, warning) in warnings.iter().filter(|warning| !self.list_warnings.contains(warning)) {
            log::warn!(server: self.server.name, "{warning}");
        }
        self.list_warnings = warnings;
        let has_changed = self.catalog.as_deref() != Some(&catalog);
        if has_changed {
            self.cache.iter().for_each(|cache| cache.save(&catalog));
            self.catalog = Some(Arc::new(catalog));
        }
        if has_changed || !announced.is_empty() {
            self.report_listing(announced);
        }
    }

    fn forget_catalog(&mut self) {
        if self.catalog.take().is_some() {
            self.report_listing(Vec::new());
        }
    }

    fn report_listing(&self, announced: Vec<List>) {
        let listing = self.catalog.clone().map(|catalog| {
            let review = self.server.guard().inspect(&catalog, self.server.setup().config.pin);
            Listing { catalog, review, announced }
        });
        self.server.context.report(&self.server.name, Report::Listing(listing));
    }

    fn report_status(&mut self) {
        let link = self.current.as_ref().map(|(link, _)| link);
        // Some servers let anyone connect, and ask for a login only when a tool is called.
        let challenge = link.and_then(|_| self.server.shared().wants.challenge.clone());
        let list_warnings = self.list_warnings.iter().map(|(_, warning)| warning);
        let status = Status {
            state: if challenge.is_some() { State::NeedsLogin } else { self.lifecycle.state() },
            pid: link.and_then(|link| link.transport().pid()),
            restarts: self.connections.saturating_sub(1),
            error: challenge.map(|cause| text::redact(&cause).into_owned()).or_else(|| self.error.clone()),
            warnings: self.unchecked.iter().chain(list_warnings).cloned().collect(),
            ready_since: self.lifecycle.ready_since(),
            retry_at: self.lifecycle.next_attempt(),
            first_attempt: self.first_attempt,
        };
        if self.reported.as_ref() != Some(&status) && !self.server.shared().is_stopped {
            self.reported = Some(status.clone());
            self.server.context.report(&self.server.name, Report::Status(status));
        }
    }
}

fn idle_lifecycle() -> Lifecycle {
    Lifecycle::idle(RandomState::new().hash_one(()) as u8)
}

/// An errand with nothing to report.
fn silently(work: impl FnOnce()) -> impl FnOnce() -> Outcome {
    || {
        work();
        Outcome::Done
    }
}

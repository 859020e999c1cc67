//! A server's worker thread: it keeps the deadlines, follows the lifecycle and sends out errands.

mod errands;
mod reports;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use super::cache::Cache;
use super::calls::Call;
use super::connect::{ConnectError, Connected};
use super::lifecycle::Lifecycle;
use super::link::Link;
use super::transport::{CallId, Fault};
use super::upkeep::Upkeep;
use super::{Server, Status};
use crate::config::Start;
use crate::protocol::{Catalog, List};
use crate::{log, sync, text};
use errands::{Errand, Outcome};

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
                if let Some(Errand::Connecting(_)) = self.errand {
                    self.server.context.gate.rouse();
                }
            }
            next = self.send_errand(now);
            self.report_status();
        }
        let mut shared = self.server.shared();
        shared.alarm = shared.calls.next_deadline().into_iter().chain(next).min();
        shared.alarm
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
        if let Some(remote) = self.server.remote() {
            remote.settle();
        }
    }

    fn is_current(&self, link: &Arc<Link>) -> bool {
        self.current.as_ref().is_some_and(|(current, _)| Arc::ptr_eq(current, link))
    }
}

fn idle_lifecycle() -> Lifecycle {
    Lifecycle::idle(RandomState::new().hash_one(()) as u8)
}

//! One session with a remote server, and the table of messages on their way to it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use super::exchange::{Exchange, Purpose};
use super::remote::Endpoint;
use super::threads::Threads;
use crate::config::TransportKind;
use crate::log;
use crate::net::{Cancel, Request, Url};
use crate::protocol::{Era, Json, Message, Revision};
use crate::sync::Locked;
use crate::upstream::transport::{CallId, Fault, Inbox, Outgoing, Transport};

/// Messages in flight beyond the calls: notifications, answers, pings and listings.
const MAX_OTHER_MESSAGES: usize = 256;
const GOODBYE_TIME: Duration = Duration::from_secs(2);

pub struct Connection(Arc<Link>);

/// What the threads of a connection share.
pub struct Link {
    pub endpoint: Arc<Endpoint>,
    pub inbox: Arc<dyn Inbox>,
    pub threads: Threads,
    /// Ends the stream on which the server speaks unasked.
    pub listening: Cancel,
    state: Mutex<State>,
}

/// Where requests go and what they say of the session.
#[derive(Clone)]
pub struct Route {
    pub url: Url,
    pub session: Option<String>,
    pub revision: Option<Revision>,
    /// HTTP+SSE: `url` came from the event stream, and so will every answer.
    pub answers_on_stream: bool,
}

struct State {
    route: Arc<Route>,
    flights: HashMap<Ticket, Flight>,
    one_way_count: u64,
    /// Set when `notifications/initialized` has been answered. Servers refuse what overtakes it.
    initialized: Option<Arc<OnceLock<()>>>,
    expired: bool,
    closed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Ticket {
    Call(CallId),
    OneWay(u64),
}

struct Flight {
    cancel: Cancel,
    may_have_run: bool,
}

impl Connection {
    pub fn new(endpoint: Arc<Endpoint>, inbox: Arc<dyn Inbox>) -> Self {
        let route =
            Route { url: endpoint.url.clone(), session: None, revision: None, answers_on_stream: false };
        let state = Mutex::new(State {
            route: Arc::new(route),
            flights: HashMap::new(),
            one_way_count: 0,
            initialized: None,
            expired: false,
            closed: false,
        });
        let (threads, listening) = Default::default();
        Self(Arc::new(Link { endpoint, inbox, threads, listening, state }))
    }
}

impl Transport for Connection {
    fn send(&self, message: Outgoing<'_>) -> Result<(), Fault> {
        let link = &self.0;
        let body = message.body.to_buf();
        let purpose = Purpose::of(message.role, body.view());
        let cancel = Cancel::default();
        let mut state = link.state();
        let ticket = state.admit(purpose.id(), &cancel, link.endpoint.max_concurrency)?;
        let after = state.initialized.clone();
        let opens =
            (purpose == Purpose::Initialized).then(|| state.initialized.insert(Arc::default()).clone());
        drop(state);

        let (revision, headers) = (message.revision, message.headers);
        let exchange = Exchange { link: link.clone(), ticket, purpose, revision, headers, body, cancel };
        let started = link.threads.run(move || {
            after.inspect(|initialized| *initialized.wait());
            exchange.run();
            opens.inspect(|initialized| *initialized.get_or_init(|| ()));
        });
        started.map_err(|error| {
            link.state().initialized.take_if(|_| purpose == Purpose::Initialized);
            link.finish(ticket);
            Fault::Busy { detail: format!("cannot start a thread: {error}"), retry_after: None }
        })
    }

    fn abandon(&self, id: CallId) {
        if let Some(flight) = self.0.state().flights.get(&Ticket::Call(id)) {
            flight.cancel.cancel();
        }
    }

    fn established(&self, revision: Revision) {
        let link = self.0.clone();
        link.reroute(|route| route.revision = Some(revision));
        if revision.era() == Era::Legacy && !link.route().answers_on_stream {
            let after = link.state().initialized.clone();
            let started = self.0.threads.run(move || {
                after.inspect(|initialized| *initialized.wait());
                link.listen();
            });
            if let Err(error) = started {
                log::warn!(server: &self.0.endpoint.name, "cannot listen for notifications: {error}");
            }
        }
    }

    fn never_delivered(&self, id: CallId) -> bool {
        self.abandon(id);
        let state = self.0.state();
        state.flights.get(&Ticket::Call(id)).is_some_and(|flight| !flight.may_have_run)
    }

    fn kind(&self) -> TransportKind {
        if self.0.route().answers_on_stream { TransportKind::Sse } else { TransportKind::Http }
    }

    fn pid(&self) -> Option<u32> {
        None
    }

    fn close(&self) {
        let link = &self.0;
        let mut state = link.state();
        if std::mem::replace(&mut state.closed, true) {
            return;
        }
        state.flights.values().for_each(|flight| flight.cancel.cancel());
        let has_session = state.route.session.is_some() && !state.expired;
        drop(state);
        link.listening.cancel();

        if has_session {
            let (route, endpoint) = (link.route(), link.endpoint.clone());
            // Without the goodbye the session ends too, only later.
            let _ = link.threads.run(move || {
                let request = route.address(&endpoint, Request::delete(&route.url));
                endpoint.send_once(request.deadline(Instant::now() + GOODBYE_TIME));
            });
        }
        link.threads.dismiss();
    }

    fn wait_closed(&self) {
        self.0.threads.wait_until_gone(GOODBYE_TIME);
        self.0.endpoint.settle();
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}

impl State {
    fn admit(&mut self, id: Option<CallId>, cancel: &Cancel, max_calls: usize) -> Result<Ticket, Fault> {
        if self.closed {
            return Err(Fault::Unreachable("the connection is closed".into()));
        }
        if self.flights.len() >= max_calls.saturating_add(MAX_OTHER_MESSAGES) {
            let detail = format!("{} messages are already waiting for the server", self.flights.len());
            return Err(Fault::Busy { detail, retry_after: None });
        }
        self.one_way_count += u64::from(id.is_none());
        let ticket = id.map_or(Ticket::OneWay(self.one_way_count), Ticket::Call);
        self.flights.insert(ticket, Flight { cancel: cancel.clone(), may_have_run: false });
        Ok(ticket)
    }
}

impl Route {
    /// Adds the headers that every request of the session carries.
    pub fn address<'a>(&self, endpoint: &Endpoint, request: Request<'a>) -> Request<'a> {
        let mut request = endpoint.configured(request);
        if let Some(session) = &self.session {
            request = request.header("mcp-session-id", session);
        }
        match self.revision {
            Some(revision) => request.header("mcp-protocol-version", revision.as_str()),
            None => request,
        }
    }
}

impl Link {
    pub fn route(&self) -> Arc<Route> {
        self.state().route.clone()
    }

    pub fn reroute(&self, change: impl FnOnce(&mut Route)) {
        change(Arc::make_mut(&mut self.state().route));
    }

    /// The last moment at which a message is known not to have left.
    pub fn depart(&self, ticket: Ticket) -> Result<(), Fault> {
        let mut state = self.state();
        if state.expired {
            return Err(Fault::SessionExpired);
        }
        let flight = state.flights.get_mut(&ticket).filter(|flight| !flight.cancel.is_cancelled());
        flight.ok_or_else(|| Fault::Unreachable("the request was withdrawn".into()))?.may_have_run = true;
        Ok(())
    }

    /// The server has said that it did not run the message, which may [`Self::depart`] again.
    pub fn turn_back(&self, ticket: Ticket) {
        self.state().flights.entry(ticket).and_modify(|flight| flight.may_have_run = false);
    }

    /// From here on, abandoning the call does not cut its socket.
    pub fn finish(&self, ticket: Ticket) {
        self.state().flights.remove(&ticket);
    }

    /// Hands over a message or batch. Other JSON is some server's heartbeat.
    pub fn pass_on(&self, json: Json, via: Option<CallId>) {
        if json.is_array() || Message::read(json).is_ok() {
            self.inbox.received(json, via);
        }
    }

    /// Reports that a message got no answer.
    pub fn fail(&self, ticket: Ticket, fault: Fault) {
        let mut state = self.state();
        state.expired |= matches!(fault, Fault::SessionExpired);
        let may_have_run = matches!(fault, Fault::Lost(_) | Fault::TooLarge);
        state.flights.entry(ticket).and_modify(|flight| flight.may_have_run = may_have_run);
        drop(state);
        match ticket {
            Ticket::Call(id) => self.inbox.failed(id, fault),
            Ticket::OneWay(_) => {
                log::debug!(server: &self.endpoint.name, "a notification was not accepted: {fault:?}")
            }
        }
    }

    /// Reports that the connection is over, unless we ended it ourselves.
    pub fn end(&self, fault: Fault) {
        let mut state = self.state();
        state.expired |= matches!(fault, Fault::SessionExpired);
        if !state.closed {
            drop(state);
            self.inbox.closed(fault);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.locked()
    }
}

//! One session with a remote server, and the table of messages on their way to it.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use super::crew::Crew;
use super::exchange::{Exchange, Purpose};
use super::remote::Endpoint;
use crate::log;
use crate::net::{Cancel, Request, Url};
use crate::protocol::{Era, Revision};
use crate::upstream::transport::{CallId, Fault, Inbox, Outgoing, Transport};

/// Messages in flight beyond the calls: notifications, answers, pings and listings.
const MAX_OTHER_MESSAGES: usize = 256;
/// How long a fault that ends the connection waits for the other calls to learn their own fate.
const SETTLE_TIME: Duration = Duration::from_secs(5);
const GOODBYE_TIME: Duration = Duration::from_secs(2);

pub struct Connection(Arc<Link>);

/// What the threads of a connection share.
pub struct Link {
    pub endpoint: Arc<Endpoint>,
    pub inbox: Arc<dyn Inbox>,
    pub crew: Crew,
    /// Ends the stream on which the server speaks unasked.
    pub listening: Cancel,
    state: Mutex<State>,
    settled: Condvar,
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
    settling: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Ticket {
    Call(CallId),
    OneWay(u64),
}

struct Flight {
    cancel: Cancel,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Queued,
    /// No status has come yet.
    Posted,
    Accepted,
    Refused,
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
            settling: false,
        });
        let (crew, listening, settled) = Default::default();
        Self(Arc::new(Link { endpoint, inbox, crew, listening, state, settled }))
    }
}

impl Transport for Connection {
    fn send(&self, message: Outgoing<'_>) -> Result<(), Fault> {
        let link = &self.0;
        let body = message.body.to_buf();
        let purpose = Purpose::of(message.role, body.view());
        if purpose == Purpose::Cancellation && message.revision.is_some_and(|r| r.era() == Era::Modern) {
            // In this era, closing the response has said it.
            return Ok(());
        }
        let cancel = Cancel::default();
        let mut state = link.state();
        let ticket = state.admit(purpose.id(), &cancel, link.endpoint.max_concurrency)?;
        let after = state.initialized.clone();
        let opens =
            (purpose == Purpose::Initialized).then(|| state.initialized.insert(Arc::default()).clone());
        drop(state);

        let (revision, headers) = (message.revision, message.headers);
        let exchange = Exchange { link: link.clone(), ticket, purpose, revision, headers, body, cancel };
        let started = link.crew.run(move || {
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
            let started = self.0.crew.run(move || {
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
        state
            .flights
            .get(&Ticket::Call(id))
            .is_some_and(|f| matches!(f.stage, Stage::Queued | Stage::Refused))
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
        link.settled.notify_all();
        if has_session {
            let (route, endpoint) = (link.route(), link.endpoint.clone());
            // Without the goodbye the session ends too, only later.
            let _ = link.crew.run(move || {
                let request = route.address(&endpoint, Request::delete(&route.url));
                endpoint.send_once(request.deadline(Instant::now() + GOODBYE_TIME));
            });
        }
        link.crew.dismiss();
    }

    fn wait_closed(&self) {
        self.0.crew.wait_until_gone(GOODBYE_TIME);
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
        self.flights.insert(ticket, Flight { cancel: cancel.clone(), stage: Stage::Queued });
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
    pub fn depart(&self, ticket: Ticket) -> Result<Arc<Route>, Fault> {
        let mut state = self.state();
        if state.expired {
            return Err(Fault::SessionExpired);
        }
        let flight = state.flights.get_mut(&ticket).filter(|flight| !flight.cancel.is_cancelled());
        flight.ok_or_else(|| Fault::Unreachable("the request was withdrawn".into()))?.stage = Stage::Posted;
        Ok(state.route.clone())
    }

    pub fn advance(&self, ticket: Ticket, stage: Stage) {
        self.change_flights(|flights| {
            flights.entry(ticket).and_modify(|flight| flight.stage = stage);
        });
    }

    /// From here on, abandoning the call does not cut its socket.
    pub fn finish(&self, ticket: Ticket) {
        self.change_flights(|flights| drop(flights.remove(&ticket)));
    }

    /// Reports that a message got no answer.
    pub fn fail(&self, ticket: Ticket, fault: Fault) {
        let ran = matches!(fault, Fault::Lost(_) | Fault::TooLarge);
        self.advance(ticket, if ran { Stage::Accepted } else { Stage::Refused });
        match (ticket, fault) {
            (Ticket::Call(id), fault) => {
                if matches!(fault, Fault::SessionExpired | Fault::NeedsLogin(_) | Fault::Unreachable(_)) {
                    self.settle(&fault);
                }
                self.inbox.failed(id, fault);
            }
            (Ticket::OneWay(_), fault) => {
                log::debug!(server: &self.endpoint.name, "a notification was not accepted: {fault:?}");
            }
        }
    }

    /// Reports that the connection is over, unless we ended it ourselves.
    pub fn end(&self, fault: Fault) {
        self.settle(&fault);
        if !self.state().closed {
            self.inbox.closed(fault);
        }
    }

    /// What refused one call is about to refuse the others in flight. Were the connection closed
    /// before they hear it, they could not be told from calls that ran, nor be sent again.
    fn settle(&self, fault: &Fault) {
        let mut state = self.state();
        state.expired |= matches!(fault, Fault::SessionExpired);
        state.settling = true;
        drop(self.settled.wait_timeout_while(state, SETTLE_TIME, |state| {
            !state.closed && state.flights.values().any(|flight| flight.stage == Stage::Posted)
        }));
    }

    fn change_flights(&self, change: impl FnOnce(&mut HashMap<Ticket, Flight>)) {
        let mut state = self.state();
        change(&mut state.flights);
        // A wake-up is a system call even when nobody waits.
        if state.settling {
            self.settled.notify_all();
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

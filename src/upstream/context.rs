//! What all servers share, and what they report.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use crossbeam_channel::Sender;

use super::State;
use super::gate::Gate;
use super::subscriptions::Subscriptions;
use crate::config::{Paths, Settings, TransportKind};
use crate::protocol::{Catalog, JsonBuf, List, LogLevel};
use crate::security::Review;
use crate::sync::Locked;

type Reporter = dyn Fn(&Arc<str>, Report) + Send + Sync;

pub struct Context {
    pub(super) paths: Paths,
    pub(super) gate: Gate,
    settings: Mutex<Arc<Settings>>,
    /// By server. Clients keep theirs while an entry is disabled or invalid, and then has a new server.
    subscriptions: Mutex<HashMap<String, Weak<Subscriptions>>>,
    report: Box<Reporter>,
    announcements: Sender<Announcement>,
}

impl Context {
    /// Announcements are dropped while their channel is full.
    pub fn new(
        paths: Paths,
        report: impl Fn(&Arc<str>, Report) + Send + Sync + 'static,
        announcements: Sender<Announcement>,
    ) -> Self {
        let (gate, settings, subscriptions) = Default::default();
        Context { paths, gate, settings, subscriptions, report: Box::new(report), announcements }
    }

    pub fn configure(&self, settings: &Settings) {
        *self.settings.locked() = Arc::new(settings.clone());
        self.gate.set_width(settings.max_starting);
    }

    pub(super) fn settings(&self) -> Arc<Settings> {
        Arc::clone(&self.settings.locked())
    }

    pub(super) fn subscriptions_of(&self, server: &str) -> Arc<Subscriptions> {
        let mut all = self.subscriptions.locked();
        all.retain(|_, subscriptions| subscriptions.strong_count() > 0);
        let subscriptions = all.get(server).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(server.to_owned(), Arc::downgrade(&subscriptions));
        subscriptions
    }

    pub(super) fn report(&self, server: &Arc<str>, report: Report) {
        (self.report)(server, report);
    }

    pub(super) fn announce(&self, server: &Arc<str>, news: News) {
        self.announcements.try_send(Announcement { server: Arc::clone(server), news }).ok();
    }
}

/// A change in a server that the registry or `status` must show.
pub enum Report {
    Status(Status),
    /// `None` means that what the server offers is not known.
    Listing(Option<Listing>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    pub state: State,
    /// That of the connection, while there is one.
    pub transport: Option<TransportKind>,
    pub pid: Option<u32>,
    /// Connections made since the first.
    pub restarts: u32,
    /// Why the server is not ready.
    pub error: Option<String>,
    pub warnings: Vec<String>,
    pub ready_since: Option<Instant>,
    pub retry_at: Option<Instant>,
    /// When the server was started, for as long as its first attempt has no outcome.
    pub first_attempt: Option<Instant>,
}

impl Status {
    pub fn new(state: State, error: Option<String>) -> Self {
        Status {
            state,
            transport: None,
            pid: None,
            restarts: 0,
            error,
            warnings: Vec::new(),
            ready_since: None,
            retry_at: None,
            first_attempt: (state == State::Starting).then(Instant::now),
        }
    }
}

#[derive(Clone)]
pub struct Listing {
    pub catalog: Arc<Catalog>,
    pub review: Arc<Review>,
    /// The lists that the server said had changed, whether or not they now differ.
    pub announced: Vec<List>,
}

/// What a server says to nobody in particular.
pub struct Announcement {
    pub server: Arc<str>,
    pub news: News,
}

/// Each holds its notification's params.
pub enum News {
    ResourceUpdated(JsonBuf),
    Log(LogLevel, JsonBuf),
    ElicitationComplete(JsonBuf),
}

//! The table of one server's unfinished calls. No I/O.
//!
//! Whoever takes a call out of the table finishes it, so reply, timeout and cancel cannot both win.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::link::Link;
use super::questions::{Asked, QuestionId};
use super::rounds::Round;
use super::transport::CallId;
use super::{Caller, ClientId, Ending, Origin, Request};
use crate::config::ServerConfig;
use crate::protocol::JsonBuf;

/// How long a server is assumed to go on with a call that we gave up on.
const ABANDONED_LINGER: Duration = Duration::from_secs(60);
const MAX_ABANDONED: usize = 1024;

/// Calls that may wait their turn for one server, and the size of their params together.
pub const MAX_WAITING: usize = 4096;
pub const MAX_WAITING_BYTES: usize = 256 << 20;

pub type Finish = Box<dyn FnOnce(Ending<'_>) + Send>;

pub struct Call {
    pub request: Arc<Request>,
    finish: Finish,
    pub timeout: Duration,
    /// The server did not get its configured time: the caller asked for less, or the call queued.
    pub is_hurried: bool,
    deadline: Instant,
    pub last_deadline: Instant,
    /// The connection that it was last written to.
    pub link: Option<Arc<Link>>,
    /// How often it came back undelivered.
    pub returns: u8,
    pub rounds: u8,
    /// The server answered `input_required`, and the answers are being gathered.
    pub round: Option<Round>,
    /// `inputResponses` and `requestState` of the last round, as an object.
    pub inputs: Option<Arc<JsonBuf>>,
    /// The progress reported in earlier rounds, and the latest.
    pub progress_base: f64,
    pub progress: f64,
}

impl Call {
    pub fn new(request: Request, finish: Finish, config: &ServerConfig, now: Instant) -> Self {
        let timeout = request.timeout.unwrap_or(config.timeout);
        Call {
            request: Arc::new(request),
            finish,
            timeout,
            is_hurried: timeout < config.timeout,
            deadline: now + timeout,
            last_deadline: now + timeout.max(config.max_timeout),
            link: None,
            returns: 0,
            rounds: 0,
            round: None,
            inputs: None,
            progress_base: 0.0,
            progress: 0.0,
        }
    }

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    fn has_left(&self, share: u32, now: Instant) -> bool {
        self.deadline.saturating_duration_since(now) >= self.timeout / share
    }

    /// Progress restarts the timeout.
    pub fn heard_from(&mut self, now: Instant) {
        self.deadline = self.last_deadline.min(now + self.timeout).max(self.deadline);
    }

    pub fn is_on(&self, link: &Link) -> bool {
        self.link.as_deref().is_some_and(|own| std::ptr::eq(own, link))
    }

    pub fn finish(self, ending: Ending<'_>) {
        let finish = self.finish;
        crate::sync::contain(|| finish(ending));
    }

    pub fn origin(&self) -> &Origin {
        self.request.caller.origin()
    }
}

#[derive(Default)]
pub struct Calls {
    /// Not yet written: the server is down, or has `max_concurrency` calls already.
    pub waiting: VecDeque<Call>,
    pub sent: BTreeMap<CallId, Call>,
    /// Questions that wait for a client. They stop the clock of the calls that they belong to.
    pub asked: Vec<Asked>,
    abandoned: VecDeque<Abandoned>,
}

struct Abandoned {
    id: CallId,
    /// `None` stands for several clients.
    client: Option<ClientId>,
    until: Instant,
}

/// Whom a message that names no call is meant for.
pub enum Attribution {
    Nobody,
    Client(Addressee),
    Ambiguous,
}

pub struct Addressee {
    /// The client's calls, any of which may be the one meant.
    pub calls: Vec<CallId>,
    pub caller: Arc<dyn Caller>,
}

impl Calls {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.sent.is_empty()
    }

    pub fn has_no_room_for(&self, request: &Request) -> bool {
        let requests = self.waiting.iter().map(|call| &*call.request).chain([request]);
        let bytes = requests.map(|request| request.params.view().text().len());
        self.waiting.len() >= MAX_WAITING || bytes.sum::<usize>() > MAX_WAITING_BYTES
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let running = self.sent.iter().filter(|(id, _)| !self.is_paused(**id)).map(|(_, call)| call);
        let calls = self.waiting.iter().chain(running).map(Call::deadline);
        calls.chain(self.asked.iter().map(|asked| asked.deadline)).min()
    }

    /// The call whose turn it is. One that has spent nearly all its time queueing is left to expire,
    /// which tells its caller that it never ran.
    pub fn take_next(&mut self, now: Instant) -> Option<Call> {
        let next = self.waiting.iter().position(|call| call.rounds > 0 || call.has_left(10, now))?;
        let mut call = self.waiting.remove(next)?;
        call.is_hurried |= call.rounds == 0 && !call.has_left(2, now);
        Some(call)
    }

    pub fn take_waiting(&mut self, mut wanted: impl FnMut(&Call) -> bool) -> VecDeque<Call> {
        let (taken, kept) = self.waiting.drain(..).partition(|call| wanted(call));
        self.waiting = kept;
        taken
    }

    pub fn take_sent(&mut self, mut wanted: impl FnMut(CallId, &Call) -> bool) -> Vec<(CallId, Call)> {
        let ids: Vec<_> =
            self.sent.iter().filter(|(id, call)| wanted(**id, call)).map(|(id, _)| *id).collect();
        ids.iter().filter_map(|id| self.sent.remove_entry(id)).collect()
    }

    pub fn take_overdue_sent(&mut self, now: Instant) -> Vec<(CallId, Call)> {
        let paused: Vec<_> = self.asked.iter().flat_map(|asked| asked.calls.iter().copied()).collect();
        self.take_sent(|id, call| call.deadline <= now && !paused.contains(&id))
    }

    fn is_paused(&self, id: CallId) -> bool {
        self.asked.iter().any(|asked| asked.calls.contains(&id))
    }

    /// Ends a question, and gives its calls back the time that it took.
    pub fn take_question(&mut self, id: QuestionId, now: Instant) -> Option<Asked> {
        let asked = self.asked.remove(self.asked.iter().position(|asked| asked.id == id)?);
        for id in &asked.calls {
            // Another question may have stopped the same clock, and will account for its own time.
            let others = self.asked.iter().filter(|other| other.calls.contains(id));
            let waited = others
                .map(|other| other.since)
                .fold(now, Instant::min)
                .saturating_duration_since(asked.since);
            if let Some(call) = self.sent.get_mut(id) {
                call.deadline += waited;
                call.last_deadline += waited;
            }
        }
        Some(asked)
    }

    /// Takes the questions whose calls have all ended.
    pub fn take_orphaned_questions(&mut self) -> Vec<Asked> {
        let sent = &self.sent;
        self.asked.extract_if(.., |asked| !asked.calls.iter().any(|id| sent.contains_key(id))).collect()
    }

    /// Remembers that the server may still be working on a call that nobody waits for.
    pub fn abandon(&mut self, id: CallId, call: &Call, now: Instant) {
        self.abandoned.retain(|earlier| earlier.until > now);
        let mut client = Some(call.origin().client);
        if self.abandoned.len() == MAX_ABANDONED {
            // The newcomer outlasts the entry that it displaces, and so stands in for it.
            client = self
                .abandoned
                .pop_front()
                .and_then(|oldest| oldest.client)
                .filter(|old| Some(*old) == client);
        }
        self.abandoned.push_back(Abandoned { id, client, until: now + ABANDONED_LINGER });
    }

    /// The server has answered an abandoned call after all.
    pub fn settle_abandoned(&mut self, id: CallId) {
        self.abandoned.retain(|abandoned| abandoned.id != id || abandoned.client.is_none());
    }

    /// The process that had them is gone.
    pub fn forget_abandoned(&mut self) {
        self.abandoned.clear();
    }

    /// `via` is the call on whose response stream the message came, where the transport knows.
    pub fn attribute(&self, via: Option<CallId>, now: Instant) -> Attribution {
        if let Some(id) = via {
            let caller = self.sent.get(&id).map(|call| Arc::clone(&call.request.caller));
            return caller.map_or(Attribution::Ambiguous, |caller| {
                Attribution::Client(Addressee { calls: vec![id], caller })
            });
        }
        let mut lingering = self.abandoned.iter().filter(|call| call.until > now).map(|call| call.client);
        let Some(latest) = self.sent.values().next_back() else {
            return if lingering.next().is_none() { Attribution::Nobody } else { Attribution::Ambiguous };
        };
        let mut clients = self.sent.values().map(|call| Some(call.origin().client)).chain(lingering);
        if clients.all(|client| client == Some(latest.origin().client)) {
            let (calls, caller) = (self.sent.keys().copied().collect(), Arc::clone(&latest.request.caller));
            Attribution::Client(Addressee { calls, caller })
        } else {
            Attribution::Ambiguous
        }
    }
}

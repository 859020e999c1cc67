//! A request as a server's callers give it, and how they hear back.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use super::{Question, QuestionId, Server};
use crate::protocol::{Failure, Item, Json, JsonBuf, List, LogLevel, Object, Revision, RpcError};

/// One client: a session, or a single stateless request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClientId(u64);

impl ClientId {
    pub fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        ClientId(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// Whoever waits for a request. Its methods run on a server's own threads, and must not block.
pub trait Caller: Send + Sync {
    fn origin(&self) -> &Origin;

    fn notify(&self, notice: Notice<'_>);

    /// Passes on a question that the caller's capabilities cover.
    fn ask(&self, question: Question);

    /// The question's answer is no longer wanted.
    fn withdraw(&self, question: QuestionId, why: Withdrawal);
}

#[derive(Clone, Copy, PartialEq)]
pub enum Withdrawal {
    /// `elicitation.timeout` has passed.
    Expired,
    /// The server took it back, or its call has ended.
    Unwanted,
}

/// What a server may know about a caller, and the caller's handle for cancelling.
pub struct Origin {
    pub client: ClientId,
    pub revision: Revision,
    pub capabilities: Arc<JsonBuf>,
    /// The least level of log message that the caller wants, if any.
    pub log_level: Option<LogLevel>,
    cancelled: AtomicBool,
    server: OnceLock<Weak<Server>>,
}

impl Origin {
    pub fn new(
        client: ClientId,
        revision: Revision,
        capabilities: Arc<JsonBuf>,
        log_level: Option<LogLevel>,
    ) -> Self {
        let (cancelled, server) = Default::default();
        Origin { client, revision, capabilities, log_level, cancelled, server }
    }

    /// Ends the request with [`Ending::Cancelled`], now or when it is submitted.
    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::SeqCst);
        // Pairs with `bind`: one of the two threads sees what the other stored.
        std::sync::atomic::fence(Ordering::SeqCst);
        if let Some(server) = self.server.get().and_then(Weak::upgrade) {
            server.cancel(self);
        }
    }

    /// Notes where the request went, and tells whether it is still wanted.
    pub(super) fn bind(&self, server: &Arc<Server>) -> bool {
        self.server.get_or_init(|| Arc::downgrade(server));
        std::sync::atomic::fence(Ordering::SeqCst);
        !self.is_cancelled()
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::SeqCst)
    }
}

pub enum Notice<'a> {
    /// The params of a progress notification, without the token.
    Progress(Object<'a>),
    /// The params of a log message.
    Log(Json<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    CallTool,
    ReadResource,
    GetPrompt,
    Complete,
    ListTools,
}

impl Method {
    /// The methods that are always answered by a server, never by the gateway.
    pub fn parse(name: &str) -> Option<Method> {
        let relayed = [Method::CallTool, Method::ReadResource, Method::GetPrompt, Method::Complete];
        relayed.into_iter().find(|method| method.as_str() == name)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Method::CallTool => "tools/call",
            Method::ReadResource => "resources/read",
            Method::GetPrompt => "prompts/get",
            Method::Complete => "completion/complete",
            Method::ListTools => List::Tools.method(),
        }
    }
}

pub struct Request {
    pub method: Method,
    /// With the server's own names, and the client's `_meta`.
    pub params: JsonBuf,
    /// The called tool, whose schema says which arguments HTTP repeats in headers.
    pub tool: Option<Arc<Item>>,
    /// In place of the server's configured timeout.
    pub timeout: Option<Duration>,
    pub caller: Arc<dyn Caller>,
}

/// How a request ended. Every request ends exactly once.
pub enum Ending<'a> {
    Result(Json<'a>),
    /// The server answered with an error.
    Error(RpcError),
    /// There was no answer. `strike` says whether that counts against the server's breaker.
    Failed {
        failure: Failure,
        strike: bool,
    },
    Cancelled,
}

impl Ending<'_> {
    /// A failure that says nothing about the server's health.
    pub fn blameless(failure: Failure) -> Self {
        Ending::Failed { failure, strike: false }
    }
}

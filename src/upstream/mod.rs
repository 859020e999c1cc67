//! One MCP server, kept alive. Knows nothing of other servers, or of the doors that calls come through.
//!
//! A call is written by the thread that submits it and finished by the thread that reads its reply,
//! so the server's worker thread is off the hot path. The worker keeps the deadlines and the
//! lifecycle, and leaves whatever blocks (connecting, listing, pinging) to one errand at a time.

mod cache;
mod caller;
mod calls;
mod checkup;
mod connect;
mod context;
mod faults;
mod gate;
mod handshake;
mod inbound;
mod lifecycle;
mod link;
mod listing;
mod outbound;
mod questions;
mod rounds;
mod sample;
mod server;
mod subscriptions;
mod topic;
mod transport;
mod unanswered;
mod upkeep;
mod worker;

pub use caller::{Caller, ClientId, Ending, Method, Notice, Origin, Request, Withdrawal};
pub use context::{Announcement, Context, Listing, News, Report, Status};
pub use lifecycle::State;
pub use questions::{Question, QuestionId};
pub use server::Server;
pub use subscriptions::Subscription;
pub use topic::Topic;
pub use transport::Remote;

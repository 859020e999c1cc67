//! MCP on the wire: JSON-RPC, the five revisions, and framing. No threads and no sockets.

mod catalog;
mod draft;
mod failure;
pub mod headers;
mod json;
mod lines;
pub mod message;
mod revision;
pub mod sse;

pub use catalog::{Catalog, Item, List};
pub use draft::{Array, Draft, Encode, Object};
pub use failure::{Failure, Kind};
pub use json::{InvalidJson, Json, JsonBuf};
pub use lines::{LineError, LineReader};
pub use message::{Message, RpcError, code};
pub use revision::{Era, Revision, meta};

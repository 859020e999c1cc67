//! The HTTP client: TLS, proxies and redirects. It knows nothing of MCP.
//!
//! ureq speaks HTTP/1.1 and keeps connections alive. The bytes travel over our own [`wire`], which
//! can be cut from another thread and knows whether a failed request had left this machine.

mod client;
mod dial;
mod error;
mod line;
mod proxy;
mod response;
mod tls;
mod url;
mod wire;

pub use client::{Client, Request, post_json};
pub use error::{Cause, Error};
pub use line::Cancel;
pub use response::{Reply, Response};
pub use tls::{check_tls, read_private_key};
pub use url::Url;

pub use crate::text::UrlError;

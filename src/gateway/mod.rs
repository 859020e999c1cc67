//! The MCP server side: one client, whatever its door. Knows nothing of upstream transports.
//!
//! A door reads messages and hands each to a [`session::Session`], with the [`outlet::Outlet`] that
//! its answer goes to. Nothing blocks a door's reading thread, and writing never blocks at all.

mod audience;
mod batch;
mod exchange;
mod http;
mod lists;
mod methods;
mod operator;
mod outlet;
mod parking;
mod session;
mod stream;
mod watch;

use std::io;
use std::sync::Arc;

use crossbeam_channel::Receiver;

pub use http::HttpDoor;
pub use stream::serve_socket;

use crate::dispatch::Hub;
use crate::sync;
use crate::upstream::Announcement;
use audience::Audience;
use lists::ToolLists;
use parking::Parking;

/// What all clients share.
pub struct Gateway {
    hub: Arc<Hub>,
    audience: Audience,
    parking: Parking,
    tool_lists: ToolLists,
}

impl Gateway {
    /// `merges` signals each new registry, and `announcements` brings what servers say to all.
    pub fn start(
        hub: &Arc<Hub>,
        merges: Receiver<()>,
        announcements: Receiver<Announcement>,
    ) -> io::Result<Arc<Self>> {
        let (audience, parking, tool_lists) = Default::default();
        let gateway = Arc::new(Gateway { hub: Arc::clone(hub), audience, parking, tool_lists });
        let (herald, snapshot) = (Arc::clone(&gateway), hub.snapshot());
        sync::spawn("herald", move || {
            herald.audience.inform(&herald.hub, snapshot, &merges, &announcements)
        })?;
        Ok(gateway)
    }

    /// Tells HTTP clients that their `subscriptions/listen` is over, so that they open one elsewhere.
    fn end_listens(&self) {
        self.audience.watchers().iter().for_each(|(watcher, _)| watcher.conclude());
    }
}

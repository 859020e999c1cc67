//! Resource subscriptions: counted across clients, and made again on each new connection.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::Server;
use super::link::{Link, NoResult};
use crate::log;
use crate::protocol::{Array, Era, Json, JsonBuf, List, Object, RpcError};
use crate::sync::Locked;

/// How long a server gets to confirm. After that we go on as if it had.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Subscriptions {
    counts: Mutex<HashMap<String, usize>>,
    /// The server's capabilities. Held while one `subscriptions/listen` replaces another.
    capabilities: Mutex<JsonBuf>,
}

/// One client's interest in a resource, which ends when this is dropped.
pub struct Subscription {
    server: Arc<Server>,
    uri: String,
}

impl Subscriptions {
    pub fn is_empty(&self) -> bool {
        self.counts.locked().is_empty()
    }

    /// Asks a new connection for all the changes that we want to hear of.
    pub fn establish(&self, link: &Link, capabilities: &JsonBuf) {
        *self.capabilities.locked() = capabilities.clone();
        self.renew(link);
    }

    pub fn renew(&self, link: &Link) {
        if link.era() == Era::Modern {
            return self.listen(link);
        }
        let counts = self.counts.locked();
        let pending: Vec<_> =
            counts.keys().map(|uri| link.begin("resources/subscribe", naming(uri))).collect();
        drop(counts);
        let deadline = Instant::now() + PATIENCE;
        pending.iter().for_each(|request| drop(request.wait(deadline)));
    }

    /// A filter cannot be edited, so a new stream is opened before the old one is ended.
    fn listen(&self, link: &Link) {
        let deadline = Instant::now() + PATIENCE;
        let capabilities = self.capabilities.locked();
        let declares = |path: &[&str]| capabilities.view().at(path).is_some_and(Json::is_true);
        let lists = [List::Tools, List::Prompts, List::Resources].into_iter();
        let announced = lists.filter(|list| declares(&[list.capability(), "listChanged"]));
        let mut filter = Object::new().extend(announced.map(|list| (list.listen_filter(), true)));
        if declares(&["resources", "subscribe"]) && !self.is_empty() {
            filter =
                filter.with("resourceSubscriptions", Array(self.counts.locked().keys().map(String::as_str)));
        }
        let notifications = filter.non_empty().map(|filter| Object::new().with("notifications", filter));
        // Known as the open one before it is sent, since the server may end it at once.
        let id = notifications.as_ref().map(|_| link.next_id());
        let earlier = link.replace_listen(id);
        let pending =
            id.zip(notifications).map(|(id, params)| link.begin_as(id, "subscriptions/listen", params));
        if let Some(Err(why)) = pending.map(|pending| pending.wait(deadline)) {
            let server = link.server.upgrade();
            server.inspect(
                |server| log::debug!(server: server.name, "{}", link.explain("subscriptions/listen", &why)),
            );
        }
        earlier.into_iter().for_each(|id| link.cancel(id, "a new subscription replaces it"));
    }
}

fn naming(uri: &str) -> Object<'static> {
    Object::new().with("uri", uri)
}

impl Server {
    /// Blocks until the server has confirmed. A server that is down is woken, and told when it is up.
    pub fn subscribe(self: &Arc<Self>, uri: &str) -> Result<Subscription, RpcError> {
        let mut counts = self.subscriptions.counts.locked();
        *counts.entry(uri.to_owned()).or_default() += 1;
        let subscription = Subscription { server: Arc::clone(self), uri: uri.to_owned() };
        let link = self.shared().link.clone();
        // Sent under the lock, so that it keeps its order with an unsubscription.
        let legacy = link.as_ref().filter(|link| link.era() == Era::Legacy);
        let pending = legacy.map(|link| link.begin("resources/subscribe", naming(uri)));
        drop(counts);
        match (pending.map(|pending| pending.wait(Instant::now() + PATIENCE)), &link) {
            (Some(Err(NoResult::Refused(error))), _) => return Err(error),
            (Some(_), _) => {}
            (None, Some(link)) => self.subscriptions.listen(link),
            (None, None) => self.want(|wants| (wants.connection, wants.subscriptions) = (true, true)),
        }
        Ok(subscription)
    }
}

impl Subscription {
    /// If `uri` is the subscribed resource or lies below it, what follows the subscribed URI.
    pub fn covers<'u>(&self, server: &str, uri: &'u str) -> Option<&'u str> {
        let rest = uri.strip_prefix(&self.uri).filter(|_| *self.server.name == *server)?;
        (rest.is_empty() || rest.starts_with('/') || self.uri.ends_with('/')).then_some(rest)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut counts = self.server.subscriptions.counts.locked();
        let Some(count) = counts.get_mut(&self.uri) else { return };
        *count -= 1;
        if *count == 0 {
            counts.remove(&self.uri);
            let link = self.server.shared().link.clone();
            match link {
                Some(link) if link.era() == Era::Legacy => {
                    drop(link.begin("resources/unsubscribe", naming(&self.uri)))
                }
                _ => self.server.want(|wants| wants.subscriptions = true),
            }
        }
    }
}

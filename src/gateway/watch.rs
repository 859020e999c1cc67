//! What one client wants to be told without asking: a legacy session's, or one `subscriptions/listen`.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use super::methods::{Handled, to_rpc};
use super::outlet::Outlet;
use super::session::{Incoming, Open, Session};
use crate::coordinator::Member;
use crate::dispatch::{Hub, Principal};
use crate::protocol::{
    Array, Encode, Era, Json, JsonBuf, List, LogLevel, Object, RpcError, message, meta, translate,
};
use crate::registry::Profile;
use crate::sync::Locked;
use crate::upstream::{News, Subscription};

const MAX_SUBSCRIPTIONS: usize = 1024;
const MAX_AWAITED_COMPLETIONS: usize = 64;

pub struct Watcher {
    /// The id of the `subscriptions/listen` request, which tags each notification.
    listen_id: Option<JsonBuf>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    principal: Option<Arc<Principal>>,
    outlet: Option<Arc<dyn Outlet>>,
    lists: Vec<List>,
    /// Changes that came while there was no stream to send them on.
    missed: Vec<&'static str>,
    /// Each under the URI that the client knows it by.
    subscriptions: Vec<(String, Subscription)>,
    log_level: Option<LogLevel>,
    /// The URL elicitations that this client was shown.
    elicitations: VecDeque<JsonBuf>,
    is_closed: bool,
}

impl Watcher {
    pub fn new(listen_id: Option<JsonBuf>) -> Arc<Self> {
        Arc::new(Watcher { listen_id, state: Mutex::default() })
    }

    /// Tells whether it is the first time.
    pub(super) fn set_interest(&self, principal: &Arc<Principal>, lists: Vec<List>) -> bool {
        let mut state = self.state.locked();
        state.lists = lists;
        state.principal.replace(Arc::clone(principal)).is_none()
    }

    pub fn principal(&self) -> Option<Arc<Principal>> {
        self.state.locked().principal.clone()
    }

    pub fn outlet(&self) -> Option<Arc<dyn Outlet>> {
        self.state.locked().outlet.clone()
    }

    /// Sends notifications to `outlet` from now on, and ends the stream that had them before.
    pub fn stream_to(&self, outlet: Arc<dyn Outlet>) {
        let mut state = self.state.locked();
        let ended = if state.is_closed { Some(outlet) } else { state.outlet.replace(outlet) };
        for method in std::mem::take(&mut state.missed) {
            self.tell_of_change(&mut state, method);
        }
        drop(state);
        ended.inspect(|outlet| outlet.dismiss());
    }

    pub fn close(&self) {
        let closed = State { is_closed: true, ..State::default() };
        let earlier = std::mem::replace(&mut *self.state.locked(), closed);
        earlier.outlet.as_ref().inspect(|outlet| outlet.dismiss());
    }

    /// Ends a `subscriptions/listen` that has a stream to itself. One on a socket is left alone,
    /// because `hermesctl serve` carries it over to the next daemon.
    pub fn conclude(&self) {
        let take = || self.state.locked().outlet.take_if(|outlet| !outlet.is_shared());
        let outlet = self.listen_id.as_ref().and_then(|id| Some((id, take()?)));
        if let Some((id, outlet)) = outlet {
            let result = self.tagged(Json::EMPTY_OBJECT, None).into_buf();
            outlet.succeed(
                id.view(),
                translate::result(result.view(), crate::protocol::Revision::MODERN, false),
            );
        }
    }

    pub fn want_logs(&self, level: LogLevel) {
        self.state.locked().log_level = Some(level);
    }

    /// The server may later say that the elicitation with these params is complete.
    pub fn expect_completion(&self, params: Json) {
        if let Some(id) = params.get("elicitationId") {
            let elicitations = &mut self.state.locked().elicitations;
            elicitations.push_front(id.to_buf());
            elicitations.truncate(MAX_AWAITED_COMPLETIONS);
        }
    }

    pub fn list_changed(&self, list: List) {
        let mut state = self.state.locked();
        if state.lists.iter().any(|watched| watched.changed_method() == list.changed_method()) {
            self.tell_of_change(&mut state, list.changed_method());
        }
    }

    fn tell_of_change(&self, state: &mut State, method: &'static str) {
        if !self.tell(state, method, self.tagged(Json::EMPTY_OBJECT, None)) && !state.missed.contains(&method)
        {
            state.missed.push(method);
        }
    }

    /// Passes on what `member`, which the client's scope reaches, has announced.
    pub fn hear(&self, member: &Member, profile: Profile, news: &News) {
        let state = self.state.locked();
        match news {
            News::ResourceUpdated(params) if profile.admits_resources(&member.toolset) => {
                let Some(updated) = params.view().get_str("uri") else { return };
                let address = |(known_as, subscription): &(String, Subscription)| {
                    Some(format!("{known_as}{}", subscription.covers(&member.name, &updated)?))
                };
                if let Some(uri) = state.subscriptions.iter().find_map(address) {
                    self.tell(
                        &state,
                        "notifications/resources/updated",
                        self.tagged(params.view(), Some(&uri)),
                    );
                }
            }
            News::Log(level, params) if state.log_level.is_some_and(|least| *level >= least) => {
                let redacted = crate::security::redact_json(params.view());
                self.tell(
                    &state,
                    "notifications/message",
                    self.tagged(redacted.as_ref().unwrap_or(params).view(), None),
                );
            }
            News::ElicitationComplete(params) => {
                if state.elicitations.iter().any(|id| Some(id.view()) == params.view().get("elicitationId")) {
                    self.tell(&state, "notifications/elicitation/complete", self.tagged(params.view(), None));
                }
            }
            News::ResourceUpdated(_) | News::Log(..) => {}
        }
    }

    fn tell(&self, state: &State, method: &str, params: Object) -> bool {
        state.outlet.as_ref().is_some_and(|outlet| outlet.send(message::notification(method, params)))
    }

    /// `params` under our subscription's id in place of the server's, and perhaps another URI.
    fn tagged<'a>(&'a self, params: Json<'a>, uri: Option<&str>) -> Object<'a> {
        let own_meta = Object::copy_of(params.get("_meta").unwrap_or(Json::NULL), &[meta::SUBSCRIPTION_ID]);
        let own_meta = own_meta.with_some(meta::SUBSCRIPTION_ID, self.listen_id.as_ref());
        let replaced: &[&str] = if uri.is_some() { &["_meta", "uri"] } else { &["_meta"] };
        Object::copy_of(params, replaced).with_some("uri", uri).with_some("_meta", own_meta.non_empty())
    }

    /// Blocks until the resource's server has confirmed.
    fn subscribe(&self, hub: &Hub, principal: &Principal, uri: &str) -> Result<(), RpcError> {
        hub.after_warm_up(&principal.scope);
        let (member, own_uri) = hub.find_resource(principal, uri).map_err(to_rpc)?;
        if member.catalog().is_some_and(|catalog| !catalog.declares(&["resources", "subscribe"])) {
            return Err(RpcError::invalid_params(format!(
                "the server '{}' offers no subscriptions",
                member.name
            )));
        }
        if self.state.locked().subscriptions.len() >= MAX_SUBSCRIPTIONS {
            return Err(RpcError::invalid_params(format!(
                "a client may have {MAX_SUBSCRIPTIONS} subscriptions at most"
            )));
        }
        let subscription =
            member.running().map_err(to_rpc)?.subscribe(&own_uri).map_err(crate::security::redact_error)?;
        let mut state = self.state.locked();
        if !state.is_closed {
            state.subscriptions.retain(|(known_as, _)| known_as != uri);
            state.subscriptions.push((uri.to_owned(), subscription));
        }
        Ok(())
    }
}

fn uri_of(request: &Incoming) -> Result<String, RpcError> {
    request
        .params
        .get_str("uri")
        .map(String::from)
        .ok_or_else(|| RpcError::invalid_params("`uri` must be a string"))
}

impl Session {
    pub(super) fn subscribe(self: &Arc<Self>, request: Incoming) -> Handled {
        let uri = uri_of(&request)?;
        self.defer(request, move |session, request| {
            let subscribed = session.watcher.subscribe(&session.gateway.hub, &request.peer.principal, &uri);
            subscribed.map_err(|error| translate::read_error(error, &uri, Era::Legacy))?;
            request.succeed(Json::EMPTY_OBJECT)
        })
    }

    pub(super) fn unsubscribe(&self, request: &Incoming) -> Handled {
        let uri = uri_of(request)?;
        self.watcher.state.locked().subscriptions.retain(|(known_as, _)| *known_as != uri);
        request.succeed(Json::EMPTY_OBJECT)
    }

    pub(super) fn listen(self: &Arc<Self>, request: Incoming) -> Handled {
        let filter = request.params.get("notifications").filter(|filter| filter.is_object());
        let filter =
            filter.ok_or_else(|| RpcError::invalid_params("`notifications` must be an object"))?.to_buf();
        request.peer.principal.scope.profile(&self.gateway.hub.coordinator.snapshot()).map_err(to_rpc)?;
        let watcher = Watcher::new(Some(request.id.to_buf()));
        let (id, opened) = (request.id, Arc::clone(&watcher));
        self.open(id, Open::Listen(opened))?;
        let deferred = self.defer(request, move |session, request| {
            let (gateway, principal, filter) = (&session.gateway, &request.peer.principal, filter.view());
            let is_wanted = |list: &List| filter.get(list.listen_filter()).is_some_and(Json::is_true);
            let lists: Vec<_> =
                [List::Tools, List::Prompts, List::Resources].into_iter().filter(is_wanted).collect();
            let uris = filter
                .get("resourceSubscriptions")
                .into_iter()
                .flat_map(Json::items)
                .filter_map(Json::as_str);
            let is_granted = |uri: &str| watcher.subscribe(&gateway.hub, principal, uri).is_ok();
            let uris: Vec<_> = uris.take(MAX_SUBSCRIPTIONS).filter(|uri| is_granted(uri)).collect();

            let granted = Object::new().extend(lists.iter().map(|list| (list.listen_filter(), true)));
            let granted = granted.with_some(
                "resourceSubscriptions",
                (!uris.is_empty()).then(|| Array(uris.iter().map(|uri| &**uri))),
            );
            let acknowledgement = watcher.tagged(Json::EMPTY_OBJECT, None).with("notifications", granted);
            // Joined first and given its stream last, so that it misses nothing and this comes first.
            gateway.audience.join(&watcher, principal, lists);
            request
                .outlet
                .send(message::notification("notifications/subscriptions/acknowledged", acknowledgement));
            watcher.stream_to(Arc::clone(request.outlet));
            Ok(())
        });
        deferred.inspect_err(|_| self.cancel(id))
    }
}

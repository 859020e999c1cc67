//! What `serve` must remember to outlive the daemon. It sees every message and does no I/O.

use std::collections::{BTreeSet, VecDeque};

use crate::protocol::{Failure, Json, JsonBuf, Kind, Message, Object, RpcError, code, message, meta};

/// The id of a request that we repeat for the client, whose answer it must not see. That of a
/// subscription goes on with its URI.
const REPLAY_ID: &str = "hermesctl-replay-";
const LISTEN: &str = "subscriptions/listen";
const CANCELLED: &str = "notifications/cancelled";
const LISTS: [&str; 3] = ["tools", "prompts", "resources"];

#[derive(Default)]
pub struct Ledger {
    /// Requests that the daemon has and has not answered, oldest first.
    owed: VecDeque<Owed>,
    /// Ids of the daemon's requests that the client has not answered.
    questions: Vec<JsonBuf>,
    handshake: Option<Handshake>,
    log_level: Option<JsonBuf>,
    subscriptions: BTreeSet<String>,
    listens: Vec<Listen>,
}

struct Owed {
    id: JsonBuf,
    purpose: Purpose,
    batched: bool,
}

enum Purpose {
    ToolCall,
    Initialize(JsonBuf),
    SetLevel(JsonBuf),
    Subscribe(String),
    Other,
}

struct Handshake {
    params: JsonBuf,
    capabilities: JsonBuf,
}

/// A `subscriptions/listen` request, which stays open and is sent again under the same id.
struct Listen {
    id: JsonBuf,
    params: JsonBuf,
    /// The notifications that the first acknowledgement promised.
    granted: Option<JsonBuf>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Drop,
    /// A new daemon has taken up a subscription. Only now can the client look again and miss nothing.
    Replace(Vec<JsonBuf>),
}

/// The messages of a line: those of a batch, or the one.
fn messages(json: Json<'_>) -> impl Iterator<Item = Message<'_>> {
    json.one_or_many().filter_map(|json| Message::read(json).ok())
}

impl Ledger {
    /// Notes a line that is about to go to the daemon.
    pub fn client_sent(&mut self, json: Json) -> Verdict {
        let mut verdict = Verdict::Pass;
        for message in messages(json) {
            match message {
                Message::Request { id, method, params } => self.request(id, &method, params, json.is_array()),
                Message::Notification { method, params } if method == CANCELLED => {
                    self.settle(params.get("requestId").unwrap_or(Json::NULL));
                }
                Message::Notification { .. } => {}
                // An answer meant for the previous daemon could be taken for one to this daemon.
                Message::Response { id, .. } if !self.close_question(id) && json.is_object() => {
                    verdict = Verdict::Drop;
                }
                Message::Response { .. } => {}
            }
        }
        verdict
    }

    fn request(&mut self, id: Json, method: &str, params: Json, batched: bool) {
        let uri = || params.get_str("uri").unwrap_or_default().into_owned();
        let purpose = match method {
            "tools/call" => Purpose::ToolCall,
            "initialize" => Purpose::Initialize(params.to_buf()),
            "logging/setLevel" => Purpose::SetLevel(params.to_buf()),
            "resources/subscribe" => Purpose::Subscribe(uri()),
            "resources/unsubscribe" => {
                self.subscriptions.remove(&uri());
                Purpose::Other
            }
            LISTEN => {
                return self.listens.push(Listen { id: id.to_buf(), params: params.to_buf(), granted: None });
            }
            _ => Purpose::Other,
        };
        self.owed.push_back(Owed { id: id.to_buf(), purpose, batched });
    }

    /// Notes a line that is about to go to the client.
    pub fn daemon_sent(&mut self, json: Json) -> Verdict {
        messages(json).fold(Verdict::Pass, |_, message| match message {
            Message::Response { id, outcome } => self.response(id, outcome),
            Message::Notification { method, params } => self.notification(&method, params),
            Message::Request { id, .. } => {
                self.questions.push(id.to_buf());
                Verdict::Pass
            }
        })
    }

    fn response(&mut self, id: Json, outcome: Result<Json, RpcError>) -> Verdict {
        match (self.settle(id), outcome) {
            (Some(Purpose::Initialize(params)), Ok(result)) => {
                let capabilities = result.get("capabilities").map(Json::to_buf).unwrap_or_default();
                self.handshake = Some(Handshake { params, capabilities });
            }
            (Some(Purpose::SetLevel(params)), Ok(_)) => self.log_level = Some(params),
            (Some(Purpose::Subscribe(uri)), Ok(_)) => drop(self.subscriptions.insert(uri)),
            // This is how a whole batch is refused, after which none of its requests is answered.
            (None, Err(error)) if id.is_null() && error.code == code::INVALID_REQUEST => {
                self.owed.retain(|owed| !owed.batched);
            }
            (None, _) => match id.as_str().as_deref().and_then(|id| id.strip_prefix(REPLAY_ID)) {
                Some(uri) if self.subscriptions.contains(uri) => {
                    return Verdict::Replace(vec![resource_notice(uri, Object::new())]);
                }
                Some(_) => return Verdict::Drop,
                None => {}
            },
            _ => {}
        }
        Verdict::Pass
    }

    fn notification(&mut self, method: &str, params: Json) -> Verdict {
        if method == "notifications/subscriptions/acknowledged" {
            let id = params.at(&["_meta", meta::SUBSCRIPTION_ID]);
            match self.listens.iter_mut().find(|listen| Some(listen.id.view()) == id) {
                Some(Listen { id, granted: Some(granted), .. }) => {
                    return Verdict::Replace(listen_notices(id, granted.view()));
                }
                Some(listen) => {
                    listen.granted = Some(params.get("notifications").unwrap_or(Json::NULL).to_buf())
                }
                None => {}
            }
        } else if let (CANCELLED, Some(id)) = (method, params.get("requestId"))
            && !self.close_question(id)
        {
            self.listens.retain(|listen| listen.id.view() != id);
        }
        Verdict::Pass
    }

    /// Forgets the client's request `id`.
    fn settle(&mut self, id: Json) -> Option<Purpose> {
        let Some(index) = self.owed.iter().position(|owed| same_id(owed.id.view(), id)) else {
            self.listens.retain(|listen| !same_id(listen.id.view(), id));
            return None;
        };
        self.owed.remove(index).map(|owed| owed.purpose)
    }

    fn close_question(&mut self, id: Json) -> bool {
        let index = self.questions.iter().position(|open| same_id(open.view(), id));
        index.map(|index| self.questions.swap_remove(index)).is_some()
    }

    /// For the client, when the daemon is lost: an end to everything that was in flight.
    pub fn daemon_lost(&mut self) -> Vec<JsonBuf> {
        let withdraw = |id: JsonBuf| {
            let params = Object::new().with("requestId", id).with("reason", "hermesd stopped");
            message::notification(CANCELLED, params).to_buf()
        };
        let withdrawn: Vec<_> = self.questions.drain(..).map(withdraw).collect();
        let failure = Failure::new(
            Kind::OutcomeUnknown,
            "hermesd stopped while this request was in flight, so it may or may not have taken effect. \
             Check before repeating anything that is not safe to do twice.",
        );
        withdrawn.into_iter().chain(self.fail_owed(&failure)).collect()
    }

    /// For the client: `failure` as the answer to every request that is owed one.
    pub fn fail_owed(&mut self, failure: &Failure) -> Vec<JsonBuf> {
        let (error, tool_result) = (failure.to_rpc(), failure.to_tool_result());
        let result_type = self.handshake.is_none().then_some("complete");
        let answer = |Owed { id, purpose, .. }| match purpose {
            Purpose::ToolCall => {
                let result = Object::copy_of(tool_result.view(), &[]).with_some("resultType", result_type);
                message::result(id, result).to_buf()
            }
            _ => message::error(id, &error).to_buf(),
        };
        self.owed.drain(..).map(answer).collect()
    }

    /// The parameters of the client's `initialize`, if it has shaken hands.
    pub fn initialize(&self) -> Option<&JsonBuf> {
        self.handshake.as_ref().map(|handshake| &handshake.params)
    }

    /// For a new daemon, after the handshake: the client's log level and subscriptions.
    pub fn replay(&self) -> Vec<JsonBuf> {
        let level = self
            .log_level
            .iter()
            .map(|params| message::request(REPLAY_ID, "logging/setLevel", params).to_buf());
        let subscriptions = self.subscriptions.iter().map(|uri| {
            let (id, params) = (format!("{REPLAY_ID}{uri}"), Object::new().with("uri", uri.as_str()));
            message::request(id.as_str(), "resources/subscribe", params).to_buf()
        });
        let listens =
            self.listens.iter().map(|listen| message::request(&listen.id, LISTEN, &listen.params).to_buf());
        level.chain(subscriptions).chain(listens).collect()
    }

    /// For a client that has shaken hands, once a new daemon is reached: any list may have changed.
    pub fn changes(&self) -> Vec<JsonBuf> {
        let Some(Handshake { capabilities, .. }) = &self.handshake else { return Vec::new() };
        let watches = |list: &str| capabilities.view().at(&[list, "listChanged"]).is_some_and(Json::is_true);
        list_notices(&watches, &Object::new())
    }
}

fn listen_notices(id: &JsonBuf, granted: Json) -> Vec<JsonBuf> {
    let watches = |list: &str| granted.get(&format!("{list}ListChanged")).is_some_and(Json::is_true);
    let uris = granted.get("resourceSubscriptions").into_iter().flat_map(Json::items);
    let tag = Object::new().with("_meta", Object::new().with(meta::SUBSCRIPTION_ID, id));
    let mut notices = list_notices(&watches, &tag);
    notices.extend(uris.filter_map(Json::as_str).map(|uri| resource_notice(&uri, tag.clone())));
    notices
}

fn list_notices(watches: &dyn Fn(&str) -> bool, params: &Object) -> Vec<JsonBuf> {
    let notice = |list| message::notification(&format!("notifications/{list}/list_changed"), params.clone());
    LISTS.into_iter().filter(|list| watches(list)).map(|list| notice(list).to_buf()).collect()
}

fn resource_notice(uri: &str, params: Object) -> JsonBuf {
    message::notification("notifications/resources/updated", params.with("uri", uri)).to_buf()
}

/// A client may spell a string id with other escapes than the daemon did.
fn same_id(one: Json, other: Json) -> bool {
    one == other || one.is_string() && one.as_str() == other.as_str()
}

#[cfg(test)]
mod tests;

//! One request, from its arrival to the server that will answer it.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::principal::DEFAULT_PROFILE;
use super::resolve::{Miss, Resolver};
use super::{Hub, Principal, builtin};
use crate::coordinator::{Member, Snapshot};
use crate::model::{self, utility};
use crate::protocol::{Encode, Failure, Json, JsonBuf, Kind, Object};
use crate::registry::{Tool, ToolKind, Utility};
use crate::security::audit;
use crate::sync::Crew;
use crate::upstream::{Caller, Method};

/// Threads for requests that wait for a server's lists before they can be routed.
static WAITERS: Crew = Crew::new("waiter", 256);

pub struct Order<'a> {
    pub method: Method,
    pub params: Json<'a>,
    /// In place of the server's configured timeout.
    pub timeout: Option<Duration>,
}

impl Order<'_> {
    /// Checks a timeout that a caller gave in seconds.
    pub fn timeout_of(seconds: f64) -> Result<Duration, Failure> {
        const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
        let timeout = Duration::try_from_secs_f64(seconds)
            .ok()
            .filter(|timeout| !timeout.is_zero() && *timeout <= YEAR);
        timeout.ok_or_else(|| {
            Failure::new(Kind::Usage, "a timeout is a number of seconds, above 0 and up to a year")
        })
    }
}

pub enum Outcome<'a> {
    Result(Json<'a>),
    Failed(Failure),
    Cancelled,
}

pub(super) struct Job {
    pub hub: Arc<Hub>,
    pub principal: Arc<Principal>,
    pub caller: Arc<dyn Caller>,
    pub timeout: Option<Duration>,
    started: Instant,
    has_waited: bool,
    /// The name of the profile that applies where none is named, if the config has one.
    default_profile: Option<&'static str>,
    /// Where it is counted, once that is known.
    member: Option<Arc<Member>>,
    record: Option<audit::Record>,
    finish: Box<dyn FnOnce(Outcome<'_>) + Send>,
}

/// What becomes of a server's result before the caller gets it.
pub(super) enum Treatment {
    None,
    Tool(Arc<Tool>),
    Utility(Arc<Tool>, Utility),
    /// The contents at the server's URI are to carry the one that the client asked for.
    Readdress {
        own: String,
        asked: String,
    },
}

impl Hub {
    /// Routes a request without blocking. `finish` runs exactly once, on any thread, and must not block.
    pub fn dispatch(
        self: &Arc<Self>,
        principal: Arc<Principal>,
        order: Order<'_>,
        caller: Arc<dyn Caller>,
        finish: impl FnOnce(Outcome<'_>) + Send + 'static,
    ) {
        Job::new(self, principal, caller, order.timeout, finish).route(order.method, order.params);
    }
}

fn required<'a>(value: Option<Json<'a>>, what: &str) -> Result<Cow<'a, str>, Miss> {
    value
        .and_then(Json::as_str)
        .ok_or_else(|| Failure::new(Kind::Usage, format!("`{what}` must be a string")).into())
}

fn replacing<'a>(object: Json<'a>, key: &str, value: impl Encode<'a>) -> Object<'a> {
    Object::new().with(key, value).extend(object.members().filter(|(other, _)| other != key))
}

/// What resolving a request comes to.
enum Step {
    Relay {
        member: Arc<Member>,
        method: Method,
        params: JsonBuf,
        treatment: Treatment,
    },
    Answer(JsonBuf),
    /// A built-in tool has made it a call of another tool, with these params.
    Redirect(JsonBuf),
    /// It is answered from this server's lists, which should be up to date.
    Refresh(Arc<Member>),
}

impl Job {
    pub fn new(
        hub: &Arc<Hub>,
        principal: Arc<Principal>,
        caller: Arc<dyn Caller>,
        timeout: Option<Duration>,
        finish: impl FnOnce(Outcome<'_>) + Send + 'static,
    ) -> Self {
        let (hub, started, finish) = (Arc::clone(hub), Instant::now(), Box::new(finish));
        Job {
            hub,
            principal,
            caller,
            timeout,
            started,
            has_waited: false,
            default_profile: None,
            member: None,
            record: None,
            finish,
        }
    }

    fn route(mut self, method: Method, params: Json) {
        let snapshot = self.hub.coordinator.snapshot();
        self.default_profile =
            Some(DEFAULT_PROFILE).filter(|name| snapshot.config.settings.profiles.contains_key(*name));
        match self.resolve(&snapshot, method, params) {
            Ok(Step::Relay { member, method, params, treatment }) => {
                self.relay(member, method, params, treatment)
            }
            Ok(Step::Answer(result)) => self.end(Outcome::Result(result.view())),
            Ok(Step::Redirect(params)) => self.redirect(params.view()),
            Ok(Step::Refresh(member)) => self.wait(method, params, Some(member)),
            Err(miss) if miss.may_appear() && !self.has_waited => self.wait(method, params, miss.member),
            Err(miss) => self.refuse(method, params, miss),
        }
    }

    /// Routes the request again, on another thread, once the lists have caught up.
    fn wait(mut self, method: Method, params: Json, member: Option<Arc<Member>>) {
        self.has_waited = true;
        let owned = params.to_buf();
        let work = move |job: Job| match job.catch_up(member.as_ref()) {
            Ok(()) => job.route(method, owned.view()),
            Err(Some(failure)) => {
                job.refuse(method, owned.view(), Miss { failure, member, refused_tool: None })
            }
            Err(None) => job.end(Outcome::Cancelled),
        };
        WAITERS.run(self, work).unwrap_or_else(|job| job.route(method, params));
    }

    /// A model that calls through a built-in tool can mend a wrong name only if it gets to read why.
    fn redirect(self, params: Json) {
        let finish = self.finish;
        let finish = Box::new(move |outcome: Outcome<'_>| match outcome {
            Outcome::Failed(failure) if failure.kind.is_callers_mistake() => {
                finish(Outcome::Result(failure.to_tool_result().view()));
            }
            outcome => finish(outcome),
        });
        Job { finish, ..self }.route(Method::CallTool, params);
    }

    fn resolve(&mut self, snapshot: &Snapshot, method: Method, params: Json) -> Result<Step, Miss> {
        if self.hub.is_stopping() {
            let message = "hermesd is stopping. The call was not sent, and may be tried again later.";
            return Err(Failure::new(Kind::Unavailable, message).into());
        }
        let principal = Arc::clone(&self.principal);
        let resolver = Resolver::new(snapshot, &principal.scope)?;
        let relay = |member: &Arc<Member>, params: Object, treatment| {
            Ok(Step::Relay { member: Arc::clone(member), method, params: params.into_buf(), treatment })
        };
        let [name, uri, arguments, reference] = params.pick(["name", "uri", "arguments", "ref"]);
        if arguments.is_some_and(|arguments| !arguments.is_object()) {
            return Err(Failure::new(Kind::Usage, "`arguments` must be an object").into());
        }
        match method {
            Method::CallTool => {
                let tool = resolver.tool(&required(name, "name")?)?;
                self.resolve_tool(snapshot, &resolver, tool, params, arguments)
            }
            Method::GetPrompt => {
                let name = required(name, "name")?;
                let (member, own) = resolver.prompt(&name)?;
                self.open_record(method, Some(member), own, arguments);
                relay(member, replacing(params, "name", own), Treatment::None)
            }
            Method::ReadResource => {
                let asked = required(uri, "uri")?;
                let (member, own) = resolver.resource(&asked)?;
                self.open_record(method, Some(member), own, None);
                let readdress = || Treatment::Readdress { own: own.to_owned(), asked: asked.to_string() };
                relay(
                    member,
                    replacing(params, "uri", own),
                    if own == asked { Treatment::None } else { readdress() },
                )
            }
            Method::Complete | Method::ListTools => {
                let reference = reference.unwrap_or(Json::NULL);
                let is_prompt = reference.get_str("type").is_some_and(|kind| kind == "ref/prompt");
                let key = if is_prompt { "name" } else { "uri" };
                let asked = required(reference.get(key), &format!("ref.{key}"))?;
                let (member, own) =
                    if is_prompt { resolver.prompt(&asked)? } else { resolver.resource(&asked)? };
                // We offer completion for all servers at once, and not every one of them has it.
                if principal.scope.server.is_none() && !completes(member) {
                    return Ok(Step::Answer(JsonBuf::of(&serde_json::json!({"completion": {"values": []}}))));
                }
                relay(member, replacing(params, "ref", replacing(reference, key, own)), Treatment::None)
            }
        }
    }

    fn resolve_tool(
        &mut self,
        snapshot: &Snapshot,
        resolver: &Resolver,
        tool: &Arc<Tool>,
        params: Json,
        arguments: Option<Json>,
    ) -> Result<Step, Miss> {
        let (given, member) = (arguments.unwrap_or(Json::EMPTY_OBJECT), snapshot.member(&tool.names.server));
        let step = match (tool.kind, member) {
            (ToolKind::Builtin(which), _) => {
                let (hub, owner) = (&self.hub, &self.principal.owner);
                match builtin::run(which, given, &snapshot.registry, resolver.profile, &hub.saved, owner) {
                    Ok(builtin::Step::Call { name, arguments }) => {
                        let call =
                            Object::copy_of(params, &["name", "arguments"]).with("name", name.as_str());
                        return Ok(Step::Redirect(call.with("arguments", &arguments).into_buf()));
                    }
                    Ok(builtin::Step::Answer(result)) => Step::Answer(result),
                    Err(failure) => Step::Answer(failure.to_tool_result()),
                }
            }
            (ToolKind::Utility(which), Some(member)) => match utility::begin(which, &member.toolset, given) {
                Ok(utility::Step::Answer(_)) if !self.has_waited => {
                    return Ok(Step::Refresh(Arc::clone(member)));
                }
                Ok(utility::Step::Answer(result)) => Step::Answer(result),
                Ok(utility::Step::Ask { params: asked, .. }) => {
                    let method =
                        if which == Utility::GetPrompt { Method::GetPrompt } else { Method::ReadResource };
                    let passed = params.members().filter(|(key, _)| key != "name" && key != "arguments");
                    let params = Object::copy_of(asked.view(), &[])
                        .extend(passed.filter(|(key, _)| key != "uri"))
                        .into_buf();
                    let treatment = Treatment::Utility(Arc::clone(tool), which);
                    Step::Relay { member: Arc::clone(member), method, params, treatment }
                }
                Err(failure) => Step::Answer(failure.to_tool_result()),
            },
            (ToolKind::Server, Some(member)) => {
                let restored = model::restore_arguments(tool, given);
                let params = Object::new()
                    .with("name", &*tool.names.original)
                    .with("arguments", restored.as_ref().map_or(given, JsonBuf::view))
                    .extend(params.members().filter(|(key, _)| key != "name" && key != "arguments"))
                    .into_buf();
                let treatment = Treatment::Tool(Arc::clone(tool));
                Step::Relay { member: Arc::clone(member), method: Method::CallTool, params, treatment }
            }
            (_, None) => {
                return Err(snapshot.registry.unknown_tool(&tool.names.registered, resolver.profile).into());
            }
        };
        self.open_record(Method::CallTool, member, &tool.names.original, arguments);
        Ok(step)
    }

    pub fn refuse(mut self, method: Method, params: Json, miss: Miss) {
        let [name, uri, arguments] = params.pick(["name", "uri", "arguments"]);
        let asked = name.or(uri).and_then(Json::as_str).unwrap_or_default();
        self.open_record(
            method,
            miss.member.as_ref(),
            miss.refused_tool.as_deref().unwrap_or(&asked),
            arguments,
        );
        self.end(Outcome::Failed(miss.failure));
    }

    fn open_record(
        &mut self,
        method: Method,
        member: Option<&Arc<Member>>,
        name: &str,
        arguments: Option<Json>,
    ) {
        self.member = member.cloned();
        self.record = audit::begin(audit::Request {
            method: method.as_str(),
            client: self.principal.name.as_deref(),
            profile: self.principal.scope.profile.as_deref().or(self.default_profile),
            server: member.map(|member| &*member.name),
            name,
            arguments,
        });
    }

    pub fn end(self, outcome: Outcome<'_>) {
        let is_tool_error =
            matches!(outcome, Outcome::Result(result) if result.get("isError").is_some_and(Json::is_true));
        self.end_knowing(outcome, is_tool_error);
    }

    /// Like [`Job::end`], for a caller that has looked into the result already.
    pub fn end_knowing(self, outcome: Outcome<'_>, is_tool_error: bool) {
        let (label, size) = match &outcome {
            Outcome::Result(result) if is_tool_error => (audit::Outcome::ToolError, result.text().len()),
            Outcome::Result(result) => (audit::Outcome::Ok, result.text().len()),
            Outcome::Failed(failure) => (audit::Outcome::Failed(failure.kind), 0),
            Outcome::Cancelled => (audit::Outcome::Cancelled, 0),
        };
        self.member.inspect(|member| member.tally.count(label, self.started.elapsed()));
        self.record.into_iter().for_each(|record| record.finish(label, size));
        (self.finish)(outcome);
    }
}

/// 2024-11-05 has completion, and no capability to declare it with.
fn completes(member: &Member) -> bool {
    let is_oldest = |revision| revision == crate::protocol::Revision::V2024_11_05;
    member.catalog().is_some_and(|catalog| catalog.declares(&["completions"]) || is_oldest(catalog.revision))
}

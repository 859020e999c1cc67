//! How the daemon and its servers are.

use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;

pub use crate::coordinator::BreakerState;
use crate::coordinator::{Member, Snapshot};
use crate::dispatch::{Hub, Scope};
use crate::protocol::{Catalog, Failure, Json, JsonBuf, Kind, Revision};
use crate::security::{audit, permissions};
pub use crate::upstream::State;
use crate::{model, text};

#[derive(Serialize)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    pub config: String,
    pub home: String,
    pub http: Option<String>,
    pub warnings: Vec<String>,
    pub servers: Vec<ServerStatus>,
}

#[derive(Serialize)]
pub struct ServerStatus {
    pub name: String,
    pub state: State,
    pub transport: Option<String>,
    pub protocol: Option<Revision>,
    pub software: Option<String>,
    pub pid: Option<u32>,
    pub tools: usize,
    /// About what the tools' definitions cost a model.
    pub tokens: usize,
    pub restarts: u32,
    pub breaker: BreakerState,
    pub error: Option<String>,
    pub warnings: Vec<String>,
    /// The counters of its requests to a model.
    pub sampling: JsonBuf,
    /// Given only when this one server is asked about.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stderr: Vec<String>,
}

impl ServerStatus {
    /// The reverse of serialising it.
    pub fn read(json: Json) -> serde_json::Result<Self> {
        let texts = |key| json.get(key).map_or(Ok(Vec::new()), Json::parse);
        Ok(Self {
            name: json.field("name")?,
            state: json.field("state")?,
            transport: json.field("transport")?,
            protocol: json.get_str("protocol").as_deref().and_then(Revision::parse),
            software: json.field("software")?,
            pid: json.get("pid").and_then(Json::as_number),
            tools: json.field("tools")?,
            tokens: json.field("tokens")?,
            restarts: json.field("restarts")?,
            breaker: json.field("breaker")?,
            error: json.field("error")?,
            warnings: texts("warnings")?,
            sampling: json.field("sampling")?,
            stderr: texts("stderr")?,
        })
    }
}

/// Every server, or the one named.
pub fn status(hub: &Hub, server: Option<&str>) -> Result<Status, Failure> {
    let snapshot = hub.snapshot();
    let servers = match server {
        Some(name) => vec![in_detail(&snapshot, name)?],
        None => snapshot.members.iter().map(|member| in_brief(&snapshot, member)).collect(),
    };
    let of_entries: Vec<_> = snapshot.config.servers.iter().flat_map(|entry| &entry.warnings).collect();
    let general = snapshot.config.diagnostics.iter().filter(|diagnostic| diagnostic.server.is_none());
    let general = general.map(ToString::to_string).filter(|warning| !of_entries.contains(&warning));
    let warnings = general.chain(permissions::check(&hub.paths, &snapshot.config)).chain(audit::problem());
    Ok(Status {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        pid: std::process::id(),
        config: snapshot.config.file.display().to_string(),
        home: hub.paths.home.display().to_string(),
        http: hub.http_address().map(|address| address.to_string()),
        warnings: warnings.map(redacted).collect(),
        servers,
    })
}

/// Restarts a server, and gives its status after the attempt to connect.
pub fn restart(hub: &Hub, name: &str) -> Result<ServerStatus, Failure> {
    hub.restart(name)?;
    in_detail(&hub.after_first_attempts(|member| *member.name == *name), name)
}

fn in_detail(snapshot: &Snapshot, name: &str) -> Result<ServerStatus, Failure> {
    let member = snapshot.named(name)?;
    let stderr = member.server.as_ref().map(|server| server.stderr_tail()).unwrap_or_default();
    Ok(ServerStatus { stderr, ..in_brief(snapshot, member) })
}

fn in_brief(snapshot: &Snapshot, member: &Member) -> ServerStatus {
    let Member { name, entry, status, toolset, .. } = member;
    let warnings = [&entry.warnings, &status.warnings, &member.review.warnings].into_iter().flatten();
    ServerStatus {
        name: name.to_string(),
        state: status.state,
        transport: status.transport.or(entry.transport).map(|transport| transport.name().to_owned()),
        protocol: member.catalog().map(|catalog| catalog.revision),
        software: member.catalog().and_then(|catalog| software(catalog)),
        pid: status.pid,
        tools: toolset.tools().iter().filter(|tool| !tool.withheld).count(),
        tokens: model::estimate_tokens(toolset),
        restarts: status.restarts,
        breaker: member.breaker.state(Instant::now()),
        error: status.error.as_ref().map(redacted),
        warnings: warnings
            .map(String::as_str)
            .chain(snapshot.registry.warnings(name))
            .map(redacted)
            .collect(),
        sampling: JsonBuf::of(
            &member.server.as_ref().map(|server| server.sampler().counters()).unwrap_or_default(),
        ),
        stderr: Vec::new(),
    }
}

fn software(catalog: &Catalog) -> Option<String> {
    let info = catalog.server_info.as_ref()?.view();
    let words: Vec<_> =
        info.pick(["name", "version"]).into_iter().flatten().filter_map(Json::as_str).collect();
    Some(text::excerpt(&words.join(" "), 100))
}

fn redacted(text: impl AsRef<str>) -> String {
    text::redact(text.as_ref()).into_owned()
}

/// What kind of failure it is to need a server in this state, if it is one.
pub fn obstacle(state: State) -> Option<Kind> {
    match state {
        State::Ready | State::Idle => None,
        State::NeedsLogin => Some(Kind::NeedsLogin),
        State::Blocked => Some(Kind::Denied),
        State::Starting | State::Backoff | State::Parked | State::Invalid | State::Disabled => {
            Some(Kind::Unavailable)
        }
    }
}

/// Why nothing is known of what the server offers, if that is so.
pub(super) fn why_unlisted(member: &Member) -> Option<Failure> {
    let kind = obstacle(member.status.state).filter(|_| member.catalog().is_none())?;
    let cause = member.status.error.as_deref().map_or("it is starting".to_owned(), redacted);
    let unconnected =
        || Failure::new(kind, format!("MCP server '{}' has not connected: {cause}", member.name));
    Some(member.running().err().unwrap_or_else(unconnected))
}

/// Waits for the servers of `scope`. If it is one server, that one must have been listed.
pub(super) fn after_first_attempts(hub: &Hub, scope: &Scope) -> Result<Arc<Snapshot>, Failure> {
    let before = hub.snapshot();
    let profile = scope.profile(&before)?;
    let snapshot = hub.after_first_attempts(|member| scope.reaches(member, profile));
    match scope.server.as_ref().and_then(|name| why_unlisted(snapshot.member(name)?)) {
        Some(failure) => Err(failure),
        None => Ok(snapshot),
    }
}

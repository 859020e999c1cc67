//! The names that only the daemon or its config knows. Whatever goes wrong, there are just none.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::line::Line;
use crate::api::names::{Names, ToolName};
use crate::api::tokens::Listed;
use crate::api::tools::{Described, Lookup};
use crate::config::{self, Paths};
use crate::ctl::context::connect;
use crate::ctl::control::{Control, decode};
use crate::ctl::parameters::Parameters;
use crate::ctl::session::Session;

/// The shell is frozen for as long as we wait.
const PATIENCE: Duration = Duration::from_secs(3);

/// The daemon that a command line would reach. It is never started.
pub struct Live(Option<Paths>);

impl Live {
    pub fn of(line: &Line) -> Self {
        let [config, socket] = ["config", "socket"].map(|flag| line.value(flag).map(Into::into));
        Live(Paths::for_client(config, socket).ok())
    }

    pub fn names(&self) -> Names {
        let offline = || Some(Names::in_config(&config::load(self.0.as_ref()?).ok()?));
        self.ask("hermesd/names", &json!({})).or_else(offline).unwrap_or_default()
    }

    /// Registered names, unless only `server.tool` fits what has been typed.
    pub fn tools(&self, typed: &str) -> Vec<String> {
        let tools = self.names().tools;
        if tools.iter().any(|tool| tool.registered.starts_with(typed)) {
            return tools.into_iter().map(|tool| tool.registered).collect();
        }
        let dotted = |tool: &ToolName| format!("{}.{}", tool.server, tool.original);
        tools.iter().filter(|tool| !tool.server.is_empty()).map(dotted).collect()
    }

    pub fn tools_of(&self, server: &str) -> Vec<String> {
        self.names()
            .tools
            .into_iter()
            .filter(|tool| tool.server == server)
            .map(|tool| tool.original)
            .collect()
    }

    pub fn parameters(&self, tool: &str) -> Vec<String> {
        let lookup = Lookup { name: tool.to_owned(), for_call: false };
        let Some(Described { definition, .. }) = self.ask("hermesd/tool", &lookup) else { return Vec::new() };
        let parameters = Parameters::of(definition.view().get("inputSchema"));
        parameters.list.into_iter().map(|parameter| parameter.name + "=").collect()
    }

    pub fn tokens(&self) -> Vec<String> {
        let listed = self.0.as_ref().and_then(|paths| {
            let control = Control::new(paths.control_socket.clone()).within(PATIENCE);
            decode::<Listed>(&control.get("/v1/tokens").ok()?).ok()
        });
        listed.into_iter().flat_map(|listed| listed.tokens).map(|token| token.name).collect()
    }

    /// Over `mcp.sock`, which is all that most users of the system's daemon can reach.
    fn ask<T: DeserializeOwned>(&self, method: &str, params: &impl Serialize) -> Option<T> {
        let paths = self.0.as_ref()?;
        let stream = connect(paths, &paths.mcp_socket()).ok()??;
        stream.set_read_timeout(Some(PATIENCE)).ok()?;
        decode(&Session::new(stream).request(method, params).ok()?).ok()
    }
}

//! The names that only the daemon or its config knows. Whatever goes wrong, there are just none.

use std::time::Duration;

use super::line::Line;
use crate::api::names::Names;
use crate::api::tools::Lookup;
use crate::config::{self, Paths};
use crate::ctl::answer::{items, text, texts};
use crate::ctl::control::Control;
use crate::ctl::session::Session;
use crate::ctl::socket::connect;
use crate::ctl::tools;
use crate::protocol::{Json, JsonBuf};

/// The shell is frozen for as long as we wait.
const PATIENCE: Duration = Duration::from_secs(3);

/// The daemon that a command line would reach. It is never started.
pub struct Live(Option<Paths>);

impl Live {
    pub fn of(line: &Line) -> Self {
        let [config, socket] = ["config", "socket"].map(|flag| line.value(flag).map(Into::into));
        Live(Paths::for_client(config, socket).ok())
    }

    pub fn servers(&self) -> Vec<String> {
        texts(self.names().view(), "servers")
    }

    pub fn profiles(&self) -> Vec<String> {
        texts(self.names().view(), "profiles")
    }

    /// Registered names, unless only `server.tool` fits what has been typed.
    pub fn tools(&self, typed: &str) -> Vec<String> {
        let names = self.names();
        let registered = names_in(&names, "tools", &|tool| Some(text(tool, "registered").into()));
        if registered.iter().any(|name| name.starts_with(typed)) {
            return registered;
        }
        names_in(&names, "tools", &|tool| {
            let server = text(tool, "server");
            (!server.is_empty()).then(|| format!("{server}.{}", text(tool, "original")))
        })
    }

    pub fn tools_of(&self, server: &str) -> Vec<String> {
        names_in(&self.names(), "tools", &|tool| {
            (text(tool, "server") == server).then(|| text(tool, "original").into())
        })
    }

    pub fn parameters(&self, tool: &str) -> Vec<String> {
        let found =
            self.session().and_then(|mut session| tools::look_up(&mut session, &Lookup::of(tool)).ok());
        let parameters = tools::parameters_of(&found.unwrap_or_default());
        parameters.list.iter().map(|parameter| format!("{}=", parameter.name)).collect()
    }

    pub fn tokens(&self) -> Vec<String> {
        let list = |paths: &Paths| {
            Control::new(paths.control_socket.clone()).within(PATIENCE).get("/v1/tokens").ok()
        };
        let listed = self.0.as_ref().and_then(list).unwrap_or_default();
        names_in(&listed, "tokens", &|token| Some(text(token, "name").into()))
    }

    /// A serialised [`Names`].
    fn names(&self) -> JsonBuf {
        let online = || self.session()?.request("hermesd/names", &JsonBuf::default()).ok();
        let offline = || Some(JsonBuf::of(&Names::in_config(&config::load(self.0.as_ref()?).ok()?)));
        online().or_else(offline).unwrap_or_default()
    }

    /// Over `mcp.sock`, which is all that most users of the system's daemon can reach.
    fn session(&self) -> Option<Session> {
        let paths = self.0.as_ref()?;
        let stream = connect(paths, &paths.mcp_socket()).ok()??;
        stream.set_read_timeout(Some(PATIENCE)).ok()?;
        Some(Session::new(stream))
    }
}

fn names_in(answer: &JsonBuf, list: &str, name_of: &dyn Fn(Json) -> Option<String>) -> Vec<String> {
    items(answer.view(), list).filter_map(name_of).collect()
}

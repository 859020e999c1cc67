//! The three things that a server can ask of a client, and the capabilities that go with them.

use serde_json::{Value, json};

use crate::config::ServerConfig;
use crate::protocol::{Json, Object};

/// How much of a capability to declare.
pub type Spelling = fn(Topic, &ServerConfig) -> Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Elicitation,
    Sampling,
    Roots,
}

impl Topic {
    pub const ALL: [Topic; 3] = [Topic::Elicitation, Topic::Sampling, Topic::Roots];

    pub(super) fn parse(method: &str) -> Option<Topic> {
        Topic::ALL.into_iter().find(|topic| topic.method() == method)
    }

    pub fn method(self) -> &'static str {
        match self {
            Topic::Elicitation => "elicitation/create",
            Topic::Sampling => "sampling/createMessage",
            Topic::Roots => "roots/list",
        }
    }

    pub(super) fn capability(self) -> &'static str {
        match self {
            Topic::Elicitation => "elicitation",
            Topic::Sampling => "sampling",
            Topic::Roots => "roots",
        }
    }

    /// The capability with all its parts.
    pub(super) fn in_full(self, config: &ServerConfig) -> Value {
        match self {
            Topic::Elicitation => json!({"form": {}, "url": {}}),
            Topic::Sampling if config.sampling.max_tool_rounds > 0 => json!({"tools": {}}),
            Topic::Sampling | Topic::Roots => json!({}),
        }
    }

    pub(super) fn is_allowed(self, config: &ServerConfig) -> bool {
        match self {
            Topic::Elicitation => config.elicitation.enabled,
            Topic::Sampling => config.sampling.enabled,
            Topic::Roots => true,
        }
    }

    /// What we declare when no caller is in sight: whatever some caller, or we, might answer.
    pub(super) fn capabilities(config: &ServerConfig, spell: Spelling) -> Object<'static> {
        let is_offered =
            |topic: &Topic| topic.is_allowed(config) && (*topic != Topic::Roots || config.roots.is_some());
        Object::new().extend(
            Topic::ALL.into_iter().filter(is_offered).map(|topic| (topic.capability(), spell(topic, config))),
        )
    }

    /// Whether a client with these capabilities can answer this question.
    pub(super) fn is_covered_by(self, capabilities: Json, params: Json) -> bool {
        let Some(declared) = capabilities.get(self.capability()) else { return false };
        let has = |part| declared.get(part).is_some();
        match self {
            Topic::Elicitation if params.get_str("mode").is_some_and(|mode| mode == "url") => has("url"),
            Topic::Elicitation => has("form") || !has("url"),
            Topic::Sampling => params.get("tools").is_none() || has("tools"),
            Topic::Roots => true,
        }
    }
}

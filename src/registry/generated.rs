//! The tools that hermesd defines: four for each server's resources and prompts, and three of its own.

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use super::{Names, Tool, ToolKind};
use crate::config::ToolsConfig;
use crate::protocol::{Catalog, Item, JsonBuf, List};

/// Lets a model that can only call tools reach a server's resources and prompts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Utility {
    ListResources,
    ReadResource,
    ListPrompts,
    GetPrompt,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Builtin {
    SearchTools,
    CallTool,
    ReadResult,
}

impl Utility {
    pub(super) const ALL: [Self; 4] =
        [Self::ListResources, Self::ReadResource, Self::ListPrompts, Self::GetPrompt];

    pub fn name(self) -> &'static str {
        match self {
            Self::ListResources => "list_resources",
            Self::ReadResource => "read_resource",
            Self::ListPrompts => "list_prompts",
            Self::GetPrompt => "get_prompt",
        }
    }

    pub(super) fn is_offered(self, config: &ToolsConfig, catalog: &Catalog) -> bool {
        match self {
            Self::ListResources | Self::ReadResource => config.resources && catalog.offers(List::Resources),
            Self::ListPrompts | Self::GetPrompt => config.prompts && catalog.offers(List::Prompts),
        }
    }

    pub(super) fn item(self, server: &str) -> Arc<Item> {
        let (purpose, properties, required): (_, _, &[&str]) = match self {
            Self::ListResources => ("List the resources and URI templates", json!({}), &[]),
            Self::ReadResource => {
                ("Read one resource", json!({"uri": parameter("string", "The resource's URI")}), &["uri"])
            }
            Self::ListPrompts => ("List the prompts", json!({}), &[]),
            Self::GetPrompt => (
                "Fill in one prompt",
                json!({
                    "name": parameter("string", "The prompt's name"),
                    "arguments": open_object("The prompt's arguments, by name"),
                }),
                &["name"],
            ),
        };
        item(self.name(), &format!("{purpose} of the MCP server '{server}'."), properties, required, true)
    }
}

impl Builtin {
    const ALL: [Self; 3] = [Self::SearchTools, Self::CallTool, Self::ReadResult];

    pub fn name(self) -> &'static str {
        match self {
            Self::SearchTools => "hermes_search_tools",
            Self::CallTool => "hermes_call_tool",
            Self::ReadResult => "hermes_read_result",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|builtin| builtin.name() == name)
    }

    pub fn tool(self) -> &'static Arc<Tool> {
        static TOOLS: LazyLock<[Arc<Tool>; 3]> = LazyLock::new(|| {
            Builtin::ALL.map(|builtin| {
                let name = builtin.name();
                let names = Names { server: "".into(), original: name.into(), registered: name.into() };
                Arc::new(Tool::new(names, ToolKind::Builtin(builtin), builtin.item()))
            })
        });
        &TOOLS[self as usize]
    }

    fn item(self) -> Arc<Item> {
        let (description, properties, required) = match self {
            Self::SearchTools => (
                "Find tools for a task. Many tools are available, but they are not listed: search first. \
                 Returns the best matches with their input schemas; run one with hermes_call_tool.",
                json!({
                    "query": parameter("string", "Keywords for what you want to do, or a tool's name"),
                    "limit": parameter("integer", "How many tools to return: 5 by default, 20 at most"),
                }),
                "query",
            ),
            Self::CallTool => (
                "Run a tool that hermes_search_tools found.",
                json!({
                    "name": parameter("string", "The tool's name, exactly as the search gave it"),
                    "arguments": open_object("Its arguments, following its input schema"),
                }),
                "name",
            ),
            Self::ReadResult => (
                "Read more of a tool result that was cut for its length.",
                json!({
                    "id": parameter("string", "The id in the note that ends the cut result"),
                    "offset": parameter("integer", "The character to start from; 0 by default"),
                    "limit": parameter("integer", "How many characters to read at most"),
                }),
                "id",
            ),
        };
        item(self.name(), description, properties, &[required], self != Self::CallTool)
    }
}

fn parameter(kind: &str, description: &str) -> Value {
    json!({"type": kind, "description": description})
}

fn open_object(description: &str) -> Value {
    json!({"type": "object", "description": description, "additionalProperties": true})
}

fn item(name: &str, description: &str, properties: Value, required: &[&str], read_only: bool) -> Arc<Item> {
    let mut schema = json!({"type": "object", "properties": properties});
    if !required.is_empty() {
        schema["required"] = json!(required);
    }
    let definition = json!({
        "name": name,
        "description": description,
        "inputSchema": schema,
        "annotations": {"readOnlyHint": read_only},
    });
    Arc::new(Item { key: name.to_owned(), definition: JsonBuf::of(&definition) })
}

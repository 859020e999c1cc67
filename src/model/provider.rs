//! Tool definitions in the form that each provider's API takes.

use std::str::FromStr;
use std::sync::Arc;

use super::schema::{self, Unrepairable};
use crate::protocol::{Array, Encode, Failure, Json, JsonBuf, Kind, Object};
use crate::registry::Tool;
use crate::text;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Provider {
    OpenAi,
    Anthropic,
    Gemini,
}

impl Provider {
    pub const ALL: [Self; 3] = [Self::OpenAi, Self::Anthropic, Self::Gemini];

    pub fn name(self) -> &'static str {
        match self {
            Self::OpenAi => "openai",
            Self::Anthropic => "anthropic",
            Self::Gemini => "gemini",
        }
    }

    pub fn max_name_len(self) -> usize {
        match self {
            Self::OpenAi => 64,
            Self::Anthropic | Self::Gemini => 128,
        }
    }

    fn max_tools(self) -> Option<usize> {
        match self {
            Self::OpenAi => Some(128),
            Self::Anthropic => None,
            Self::Gemini => Some(512),
        }
    }
}

impl FromStr for Provider {
    type Err = Failure;

    fn from_str(name: &str) -> Result<Self, Failure> {
        Self::ALL.into_iter().find(|provider| provider.name() == name).ok_or_else(|| {
            let hint = text::did_you_mean(name, Self::ALL.map(Self::name));
            let name = text::excerpt(name, 40);
            Failure::new(
                Kind::Usage,
                format!("unknown format '{name}'{hint}; use mcp, openai, anthropic or gemini"),
            )
        })
    }
}

/// What a provider is told about one tool.
pub struct Function<'a> {
    pub name: &'a str,
    pub description: &'a str,
    pub input_schema: Json<'a>,
}

impl Function<'_> {
    pub fn declare(&self, provider: Provider) -> Result<JsonBuf, Unrepairable> {
        let Self { name, description, input_schema } = *self;
        let schema = schema::repair(&schema::read(input_schema)?, provider)?;
        let named = Object::new().with("name", name).with("description", description);
        let declaration = match provider {
            // Strict mode would refuse most schemas, and some endpoints assume it unless told.
            Provider::OpenAi => {
                let function = named.with("parameters", schema).with("strict", false);
                Object::new().with("type", "function").with("function", function)
            }
            Provider::Anthropic => named.with("input_schema", schema),
            Provider::Gemini => named.with("parametersJsonSchema", schema),
        };
        Ok(declaration.into_buf())
    }
}

pub struct Export {
    /// The value of a request's `tools` field.
    pub tools: JsonBuf,
    /// The tools that were left out, and anything else that the provider may refuse.
    pub warnings: Vec<String>,
}

pub fn export<'a>(provider: Provider, tools: impl IntoIterator<Item = &'a Arc<Tool>>) -> Export {
    let (mut declared, mut warnings) = (Vec::new(), Vec::new());
    for tool in tools {
        let name = &*tool.names.registered;
        if name.len() > provider.max_name_len() {
            warnings.push(format!("{name} is withheld: its name is too long; lower hermesd.tool_name_max"));
            continue;
        }
        let fallback = || format!("MCP tool {} from {}", tool.names.original, tool.names.server).into();
        let description = tool.description().unwrap_or_else(fallback);
        match (Function { name, description: &description, input_schema: tool.input_schema() })
            .declare(provider)
        {
            Ok(declaration) => declared.push(declaration),
            Err(reason) => warnings.push(format!("{name} is withheld: {reason}")),
        }
    }
    if let Some(limit) = provider.max_tools().filter(|&limit| declared.len() > limit) {
        warnings.push(format!(
            "{} takes at most {limit} tools in a request, and these are {}; use a profile to choose some, \
             or one with `mode: search`",
            provider.name(),
            declared.len(),
        ));
    }
    let tools = match provider {
        Provider::Gemini if !declared.is_empty() => {
            Array([Object::new().with("functionDeclarations", Array(declared))]).into_buf()
        }
        _ => Array(declared).into_buf(),
    };
    Export { tools, warnings }
}

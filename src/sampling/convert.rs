//! From `sampling/createMessage` to an OpenAI chat request, and from the completion back.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::llm::{ChatRequest, Completion, Finish, ToolCall};
use crate::model::utility::text_block;
use crate::model::{self, Block, Function, Provider, ToolResult};
use crate::protocol::{Array, Draft, Encode, Json, JsonBuf, Object, RpcError};
use crate::text;

pub struct Conversation<'a> {
    pub request: ChatRequest,
    tools: Vec<OfferedTool<'a>>,
}

/// A tool that the server offers the model.
struct OfferedTool<'a> {
    name: Cow<'a, str>,
    input_schema: Json<'a>,
}

impl<'a> Conversation<'a> {
    pub fn read(params: Json<'a>) -> Result<Self, RpcError> {
        let mut messages = Vec::new();
        if let Some(system) = params.get_str("systemPrompt").filter(|system| !system.is_empty()) {
            messages.push(json!({"role": "system", "content": system}));
        }
        let given = params.get("messages").filter(|list| list.items().next().is_some());
        for message in
            given.ok_or_else(|| invalid("`messages` must be a list of at least one message"))?.items()
        {
            push_message(message, &mut messages)?;
        }
        let mut conversation = Self { request: ChatRequest::new(), tools: Vec::new() };
        conversation.request.insert("messages".into(), messages.into());
        for (ours, theirs) in
            [("maxTokens", "max_tokens"), ("temperature", "temperature"), ("stopSequences", "stop")]
        {
            let value = params.get(ours).and_then(|value| value.parse::<Value>().ok());
            let value = value.filter(|value| value.as_array().is_none_or(|list| !list.is_empty()));
            conversation.request.extend(value.map(|value| (theirs.to_owned(), value)));
        }
        conversation.offer_tools(params)?;
        Ok(conversation)
    }

    fn offer_tools(&mut self, params: Json<'a>) -> Result<(), RpcError> {
        let mut declarations = Vec::new();
        for tool in params.get("tools").into_iter().flat_map(Json::items) {
            let name = tool.get_str("name").ok_or_else(|| invalid("a tool has no `name`"))?;
            let input_schema = tool.get("inputSchema").unwrap_or(Json::EMPTY_OBJECT);
            let description = tool.get_str("description").unwrap_or_default();
            let function = Function { name: &portable(&name), description: &description, input_schema };
            let refuse = |reason| {
                invalid(&format!("tool '{}' cannot be offered: {reason}", text::excerpt(&name, 100)))
            };
            declarations.push(function.declare(Provider::OpenAi).map_err(refuse)?);
            self.tools.push(OfferedTool { name, input_schema });
        }
        // Endpoints refuse an empty list, and a choice among no tools.
        if !declarations.is_empty() {
            self.request.insert("tools".into(), declarations.into());
            let mode = params.at(&["toolChoice", "mode"]).and_then(Json::as_str);
            self.request.extend(mode.map(|mode| ("tool_choice".to_owned(), mode.into())));
        }
        Ok(())
    }

    pub fn result(&self, completion: &Completion) -> JsonBuf {
        let mut blocks: Vec<Draft> = completion.images.iter().filter_map(|url| image_block(url)).collect();
        // A server that offered no tools may be too old to read a tool use.
        let calls = if self.tools.is_empty() { &[][..] } else { &completion.tool_calls };
        blocks.extend(calls.iter().map(|call| self.tool_use_block(call)));
        if blocks.is_empty() || !completion.text.is_empty() {
            blocks.insert(0, text_block(&completion.text));
        }
        let stop_reason = match &completion.finish {
            Finish::Length => "maxTokens",
            _ if !calls.is_empty() => "toolUse",
            Finish::Done => "endTurn",
            Finish::StopSequence => "stopSequence",
            Finish::Other(reason) => reason,
        };
        let content =
            if blocks.len() == 1 && calls.is_empty() { blocks.remove(0) } else { Array(blocks).into_draft() };
        Object::new()
            .with("role", "assistant")
            .with("content", content)
            .with("model", completion.model.as_str())
            .with("stopReason", stop_reason)
            .into_buf()
    }

    fn tool_use_block(&self, call: &ToolCall) -> Draft<'static> {
        let tool = self.tools.iter().find(|tool| portable(&tool.name) == call.name);
        let input = match call.input() {
            Some(input) => {
                tool.and_then(|tool| model::restore(tool.input_schema, input.view())).unwrap_or(input)
            }
            None => JsonBuf::of(&json!({"_raw": call.arguments})),
        };
        Object::new()
            .with("type", "tool_use")
            .with("id", call.id.as_str())
            .with("name", tool.map_or(call.name.as_str(), |tool| &tool.name))
            .with("input", input)
            .with_some("_meta", call.extra_content.as_ref().map(|extra| json!({EXTRA_CONTENT: extra})))
            .into_draft()
    }
}

/// Where a tool use keeps [`ToolCall::extra_content`] while the server holds the conversation.
const EXTRA_CONTENT: &str = "hermesd/extraContent";

/// One MCP message becomes a `tool` message for each result in it, then one for everything else.
fn push_message(message: Json, messages: &mut Vec<Value>) -> Result<(), RpcError> {
    let role = message.get_str("role").filter(|role| role == "user" || role == "assistant");
    let role = role.ok_or_else(|| invalid("a message's `role` must be \"user\" or \"assistant\""))?;
    let content = message.get("content").ok_or_else(|| invalid("a message has no `content`"))?;
    let (mut parts, mut calls) = (Vec::new(), Vec::new());
    let messages_before = messages.len();
    for block in Block::each(content) {
        let field = |key| block.get_str(key).ok_or_else(|| invalid(&format!("a tool block has no `{key}`")));
        match block.get_str("type").as_deref() {
            Some("tool_use") => {
                let call = ToolCall {
                    id: field("id")?.into_owned(),
                    name: portable(&field("name")?).into_owned(),
                    arguments: block.get("input").unwrap_or(Json::EMPTY_OBJECT).to_string(),
                    extra_content: block.at(&["_meta", EXTRA_CONTENT]).and_then(|extra| extra.parse().ok()),
                };
                calls.push(call.to_value());
            }
            Some("tool_result") => {
                let result = ToolResult::read(block);
                messages.push(json!({"role": "tool", "tool_call_id": field("toolUseId")?, "content": result_text(&result)}));
                // A `tool` message holds text only, so its media follows in the user's message.
                parts.extend(result.blocks.iter().filter_map(media_part));
            }
            _ => {
                let block = Block::read(block);
                let media = media_part(&block).filter(|_| role == "user");
                parts.push(media.unwrap_or_else(|| json!({"type": "text", "text": block.describe()})));
            }
        }
    }
    let texts: Option<Vec<&str>> = parts.iter().map(|part| part["text"].as_str()).collect();
    let content = texts.map_or_else(|| json!(parts), |texts| texts.join("\n").into());
    if !calls.is_empty() {
        let content = (!parts.is_empty()).then_some(content);
        messages.push(json!({"role": "assistant", "content": content, "tool_calls": calls}));
    } else if !parts.is_empty() || messages.len() == messages_before {
        messages.push(json!({"role": role, "content": content}));
    }
    Ok(())
}

fn result_text(result: &ToolResult) -> String {
    let lines: Vec<_> = result
        .blocks
        .iter()
        .map(Block::describe)
        .chain(result.structured.map(|data| data.text().into()))
        .collect();
    format!("{}{}", if result.is_error { "Error: " } else { "" }, lines.join("\n"))
}

fn media_part(block: &Block) -> Option<Value> {
    match block {
        Block::Image(image) => {
            let url = format!("data:{};base64,{}", image.mime_type, image.base64);
            Some(json!({"type": "image_url", "image_url": {"url": url}}))
        }
        Block::Audio(audio) => {
            let format = match audio.mime_type.trim_start_matches("audio/").trim_start_matches("x-") {
                "mpeg" => "mp3",
                other => other,
            };
            Some(json!({"type": "input_audio", "input_audio": {"data": audio.base64, "format": format}}))
        }
        _ => None,
    }
}

fn image_block(url: &str) -> Option<Draft<'static>> {
    let (mime_type, data) = url.strip_prefix("data:")?.split_once(";base64,")?;
    Some(Object::new().with("type", "image").with("data", data).with("mimeType", mime_type).into_draft())
}

/// MCP allows names that OpenAI refuses. The hash keeps `a.b` apart from `a_b`.
fn portable(name: &str) -> Cow<'_, str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let max_len = Provider::OpenAi.max_name_len();
    if (1..=max_len).contains(&name.len()) && name.chars().all(allowed) {
        return name.into();
    }
    let hash = &text::sha256_hex(name)[..8];
    let stem: String =
        name.chars().map(|c| if allowed(c) { c } else { '_' }).take(max_len - hash.len() - 1).collect();
    format!("{stem}_{hash}").into()
}

fn invalid(why: &str) -> RpcError {
    RpcError::invalid_params(format!("invalid sampling request: {why}"))
}

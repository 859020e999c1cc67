//! The parts of a tool result, read without copying.

use std::borrow::Cow;

use serde_json::Value;

use crate::protocol::Json;

pub struct ToolResult<'a> {
    pub blocks: Vec<Block<'a>>,
    /// `structuredContent`, unless the text says the same.
    pub structured: Option<Json<'a>>,
    pub is_error: bool,
}

pub enum Block<'a> {
    /// Text, or an embedded text resource.
    Text(Cow<'a, str>),
    Image(Media<'a>),
    Audio(Media<'a>),
    /// An embedded binary resource.
    Blob {
        uri: Cow<'a, str>,
        media: Media<'a>,
    },
    /// A resource link, or a kind of block that we don't know.
    Other(Json<'a>),
}

pub struct Media<'a> {
    pub mime_type: Cow<'a, str>,
    pub base64: Cow<'a, str>,
}

impl<'a> ToolResult<'a> {
    pub fn read(result: Json<'a>) -> Self {
        let [content, structured, is_error] = result.pick(["content", "structuredContent", "isError"]);
        let blocks: Vec<Block> = content.into_iter().flat_map(Block::each).map(Block::read).collect();
        let structured = structured.filter(|&structured| !is_restated(structured, &blocks));
        Self { blocks, structured, is_error: is_error.is_some_and(Json::is_true) }
    }
}

impl<'a> Block<'a> {
    /// The blocks of a `content` member, which may be one block or a list.
    pub fn each(content: Json<'a>) -> impl Iterator<Item = Json<'a>> {
        content.items().chain((!content.is_array()).then_some(content))
    }

    pub fn read(block: Json<'a>) -> Self {
        Self::read_known(block).unwrap_or(Self::Other(block))
    }

    fn read_known(block: Json<'a>) -> Option<Self> {
        if block.is_string() {
            return block.as_str().map(Self::Text);
        }
        let media = |holder: Json<'a>, key| {
            let mime_type = holder.get_str("mimeType").unwrap_or("application/octet-stream".into());
            Some(Media { mime_type, base64: holder.get_str(key)? })
        };
        match block.get_str("type")?.as_ref() {
            "text" => block.get_str("text").map(Self::Text),
            "image" => media(block, "data").map(Self::Image),
            "audio" => media(block, "data").map(Self::Audio),
            "resource" => {
                let resource = block.get("resource")?;
                let uri = resource.get_str("uri").unwrap_or_default();
                resource
                    .get_str("text")
                    .map(Self::Text)
                    .or_else(|| Some(Self::Blob { uri, media: media(resource, "blob")? }))
            }
            _ => None,
        }
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The text, or a note in place of what is not text.
    pub fn describe(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) => Cow::Borrowed(text),
            Self::Image(media) | Self::Audio(media) => format!("[{} content]", media.mime_type).into(),
            Self::Blob { uri, media } => format!("[MCP resource {uri}: {} content]", media.mime_type).into(),
            Self::Other(link) if link.get_str("type").is_some_and(|kind| kind == "resource_link") => {
                let field = |key| Some(format!("{key}={}", link.get_str(key)?));
                let fields: Vec<String> =
                    ["uri", "name", "mimeType", "description"].into_iter().filter_map(field).collect();
                format!(
                    "[MCP resource link: {}; the server's read_resource tool fetches it]",
                    fields.join(", ")
                )
                .into()
            }
            Self::Other(unknown) => unknown.text().into(),
        }
    }
}

/// Servers are told to repeat structured content as text. SDKs wrap a plain answer in an object of
/// one member, and give each item of a list a block. In each case a model would pay twice.
fn is_restated(structured: Json, blocks: &[Block]) -> bool {
    let texts: Vec<&str> = blocks.iter().filter_map(Block::text).collect();
    let Some(whole) = texts.first().and_then(|_| structured.parse::<Value>().ok()) else { return false };
    let wrapped = whole.as_object().filter(|members| members.len() == 1);
    let wrapped = wrapped.and_then(|members| members.get("result").or(members.get("content")));
    let says = |text: &str, value: &Value| {
        value == text || serde_json::from_slice::<Value>(text.as_bytes()).is_ok_and(|parsed| parsed == *value)
    };
    let says_all = |text: &&str| says(text, &whole) || wrapped.is_some_and(|inner| says(text, inner));
    let itemised = |items: &Vec<Value>| {
        items.len() == texts.len() && texts.iter().zip(items).all(|(text, item)| says(text, item))
    };
    texts.iter().any(says_all) || wrapped.and_then(Value::as_array).is_some_and(itemised)
}

//! A message's stored content: plain text, or a list of parts in OpenAI's chat format.

use std::borrow::Cow;

use serde_json::{Value, json};

use crate::protocol::{Json, JsonBuf};

/// Starts content that is JSON. The NUL is Hermes's way of telling it from text.
const JSON_MARK: &str = "\0json:";
/// Starts the path of a file that goes with a text.
pub const MEDIA_TAG: &str = "MEDIA:";

pub enum Content<'a> {
    Text(&'a str),
    Parts(JsonBuf),
}

impl<'a> Content<'a> {
    pub fn decode(stored: &'a str) -> Content<'a> {
        let Some(json) = stored.strip_prefix(JSON_MARK) else { return Content::Text(stored) };
        match JsonBuf::from_text(json) {
            Ok(parts) if parts.view().is_array() => Content::Parts(parts),
            _ => Content::Text(json),
        }
    }

    pub fn text(&self) -> Cow<'a, str> {
        match self {
            Content::Text(text) => Cow::Borrowed(text),
            Content::Parts(parts) => {
                let texts =
                    parts.view().items().filter(|part| part.get_str("type").as_deref() == Some("text"));
                texts
                    .map(|part| part.get_str("text").unwrap_or_default())
                    .collect::<Vec<_>>()
                    .join("\n")
                    .into()
            }
        }
    }

    /// The start of the text.
    pub fn preview(&self, characters: usize) -> String {
        self.text().chars().take(characters).collect()
    }

    pub fn attachments(&self) -> Vec<Value> {
        let mut attachments = match self {
            Content::Text(_) => Vec::new(),
            Content::Parts(parts) => parts.view().items().filter_map(attachment).collect(),
        };
        attachments.extend(media_paths(&self.text()).map(|path| json!({"type": "media", "path": path})));
        attachments
    }
}

fn attachment(part: Json) -> Option<Value> {
    let kind = part.get_str("type").unwrap_or_default();
    let url = match &*kind {
        _ if !part.is_object() => return None,
        "text" => return None,
        "image_url" => part.at(&["image_url", "url"]),
        "image" => part.get("url").or_else(|| part.at(&["source", "url"])),
        _ => return Some(json!({"type": kind, "data": part.parse::<Value>().ok()})),
    };
    Some(json!({"type": "image", "url": url?.as_str().filter(|url| !url.is_empty())?}))
}

fn media_paths(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let after_tag = text.split_once(MEDIA_TAG)?.1.trim_start();
        let path = after_tag.split_whitespace().next()?;
        text = &after_tag[path.len()..];
        Some(path)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_give_their_texts_and_attachments() {
        let file = json!({"type": "file", "name": "a.pdf"});
        let parts = json!([
            {"type": "text", "text": "look MEDIA: /tmp/a.png"},
            {"type": "image_url", "image_url": {"url": "https://example.com/b.png"}},
            {"type": "image", "source": {"url": "https://example.com/c.png"}},
            {"type": "image_url", "image_url": 7},
            "stray",
            file,
            {"type": "text", "text": "and MEDIA:"},
        ]);
        let stored = format!("{JSON_MARK}{parts}");
        let content = Content::decode(&stored);

        assert_eq!(content.text(), "look MEDIA: /tmp/a.png\nand MEDIA:");
        let expected = [
            json!({"type": "image", "url": "https://example.com/b.png"}),
            json!({"type": "image", "url": "https://example.com/c.png"}),
            json!({"type": "file", "data": file}),
            json!({"type": "media", "path": "/tmp/a.png"}),
        ];
        assert_eq!(content.attachments(), expected);
    }

    #[test]
    fn what_only_looks_like_parts_is_text() {
        assert_eq!(Content::decode("json:[1]").text(), "json:[1]");
        assert_eq!(Content::decode("\0json:[{broken").text(), "[{broken");
        assert_eq!(Content::decode("héllo").preview(2), "hé");
    }
}

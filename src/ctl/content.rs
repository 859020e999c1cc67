//! Printing MCP content blocks for a person.

use super::{Context, Style};
use crate::protocol::Json;

/// A tool's result: its content, or else its structured content.
pub fn print_result(context: &Context, result: Json) {
    let [content, structured] = result.pick(["content", "structuredContent"]);
    let mut blocks = content.into_iter().flat_map(Json::items).peekable();
    match structured {
        Some(structured) if blocks.peek().is_none() => context.print_json(&structured),
        _ => blocks.for_each(|block| print_block(context, block)),
    }
}

pub fn print_block(context: &Context, block: Json) {
    let [kind, text, resource, uri] = block.pick(["type", "text", "resource", "uri"]);
    let [kind, text, uri] = [kind, text, uri].map(|field| field.and_then(Json::as_str));
    match (kind.as_deref(), text, resource, uri) {
        (_, Some(text), ..) => context.print_exact(text),
        (Some("resource"), _, Some(resource), _) => print_resource(context, resource),
        (Some("resource_link"), .., Some(uri)) => context.print(uri),
        (Some(kind @ ("image" | "audio")), ..) => print_placeholder(context, kind, block, "data"),
        _ => context.print_json(&block),
    }
}

pub fn print_resource(context: &Context, resource: Json) {
    match resource.get_str("text") {
        Some(text) => context.print_exact(text),
        None => print_placeholder(context, &resource.get_str("uri").unwrap_or_default(), resource, "blob"),
    }
}

/// Stands in for binary data, which is base64 under `key`.
fn print_placeholder(context: &Context, what: &str, holder: Json, key: &str) {
    let bytes = holder.get_str(key).map_or(0, |base64| base64.trim_end_matches('=').len() * 3 / 4);
    let media_type = holder.get_str("mimeType").unwrap_or("unknown type".into());
    let placeholder = format!("[{what}: {media_type}, {bytes} bytes; --json has the data]");
    context.print_styled(&[(Style::Dim, &placeholder)]);
}

/// The first line of an item's description, or else its title.
pub fn summary(item: Json) -> String {
    let text = item.get_str("description").or_else(|| item.get_str("title")).unwrap_or_default();
    text.trim().lines().next().unwrap_or_default().trim_end().to_owned()
}

//! The strings inside a JSON value, found without recursion, so at any depth.

use std::borrow::Cow;
use std::ops::Range;

use crate::protocol::{Json, string_end};

pub struct Literal<'a> {
    /// Where it stands in the JSON text, quotes included.
    pub span: Range<usize>,
    pub text: Cow<'a, str>,
}

/// Every key and string value, in order.
pub fn literals(json: Json<'_>) -> impl Iterator<Item = Literal<'_>> {
    let source = json.text();
    let bytes = source.as_bytes();
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at + memchr::memchr(b'"', &bytes[at..])?;
        at = string_end(bytes, start);
        Some(Literal { span: start..at, text: unescape(&source[start + 1..at - 1]) })
    })
}

/// Unlike a strict parser this accepts half a surrogate pair, which must not hide the rest of a string.
fn unescape(mut rest: &str) -> Cow<'_, str> {
    if !rest.contains('\\') {
        return Cow::Borrowed(rest);
    }
    let mut text = String::with_capacity(rest.len());
    while let Some(at) = rest.find('\\') {
        text.push_str(&rest[..at]);
        rest = &rest[at..];
        if rest.starts_with("\\u") {
            let units = std::iter::from_fn(|| {
                let (digits, after) = rest.strip_prefix("\\u")?.split_at_checked(4)?;
                rest = after;
                u16::from_str_radix(digits, 16).ok()
            });
            text.extend(char::decode_utf16(units).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)));
        } else {
            text.push(match rest.as_bytes()[1] {
                b'n' => '\n',
                b'r' => '\r',
                b't' => '\t',
                b'b' => '\u{8}',
                b'f' => '\u{c}',
                other => other.into(),
            });
            rest = &rest[2..];
        }
    }
    Cow::Owned(text + rest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::JsonBuf;

    #[test]
    fn every_string_is_decoded() {
        let json =
            JsonBuf::from_text(r#"{"a\\":[1,"\"\n\/é","\ud83d\ude00 \ud83d\u0041"],"":null}"#).unwrap();
        let texts: Vec<_> = literals(json.view()).map(|literal| literal.text).collect();
        assert_eq!(texts, ["a\\", "\"\n/é", "😀 \u{fffd}A", ""]);
    }
}

//! What differs between two definitions of a tool.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::protocol::{Json, JsonBuf};

/// A value that was added, removed or replaced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    /// Keys joined by dots; empty for the whole definition.
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<JsonBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<JsonBuf>,
}

pub fn between(before: Json, after: Json) -> Vec<Difference> {
    let mut differences = Vec::new();
    // Parsing limits the depth, and so the recursion below.
    match (before.parse(), after.parse()) {
        (Ok(before), Ok(after)) => compare("", Some(&before), Some(&after), &mut differences),
        _ => differences.push(Difference {
            path: String::new(),
            before: Some(before.to_buf()),
            after: Some(after.to_buf()),
        }),
    }
    differences
}

fn compare(path: &str, before: Option<&Value>, after: Option<&Value>, differences: &mut Vec<Difference>) {
    match (before, after) {
        (Some(Value::Object(before)), Some(Value::Object(after))) => {
            for key in before.keys().chain(after.keys().filter(|key| !before.contains_key(*key))) {
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                compare(&path, before.get(key), after.get(key), differences);
            }
        }
        _ if before == after => {}
        _ => differences.push(Difference {
            path: path.to_owned(),
            before: before.map(JsonBuf::of),
            after: after.map(JsonBuf::of),
        }),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_changed_is_listed() {
        let before = JsonBuf::of(&json!({"name": "t", "title": "T", "schema": {"a": 1, "b": 2}}));
        let after = JsonBuf::of(&json!({"schema": {"b": 2, "a": [1], "c": 3}, "name": "t"}));
        assert_eq!(
            json!(between(before.view(), after.view())),
            json!([
                {"path": "title", "before": "T"},
                {"path": "schema.a", "before": 1, "after": [1]},
                {"path": "schema.c", "after": 3},
            ])
        );
    }
}

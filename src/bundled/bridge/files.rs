//! Hermes's JSON files.

use std::path::Path;

use serde_json::{Map, Value};

use super::error::ReadError;
use crate::config::Source;

const MAX_FILE_BYTES: usize = 64 << 20;

/// None if there is no such file.
pub fn read_object(path: &Path) -> Result<Option<Map<String, Value>>, ReadError> {
    let Some(source) = Source::read(path, MAX_FILE_BYTES).map_err(ReadError::File)? else { return Ok(None) };
    serde_json::from_str(&source.text).map_err(|cause| ReadError::NotJsonObject { path: path.into(), cause })
}

/// A name or an id, which Hermes writes as a string or as a number. Empty for anything else.
pub fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        _ => String::new(),
    }
}

//! Reading the daemon's answers in place. What is missing reads as empty.

use std::borrow::Cow;

use crate::protocol::Json;

pub fn items<'a>(holder: Json<'a>, key: &str) -> impl Iterator<Item = Json<'a>> + use<'a> {
    holder.get(key).unwrap_or(Json::NULL).items()
}

pub fn text<'a>(holder: Json<'a>, key: &str) -> Cow<'a, str> {
    holder.get_str(key).unwrap_or_default()
}

pub fn texts(holder: Json, key: &str) -> Vec<String> {
    items(holder, key).filter_map(Json::as_str).map(Cow::into_owned).collect()
}

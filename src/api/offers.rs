//! Listing resources and prompts, each under its server's own name for it.

use crate::coordinator::Member;
use crate::dispatch::{Hub, Scope};
use crate::protocol::{Array, Encode, Failure, JsonBuf, List, Object};

pub const RESOURCES: &[List] = &[List::Resources, List::Templates];

/// An object with a member for each of `lists`, whose items name their `server`.
pub fn list(hub: &Hub, scope: &Scope, server: Option<String>, lists: &[List]) -> Result<JsonBuf, Failure> {
    let scope = Scope { server: server.or_else(|| scope.server.clone()), profile: scope.profile.clone() };
    let known = super::status::after_first_attempts(hub, &scope)?;
    let profile = scope.profile(&known)?;
    let shown = |member: &Member| {
        let admits = |list: &List| match list {
            List::Prompts => profile.admits_prompts(&member.toolset),
            _ => profile.admits_resources(&member.toolset),
        };
        let offers = |list: &List| member.catalog().is_some_and(|catalog| catalog.offers(*list));
        scope.reaches(member, profile) && lists.iter().any(|list| offers(list) && admits(list))
    };
    let snapshot = hub.after_refresh(shown);
    let members = || snapshot.members.iter().filter(|member| shown(member));
    let items = |list: List| {
        members().flat_map(move |member| {
            let items = member.catalog().into_iter().flat_map(move |catalog| catalog.list(list));
            items.map(|item| {
                let own = item.definition.view().members().filter(|(key, _)| key != "server");
                Object::new().with("server", &*member.name).extend(own)
            })
        })
    };
    Ok(Object::new().extend(lists.iter().map(|list| (list.member(), Array(items(*list))))).into_buf())
}

//! Telling clients what has changed. One thread does it, so no server's reader and no coordinator has to.

use std::sync::{Arc, Mutex, Weak};

use crossbeam_channel::{Receiver, select_biased};

use super::watch::Watcher;
use crate::coordinator::{Member, Snapshot};
use crate::dispatch::{Hub, Principal, Scope};
use crate::protocol::List;
use crate::sync::{self, Locked};
use crate::upstream::Announcement;

#[derive(Default)]
pub struct Audience(Mutex<Vec<Weak<Watcher>>>);

impl Audience {
    pub fn join(&self, watcher: &Arc<Watcher>, principal: &Arc<Principal>, lists: Vec<List>) {
        if watcher.set_interest(principal, lists) {
            let mut watchers = self.0.locked();
            if watchers.len() == watchers.capacity() {
                watchers.retain(|watcher| watcher.strong_count() > 0);
            }
            watchers.push(Arc::downgrade(watcher));
        }
    }

    pub fn watchers(&self) -> Vec<(Arc<Watcher>, Arc<Principal>)> {
        let watchers: Vec<_> = self.0.locked().iter().filter_map(Weak::upgrade).collect();
        watchers
            .into_iter()
            .filter_map(|watcher| watcher.principal().map(|principal| (watcher, principal)))
            .collect()
    }

    /// Runs for as long as the daemon does.
    pub fn inform(
        &self,
        hub: &Hub,
        mut told: Arc<Snapshot>,
        merges: &Receiver<()>,
        announcements: &Receiver<Announcement>,
    ) {
        loop {
            select_biased! {
                recv(merges) -> signal => {
                    let Ok(()) = signal else { return };
                    let earlier = std::mem::replace(&mut told, hub.coordinator.snapshot());
                    sync::contain(|| self.tell_changes(&earlier, &told));
                }
                recv(announcements) -> announcement => {
                    let Ok(announcement) = announcement else { return };
                    sync::contain(|| self.announce(&told, &announcement));
                }
            }
        }
    }

    fn tell_changes(&self, before: &Snapshot, after: &Snapshot) {
        let lists = [&[List::Tools][..], &[List::Prompts], &[List::Resources, List::Templates]];
        for (watcher, principal) in self.watchers() {
            let differs = |list: &List| {
                versions(before, &principal.scope, *list) != versions(after, &principal.scope, *list)
            };
            lists
                .iter()
                .filter(|lists| lists.iter().any(differs))
                .for_each(|lists| watcher.list_changed(lists[0]));
        }
    }

    fn announce(&self, snapshot: &Snapshot, Announcement { server, news }: &Announcement) {
        let Some(member) = snapshot.member(server) else { return };
        for (watcher, principal) in self.watchers() {
            let profile = principal.scope.profile(snapshot).ok();
            if let Some(profile) = profile.filter(|&profile| principal.scope.reaches(member, profile)) {
                watcher.hear(member, profile, news);
            }
        }
    }
}

/// What a scope sees of a list, as the versions of the servers that it may see it of.
fn versions<'a>(snapshot: &'a Snapshot, scope: &Scope, list: List) -> Vec<(&'a str, u64)> {
    let Ok(profile) = scope.profile(snapshot) else { return Vec::new() };
    let is_shown = |member: &Member| match list {
        List::Tools => true,
        List::Prompts => profile.admits_prompts(&member.toolset),
        List::Resources | List::Templates => profile.admits_resources(&member.toolset),
    };
    let members = snapshot.members.iter().filter(|member| scope.reaches(member, profile) && is_shown(member));
    members.map(|member| (&*member.name, member.version(list))).filter(|&(_, version)| version > 0).collect()
}

//! Messages that have reached a client.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Instant;

use serde_json::Value;

use super::super::DEADLINE;

#[derive(Default)]
struct Contents {
    /// Each message as it was written, and parsed.
    messages: Vec<(String, Value)>,
    /// Why nothing more can be expected.
    broken: Option<String>,
}

#[derive(Clone, Default)]
pub struct Inbox(Arc<(Mutex<Contents>, Condvar)>);

impl Inbox {
    pub fn put(&self, text: String) {
        match serde_json::from_str(&text) {
            Ok(message) => self.change(|contents| contents.messages.push((text, message))),
            Err(_) => self.fail(format!("this is not JSON: {text:.400}")),
        }
    }

    pub fn fail(&self, cause: String) {
        self.change(|contents| contents.broken = contents.broken.take().or(Some(cause)));
    }

    fn change(&self, change: impl FnOnce(&mut Contents)) {
        change(&mut self.0.0.lock().unwrap());
        self.0.1.notify_all();
    }

    #[track_caller]
    pub fn take(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> (String, Value) {
        let started = Instant::now();
        let mut contents = self.0.0.lock().unwrap();
        while started.elapsed() < DEADLINE {
            if let Some(index) = contents.messages.iter().position(|(_, message)| wanted(message)) {
                return contents.messages.remove(index);
            } else if contents.broken.is_some() {
                break;
            }
            contents = self.0.1.wait_timeout(contents, DEADLINE.saturating_sub(started.elapsed())).unwrap().0;
        }
        let cause = contents.broken.clone().unwrap_or_else(|| "time ran out".to_owned());
        let unread: String = contents.messages.iter().map(|(text, _)| format!("\n{text:.400}")).collect();
        drop(contents);
        panic!("waiting for {what}: {cause}\nunread:{unread}");
    }

    pub fn unread(&self) -> Vec<Value> {
        self.0.0.lock().unwrap().messages.iter().map(|(_, message)| message.clone()).collect()
    }
}

//! The recent log, as JSON lines.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use crate::log::{self, Entry};
use crate::protocol::{Json, JsonBuf};

/// Only a write tells that a follower has gone.
const HEARTBEAT: Duration = Duration::from_secs(15);

pub fn recent(server: Option<&str>) -> String {
    lines(&log::read(0, server, Duration::ZERO))
}

/// Writes the recent log and then each new entry, until a write fails.
pub fn follow(server: Option<&str>, mut sink: impl Write) -> io::Result<()> {
    let mut seen = 0;
    loop {
        let entries = log::read(seen, server, HEARTBEAT);
        seen = entries.last().map_or(seen, |entry| entry.seq);
        let text = if entries.is_empty() { "\n".to_owned() } else { lines(&entries) };
        sink.write_all(text.as_bytes())?;
        sink.flush()?;
    }
}

fn lines(entries: &[Arc<Entry>]) -> String {
    entries.iter().map(|entry| format!("{}\n", JsonBuf::of(&**entry))).collect()
}

/// The entry on one of those lines.
pub fn read_line(line: &mut [u8]) -> Option<Entry> {
    let json = Json::from_bytes(line).ok()?;
    let text = |key| json.get_str(key).map(String::from);
    Some(Entry {
        seq: json.get("seq")?.as_number()?,
        time: text("time")?,
        level: text("level")?.parse().ok()?,
        server: text("server"),
        stderr: json.get("stderr").is_some_and(Json::is_true),
        message: text("message")?,
    })
}

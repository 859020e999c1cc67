use serde_json::{Value, json};

use super::{Bridge, Hermes, PROGRAM, column};
use crate::support::*;

#[test]
fn events_are_what_people_and_hermes_said_since_the_start() {
    let home = Home::new();
    let hermes = Hermes::new(&home);
    let (one, two) = (hermes.chat("telegram", "1"), hermes.chat("slack", "2"));
    hermes.execute("INSERT INTO sessions (id, source) VALUES ('terminal', 'cli')");
    hermes.say("1", "user", "history");
    let bridge = Bridge::start(&home);
    assert_eq!(bridge.call("events_poll", json!({})), json!({"events": [], "next_cursor": 0}));

    hermes.say("1", "user", "question");
    hermes.say("1", "tool", "a tool's result");
    hermes.say("1", "assistant", "");
    hermes.say("terminal", "user", "no conversation");
    hermes.say("2", "assistant", &"x".repeat(501));

    let first = bridge.call("events_poll", json!({"limit": 1}));
    let event = json!({
        "cursor": 2, "type": "message", "session_key": one, "role": "user", "content": "question",
        "timestamp": "1800000002.0", "message_id": "2",
    });
    assert_eq!(first, json!({"events": [event], "next_cursor": 2}));
    let rest = bridge.call("events_poll", json!({"after_cursor": first["next_cursor"]}));
    assert_eq!(column(&rest["events"], "content"), json!(["x".repeat(500)]));
    assert_eq!(bridge.call("events_poll", json!({"session_key": two})), rest);
}

#[test]
fn a_cursor_outlives_the_bridge() {
    let home = Home::new();
    let hermes = Hermes::new(&home);
    hermes.chat("telegram", "1");
    let bridge = Bridge::start(&home);
    hermes.say("1", "user", "seen");
    let cursor = bridge.call("events_poll", json!({}))["next_cursor"].clone();
    drop(bridge);

    hermes.say("1", "user", "said in between");
    let found = Bridge::start(&home).call("events_poll", json!({"after_cursor": cursor}));
    assert_eq!(column(&found["events"], "content"), json!(["said in between"]));
}

#[test]
fn messages_that_compaction_writes_again_are_no_events() {
    let home = Home::new();
    let hermes = Hermes::new(&home);
    hermes.chat("telegram", "1");
    hermes.say("1", "user", "again");
    let bridge = Bridge::start(&home);

    hermes.execute(
        "UPDATE messages SET active = 0;
         INSERT INTO messages (session_id, role, content, timestamp) SELECT session_id, role, content, timestamp FROM messages",
    );
    let said_anew = hermes.say("1", "user", "again");
    assert_eq!(column(&bridge.call("events_poll", json!({}))["events"], "cursor"), json!([said_anew]));
}

#[test]
fn a_wait_blocks_nothing_and_ends_with_its_own_conversations_message() {
    let home = Home::new();
    let hermes = Hermes::new(&home);
    let key = hermes.chat("telegram", "1");
    hermes.chat("telegram", "2");
    let bridge = Bridge::start(&home);

    let waiting = bridge.0.begin_call("events_wait", json!({"session_key": key, "timeout_ms": 300_000}));
    let timeout = json!({"event": null, "reason": "timeout"});
    assert_eq!(bridge.call("events_wait", json!({"timeout_ms": 120})), timeout);
    assert_eq!(bridge.call("conversations_list", json!({}))["count"], 2);
    assert!(bridge.0.unread().is_empty());

    hermes.say("2", "user", "for another");
    hermes.say("1", "user", "for this one");
    let answer: Value = text_of(&bridge.0.result_of(&waiting)).parse().unwrap();
    assert_eq!(answer["event"]["content"], "for this one");
}

#[test]
fn closing_stdin_ends_a_wait_and_the_bridge() {
    let home = Home::new();
    let _hermes = Hermes::new(&home);
    let params = json!({"name": "events_wait", "arguments": {"timeout_ms": 300_000}});
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let output = Running::spawn(&mut home.command(PROGRAM)).input(format!("{request}\n")).finish();
    assert_mentions(output.text(), &["timeout"]);
}

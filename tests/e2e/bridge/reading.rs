use std::fs;

use serde_json::json;

use super::{Bridge, Hermes, PROGRAM, column};
use crate::support::*;

#[test]
fn conversations_are_the_open_latest_sessions_newest_first() {
    let home = Home::new();
    let hermes = Hermes::new(&home);
    for (platform, id) in [("telegram", "quiet"), ("slack", "lively"), ("slack", "ended")] {
        hermes.chat(platform, id);
    }
    hermes.say("lively", "user", "hello");
    hermes.execute(
        "UPDATE sessions SET ended_at = 1 WHERE id = 'ended';
         INSERT INTO sessions (id, source, session_key, started_at)
         VALUES ('earlier', 'slack', 'agent:main:slack:dm:ended', 5), ('terminal', 'cli', NULL, 6)",
    );
    let bridge = Bridge::start(&home);

    for (arguments, expected) in [
        (json!({}), json!(["lively", "quiet"])),
        (json!({"limit": -3, "platform": ""}), json!(["lively"])),
        (json!({"limit": "1000"}), json!(["lively", "quiet"])),
        (json!({"platform": "Telegram"}), json!(["quiet"])),
        (json!({"search": "CHAT Q"}), json!(["quiet"])),
        (json!({"search": "%"}), json!([])),
    ] {
        let list = bridge.call("conversations_list", arguments.clone());
        assert_eq!(column(&list["conversations"], "session_id"), expected, "{arguments}");
    }
    let error = bridge.error("conversation_get", json!({"session_key": "agent:main:slack:dm:ended"}));
    assert_eq!(error, "Conversation not found: agent:main:slack:dm:ended");
}

#[test]
fn times_are_local() {
    let home = Home::new();
    let key = Hermes::new(&home).chat("telegram", "42");
    let detail =
        Bridge::start(home.set_env("TZ", "EET-2")).call("conversation_get", json!({"session_key": key}));
    assert_eq!(detail["created_at"], "2027-01-15T10:00:00");
}

#[test]
fn messages_are_the_last_spoken_texts_in_the_order_written() {
    let home = Home::new();
    let hermes = Hermes::new(&home);
    let key = hermes.chat("telegram", "42");
    let picture = json!({"type": "image_url", "image_url": {"url": "https://example.com/a.png"}});
    hermes.say("42", "user", "first");
    let with_picture =
        hermes.say("42", "user", &format!("\0json:{}", json!([{"type": "text", "text": "look"}, picture])));
    hermes.say("42", "user", &format!("\0json:{}", json!([picture])));
    hermes.say("42", "tool", "a tool's result");
    hermes.say("42", "assistant", "");
    hermes.say("42", "assistant", "undone");
    hermes.say("42", "assistant", &"é".repeat(2001));
    hermes.execute(
        "UPDATE messages SET active = 0 WHERE content = 'undone';
         INSERT INTO messages (session_id, role, content, timestamp) VALUES ('42', 'user', CAST(x'6fff6b' AS TEXT), 1)",
    );
    let bridge = Bridge::start(&home);

    let page = bridge.call("messages_read", json!({"session_key": key, "limit": 3}));
    assert_eq!(column(&page["messages"], "content"), json!(["look", "é".repeat(2000), "o\u{fffd}k"]));
    assert_eq!((&page["total_in_session"], page.get("total_is_estimate")), (&json!(4), None));

    let found = bridge.call("attachments_fetch", json!({"session_key": key, "message_id": with_picture}));
    assert_eq!(found["attachments"], json!([{"type": "image", "url": "https://example.com/a.png"}]));
    let elsewhere = json!({"session_key": hermes.chat("telegram", "43"), "message_id": with_picture});
    assert_eq!(bridge.error("attachments_fetch", elsewhere), "Message not found: 2");
}

#[test]
fn it_reads_beside_a_writer_and_changes_nothing() {
    let home = Home::new();
    let hermes = Hermes::new(&home);
    let key = hermes.chat("telegram", "42");
    let bridge = Bridge::start(&home);
    let texts = || column(&bridge.call("messages_read", json!({"session_key": key}))["messages"], "content");
    // By size only: closing a file here would drop the locks that SQLite holds on it.
    let sizes = || ["state.db", "state.db-wal"].map(|file| fs::metadata(home.path(file)).unwrap().len());

    hermes.say("42", "user", "only in the log");
    hermes.execute("BEGIN IMMEDIATE");
    hermes.say("42", "user", "not yet committed");
    assert_eq!(texts(), json!(["only in the log"]));

    hermes.execute("COMMIT");
    let before = sizes();
    assert_eq!(texts(), json!(["only in the log", "not yet committed"]));
    assert_eq!(sizes(), before);
}

#[test]
fn a_page_of_a_long_history_reads_no_more_than_one_of_a_shorter() {
    let bytes_read = |messages: u32| {
        let home = Home::new();
        let hermes = Hermes::new(&home);
        let key = hermes.chat("telegram", "42");
        hermes.fill("42", messages);
        let mut bridge = Running::spawn(&mut home.command(PROGRAM));
        let calls = [
            ("conversations_list", json!({})),
            ("messages_read", json!({"session_key": key, "limit": 1})),
            ("events_poll", json!({"after_cursor": 1, "session_key": "another"})),
        ];
        for (id, (name, arguments)) in calls.iter().enumerate() {
            let params = json!({"name": name, "arguments": arguments});
            bridge.input(format!(
                "{}\n",
                json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params})
            ));
        }
        wait_until("the answers", || bridge.stdout().matches('\n').count() == calls.len());
        let total = format!(r#"total_in_session\": {},"#, messages / 2);
        assert_mentions(
            bridge.stdout(),
            &[&format!("message {messages}"), &total, "total_is_estimate", "skipped_older"],
        );

        let counters = fs::read_to_string(format!("/proc/{}/io", bridge.pid())).unwrap();
        counters.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse::<u64>().unwrap()
    };
    let (shorter, longer) = (bytes_read(25_000), bytes_read(200_000));
    assert!(longer < shorter * 3 / 2, "{shorter} bytes, then {longer}");
}

#[test]
fn sessions_json_stands_in_until_the_database_has_conversations() {
    let home = Home::new();
    let entry =
        json!({"session_id": "s1", "origin": {"platform": "signal", "chat_id": "+1555"}, "total_tokens": 9});
    home.write("sessions/sessions.json", json!({"_README": "a note", "old": entry}).to_string());
    let bridge = Bridge::start(&home);
    let old = || json!({"session_key": "old"});

    assert_eq!(bridge.call("conversations_list", json!({}))["count"], 1);
    assert_eq!(bridge.call("conversation_get", old())["total_tokens"], 9);
    assert_eq!(bridge.call("channels_list", json!({}))["channels"][0]["target"], "signal:+1555");
    assert_mentions(bridge.error("messages_read", old()), &["state.db does not exist"]);

    let early_layout =
        "CREATE TABLE sessions (id, parent_session_id); INSERT INTO sessions (id) VALUES ('s1');
                        CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id, role, content, timestamp)";
    Hermes::with_layout(&home, early_layout).say("s1", "user", "from before");
    assert_eq!(bridge.call("messages_read", old())["messages"][0]["content"], "from before");
    assert_eq!(bridge.call("events_poll", json!({}))["events"][0]["session_key"], "old");

    fs::remove_file(home.path("state.db")).unwrap();
    Hermes::new(&home).chat("telegram", "42");
    assert_mentions(bridge.error("conversation_get", old()), &["not found"]);
}

#[test]
fn each_fault_of_the_database_is_named_and_passes_with_it() {
    let home = Home::new();
    let bridge = Bridge::start(&home);
    let complains = |words: &[&str]| {
        assert_mentions(bridge.error("conversations_list", json!({})), words);
        assert_mentions(bridge.error("events_poll", json!({})), words);
    };

    complains(&["state.db does not exist", "HERMES_HOME"]);
    assert!(!home.path("state.db").exists());

    home.write("state.db", "these are not the bytes of a database");
    complains(&["not an SQLite database"]);

    fs::remove_file(home.path("state.db")).unwrap();
    Hermes::with_layout(&home, "CREATE TABLE recipes (name)");
    complains(&["unfamiliar", "no such table"]);

    let hermes = Hermes::new(&home);
    hermes.execute("PRAGMA journal_mode = DELETE; BEGIN EXCLUSIVE");
    assert_mentions(bridge.error("conversations_list", json!({})), &["locked", "try again"]);

    hermes.execute("COMMIT");
    assert_eq!(bridge.call("conversations_list", json!({}))["count"], 0);
}

#[test]
fn channels_come_from_the_directory_when_there_is_one() {
    let home = Home::new();
    Hermes::new(&home).chat("telegram", "42");
    let bridge = Bridge::start(&home);
    let targets = |arguments| column(&bridge.call("channels_list", arguments)["channels"], "target");
    assert_eq!(targets(json!({})), json!(["telegram:42"]));

    let directory = json!({"platforms": {"slack": [{"id": "C1", "name": "ops"}, 7], "discord": [{"id": 9}]}});
    home.write("channel_directory.json", directory.to_string());
    assert_eq!(targets(json!({})), json!(["slack:C1", "discord:9"]));
    assert_eq!(targets(json!({"platform": "Discord"})), json!(["discord:9"]));

    home.write("channel_directory.json", "{\"platforms\": ");
    assert_mentions(bridge.error("channels_list", json!({})), &["channel_directory.json", "line 1"]);
}

#[test]
fn bad_arguments_are_named() {
    let home = Home::new();
    let bridge = Bridge::start(&home);
    assert_mentions(bridge.error("messages_read", json!({})), &["`session_key` must be given"]);
    assert_mentions(
        bridge.error("conversations_list", json!({"limit": "many"})),
        &["`limit` must be a whole number"],
    );
    assert_mentions(
        bridge.error("conversations_list", json!({"platfrom": "slack"})),
        &["did you mean `platform`"],
    );
}

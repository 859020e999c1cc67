//! What servers write to their pipes besides well-formed messages.

use serde_json::json;

use crate::support::*;

#[test]
fn noise_on_stdout_is_logged_and_skipped() {
    let (home, server) =
        Home::serving(Script::new().at_startup([Step::stdout("Server listening")]), json!({}));
    let noise = [
        Step::stdout("DEBUG handling the call"),
        Step::stdout(""),
        Step::stdout("42"),
        Step::stdout("[]"),
        Step::stdout(r#"{"level":"info","id":1,"msg":"a structured log line"}"#),
        Step::stdout(r#"{"jsonrpc":"2.0","id":"#),
        Step::stdout(r#"{"jsonrpc":"2.0","id":987654,"result":{}}"#),
        Step::stdout(r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"parse error"}}"#),
        Step::stdout(r#"{"jsonrpc":"2.0","method":"notifications/progress"}"#),
        Step::stdout(r#"{"jsonrpc":"2.0","method":"notifications/vendor","params":[]}"#),
        Step::stdout("[".repeat(50_000)),
        Step::StdoutBytes(b"\xff\xfe\x00 not UTF-8\n".to_vec()),
    ];
    assert_eq!(home.call_text("a.run", steps(noise)), "done");
    assert_eq!(server.pids().len(), 1);
    home.wait_log(&["Server listening"]);
    home.wait_log(&["DEBUG handling the call"]);
}

#[test]
fn a_message_may_come_in_pieces_end_in_crlf_or_sit_in_a_batch() {
    let (home, server) = Home::serving(Script::new().revision("2025-03-26"), json!({}));
    let client = home.client(Door::Socket, Era::Legacy);
    let held = [0; 3].map(|_| client.begin_call("mcp_a_run", steps([Step::gate("never")])));
    server.wait_at("never", 3);
    let answer = |call: &serde_json::Value| json!({"jsonrpc": "2.0", "id": call["id"], "result": {"content": [{"type": "text", "text": "größe"}]}});
    let answers: Vec<_> = server.received("tools/call").iter().map(answer).collect();
    let bytes = format!("{}\r\n{}\n", answers[0], json!(answers[1..])).into_bytes();
    let inside_a_letter = bytes.iter().position(|byte| !byte.is_ascii()).unwrap() + 1;
    let (head, tail) = bytes.split_at(inside_a_letter);
    let pieces = [Step::StdoutBytes(head.to_vec()), Step::SleepMs(20), Step::StdoutBytes(tail.to_vec())];
    client.call_text("mcp_a_run", steps(pieces));
    for id in &held {
        assert_eq!(text_of(&client.result_of(id)), "größe");
    }
}

#[test]
fn a_flood_on_stderr_never_blocks_and_is_not_hoarded() {
    let (home, _) = Home::serving(Script::new().at_startup([Step::FloodStderr(1 << 20)]), json!({}));
    let before = memory_kb(home.pid(), "VmHWM");
    assert_eq!(home.call_text("a.run", steps(vec![Step::FloodStderr(1 << 20); 32])), "done");
    let growth = memory_kb(home.pid(), "VmHWM") - before;
    assert!(growth < 16 << 10, "32 MB of stderr cost {growth} kB");
}

#[test]
fn a_20_mb_result_arrives_whole() {
    const SIZE: usize = 20 << 20;
    let (home, _) = Home::serving(Script::new().tool("large", [Step::LargeText(SIZE)]), json!({}));
    assert_eq!(home.ctl(&["call", "a.large"]).text().len(), SIZE);
    for door in [Door::Serve, Door::Http] {
        assert_eq!(
            home.client(door, Era::Legacy).call_text("mcp_a_large", json!({})).len(),
            SIZE,
            "{door:?}"
        );
    }
}

#[test]
fn large_arguments_and_large_results_cross_without_deadlock() {
    let (home, _) = Home::serving(Script::new(), json!({}));
    let client = home.client(Door::Socket, Era::Legacy);
    let texts = ["a", "b", "c", "d"].map(|letter| letter.repeat(1 << 20));
    let ids = texts.each_ref().map(|text| client.begin_call("mcp_a_echo", json!({"text": text})));
    for (id, text) in ids.iter().zip(texts) {
        assert!(text_of(&client.result_of(id)) == text, "a text came back changed");
    }
}

#[test]
fn an_endless_line_ends_at_the_cap_and_the_server_recovers() {
    let (home, _) = Home::serving(Script::new(), json!({"max_message_bytes": 1 << 20}));
    let before = memory_kb(home.pid(), "VmHWM");
    let message = home.call("a.run", steps([Step::EndlessLine])).failure(7, "too_large");
    assert_mentions(message, &["max_message_bytes"]);
    home.assert_answers("a");
    let growth = memory_kb(home.pid(), "VmHWM") - before;
    assert!(growth < 16 << 10, "a cap of 1 MB cost {growth} kB");
}

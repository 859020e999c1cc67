//! `max_result_chars` and `hermes_read_result`.

use serde_json::{Value, json};

use crate::support::*;

fn capped() -> (Home, Fixture) {
    Home::serving(Script::new(), json!({"max_result_chars": 100}))
}

fn page(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap()
}

/// The arguments that a cut result's note gives for reading on.
fn continuation(result: &Value) -> Option<Value> {
    let note = result["content"][1]["text"].as_str()?;
    assert_mentions(note, &["truncated", "hermes_read_result"]);
    Some(parsed(&note[note.find('{')?..=note.rfind('}')?]))
}

#[test]
fn a_long_result_is_cut_and_can_be_read_back_whole() {
    let (home, _a) = capped();
    let whole: String = (0..90).map(|n| format!("{n}é世\n")).collect();
    for (door, era) in [(Door::Serve, Era::Legacy), (Door::Http, Era::Legacy), (Door::Http, Era::Stateless)] {
        let client = home.client(door, era);
        assert!(client.tool_names().contains(&"hermes_read_result".to_owned()));
        assert_eq!(client.call_text("mcp_a_echo", json!({"text": "世".repeat(100)})), "世".repeat(100));

        let mut result = client.call("mcp_a_echo", json!({"text": whole}));
        let mut read = page(&result).to_owned();
        while let Some(arguments) = continuation(&result) {
            assert_eq!(page(&result).chars().count(), 100);
            result = client.call("hermes_read_result", arguments);
            read += page(&result);
        }
        assert_eq!(read, whole);
    }
}

#[test]
fn only_its_caller_can_read_a_saved_result() {
    let (home, _a) = capped();
    for door in Door::ALL {
        let (owner, other) = (home.client(door, Era::Legacy), home.client(door, Era::Legacy));
        let next = continuation(&owner.call("mcp_a_run", steps([Step::LargeText(500)]))).unwrap();
        assert_mentions(other.call_error("hermes_read_result", next.clone()), &["no saved result"]);
        home.call("hermes_read_result", next.clone()).exits(1);
        owner.call_error("hermes_read_result", json!({"id": "../pins"}));
        assert_mentions(
            owner.call_error("hermes_read_result", json!({"id": next["id"], "offset": 501})),
            &["500"],
        );
        owner.call_text("hermes_read_result", next);
    }
}

#[test]
fn one_hermesctl_command_can_read_on_from_another() {
    let (home, _a) = capped();
    let cut = home.call("a.echo", json!({"text": "x".repeat(100) + "the rest"})).ok().json();
    assert_eq!(home.call_text("hermes_read_result", continuation(&cut).unwrap()), "the rest");
}

#[test]
fn a_servers_own_door_cuts_and_reads_too() {
    let (home, _a) = capped();
    let client = home.connect(Door::Serve, Era::Legacy).server("a").open();
    assert_eq!(client.tool_names(), ["echo", "run", "hermes_read_result"]);
    let cut = client.call("echo", json!({"text": "x".repeat(100) + "the rest"}));
    assert_eq!(client.call_text("hermes_read_result", continuation(&cut).unwrap()), "the rest");
}

#[test]
fn structured_content_counts_and_media_stays() {
    let image = json!({"type": "image", "mimeType": "image/png", "data": "AAAA".repeat(100)});
    let rows = json!({"rows": Vec::from_iter(0..40)});
    let result = json!({"content": [image, {"type": "text", "text": "40 rows"}], "structuredContent": rows});
    let definition =
        json!({"name": "rows", "inputSchema": {"type": "object"}, "outputSchema": {"type": "object"}});
    let script = Script::empty().define(definition).on("rows", [Step::Result(result)]);
    let (home, _a) = Home::serving(script, json!({"max_result_chars": 100}));
    let client = home.client(Door::Socket, Era::Legacy);
    // Clients refuse a result without structured content from a tool that promises it.
    assert_eq!(client.list("tools")[0].get("outputSchema"), None);

    let cut = client.call("mcp_a_rows", json!({}));
    assert_eq!((cut.get("structuredContent"), &cut["content"][2]), (None, &image));
    let rest = client.call_text("hermes_read_result", continuation(&cut).unwrap());
    assert_eq!(format!("{}{rest}", page(&cut)), format!("40 rows\n{rows}"));
}

#[test]
fn nothing_is_cut_unless_the_server_has_a_cap() {
    let (home, _a) = Home::serving(Script::new(), json!({}));
    assert_eq!(home.call_text("a.run", steps([Step::LargeText(300_000)])).len(), 300_000);
    assert_eq!(home.client(Door::Socket, Era::Legacy).tool_names(), ["mcp_a_echo", "mcp_a_run"]);
}

//! Real stdio servers, called through `hermesctl call` and through `hermesctl serve`.

use serde_json::json;

use crate::clients::{Call, Sdk, assert_calls};
use crate::peers::{PYTHON_SDK, PYTHON_SDK_1_2, PYTHON_SDK_1_9, Peer, REFERENCE_SERVERS};
use crate::support::*;

/// Makes the calls with `hermesctl call`, then with the official Python client in both eras.
fn assert_callable(home: &Home, calls: &[Call]) {
    for (tool, arguments, expected) in calls {
        assert_mentions(home.call_text(tool, arguments.clone()), &[expected]);
    }
    for era in Era::ALL {
        assert_calls(home, Sdk::Python, era, &[Door::Serve], calls);
    }
}

#[test]
fn the_npm_reference_servers() {
    let home = Home::new();
    let note = home.write("shared/note.txt", "a note on disk");
    let shared = home.path("shared").display().to_string();
    home.entry("everything", REFERENCE_SERVERS.entry("mcp-server-everything", &["stdio"]));
    home.entry("files", REFERENCE_SERVERS.entry("mcp-server-filesystem", &[&shared]));
    let calls = [
        ("mcp_everything_echo".into(), json!({"message": "größe"}), "größe"),
        ("mcp_everything_get_sum".into(), json!({"a": 40, "b": 2}), "42"),
        ("mcp_everything_get_structured_content".into(), json!({"location": "Chicago"}), "temperature"),
        ("mcp_everything_list_prompts".into(), json!({}), "simple-prompt"),
        ("mcp_files_read_text_file".into(), json!({"path": note}), "a note on disk"),
    ];
    assert_callable(home.start(), &calls);
    assert_mentions(home.ctl(&["call", "everything.get-sum", "a=40", "b=2"]).text(), &["42"]);
    assert_mentions(
        home.ctl(&["resources", "everything"]).text(),
        &["demo://resource/static", "{resourceId}"],
    );
    assert_mentions(home.ctl(&["prompt", "everything", "args-prompt", "city=Lisbon"]).text(), &["Lisbon"]);
    home.call("files.read_text_file", json!({"path": home.path("shared/missing.txt")})).exits(1);
}

#[test]
fn the_time_server_in_three_revisions() {
    let versions: [(&str, &Peer, &str); 3] = [
        ("current", &PYTHON_SDK, STATELESS_REVISION),
        ("older", &PYTHON_SDK_1_9, "2025-03-26"),
        ("oldest", &PYTHON_SDK_1_2, "2024-11-05"),
    ];
    let home = Home::new();
    let calls = versions.map(|(name, peer, _)| {
        home.entry(name, peer.entry("mcp-server-time", &["--local-timezone", "UTC"]));
        let arguments = json!({"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"});
        (format!("mcp_{name}_convert_time"), arguments, "21:00")
    });
    assert_callable(home.start(), &calls);
    for (name, _, revision) in versions {
        assert_eq!(home.server(name)["protocol"], revision);
    }
}

#[test]
fn the_git_server() {
    let home = Home::new();
    let git = |arguments: &[&str]| run(home.command("git").args(arguments)).ok();
    git(&["init", "--quiet", "project"]);
    let identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"];
    git(&[&identity[..], &["-C", "project", "commit", "--allow-empty", "--message", "The first commit"]]
        .concat());
    home.entry("git", PYTHON_SDK.entry("mcp-server-git", &[]));
    let call = ("mcp_git_git_log".into(), json!({"repo_path": home.path("project")}), "The first commit");
    assert_callable(home.start(), &[call]);
}

#[test]
fn a_server_killed_in_the_middle_of_a_call_gives_an_honest_error_and_the_next_call_works() {
    let home = Home::new();
    home.entry("everything", REFERENCE_SERVERS.entry("mcp-server-everything", &["stdio"]));
    let pid = home.start().wait_state("everything", "ready")["pid"].as_u64().unwrap();
    let client = home.client(Door::Serve, Era::Legacy);
    let params = json!({
        "name": "mcp_everything_trigger_long_running_operation",
        "arguments": {"duration": 600, "steps": 3000},
        "_meta": {"progressToken": 1},
    });
    let id = client.begin("tools/call", params);
    client.wait_message("notifications/progress");
    signal(pid as u32, "KILL");

    let result = client.result_of(&id);
    assert_eq!(result["isError"], true);
    assert_mentions(text_of(&result), &["KILL", "may or may not have run"]);
    assert_mentions(client.call_text("mcp_everything_echo", json!({"message": "back"})), &["back"]);
}

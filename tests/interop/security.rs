//! The scan and the pins raise no false alarm on real servers.

use serde_json::json;

use crate::peers::{HERMES_AGENT, PYTHON_SDK, PYTHON_SDK_1_2, REFERENCE_SERVERS};
use crate::support::*;

#[test]
fn real_servers_need_no_review_across_a_restart() {
    let home = Home::new();
    let root = home.root().to_str().unwrap();
    let servers = [
        ("everything", REFERENCE_SERVERS.entry("mcp-server-everything", &[])),
        ("filesystem", REFERENCE_SERVERS.entry("mcp-server-filesystem", &[root])),
        ("memory", REFERENCE_SERVERS.entry("mcp-server-memory", &[])),
        ("time", PYTHON_SDK.entry("mcp-server-time", &[])),
        ("git", PYTHON_SDK.entry("mcp-server-git", &[])),
        ("old_time", PYTHON_SDK_1_2.entry("mcp-server-time", &["--local-timezone", "UTC"])),
        ("hermes", HERMES_AGENT.entry("hermes", &["mcp", "serve"])),
        ("host", json!({"bundled": "host"})),
    ];
    for (name, entry) in &servers {
        home.entry(name, entry.clone()).entry(name, json!({"pin": "block"}));
    }
    for _ in 0..2 {
        home.start();
        for (name, _) in &servers {
            assert_ne!(home.wait_state(name, "ready")["tools"], 0, "{name}");
        }
        assert_eq!(home.ctl(&["review", "--json"]).ok().json()["servers"], json!([]));
        home.stop();
    }
}

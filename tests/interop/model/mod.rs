//! Real servers' tools as a model gets them: found by search, in each provider's format, and
//! with a real LLM at the other end.

mod local_llm;
mod search;

use serde_json::{Value, json};

use crate::peers::{self, PYTHON_SDK, Peer, REFERENCE_SERVERS};
use crate::support::*;

/// Their tools are listed, never called.
const LARGE_SERVERS: Peer = Peer::npm(
    "large-servers",
    &[
        "@modelcontextprotocol/server-github@2025.4.8",
        "@playwright/mcp@0.0.86",
        "@notionhq/notion-mcp-server@2.5.2",
    ],
);

/// Eight real servers, running.
fn real_servers() -> Home {
    let home = Home::new();
    let servers = [
        ("everything", REFERENCE_SERVERS.entry("mcp-server-everything", &[])),
        ("filesystem", REFERENCE_SERVERS.entry("mcp-server-filesystem", &[home.root().to_str().unwrap()])),
        ("memory", REFERENCE_SERVERS.entry("mcp-server-memory", &[])),
        ("time", PYTHON_SDK.entry("mcp-server-time", &[])),
        ("git", PYTHON_SDK.entry("mcp-server-git", &[])),
        ("github", LARGE_SERVERS.entry("mcp-server-github", &[])),
        ("playwright", LARGE_SERVERS.entry("playwright-mcp", &[])),
        ("notion", LARGE_SERVERS.entry("notion-mcp-server", &[])),
    ];
    for (name, entry) in &servers {
        home.entry(name, entry.clone());
    }
    home.settings(json!({"profiles": {"small": {"mode": "search"}}})).start();
    for (name, _) in servers {
        home.wait_state(name, "ready");
    }
    home
}

#[test]
fn every_real_schema_is_repaired_into_valid_self_contained_json_schema() {
    let home = real_servers();
    let tool_count = home.tool_names().len();
    for (format, list, schema) in [
        ("openai", "", "/function/parameters"),
        ("anthropic", "", "/input_schema"),
        ("gemini", "/0/functionDeclarations", "/parametersJsonSchema"),
    ] {
        let tools = home.ctl(&["tools", "--format", format]).ok().json();
        let declared = tools.pointer(list).unwrap().as_array().unwrap();
        let schemas: Value = declared.iter().map(|tool| tool.pointer(schema).unwrap().clone()).collect();
        assert!(!schemas.to_string().contains("\"$ref\""), "{format}");

        let file = home.write("schemas.json", schemas.to_string());
        let checked =
            run(home.command(PYTHON_SDK.program("python")).arg(peers::script("check_schemas.py")).arg(file));
        assert_eq!(checked.ok().text(), tool_count.to_string(), "{format}");
    }
}

#[test]
fn server_everythings_sampling_tool_is_answered_by_the_llm() {
    let choice = json!({"message": {"role": "assistant", "content": "Forty-two."}, "finish_reason": "stop"});
    let llm = Mock::start(move |_| Reply::json(200, json!({"model": "scripted", "choices": [choice]})));
    let home = Home::new();
    home.settings(json!({"llm": {"base_url": llm.url("/v1"), "model": "scripted"}}));
    home.entry("everything", REFERENCE_SERVERS.entry("mcp-server-everything", &[])).start();
    home.wait_state("everything", "ready");

    let answer = home
        .call_text("everything.trigger-sampling-request", json!({"prompt": "The answer?", "maxTokens": 9}));
    assert_mentions(answer, &["Forty-two.", "endTurn"]);
    let sent = llm.requests()[0].json();
    assert_eq!((&sent["max_tokens"], &sent["messages"][0]["role"]), (&json!(9), &json!("system")));
}

//! Config as people write it, seen from the server that it starts.

use serde_json::json;

use crate::support::*;

#[test]
fn scalars_reach_the_server_as_they_were_spelt() {
    let home = Home::new();
    let server = home.fixture("a", Script::new());
    let (program, folder) = (fixture_program().display(), server.folder().display());
    home.write(".env", "export LIMIT=30\nQUOTED=\"two words\"\n");
    let config = format!(
        "model: {{default: not-ours}}
mcp_servers:
  a:
    command: {program}
    args: [{folder}, 3.10, no, '${{QUOTED}}', '${{UNSET:-fallback}}']
    timeout: '${{LIMIT}}'
    sampling:
    env:
      PORT: 8080
      UMASK: 0022
      EMPTY:
"
    );
    home.write("config.yaml", config);
    let seen = parsed(home.start().call_text("a.run", steps([Step::Environment])));
    assert_eq!(seen["args"], json!(["3.10", "no", "two words", "fallback"]));
    assert_eq!(["PORT", "UMASK", "EMPTY"].map(|name| &seen["env"][name]), ["8080", "0022", ""]);
    assert_eq!(home.server("a")["warnings"], json!([]));
}

#[test]
fn a_leftover_placeholder_is_named_in_the_status() {
    let home = Home::new();
    let env = json!({"KEY": "${MISSING_KEY}", "PATH": "/opt/bin:$PATH"});
    home.add_with("a", Script::new(), json!({"env": env}));
    let warnings = home.start().wait_state("a", "ready")["warnings"].to_string();
    assert_mentions(warnings, &["MISSING_KEY", ".env", "$PATH"]);
}

#[test]
fn a_bad_entry_is_invalid_and_untried_while_the_others_run() {
    let home = Home::new();
    home.entry("typo", json!({"comand": "server"}));
    let untried = home.add_with("junk", Script::new(), json!({"timeout": "soon"}));
    home.add("a", Script::new());
    home.start().assert_answers("a");
    assert_mentions(home.wait_state("typo", "invalid")["error"].to_string(), &["hermesd.yaml:", "command"]);
    assert_mentions(home.wait_state("junk", "invalid")["error"].to_string(), &["timeout"]);
    assert_mentions(home.call("junk.echo", json!({})).stdout, &["timeout"]);
    assert!(untried.pids().is_empty());
}

#[test]
fn defaults_apply_to_every_entry_that_does_not_say_otherwise() {
    let home = Home::new();
    home.add("a", Script::new());
    home.add_with("b", Script::new(), json!({"tools": {"exclude": ["echo"]}}));
    home.settings(json!({"defaults": {"tools": {"exclude": ["run"]}}}));
    assert_eq!(home.start().tool_names(), ["mcp_a_echo", "mcp_b_run"]);
}

#[test]
fn an_entry_that_leads_back_to_the_daemon_is_skipped() {
    let home = Home::new();
    home.entry("itself", json!({"command": HERMESCTL, "args": ["serve"]}));
    home.add("a", Script::new());
    assert_eq!(home.start().tool_names(), ["mcp_a_echo", "mcp_a_run"]);
    assert_mentions(home.server("itself")["warnings"].to_string(), &["leads back"]);
}

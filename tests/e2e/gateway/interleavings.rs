//! Calls, questions and reloads that overlap in awkward ways.

use serde_json::json;

use super::assert_served;
use crate::support::*;

const ELICIT: &str = "elicitation/create";

#[test]
fn a_question_outlives_the_sibling_call_that_it_came_with() {
    let (home, server) = Home::serving(Script::new(), json!({}));
    let client = home.connect(Door::Socket, Era::Legacy).answering().open();
    let asking = client.begin_call("mcp_a_run", steps([Step::gate("ask"), Step::elicit("name?")]));
    let sibling = client.begin_call("mcp_a_run", steps([Step::gate("end")]));
    server.wait_at("end", 1);
    server.open("ask");
    let question = client.wait_message(ELICIT);
    server.open("end");
    client.result_of(&sibling);

    client.reply(&question, json!({"action": "decline"}));
    assert_eq!(parsed(text_of(&client.result_of(&asking))), json!([{"action": "decline"}]));
}

#[test]
fn a_parked_call_goes_on_when_its_server_takes_the_question_back() {
    let (home, server) = Home::serving(Script::new(), json!({}));
    let client = home.connect(Door::Socket, Era::Stateless).answering().open();
    let form = json!({"message": "name?", "requestedSchema": {"type": "object", "properties": {}}});
    let taken = steps([
        Step::stdout(json!({"jsonrpc": "2.0", "id": "q", "method": ELICIT, "params": form})),
        Step::gate("parked"),
        Step::stdout(
            json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": "q"}}),
        ),
        Step::gate("withdrawn"),
        Step::text("by default"),
    ]);
    let mut params = json!({"name": "mcp_a_run", "arguments": taken});
    params["requestState"] = client.result("tools/call", params.clone())["requestState"].clone();
    server.open("parked");
    server.wait_at("withdrawn", 1);
    // Its answer comes after the withdrawal, on the same pipe.
    assert_served(&client);
    server.open("withdrawn");
    assert_eq!(text_of(&client.result("tools/call", params)), "by default");
}

#[test]
fn a_server_that_logs_our_messages_on_stdout_is_not_taken_at_that_word() {
    let (home, server) = Home::serving(Script::new(), json!({}));
    let client = home.client(Door::Socket, Era::Legacy);
    assert_served(&client);
    let id = server.received("tools/call")[0]["id"].as_u64().unwrap() + 1;
    let taken = steps([
        Step::stdout(json!({"jsonrpc": "2.0", "id": id, "method": "ping"})),
        Step::stdout(format!("got {}", json!({"jsonrpc": "2.0", "id": id, "method": "tools/call"}))),
        Step::stdout(format!("got {}", json!({"jsonrpc": "2.0", "id": id, "result": {}}))),
        Step::text("the real answer"),
    ]);
    assert_eq!(client.call_text("mcp_a_run", taken), "the real answer");
    assert_eq!(server.received("tools/call")[1]["id"], id);
}

#[test]
fn a_name_in_another_case_does_not_reach_the_server() {
    let (home, server) = Home::serving(Script::new(), json!({}));
    let params = json!({"name": "mcp_a_echo", "Name": "run", "arguments": {"text": "x"}, "unknown": 1});
    home.client(Door::Socket, Era::Legacy).result("tools/call", params);
    let sent = &server.wait_received("tools/call")["params"];
    assert!(sent["Name"].is_null() && sent["unknown"] == 1, "{sent}");
}

#[test]
fn calls_that_run_out_of_time_in_the_queue_are_not_sent_and_not_counted() {
    let (home, server) = Home::serving(Script::new(), json!({"max_concurrency": 1, "timeout": 5}));
    let client = home.client(Door::Socket, Era::Legacy);
    let [first, queued @ ..] = [0; 4].map(|_| client.begin_call("mcp_a_run", steps([Step::Silence])));
    assert_mentions(text_of(&client.result_of(&first)), &["timed out"]);
    for call in queued {
        assert_mentions(text_of(&client.result_of(&call)), &["busy", "did not run"]);
    }
    assert_eq!(server.received("tools/call").len(), 1);
    assert_eq!(home.server("a")["breaker"], "closed");
}

#[test]
fn a_subscription_outlives_its_server_being_disabled() {
    let (home, _) = Home::serving(Script::new().resource("test://notes"), json!({}));
    let client = home.client(Door::Socket, Era::Legacy);
    client.subscribe(&["test://notes"]);
    for is_enabled in [false, true] {
        home.entry("a", json!({"enabled": is_enabled})).ctl(&["reload"]).ok();
    }
    client.call("mcp_a_run", steps([Step::Updated("test://notes".into())]));
    assert_eq!(client.wait_message("notifications/resources/updated")["params"]["uri"], "test://notes");
}

#[test]
fn a_call_does_not_wait_for_other_servers_to_start() {
    let home = Home::new();
    home.settings(json!({"max_starting": 1}));
    let stuck = home.add("stuck", Script::new().at_startup([Step::gate("start")]));
    home.start();
    stuck.wait_at("start", 1);
    home.add("a", Script::new());
    home.ctl(&["reload"]).ok();
    home.assert_answers("a");
    assert_eq!(home.server("stuck")["state"], "starting");
}

#[test]
fn an_address_that_cannot_be_had_leaves_the_endpoint_as_it_was() {
    let (home, _) = Home::serving(Script::new(), json!({}));
    let client = home.client(Door::Http, Era::Legacy);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    home.settings(json!({"http": {"listen": taken.local_addr().unwrap().to_string()}})).ctl(&["reload"]);
    home.wait_log(&["cannot listen", "hermesd.http.listen"]);
    assert_served(&client);
}

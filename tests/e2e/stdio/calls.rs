//! Calls and their results, through `hermesctl` and the control API.

use serde_json::json;

use crate::support::*;

#[test]
fn the_bundled_server_runs_while_nothing_is_configured() {
    let home = Home::new();
    assert!(!home.ctl(&["call", "host.info"]).text().is_empty());
    let row = home.server("host");
    assert_eq!(row["state"], "ready");
    assert_ne!(row["pid"], home.pid(), "it is a child like any other");

    home.add("a", Script::new());
    home.ctl(&["reload"]).ok();
    assert_eq!(home.tool_names(), ["mcp_a_echo", "mcp_a_run"]);
}

#[test]
fn many_calls_are_in_flight_and_each_gets_its_own_answer() {
    for era in Era::ALL {
        let (home, server) = Home::serving(Script::new().era(era), json!({}));
        let client = home.client(Door::Socket, Era::Legacy);
        let begin =
            |n: usize| client.begin_call("mcp_a_run", steps([Step::gate("all"), Step::Text(n.to_string())]));
        let ids: Vec<_> = (0..64).map(begin).collect();
        server.wait_at("all", 64);
        server.open("all");
        for (n, id) in ids.iter().enumerate() {
            assert_eq!(text_of(&client.result_of(id)), n.to_string());
        }
    }
}

#[test]
fn calls_beyond_max_concurrency_wait_their_turn() {
    let (home, server) = Home::serving(Script::new(), json!({"max_concurrency": 1}));
    let client = home.client(Door::Socket, Era::Legacy);
    let first = client.begin_call("mcp_a_run", steps([Step::gate("first")]));
    server.wait_at("first", 1);
    let second = client.begin_call("mcp_a_echo", json!({"text": "second"}));
    let withdrawn = client.begin_call("mcp_a_echo", json!({"text": "withdrawn"}));
    client.cancel(&withdrawn);
    client.result("ping", json!({}));

    home.ctl(&["--json", "call", "a.echo", "text=impatient", "--timeout", "0.2"]).failure(4, "busy");
    assert_eq!(server.received("tools/call").len(), 1);

    server.open("first");
    assert_eq!(text_of(&client.result_of(&first)), "done");
    assert_eq!(text_of(&client.result_of(&second)), "second");
    home.assert_answers("a");
    assert_eq!(server.received("tools/call").len(), 3, "calls that left the queue are never sent");
}

#[test]
fn a_tool_error_and_a_protocol_error_both_exit_1() {
    let (home, _) = Home::serving(Script::new(), json!({}));
    let result = home.call("a.run", steps([Step::ToolError("no such file".into())])).exits(1).json();
    assert_eq!((text_of(&result).as_str(), &result["isError"]), ("no such file", &json!(true)));

    let error = Step::Error(json!({"code": -32603, "message": "database is locked"}));
    assert_mentions(home.call("a.run", steps([error])).failure(1, "server_error"), &["database is locked"]);
}

#[test]
fn structured_content_and_every_kind_of_block_are_kept() {
    let result = json!({
        "content": [
            {"type": "text", "text": "1 row"},
            {"type": "image", "data": "aGk=", "mimeType": "image/png"},
            {"type": "audio", "data": "aGk=", "mimeType": "audio/wav"},
            {"type": "resource", "resource": {"uri": "test://inside", "text": "embedded words"}},
            {"type": "resource_link", "uri": "test://linked", "name": "linked"},
        ],
        "structuredContent": {"rows": [{"city": "Lisbon"}]},
    });
    let (home, _) = Home::serving(Script::new().tool("query", [Step::Result(result.clone())]), json!({}));
    let got = home.call("a.query", json!({})).ok().json();
    assert_eq!(
        (&got["content"], &got["structuredContent"]),
        (&result["content"], &result["structuredContent"])
    );
    let printed = home.ctl(&["call", "a.query"]).text();
    assert_mentions(printed, &["1 row", "Lisbon", "embedded words", "test://linked"]);
}

#[test]
fn a_result_of_the_wrong_shape_fails_its_call_only() {
    let (home, server) = Home::serving(Script::new(), json!({}));
    for result in ["null", "7", "[]", r#""text""#] {
        let output = home.call("a.run", steps([Step::RawResult(result.into())]));
        assert!(output.json()["error"]["message"].is_string(), "{result}: {output:?}");
    }
    home.assert_answers("a");
    assert_eq!(server.pids().len(), 1);
}

#[test]
fn the_control_api_lists_and_calls() {
    let (home, server) = Home::serving(Script::new(), json!({}));
    let status = home.control("GET", "/v1/status").send().expect(200).json();
    assert_eq!((&status["pid"], &status["servers"][0]["pid"]), (&json!(home.pid()), &json!(server.pid())));
    assert_mentions(home.control("GET", "/v1/tools").send().expect(200).text(), &["mcp_a_echo"]);

    // Pretty-printed, because a line end must not reach the server's stdin.
    let call = format!("{:#}", json!({"name": "mcp_a_echo", "arguments": {"text": "hi"}}));
    assert_eq!(text_of(&home.control("POST", "/v1/call").json(call).send().expect(200).json()), "hi");

    let unknown = home.control("POST", "/v1/call").json(json!({"name": "mcp_a_ecko"})).send().expect(404);
    assert_eq!(unknown.json()["error"]["kind"], "unknown_tool");
}

#[test]
fn resources_and_prompts_are_listed_and_fetched() {
    for era in Era::ALL {
        let script =
            Script::new().era(era).resource("test://notes").template("test://user/{id}").prompt("greet");
        let (home, _) = Home::serving(script, json!({}));
        assert_mentions(home.ctl(&["resources"]).text(), &["test://notes", "test://user/{id}"]);
        assert_eq!(home.ctl(&["read", "a", "test://user/7"]).text(), "test://user/7 from a");
        assert_mentions(home.ctl(&["prompts", "a"]).text(), &["greet"]);
        assert_mentions(home.ctl(&["prompt", "a", "greet", "topic=tea"]).text(), &[r#"{"topic":"tea"}"#]);
    }
}

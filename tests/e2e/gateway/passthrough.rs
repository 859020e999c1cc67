//! What crosses the gateway arrives as it was sent, or as the other era needs it.

use serde_json::{Value, json};

use super::{assert_served, in_every_pairing};
use crate::support::*;

/// Numbers and a key order that would not survive being parsed and written again.
const DELICATE: &str = r#"{"z":123456789012345678901234567890,"a":1.10,"m":"\u00e9"}"#;

#[test]
fn definitions_arrive_intact() {
    let rest = format!(
        r#""title":"Rich","inputSchema":{{"type":"object","properties":{{"n":{{"const":{DELICATE}}}}}}},"outputSchema":{{"type":"object"}},"annotations":{{"readOnlyHint":true}},"_meta":{{"vendor/x":1}},"x-unknown":[1]"#
    );
    in_every_pairing(
        Script::empty().define(format!(r#"{{"name":"rich",{rest}}}"#)),
        json!({}),
        |connect, _| {
            let client = connect.open();
            let listing = client.raw_response(&client.begin("tools/list", json!({})));
            assert_mentions(&listing, &[DELICATE]);
            assert_eq!(
                parsed(&listing)["result"]["tools"],
                parsed(format!(r#"[{{"name":"mcp_a_rich",{rest}}}]"#))
            );
        },
    );
}

#[test]
fn arguments_results_and_meta_arrive_intact() {
    let result =
        format!(r#"{{"content":[],"structuredContent":{DELICATE},"_meta":{{"vendor/y":2}},"x-unknown":3}}"#);
    in_every_pairing(Script::empty().tool("t", [Step::RawResult(result)]), json!({}), |connect, server| {
        let client = connect.open();
        let params =
            json!({"name": "mcp_a_t", "arguments": "HERE", "_meta": {"traceparent": "00-1-2-01"}, "x": 4});
        let call = client.message("tools/call", params);
        client.send(call.to_string().replace(r#""HERE""#, DELICATE));
        let response = client.raw_response(&call["id"]);
        assert_mentions(&response, &[DELICATE, r#""vendor/y":2"#, r#""x-unknown":3"#]);
        let Some(Event::Received(sent)) = server.journal().pop() else { panic!("no call was received") };
        assert_mentions(sent, &[DELICATE, r#""traceparent":"00-1-2-01""#, r#""x":4"#]);
    });
}

#[test]
fn results_carry_what_the_clients_era_needs_and_no_more() {
    let script = Script::new().resource("test://notes").prompt("greet");
    in_every_pairing(script, json!({}), |connect, _| {
        let client = connect.server("a").open();
        let requests = [
            ("tools/call", json!({"name": "echo", "arguments": {}}), false),
            ("prompts/get", json!({"name": "greet"}), false),
            ("resources/read", json!({"uri": "test://notes"}), true),
            ("tools/list", json!({}), true),
            ("prompts/list", json!({}), true),
            ("resources/list", json!({}), true),
            ("resources/templates/list", json!({}), true),
        ];
        for (method, params, cacheable) in requests {
            let result = client.result(method, params);
            assert_eq!(result["resultType"] == "complete", client.is_stateless(), "{method}: {result}");
            let hints = [result["ttlMs"].is_u64(), result["cacheScope"].is_string()];
            assert_eq!(hints, [cacheable && client.is_stateless(); 2], "{method}: {result}");
        }
    });
}

#[test]
fn a_servers_error_keeps_its_code_and_data() {
    let error = json!({"code": 4711, "message": "quota used up", "data": {"resets": "tomorrow"}});
    in_every_pairing(Script::empty().tool("t", [Step::Error(error.clone())]), json!({}), |connect, _| {
        assert_eq!(connect.open().error("tools/call", json!({"name": "mcp_a_t"})), error);
    });
}

#[test]
fn unknown_names_get_the_error_of_the_clients_era() {
    in_every_pairing(Script::new().resource("test://notes").prompt("greet"), json!({}), |connect, _| {
        let client = connect.open();
        assert_eq!(client.error("tools/call", json!({"name": "nothing"}))["code"], -32602);
        assert_eq!(client.error("prompts/get", json!({"name": "nothing"}))["code"], -32602);
        assert_eq!(client.error("vendor/nothing", json!({}))["code"], -32601);
        let error = client.error("resources/read", json!({"uri": "test://nothing"}));
        assert_eq!(error["code"], if client.is_stateless() { -32602 } else { -32002 });
        assert_eq!(error["data"]["uri"], "test://nothing");
    });
}

#[test]
fn resources_templates_prompts_and_completion_reach_their_server() {
    let script = Script::new().resource("test://notes").template("test://user/{id}").prompt("greet");
    in_every_pairing(script, json!({}), |connect, _| {
        let client = connect.open();
        let read =
            |uri: &Value| client.result("resources/read", json!({"uri": uri}))["contents"][0]["text"].take();
        assert_eq!(read(&client.list("resources")[0]["uri"]), "test://notes from a");
        let template = client.list("resources/templates")[0]["uriTemplate"].take();
        assert_eq!(read(&json!(template.as_str().unwrap().replace("{id}", "7"))), "test://user/7 from a");

        let prompt = client.list("prompts")[0]["name"].take();
        let got = client.result("prompts/get", json!({"name": prompt, "arguments": {"topic": "tea"}}));
        let receipt = parsed(got["messages"][0]["content"]["text"].as_str().unwrap());
        assert_eq!(receipt, json!({"server": "a", "name": "greet", "arguments": {"topic": "tea"}}));

        for target in
            [json!({"type": "ref/prompt", "name": prompt}), json!({"type": "ref/resource", "uri": template})]
        {
            let params = json!({"ref": target, "argument": {"name": "topic", "value": "te"}});
            assert_eq!(
                client.result("completion/complete", params)["completion"]["values"],
                json!(["te-from-a"])
            );
        }
    });
}

#[test]
fn every_revision_is_served_and_an_unknown_one_is_offered_ours() {
    let (home, _) = Home::serving(Script::new(), json!({}));
    for door in Door::ALL {
        for revision in &REVISIONS[..4] {
            let client = home.connect(door, Era::Legacy).revision(revision).open();
            assert_eq!(client.opening["protocolVersion"], *revision);
            assert_served(&client);
        }
    }
    let client = home.connect(Door::Serve, Era::Legacy).revision("2024-01-01").open();
    assert_eq!(client.opening["protocolVersion"], Era::Legacy.revision());
}

#[test]
fn blocks_that_an_old_client_does_not_know_become_text() {
    let audio = json!({"type": "audio", "data": "aGk=", "mimeType": "audio/wav"});
    let link = json!({"type": "resource_link", "uri": "test://linked", "name": "linked"});
    let script = Script::empty().tool("t", [Step::Result(json!({"content": [audio, link]}))]);
    let (home, _) = Home::serving(script, json!({}));
    let expected = [["text", "text"], ["audio", "text"], ["audio", "resource_link"]];
    for (revision, kinds) in REVISIONS.into_iter().zip(expected) {
        let result =
            home.connect(Door::Socket, Era::Legacy).revision(revision).open().call("mcp_a_t", json!({}));
        assert_eq!([0, 1].map(|index| &result["content"][index]["type"]), kinds, "{revision}");
        assert_mentions(result["content"][1].to_string(), &["test://linked"]);
    }
}

#[test]
fn structured_content_that_is_no_object_reaches_only_stateless_clients_as_it_is() {
    let tool = json!({"name": "t", "inputSchema": {"type": "object"}, "outputSchema": {"type": "array"}});
    let result = Step::Result(json!({"content": [], "structuredContent": [4711]}));
    let (home, _) =
        Home::serving(Script::empty().era(Era::Stateless).define(tool).on("t", [result]), json!({}));
    assert_eq!(
        home.client(Door::Socket, Era::Stateless).call("mcp_a_t", json!({}))["structuredContent"],
        json!([4711])
    );

    let legacy = home.client(Door::Socket, Era::Legacy);
    assert_ne!(legacy.list("tools")[0]["outputSchema"]["type"], "array");
    let result = legacy.call("mcp_a_t", json!({}));
    assert!(!result["structuredContent"].is_array(), "{result}");
    assert_mentions(result.to_string(), &["4711"]);
}

#[test]
fn a_failure_of_ours_is_a_result_that_a_model_can_read() {
    in_every_pairing(Script::new(), json!({"timeout": 0.1, "breaker": {"threshold": 100}}), |connect, _| {
        let message = connect.open().call_error("mcp_a_run", steps([Step::Silence]));
        assert_mentions(message, &["0.1"]);
    });
}

#[test]
fn null_stands_for_what_a_client_leaves_out() {
    let (home, _) = Home::serving(Script::empty().tool("t", []), json!({}));
    for door in Door::ALL {
        let client = home.client(door, Era::Legacy);
        for params in [json!(null), json!({"cursor": null, "_meta": null})] {
            assert_eq!(client.result("tools/list", params)["tools"][0]["name"], "mcp_a_t");
        }
        assert_eq!(parsed(client.call_text("mcp_a_t", json!(null)))["arguments"], json!({}));
    }
}

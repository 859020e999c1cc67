use serde_json::{Value, json};

use super::*;

fn client(ledger: &mut Ledger, message: Value) -> Verdict {
    ledger.client_sent(JsonBuf::of(&message).view())
}

fn daemon(ledger: &mut Ledger, message: Value) -> Verdict {
    ledger.daemon_sent(JsonBuf::of(&message).view())
}

fn values(messages: Vec<JsonBuf>) -> Vec<Value> {
    messages.iter().map(|message| message.view().parse().unwrap()).collect()
}

fn methods(messages: Vec<JsonBuf>) -> Vec<String> {
    messages.iter().map(|message| message.view().get_str("method").unwrap().into_owned()).collect()
}

fn replacement(verdict: Verdict) -> Vec<Value> {
    let Verdict::Replace(messages) = verdict else { panic!("{verdict:?}") };
    values(messages)
}

fn exchange(ledger: &mut Ledger, method: &str, params: Value, result: Value) {
    client(ledger, json!({"id": 1, "method": method, "params": params}));
    daemon(ledger, json!({"id": 1, "result": result}));
}

#[test]
fn only_requests_still_in_flight_are_failed_and_only_once() {
    let mut ledger = Ledger::default();
    for (id, method) in [(1, "tools/call"), (2, "tools/call"), (3, "tools/call"), (4, "prompts/get")] {
        client(&mut ledger, json!({"id": id, "method": method}));
    }
    daemon(&mut ledger, json!({"id": 1, "result": {}}));
    client(&mut ledger, json!({"method": CANCELLED, "params": {"requestId": 2}}));

    let [call, prompt] = &values(ledger.daemon_lost())[..] else { panic!("two answers are owed") };
    assert_eq!((&call["id"], &call["result"]["isError"]), (&json!(3), &json!(true)));
    assert_eq!(call["result"]["resultType"], "complete");
    assert_eq!((&prompt["id"], &prompt["error"]["data"]["kind"]), (&json!(4), &json!("outcome_unknown")));
    assert!(ledger.daemon_lost().is_empty() && ledger.replay().is_empty());
}

#[test]
fn what_the_daemon_accepted_is_replayed_unseen() {
    let mut ledger = Ledger::default();
    let capabilities = json!({"capabilities": {"tools": {"listChanged": true}, "prompts": {}}});
    exchange(&mut ledger, "initialize", json!({"protocolVersion": "2025-06-18"}), capabilities);
    exchange(&mut ledger, "logging/setLevel", json!({"level": "debug"}), json!({}));
    exchange(&mut ledger, "resources/subscribe", json!({"uri": "a:kept"}), json!({}));
    exchange(&mut ledger, "resources/subscribe", json!({"uri": "a:dropped"}), json!({}));
    exchange(&mut ledger, "resources/unsubscribe", json!({"uri": "a:dropped"}), json!({}));
    client(&mut ledger, json!({"id": 2, "method": "resources/subscribe", "params": {"uri": "a:refused"}}));
    daemon(&mut ledger, json!({"id": 2, "error": {"code": -32002, "message": "no"}}));

    assert_eq!(ledger.initialize().unwrap().to_string(), r#"{"protocolVersion":"2025-06-18"}"#);
    let replayed = values(ledger.replay());
    let params: Vec<_> = replayed.iter().map(|request| request["params"].clone()).collect();
    assert_eq!(params, [json!({"level": "debug"}), json!({"uri": "a:kept"})]);
    assert_eq!(methods(ledger.changes()), ["notifications/tools/list_changed"]);
    assert_eq!(daemon(&mut ledger, json!({"id": replayed[0]["id"], "result": {}})), Verdict::Drop);
    let notices = replacement(daemon(&mut ledger, json!({"id": replayed[1]["id"], "result": {}})));
    assert_eq!(
        notices,
        [json!({"jsonrpc": "2.0", "method": "notifications/resources/updated", "params": {"uri": "a:kept"}})]
    );
}

#[test]
fn a_listen_carries_on_under_its_id_and_is_acknowledged_once() {
    let mut ledger = Ledger::default();
    let wanted = json!({"toolsListChanged": true});
    let tag = json!({meta::SUBSCRIPTION_ID: "s"});
    let acknowledged = json!({
        "method": "notifications/subscriptions/acknowledged",
        "params": {"notifications": wanted, "_meta": tag},
    });
    client(&mut ledger, json!({"id": "s", "method": LISTEN, "params": {"notifications": wanted}}));
    assert_eq!(daemon(&mut ledger, acknowledged.clone()), Verdict::Pass);

    assert!(ledger.daemon_lost().is_empty());
    assert_eq!(values(ledger.replay())[0]["id"], "s");
    assert!(ledger.changes().is_empty());
    assert_eq!(replacement(daemon(&mut ledger, acknowledged))[0]["params"]["_meta"], tag);
    client(&mut ledger, json!({"method": CANCELLED, "params": {"requestId": "s"}}));
    assert!(ledger.replay().is_empty());
}

#[test]
fn an_answer_to_the_old_daemon_never_reaches_the_new() {
    let mut ledger = Ledger::default();
    daemon(&mut ledger, json!({"id": 7, "method": "elicitation/create"}));
    daemon(&mut ledger, json!({"id": 8, "method": "elicitation/create"}));
    assert_eq!(client(&mut ledger, json!({"id": 7, "result": {}})), Verdict::Pass);

    assert_eq!(values(ledger.daemon_lost())[0]["params"]["requestId"], 8);
    assert_eq!(client(&mut ledger, json!({"id": 8, "result": {}})), Verdict::Drop);
}

#[test]
fn a_batch_is_settled_by_its_answers_or_its_refusal() {
    let mut ledger = Ledger::default();
    let batch = json!([{"id": 1, "method": "ping"}, {"id": 2, "method": "ping"}]);
    client(&mut ledger, batch.clone());
    assert_eq!(ledger.owed.len(), 2);
    daemon(&mut ledger, json!([{"id": 2, "result": {}}, {"id": 1, "result": {}}]));
    assert!(ledger.owed.is_empty());

    client(&mut ledger, batch);
    daemon(
        &mut ledger,
        json!({"id": null, "error": {"code": code::INVALID_REQUEST, "message": "no batches"}}),
    );
    assert!(ledger.owed.is_empty());
}

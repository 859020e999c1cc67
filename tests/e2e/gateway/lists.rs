//! Many servers behind one endpoint, and one server behind its own.

use serde_json::{Value, json};

use super::{assert_served, in_every_pairing};
use crate::support::*;

#[test]
fn two_servers_with_the_same_uri_and_prompt_both_stay_reachable() {
    let home = Home::new();
    for name in ["a", "b"] {
        home.add(name, Script::new().resource("test://same").template("test://user/{id}").prompt("same"));
    }
    home.with_http().start().tool_names();
    for era in Era::ALL {
        let client = home.client(Door::Http, era);
        let read = |uri: &str| {
            let mut result = client.result("resources/read", json!({"uri": uri}));
            assert_eq!(result["contents"][0]["uri"], uri, "the contents carry the URI that was asked for");
            result["contents"][0]["text"].take()
        };
        let resources = client.list("resources");
        let texts: Vec<_> =
            resources.iter().map(|resource| read(resource["uri"].as_str().unwrap())).collect();
        assert_eq!(texts, ["test://same from a", "test://same from b"]);

        let expand = |template: &Value| read(&template["uriTemplate"].as_str().unwrap().replace("{id}", "7"));
        let texts: Vec<_> = client.list("resources/templates").iter().map(expand).collect();
        assert_eq!(texts, ["test://user/7 from a", "test://user/7 from b"]);

        let get = |prompt: &Value| {
            let result = client.result("prompts/get", json!({"name": prompt["name"]}));
            parsed(result["messages"][0]["content"]["text"].as_str().unwrap())["server"].take()
        };
        assert_eq!(client.list("prompts").iter().map(get).collect::<Vec<_>>(), ["a", "b"]);
    }
}

#[test]
fn one_server_is_shown_as_it_is_but_for_its_filter() {
    let script = Script { instructions: Some("Echo first.".into()), ..Script::new().prompt("greet") };
    in_every_pairing(script, json!({"tools": {"exclude": ["run"]}}), |connect, _| {
        let client = connect.server("a").open();
        assert_eq!(client.opening["instructions"], "Echo first.");
        let capabilities = &client.opening["capabilities"];
        assert!(capabilities["prompts"].is_object() && capabilities["resources"].is_null(), "{capabilities}");
        assert_eq!(client.tool_names(), ["echo"]);
        assert_eq!(client.list("prompts")[0]["name"], "greet");
        assert_eq!(client.call_text("echo", json!({"text": "own name"})), "own name");
        assert_eq!(
            client.error("tools/call", json!({"name": "run", "arguments": steps([])}))["code"],
            -32602
        );
    });
}

#[test]
fn one_servers_endpoint_leads_to_no_other() {
    let home = Home::new();
    home.add("a", Script::new());
    let other = home.add("b", Script::new().resource("test://private"));
    home.with_http().start().tool_names();
    let client = home.connect(Door::Http, Era::Legacy).server("a").open();
    client.error("resources/read", json!({"uri": "test://private"}));
    for name in ["mcp_b_echo", "b.echo"] {
        client.error("tools/call", json!({"name": name, "arguments": {}}));
    }
    assert!(other.received("tools/call").is_empty() && other.received("resources/read").is_empty());
}

#[test]
fn an_unknown_server_has_no_endpoint() {
    let (home, _) = Home::serving(Script::new(), json!({}));
    let client = home.connect(Door::Http, Era::Stateless).server("b").open_silently();
    client.post(client.message("tools/list", json!({}))).send().expect(404);
    home.ctl(&["serve", "--server", "b"]).exits(2);
}

#[test]
fn a_server_that_is_down_or_hangs_holds_up_no_list() {
    let home = Home::new();
    home.add("a", Script::new());
    home.add("down", Script::new().at_startup([Step::Exit(1)]));
    let frozen = home.add("frozen", Script::new().prompt("greet"));
    let starting = home.add_with(
        "starting",
        Script::new().at_startup([Step::gate("warm")]),
        json!({"connect_timeout": 600}),
    );
    home.with_http().start().wait_state("frozen", "ready");
    home.wait_state("a", "ready");
    signal(frozen.pid(), "STOP");
    let clients = Door::ALL.map(|door| home.client(door, Era::Legacy));
    for client in &clients {
        assert!(client.tool_names().contains(&"mcp_frozen_echo".to_owned()));
        assert_eq!(client.list("prompts").len(), 1);
        assert_served(client);
    }

    starting.open("warm");
    home.wait_state("starting", "ready");
    for client in &clients {
        client.wait_message("notifications/tools/list_changed");
        assert!(client.tool_names().contains(&"mcp_starting_echo".to_owned()));
    }
}

#[test]
fn the_first_list_of_a_daemon_started_by_serve_is_not_empty() {
    for era in Era::ALL {
        let home = Home::new();
        home.add("a", Script::new().at_startup([Step::SleepMs(200)]));
        assert_eq!(home.client(Door::Serve, era).tool_names(), ["mcp_a_echo", "mcp_a_run"]);
    }
}

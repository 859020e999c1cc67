//! One hermesd as another's server.

use serde_json::{Value, json};

use crate::support::*;

fn through_serve(home: &Home) -> Value {
    json!({"command": HERMESCTL, "args": ["--socket", home.control_socket(), "serve"]})
}

fn over_http(home: &Home) -> Value {
    json!({"url": home.url("/mcp")})
}

#[test]
fn calls_progress_questions_and_new_tools_pass_through_a_chain() {
    for (era, way) in
        Era::ALL.into_iter().flat_map(|era| [(era, through_serve as fn(&_) -> _), (era, over_http)])
    {
        let (back, _a) = Home::serving(Script::new().era(era), json!({}));
        let front = Home::new();
        front.entry("back", way(&back)).start().wait_state("back", "ready");
        let client = front.connect(Door::Socket, Era::Legacy).answering().open();
        assert_eq!(client.call_text("mcp_back_mcp_a_echo", json!({"text": "far"})), "far");

        let arguments = steps([Step::Progress(1), Step::elicit("Sure?")]);
        let call =
            json!({"name": "mcp_back_mcp_a_run", "arguments": arguments, "_meta": {"progressToken": "p"}});
        let response = client.converse("tools/call", call, |_| json!({"action": "decline"}));
        assert_mentions(text_of(&response["result"]), &["decline"]);
        assert_eq!(client.wait_message("notifications/progress")["params"]["progressToken"], "p");

        back.add("b", Script::new());
        back.ctl(&["reload"]).ok();
        wait_until("the new tools arrive", || {
            client.tool_names().contains(&"mcp_back_mcp_b_echo".to_owned())
        });
    }
}

#[test]
fn a_token_bounds_what_the_front_daemon_gets() {
    let back = Home::new();
    back.add("public", Script::new());
    back.add("secret", Script::new());
    back.settings(json!({"http": {"listen": "127.0.0.1:0"}, "profiles": {"guest": {"servers": ["public"]}}}));
    back.start().tool_names();
    let token = back.ctl(&["token", "create", "front", "--profile", "guest"]).text();

    let front = Home::new();
    front.write(".env", format!("BACK_TOKEN={token}\n"));
    front.entry(
        "back",
        json!({"url": back.url("/mcp"), "headers": {"Authorization": "Bearer ${BACK_TOKEN}"}}),
    );
    let names = front.start().tool_names().join(" ");
    assert!(names.contains("mcp_back_mcp_public_echo") && !names.contains("secret"), "{names}");
}

#[test]
fn a_loop_of_any_length_is_refused_and_the_other_servers_go_on() {
    for (length, way) in [(2, over_http as fn(&_) -> _), (2, through_serve), (3, over_http)] {
        let ring: Vec<_> = (0..length).map(|_| Home::serving(Script::new(), json!({})).0).collect();
        for (index, home) in ring.iter().enumerate() {
            home.entry("next", way(&ring[(index + 1) % length])).ctl(&["reload"]).ok();
        }
        let refusal = wait_for("a daemon sees the loop", || {
            ring.iter().map(|home| home.server("next")).find(|next| next["state"] == "blocked")
        });
        assert_mentions(refusal["error"].as_str().unwrap(), &["loop"]);
        for home in &ring {
            home.assert_answers("a");
            let longest = home.tool_names().iter().map(|name| name.matches("next").count()).max();
            assert!(longest < Some(length), "a daemon lists its own tools as another's");
        }
    }
}

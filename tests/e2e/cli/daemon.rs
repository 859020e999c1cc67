//! Starting the daemon on demand, and `status`, `reload`, `restart`, `stop` and `logs`.

use std::fs;

use serde_json::{Value, json};

use super::missing_program;
use crate::support::*;

#[test]
fn commands_that_only_look_start_nothing() {
    let home = Home::new();
    for command in ["status", "stop", "logs"] {
        assert_mentions(home.ctl(&[command, "--json"]).failure(3, "no_daemon"), &["control.sock"]);
    }
    assert_mentions(home.ctl(&["tools", "--socket", "named.sock"]).exits(3).stderr, &["hermesd --socket"]);
    assert_eq!(home.processes(), Vec::<u32>::new());
}

#[test]
fn with_no_config_the_first_call_just_works() {
    let home = Home::new();
    assert!(home.ctl(&["call", "host.info"]).ok().json().is_object());
    assert_eq!(home.server("host")["state"], "ready");
    assert_eq!(fs::read_link(format!("/proc/{}/cwd", home.pid())).unwrap().to_str(), Some("/"));
}

#[test]
fn simultaneous_starters_share_one_daemon() {
    let home = Home::new();
    let server = home.add("a", Script::new());
    let calls: Vec<_> = (0..12).map(|n| home.spawn_ctl(&["call", "a.echo", &format!("text={n}")])).collect();
    for (n, mut call) in calls.into_iter().enumerate() {
        assert_eq!(call.finish().text(), n.to_string());
    }
    assert_eq!(server.pids().len(), 1);
}

#[test]
fn the_socket_of_a_killed_daemon_is_no_obstacle() {
    let home = Home::new();
    home.add("a", Script::new());
    signal(home.start().pid(), "KILL");
    home.wait_exit();
    home.ctl(&["status"]).exits(3);
    assert_eq!(home.ctl(&["call", "a.echo", "text=back"]).text(), "back");
}

#[test]
fn a_config_that_stops_the_start_is_shown() {
    let home = Home::new();
    home.write("hermesd.yaml", "mcp_servers:\n  a: {command: [unclosed\n");
    assert_mentions(home.ctl(&["tools", "--json"]).failure(2, "config"), &["hermesd.yaml:"]);
}

#[test]
fn any_other_cause_of_a_failed_start_is_shown_too() {
    let home = Home::new();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    home.settings(json!({"http": {"listen": taken.local_addr().unwrap().to_string()}}));
    assert_mentions(home.ctl(&["tools", "--json"]).failure(3, "no_daemon"), &["hermesd.http.listen"]);
}

#[test]
fn an_enabled_user_unit_starts_the_daemon_or_is_passed_over() {
    let home = Home::new();
    home.write(".config/systemd/user/default.target.wants/hermesd.service", "");
    home.write_program("bin/systemctl", r#"echo "$@" > "$HOME/asked"; exit 1"#);
    home.set_env("PATH", home.path("bin").display()).set_env("HERMES_HOME", home.path(".hermes").display());

    assert_mentions(home.ctl(&["tools"]).text(), &["mcp_host_info"]);
    assert_eq!(home.read("asked"), "--user start hermesd.service\n");
}

#[test]
fn status_has_its_promised_shape() {
    let home = Home::new();
    let server = home.add("a", Script::new());
    home.entry("off", json!({"url": "http://127.0.0.1:1/mcp", "enabled": false})).start().tool_names();

    let status = home.status();
    assert_eq!((&status["version"], &status["pid"]), (&json!(env!("CARGO_PKG_VERSION")), &json!(home.pid())));
    let keys = [
        "name",
        "state",
        "transport",
        "protocol",
        "pid",
        "tools",
        "restarts",
        "breaker",
        "error",
        "warnings",
    ];
    let row =
        |at: usize| Value::from_iter(keys.map(|key| status["servers"][at].get(key).expect(key).clone()));
    assert_eq!(row(0), json!(["a", "ready", "stdio", "2025-11-25", server.pid(), 2, 0, "closed", null, []]));
    assert_eq!(row(1), json!(["off", "disabled", "http", null, null, 0, 0, "closed", null, []]));
}

#[test]
fn status_of_one_server_shows_why_it_fails() {
    let home = Home::new();
    home.add("files", Script::new().at_startup([Step::Stderr("no such folder".into()), Step::Exit(9)]));
    home.start().tool_names();

    home.add("fine", Script::new().at_startup([Step::stderr("listening")]));
    home.ctl(&["reload"]).ok();
    wait_until("stderr is shown", || home.ctl(&["status", "fine"]).text().ends_with("stderr:\n  listening"));
    let detail = home.ctl(&["status", "files"]).text();
    assert_mentions(detail, &["Last error:", "9", "| no such folder", "hermesctl doctor files"]);
    assert_mentions(home.ctl(&["status", "filse", "--json"]).failure(2, "unknown_server"), &["'files'?"]);
}

#[test]
fn reload_says_what_changed_and_survives_a_broken_file() {
    let home = Home::new();
    home.add("kept", Script::new());
    home.add("old", Script::new());
    assert_eq!(home.start().ctl(&["reload"]).text(), "Reloaded: no server changed.");

    home.entry("old", Value::Null).add("new", Script::new());
    assert_eq!(home.ctl(&["reload"]).text(), "Reloaded: added new; removed old.");
    home.entry("new", json!({"timeout": 5}));
    assert_eq!(home.ctl(&["reload", "--json"]).ok().json()["changed"], json!(["new"]));
    home.write("hermesd.yaml", "mcp_servers: [unclosed\n");
    assert_mentions(home.ctl(&["reload", "--json"]).failure(2, "config"), &["hermesd.yaml:"]);
    assert_eq!(home.ctl(&["call", "new.echo", "text=still"]).text(), "still");
}

#[test]
fn restart_waits_for_the_new_process_and_closes_the_breaker() {
    let home = Home::new();
    let limits = json!({"timeout": 0.2, "breaker": {"threshold": 1, "cooldown": 3600}});
    let server = home.add_with("a b/c", Script::new().tool("hangs", [Step::Silence]), limits);
    home.entry("gone", missing_program()).call("a b/c.hangs", json!({})).failure(7, "timeout");
    wait_until("the breaker opens", || home.server("a b/c")["breaker"] == "open");
    assert_mentions(home.ctl(&["status"]).text(), &["breaker open", "hermesctl restart 'a b/c'"]);

    assert_eq!(home.ctl(&["restart", "a b/c"]).text(), "Restarted a b/c: 3 tools.");
    let row = home.server("a b/c");
    assert_eq!((&row["breaker"], &row["pid"]), (&json!("closed"), &json!(server.pids()[1])));
    assert_mentions(
        home.ctl(&["restart", "gone", "--json"]).failure(4, "unavailable"),
        &["/nonexistent/server"],
    );
    home.ctl(&["restart", "other", "--json"]).failure(2, "unknown_server");
}

#[test]
fn stop_returns_when_everything_is_gone() {
    let home = Home::new();
    let server = home.add("a", Script::new());
    home.tool_names();
    let pid = home.pid();

    assert_eq!(home.ctl(&["stop", "--json"]).ok().json(), json!({"pid": pid}));
    assert!(!is_alive(server.pid()));
    assert_eq!(home.processes(), Vec::<u32>::new());
    assert_eq!(home.ctl(&["call", "a.echo", "text=again"]).text(), "again");
}

#[test]
fn a_token_is_shown_once_then_listed_and_revoked() {
    let home = Home::new();
    home.settings(json!({"http": {"listen": "127.0.0.1:0"}, "profiles": {"safe": {"read_only": true}}}));
    let token = home.ctl(&["token", "create", "laptop", "--profile", "safe"]).text();
    home.connect(Door::Http, Era::Legacy).token(&token).open();

    let listed = home.ctl(&["token", "list"]).text();
    assert!(listed.contains("\nlaptop  safe") && !listed.contains(&token), "{listed}");
    assert_eq!(home.ctl(&["token", "list", "--json"]).ok().json()["tokens"][0]["profile"], "safe");
    assert_mentions(home.ctl(&["token", "create", "b", "--profile", "saef"]).exits(2).stderr, &["'safe'?"]);
    assert_mentions(home.ctl(&["token", "revok", "laptop"]).exits(2).stderr, &["did you mean 'revoke'?"]);
    assert_mentions(home.ctl(&["token"]).exits(2).stderr, &["create|list|revoke"]);
    assert_eq!(home.ctl(&["token", "revoke", "laptop"]).text(), "Revoked laptop.");
    assert_eq!(home.ctl(&["token", "list", "--json"]).ok().json(), json!({"tokens": []}));
}

#[test]
fn logs_are_filtered_and_followed_until_the_daemon_stops() {
    let home = Home::new();
    home.add("a", Script::new().at_startup([Step::Stderr("hello from a".into())]));
    home.add("b", Script::new().at_startup([Step::Stderr("hello from b".into())]));
    home.start().tool_names();
    wait_until("both are logged", || home.ctl(&["logs"]).text().matches("hello from").count() == 2);

    let mut follower = home.spawn_ctl(&["logs", "a", "-f", "--json"]);
    home.call("a.run", steps([Step::Stderr("later".into())])).ok();
    wait_until("the new line is followed", || follower.stdout().contains("later"));
    home.ctl(&["logs", "c", "--json"]).failure(2, "unknown_server");
    home.stop();
    let entries: Vec<Value> = follower.finish().text().lines().map(|line| line.parse().unwrap()).collect();
    assert!(entries.iter().all(|entry| entry["server"] == "a"), "{entries:?}");
    assert_eq!(entries.iter().filter(|entry| entry["message"] == "hello from a").count(), 1);
}

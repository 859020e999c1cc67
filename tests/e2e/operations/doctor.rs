//! `hermesctl doctor` finds the first step that fails, and says how to mend it.

use serde_json::{Value, json};

use crate::support::*;

fn steps_of(checkup: &Value) -> Vec<String> {
    let steps = checkup["steps"].as_array().unwrap().iter();
    steps
        .map(|step| format!("{} {}", step["verdict"].as_str().unwrap(), step["step"].as_str().unwrap()))
        .collect()
}

/// Checks that the examination of `name` ends by failing at `step`, in these words.
#[track_caller]
fn assert_fails_at(home: &Home, name: &str, exit: i32, step: &str, words: &[&str]) {
    let checkup = home.ctl(&["--json", "doctor", name]).exits(exit).json()["servers"][0].take();
    assert_eq!(steps_of(&checkup).pop(), Some(format!("failed {step}")), "{checkup:#}");
    assert_mentions(checkup.to_string(), words);
}

#[test]
fn a_healthy_server_passes_and_keeps_its_process_and_its_calls() {
    for era in Era::ALL {
        let (home, a) = Home::serving(Script::new().era(era), json!({}));
        let mut call = home.spawn_call("a.run", steps([Step::gate("g"), Step::text("done")]));
        a.wait_at("g", 1);

        let report = home.ctl(&["--json", "doctor"]).ok().json();
        assert_eq!(steps_of(&report["daemon"]), ["ok config", "ok state"]);
        assert_eq!(
            steps_of(&report["servers"][0]),
            ["ok entry", "ok folder", "ok command", "ok handshake", "ok ping", "ok tools"]
        );
        a.open("g");
        assert_eq!(text_of(&call.finish().ok().json()), "done");
        assert_eq!(a.pids().len(), 1);
    }
}

#[test]
fn each_fault_of_a_local_server_is_found_at_its_step() {
    let home = Home::new();
    home.entry("invalid", json!({"args": ["x"]}));
    home.entry("homeless", json!({"command": "true", "cwd": home.path("gone")}));
    home.entry("missing", json!({"command": "no-such-program"}));
    home.entry("plain", json!({"command": home.write("server.py", "")}));
    home.add("dying", Script::new().at_startup([Step::stderr("API_KEY is not set"), Step::Exit(3)]));
    home.add_with("mute", Script::new().at_startup([Step::gate("never")]), json!({"connect_timeout": 0.5}));
    home.start();

    assert_fails_at(&home, "invalid", 2, "entry", &["hermesd.yaml:", "hermesctl reload"]);
    assert_fails_at(&home, "homeless", 4, "folder", &["gone", "`cwd`"]);
    assert_fails_at(&home, "missing", 4, "command", &["not found in PATH", "install it"]);
    assert_fails_at(&home, "plain", 4, "command", &["chmod +x"]);
    assert_fails_at(&home, "dying", 4, "handshake", &["API_KEY is not set", "hermesctl logs dying"]);
    assert_fails_at(&home, "mute", 4, "handshake", &["connect_timeout"]);
}

#[test]
fn each_fault_of_a_remote_server_is_found_at_its_step() {
    let page = Mock::start(|_| Reply::new(404, "text/html", "<title>Not here</title>"));
    let guarded = Mock::start(|_| Reply::empty(401).header("WWW-Authenticate", "Bearer"));
    let home = Home::new();
    home.entry("closed", json!({"url": format!("http://127.0.0.1:{}/mcp?key=s3cr3t-in-query", free_port())}));
    home.entry(
        "no_ca",
        json!({"url": page.url("/").replace("http:", "https:"), "ssl_verify": home.write("ca", "x")}),
    );
    home.entry("page", json!({"url": page.url("/wrong")}));
    home.entry("guarded", json!({"url": guarded.url("/mcp"), "auth": "oauth"}));
    home.start();

    assert_fails_at(&home, "closed", 4, "connect", &["refused", "listens on port"]);
    assert_fails_at(&home, "no_ca", 2, "tls", &["ssl_verify"]);
    assert_fails_at(&home, "page", 4, "handshake", &["404", "`url`"]);
    assert_fails_at(&home, "guarded", 5, "login", &["hermesctl login guarded"]);
    assert!(!home.ctl(&["doctor"]).stdout.contains("s3cr3t"));
}

#[test]
fn a_dead_proxy_and_known_malware_are_named() {
    let osv = Mock::start(|_| Reply::json(200, json!({"vulns": [{"id": "MAL-2026-1"}]})));
    let home = Home::new();
    home.set_env("HTTP_PROXY", format!("http://127.0.0.1:{}", free_port()));
    home.settings(json!({"osv": {"enabled": true, "endpoint": osv.url("/v1/query")}}));
    home.entry("far", json!({"url": "http://mcp.test/mcp"}));
    home.entry("evil", json!({"command": home.write_program("bin/npx", "exit 1"), "args": ["evil"]}));
    home.start();

    assert_fails_at(&home, "far", 4, "proxy", &["HTTP_PROXY", "NO_PROXY"]);
    assert_fails_at(&home, "evil", 6, "malware", &["MAL-2026-1"]);
}

#[test]
fn the_daemons_environment_counts_and_not_the_callers() {
    let home = Home::new();
    home.write_program("elsewhere/my-server", "exit 0");
    home.entry("a", json!({"command": "my-server"})).start();
    home.set_env("PATH", home.path("elsewhere").display());
    assert_fails_at(&home, "a", 4, "command", &["not found"]);
}

#[test]
fn a_server_that_has_been_mended_is_connected_at_once() {
    let home = Home::new();
    let a = home.add("a", Script::new().at_startup([Step::Exit(1)]));
    home.start();
    assert_fails_at(&home, "a", 4, "handshake", &[]);
    a.rewrite(Script::new());
    home.ctl(&["doctor", "a"]).ok();
    assert_eq!(home.server("a")["state"], "ready");
}

#[test]
fn a_server_that_is_ready_but_frozen_fails_its_ping() {
    let (home, a) = Home::serving(Script::new(), json!({"connect_timeout": 5}));
    signal(a.pid(), "STOP");
    assert_fails_at(&home, "a", 7, "ping", &["hermesctl restart a"]);
}

#[test]
fn an_open_breaker_is_reported_and_left_open() {
    let breaker = json!({"threshold": 1, "cooldown": 600, "count_tool_errors": true});
    let (home, _a) = Home::serving(Script::new(), json!({"breaker": breaker}));
    home.call("a.run", steps([Step::ToolError("no".into())])).exits(1);
    assert_fails_at(&home, "a", 4, "breaker", &["hermesctl restart a"]);
    assert_eq!(home.server("a")["breaker"], "open");
}

#[test]
fn a_config_that_differs_from_the_running_one_is_pointed_out() {
    let (home, _a) = Home::serving(Script::new(), json!({}));
    home.add("b", Script::new());
    assert_mentions(home.ctl(&["doctor"]).text(), &["warn", "has changed", "hermesctl reload"]);
    assert_mentions(home.ctl(&["--json", "doctor", "b"]).failure(2, "unknown_server"), &["hermesctl reload"]);

    home.write("hermesd.yaml", "mcp_servers: [");
    assert_mentions(home.ctl(&["doctor"]).exits(2).stdout, &["FAIL", "hermesd.yaml:", "last good config"]);
}

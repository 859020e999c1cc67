//! The daemon as a process: starting, sharing a socket, and shutting down.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::*;

#[test]
fn a_config_that_cannot_be_parsed_stops_the_start() {
    let home = Home::new();
    home.write("hermesd.yaml", "mcp_servers:\n  a:\n\tcommand: x\n");
    assert_mentions(run(&mut home.command(HERMESD)).exits(2).stderr, &["hermesd.yaml:3", "tab"]);
}

#[test]
fn a_second_daemon_exits_and_leaves_the_first_alone() {
    let (home, server) = Home::serving(Script::new(), json!({}));
    let second = run(&mut home.command(HERMESD));
    assert_ne!(second.code, 0);
    assert_mentions(second.stderr, &["already"]);
    home.assert_answers("a");
    assert_eq!(server.pids().len(), 1);
}

#[test]
fn a_file_in_the_sockets_place_is_not_removed() {
    let home = Home::new();
    let precious = home.write("run/control.sock", "not a socket");
    let output = run(&mut home.command(HERMESD));
    assert_ne!(output.code, 0);
    assert_mentions(output.stderr, &["control.sock"]);
    assert_eq!(fs::read_to_string(precious).unwrap(), "not a socket");
}

#[test]
fn the_sockets_are_private_and_go_with_the_daemon() {
    let (home, _) = Home::serving(Script::new(), json!({}));
    let sockets = [home.control_socket(), home.mcp_socket()];
    for socket in &sockets {
        assert_eq!(fs::metadata(socket).unwrap().permissions().mode() & 0o777, 0o600, "{socket:?}");
    }
    home.stop();
    assert!(!sockets.iter().any(|socket| socket.exists()));
}

#[test]
fn a_signal_lets_running_calls_finish() {
    for name in ["TERM", "INT"] {
        let (home, server) = Home::serving(Script::new(), json!({}));
        let clients = Door::ALL.map(|door| home.client(door, Era::Legacy));
        let ids =
            clients.each_ref().map(|client| client.begin_call("mcp_a_run", steps([Step::gate("stopping")])));
        server.wait_at("stopping", 3);
        signal(home.pid(), name);
        wait_until("new calls are turned away", || {
            home.ctl(&["status"]).code != 0 || refuses_calls(&clients[1])
        });
        server.open("stopping");
        for (client, id) in clients.iter().zip(&ids) {
            assert_eq!(text_of(&client.result_of(id)), "done");
        }
        assert!(home.wait_exit().success());
    }
}

fn refuses_calls(client: &Client) -> bool {
    client.call("mcp_a_echo", json!({"text": "hi"}))["isError"] == true
}

#[test]
fn a_call_that_never_ends_does_not_hold_up_the_shutdown_for_ever() {
    let (home, server) = Home::serving(Script::new(), json!({}));
    let mut call = home.spawn_call("a.run", steps([Step::gate("never")]));
    server.wait_at("never", 1);
    home.stop();
    call.finish().failure(7, "outcome_unknown");
}

#[test]
fn json_logs_are_one_object_a_line() {
    let home = Home::new();
    home.add("a", Script::new().at_startup([Step::stdout("noise with \"quotes\"")]));
    home.start_with(home.command(HERMESD).args(["--log-format", "json", "--log-level", "debug"]));
    home.assert_answers("a");
    let log = home.stop().log();
    assert_mentions(&log, &["noise with"]);
    assert!(log.lines().all(|line| parsed(line).is_object()));
}

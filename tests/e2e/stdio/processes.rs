//! What a server inherits, and that nothing of it survives.

use serde_json::{Value, json};

use crate::support::*;

/// A server that ignores the end of stdin and SIGTERM, with a child that does too.
fn stubborn() -> Script {
    Script { stubborn: true, ..Script::new().at_startup([Step::Grandchild]) }
}

fn family(server: &Fixture) -> [u32; 2] {
    [server.pids()[0], server.grandchildren()[0]]
}

fn environment(home: &Home) -> Value {
    parsed(home.call_text("a.run", steps([Step::Environment])))
}

#[test]
fn a_server_gets_the_safe_variables_and_its_own() {
    let home = Home::new();
    home.set_env("OPENAI_API_KEY", "from-the-daemon")
        .set_env("XDG_DATA_HOME", "/data")
        .set_env("TERM", "dumb");
    home.write(".env", "WANTED=from-the-file\nUNWANTED=from-the-file\n");
    home.add_with("a", Script::new(), json!({"env": {"GIVEN": "${WANTED}", "TERM": "vt100"}}));
    let seen = environment(home.start());
    let mut names: Vec<_> = seen["env"].as_object().unwrap().keys().collect();
    names.sort();
    assert_eq!(names, ["GIVEN", "HOME", "LANG", "PATH", "TERM", "XDG_DATA_HOME"]);
    assert_eq!((&seen["env"]["GIVEN"], &seen["env"]["TERM"]), (&json!("from-the-file"), &json!("vt100")));
}

#[test]
fn a_server_runs_in_the_home_folder_unless_it_has_a_cwd() {
    let home = Home::new();
    home.add("a", Script::new());
    home.start_with(home.command(HERMESD).current_dir("/"));
    assert_eq!(environment(&home)["cwd"], json!(home.root()));

    home.write("project/file", "");
    home.entry("a", json!({"cwd": "project"})).ctl(&["reload"]).ok();
    assert_eq!(environment(&home)["cwd"], json!(home.path("project")));
}

#[test]
fn a_server_inherits_only_its_three_pipes() {
    let home = Home::new();
    let server = home.fixture("a", Script::new());
    let launch = format!("ls /proc/self/fd > descriptors\nexec {} \"$1\"", fixture_program().display());
    home.entry("a", json!({"command": home.write_program("launch", &launch), "args": [server.folder()]}));
    home.with_http().start().assert_answers("a");
    assert_eq!(home.read("descriptors"), "0\n1\n2\n3\n", "3 is the folder that ls reads");
}

#[test]
fn a_missing_command_names_the_path_searched() {
    let home = Home::new();
    let folder = home.path("nowhere").display().to_string();
    home.entry("a", json!({"command": "no-such-server", "env": {"PATH": folder}}));
    assert_mentions(
        home.start().call("a.echo", json!({})).failure(4, "unavailable"),
        &["no-such-server", &folder],
    );
    assert_mentions(home.server("a")["error"].to_string(), &["no-such-server", &folder]);
}

#[test]
fn a_command_in_the_users_own_bin_folder_is_found_with_its_interpreter() {
    let home = Home::new();
    let server = home.fixture("a", Script::new());
    home.write_program(".local/bin/neighbour", &format!("exec {} \"$1\"", fixture_program().display()));
    home.write_program(".local/bin/launcher", "exec neighbour \"$1\"");
    home.entry("a", json!({"command": "launcher", "args": [server.folder()]}));
    home.start().assert_answers("a");
}

#[test]
fn a_polite_server_is_stopped_by_closing_its_stdin() {
    let (home, server) = Home::serving(Script::new(), json!({}));
    home.stop();
    assert_eq!(server.journal().last(), Some(&Event::StdinClosed));
    assert!(!server.journal().contains(&Event::Terminated));
}

#[test]
fn stopping_escalates_until_nothing_is_left() {
    let (home, server) = Home::serving(stubborn(), json!({}));
    home.stop();
    assert_eq!(family(&server).map(is_alive), [false; 2]);
    assert_eq!(home.processes(), [0; 0]);
    assert!(server.journal().ends_with(&[Event::StdinClosed, Event::Terminated]), "{:?}", server.journal());
}

#[test]
fn a_restart_ends_the_old_tree_before_the_new_one_starts() {
    let (home, server) = Home::serving(stubborn(), json!({}));
    let mut restart = home.spawn_ctl(&["restart", "a"]);
    wait_until("the second start", || server.pids().len() == 2);
    assert_eq!(family(&server).map(is_alive), [false; 2]);
    restart.finish().ok();
    home.assert_answers("a");
}

#[test]
fn a_failed_handshake_leaves_nothing_for_the_retry_to_meet() {
    let home = Home::new();
    let refusal = Step::Error(json!({"code": -32603, "message": "port is taken"}));
    let server = home.add("a", stubborn().on("initialize", [refusal]));
    home.start();
    wait_until("the retry", || server.pids().len() >= 2);
    assert_eq!(family(&server).map(is_alive), [false; 2]);
}

#[test]
fn nothing_survives_a_killed_daemon_and_the_next_one_starts() {
    let (home, server) = Home::serving(stubborn(), json!({}));
    signal(home.pid(), "KILL");
    home.wait_exit();
    wait_until("every process has gone", || home.processes().is_empty());
    wait_until("the keeper has reaped them", || family(&server).map(is_alive) == [false; 2]);
    home.start().assert_answers("a");
}

#[test]
fn a_server_behind_a_launcher_goes_with_it() {
    let home = Home::new();
    let server = home.fixture("a", Script { stubborn: true, ..Script::new() });
    let launcher = home.write_program("launcher", &format!("{} \"$1\"\nexit", fixture_program().display()));
    home.entry("a", json!({"command": launcher, "args": [server.folder()]}));
    let launcher_pid = home.start().wait_state("a", "ready")["pid"].as_u64().unwrap();
    let orphan = server.pid();
    signal(launcher_pid as u32, "KILL");
    wait_until("the orphan has gone", || !is_alive(orphan));
    home.assert_answers("a");
}

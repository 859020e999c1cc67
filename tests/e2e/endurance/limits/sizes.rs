//! Each limit on size is met by an error that names it.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use serde_json::json;

use super::{MIB, cap, capped, pour, pour_for_ever};
use crate::endurance::usage::assert_every_door_serves;
use crate::remote::provider::Provider;
use crate::remote::service::{echo, is, service};
use crate::support::http::{Request, Response};
use crate::support::*;

/// The limit on a message, in either direction.
const MESSAGE_BYTES: usize = 64 * MIB;

#[test]
fn a_childs_message() {
    let (home, _a) = capped(4 * MESSAGE_BYTES);
    let client = home.client(Door::Socket, Era::Legacy);
    let bytes = MESSAGE_BYTES - 1024;
    assert_eq!(client.call_text("mcp_a_run", steps([Step::LargeText(bytes)])).len(), bytes);
    assert_mentions(client.call_error("mcp_a_run", steps([Step::EndlessLine])), &["max_message_bytes"]);
    assert_every_door_serves(&home);
}

#[test]
fn a_remote_servers_message() {
    type Endless = fn() -> Reply;
    let replies: [Endless; 3] = [
        || Reply::stream(|stream| pour_for_ever(stream, "data: ", "x")),
        || Reply::stream(|stream| pour_for_ever(stream, "", &format!("data: {}\n", "x".repeat(1000)))),
        || {
            Reply::stream(|stream| pour_for_ever(stream, "\"", "x"))
                .header("Content-Type", "application/json")
        },
    ];
    for reply in replies {
        let mock = service(move |request| is(request, "tools/call").then(reply));
        let home = Home::new();
        home.entry("api", json!({"url": mock.url("/mcp")})).start().wait_state("api", "ready");
        cap(&home, 3 * MESSAGE_BYTES);
        for _ in 0..2 {
            assert_mentions(echo(&home).failure(7, "too_large"), &["max_message_bytes"]);
        }
    }
}

#[test]
fn a_remote_servers_head() {
    let long = |_| Reply::json(200, "{}").header("X-Long", "x".repeat(MESSAGE_BYTES));
    let mock = service(move |request| is(request, "tools/call").then_some(()).map(long));
    let home = Home::new();
    home.entry("api", json!({"url": mock.url("/mcp")})).start().wait_state("api", "ready");
    cap(&home, 48 * MIB);
    assert_mentions(echo(&home).failure(7, "outcome_unknown"), &["head"]);
}

#[test]
fn an_oauth_servers_answer() {
    let provider = Provider::start(json!({}));
    let home = provider.logged_in(json!({}));
    cap(&home, 48 * MIB);
    let endless = || Reply::stream(|stream| pour_for_ever(stream, "\"", "x"));
    provider.fault(move |request| (request.path == "/as/token").then(endless));
    provider.revoke();
    assert_mentions(echo(&home).failure(4, "unavailable"), &["1048576 bytes"]);
}

#[test]
fn a_clients_line() {
    let (home, _a) = capped(3 * MESSAGE_BYTES);
    let mut stream = UnixStream::connect(home.mcp_socket()).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    pour(&mut stream, "x", 4 * MESSAGE_BYTES).unwrap();
    assert_mentions(BufReader::new(stream).lines().next().unwrap().unwrap(), &["64 MiB"]);
    assert_every_door_serves(&home);
}

#[test]
fn a_clients_body_and_head() {
    let (home, _a) = capped(3 * MESSAGE_BYTES);
    let chunk = format!("{:x}\r\n{}\r\n", MIB / 2, "x".repeat(MIB / 2));
    let chunked =
        |request: Request| request.json("").without("Content-Length").header("Transfer-Encoding", "chunked");

    let post =
        Request::new("POST", &home.url("/mcp")).header("Accept", "application/json, text/event-stream");
    let mut stream = chunked(post.clone()).begin();
    let _ = pour(&mut stream, &chunk, 8 * MESSAGE_BYTES);
    assert_mentions(Response::read(stream).unwrap().expect(413).text(), &["64 MiB"]);
    assert_mentions(post.header("X-Long", "x".repeat(MIB)).send().expect(431).text(), &["64 KiB"]);

    let mut stream = UnixStream::connect(home.control_socket()).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.set_write_timeout(Some(DEADLINE)).unwrap();
    stream.write_all(&chunked(home.control("POST", "/v1/call")).bytes()).unwrap();
    let _ = pour(&mut stream, &chunk, 8 * MESSAGE_BYTES);
    assert_mentions(Response::read(stream).unwrap().expect(413).text(), &["64 MiB"]);
    assert_every_door_serves(&home);
}

#[test]
fn output_that_a_client_does_not_read() {
    let (home, server) = capped(4 * MESSAGE_BYTES);
    let mut stream = UnixStream::connect(home.mcp_socket()).unwrap();
    let client = home.client(Door::Socket, Era::Stateless);
    let large = json!({"name": "mcp_a_run", "arguments": steps([Step::LargeText(8 * MIB)])});
    for _ in 0..40 {
        let _ = writeln!(stream, "{}", client.message("tools/call", large.clone()));
    }
    home.wait_log(&["does not read"]);
    assert_every_door_serves(&home);
    assert_eq!(server.pids().len(), 1);
}

#[test]
fn calls_that_wait_their_turn() {
    const WAITING_BYTES: usize = 256 * MIB;
    let (home, server) = Home::serving(Script::new(), json!({"max_concurrency": 1}));
    cap(&home, WAITING_BYTES + 2 * MESSAGE_BYTES);
    let client = home.client(Door::Socket, Era::Stateless);
    let mut stream = UnixStream::connect(home.mcp_socket()).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    let endless = json!({"name": "mcp_a_run", "arguments": steps([Step::gate("never")])});
    writeln!(stream, "{}", client.message("tools/call", endless)).unwrap();
    server.wait_at("never", 1);
    let call = client.message("tools/call", json!({"name": "mcp_a_echo", "arguments": {"text": "@"}}));
    let line = format!("{call}\n").replace('@', &"x".repeat(8 * MIB));
    for _ in 0..WAITING_BYTES / (8 * MIB) + 2 {
        stream.write_all(line.as_bytes()).unwrap();
    }
    assert_mentions(BufReader::new(stream).lines().next().unwrap().unwrap(), &["busy", "256 MiB"]);
    server.wait_cancelled(0);
    assert_every_door_serves(&home);
}

#[test]
fn a_servers_list() {
    let tool = |number: usize, description: &str| json!({"name": format!("t{number}"), "description": description, "inputSchema": {"type": "object"}});
    let many = (0..10_001).fold(Script::new(), |script, number| script.define(tool(number, "")));
    let large = Script::new().define(tool(0, &"x".repeat(33 * MIB)));
    for (script, limit) in [(many, "10000"), (large, "32 MiB")] {
        let (home, server) = capped(4 * MESSAGE_BYTES);
        server.rewrite(Script { page_size: Some(if limit == "10000" { 1000 } else { 2 }), ..script });
        home.call("a.run", steps([Step::list_changed("tools")])).ok();
        wait_until("the limit is named", || home.server("a")["warnings"].to_string().contains(limit));
        home.assert_answers("a");
    }
}

#[test]
fn the_config() {
    let (home, _a) = capped(4 * MESSAGE_BYTES);
    let level = |n: usize| format!("x{n}: &x{n} [{}]\n", format!("*x{},", n - 1).repeat(9));
    let servers: String = (0..1001).map(|n| format!("  s{n}: {{command: x, enabled: false}}\n")).collect();
    for (config, limit) in [
        (format!("# {}\n", "x".repeat(4 * MIB)), "4 MiB"),
        (format!("x0: &x0 [a]\n{}", (1..20).map(level).collect::<String>()), "16 MiB"),
        (format!("x: {}{}", "[".repeat(100), "]".repeat(100)), "64"),
        (format!("mcp_servers:\n{servers}"), "1000"),
        (format!("mcp_servers:\n  {}: {{command: x}}\n", "n".repeat(129)), "128 characters"),
    ] {
        home.write("hermesd.yaml", config);
        let output = home.ctl(&["reload"]);
        assert_mentions(output.stdout + &output.stderr, &[limit]);
    }
    home.write("hermesd.yaml", "");
    home.write(".env", format!("LONG={}\n", "x".repeat(4 * MIB)));
    let output = home.ctl(&["reload"]);
    assert_mentions(output.stdout + &output.stderr, &[".env", "4 MiB"]);
    assert_eq!(home.status()["pid"], home.pid());
}

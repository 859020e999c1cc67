//! A small Streamable HTTP server, into which a test plants one fault.

use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::support::*;

pub const SESSION: &str = "mcp-session-id";
/// Older than ours, so that a test can tell the negotiated version from a default.
pub const VERSION: &str = "2025-06-18";

/// A number that a test and its mock's handler share.
#[derive(Clone, Default)]
pub struct Counter(Arc<AtomicUsize>);

impl Counter {
    /// Adds one, and returns the sum.
    pub fn bump(&self) -> usize {
        self.0.fetch_add(1, Ordering::SeqCst) + 1
    }

    pub fn get(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }
}

/// Answers as a healthy server wherever `fault` has no reply of its own.
pub fn service(fault: impl Fn(&Received) -> Option<Reply> + Send + Sync + 'static) -> Mock {
    Mock::start(move |request| fault(request).unwrap_or_else(|| healthy(request)))
}

pub fn healthy(request: &Received) -> Reply {
    match answer(&request.json()) {
        Some(answer) => Reply::json(200, answer),
        None if request.method == "POST" => Reply::empty(202),
        None => Reply::empty(405),
    }
}

/// The response of a server whose one tool is `echo`.
pub fn answer(message: &Value) -> Option<Value> {
    let result = match message.get("id").and(message["method"].as_str())? {
        "initialize" => json!({
            "protocolVersion": VERSION,
            "capabilities": {"tools": {"listChanged": true}},
            "serverInfo": {"name": "mock", "version": "1"},
        }),
        "tools/list" => json!({"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]}),
        "tools/call" => {
            json!({"content": [{"type": "text", "text": message["params"]["arguments"]["text"]}]})
        }
        "ping" => json!({}),
        _ => return Some(error(message, -32601, "Method not found")),
    };
    Some(result_for(message, result))
}

pub fn result_for(message: &Value, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": message["id"], "result": result})
}

pub fn error(message: &Value, code: i64, text: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": message["id"], "error": {"code": code, "message": text}})
}

pub fn is(request: &Received, method: &str) -> bool {
    request.json()["method"] == method
}

/// The POSTs of one JSON-RPC method.
pub fn posts(mock: &Mock, method: &str) -> Vec<Received> {
    mock.requests().into_iter().filter(|request| is(request, method)).collect()
}

pub fn gets(mock: &Mock) -> Vec<Received> {
    mock.requests().into_iter().filter(|request| request.method == "GET").collect()
}

/// An event stream that holds `text` and ends.
pub fn events(text: impl ToString) -> Reply {
    let text = text.to_string();
    Reply::stream(move |stream| stream.write_all(text.as_bytes()))
}

/// Returns when the daemon has hung up.
pub fn hold(stream: &mut TcpStream) -> io::Result<()> {
    io::copy(stream, &mut io::sink()).map(drop)
}

/// A started home whose one server, `api`, is the mock.
pub fn home_for(mock: &Mock, keys: Value) -> Home {
    let home = Home::new();
    home.entry("api", json!({"url": mock.url("/mcp")})).entry("api", keys).start();
    home
}

#[track_caller]
pub fn echo(home: &Home) -> Output {
    home.call("api.echo", json!({"text": "hello"}))
}

#[track_caller]
pub fn assert_echoes(home: &Home) {
    assert_eq!(text_of(&echo(home).ok().json()), "hello");
}

/// Makes `count` calls at once on one connection, and checks that each gets its own answer.
#[track_caller]
pub fn assert_echoes_at_once(client: &Client, count: usize) {
    let call = |number: usize| json!({"name": "mcp_api_echo", "arguments": {"text": number.to_string()}});
    let ids: Vec<_> = (0..count).map(|number| client.begin("tools/call", call(number))).collect();
    for (number, id) in ids.iter().enumerate() {
        assert_eq!(text_of(&client.response(id)["result"]), number.to_string());
    }
}

/// Why `api` cannot be connected.
#[track_caller]
pub fn connect_error(home: &Home) -> String {
    wait_for("api has an error", || home.server("api")["error"].as_str().map(str::to_owned))
}

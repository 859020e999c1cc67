//! How well search finds real tools, and what it saves with a thousand of them.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::real_servers;
use crate::support::*;

const TUNING: &str = include_str!("tuning.tsv");
const HELD_OUT: &str = include_str!("held_out.tsv");

/// Each query, and the registered names of the tools that would serve it.
fn queries(file: &'static str) -> impl Iterator<Item = (&'static str, Vec<String>)> {
    let registered = |dotted: &str| format!("mcp_{}", dotted.replace(['.', '-'], "_"));
    let lines = file.lines().filter_map(|line| line.split_once('\t'));
    lines.map(move |(query, tools)| (query, tools.split(' ').map(registered).collect()))
}

#[test]
fn the_right_tool_is_usually_among_the_first_five() {
    let home = real_servers();
    let all = home.tool_names();
    let client = home.connect(Door::Socket, Era::Legacy).profile("small").open();
    for (set, file) in [("tuning", TUNING), ("held-out", HELD_OUT)] {
        let rank = |(query, wanted): (&str, Vec<String>)| {
            assert!(wanted.iter().all(|name| all.contains(name)), "{wanted:?} is no tool");
            let found = parsed(client.call_text("hermes_search_tools", json!({"query": query})));
            found["tools"]
                .as_array()
                .unwrap()
                .iter()
                .position(|tool| wanted.iter().any(|name| tool["name"] == *name))
        };
        let ranks: Vec<usize> = queries(file).filter_map(rank).collect();
        let (total, top_five) = (queries(file).count(), ranks.len());
        let first = ranks.iter().filter(|&&rank| rank == 0).count();
        println!("{} tools, {total} {set} queries: {top_five} in the top five, {first} first", all.len());
        assert!(top_five * 100 >= total * 80);
    }
}

#[test]
#[ignore = "a measurement: run it with --release"]
fn a_thousand_tools() {
    let real = real_servers().ctl(&["tools", "--format", "mcp"]).ok().json();
    let mut copies = real.as_array().unwrap().iter().cycle();
    let home = Home::new();
    let servers: Vec<String> = (0..10).map(|n| format!("s{n}")).collect();
    for server in &servers {
        home.add(server, copies.by_ref().take(100).fold(Script::empty(), Script::define));
    }
    home.settings(json!({"profiles": {"small": {"mode": "search"}}})).start();
    assert_eq!(home.tool_names().len(), 1000);

    let (mut full, mut small) =
        (Wire::open(&home, json!({})), Wire::open(&home, json!({"profile": "small"})));
    let search = |query| json!({"name": "hermes_search_tools", "arguments": {"query": query}});
    let (_, first_search) = small.time("tools/call", search("file"));
    // Not by turns: checking a megabyte of list would leave the next search cold and descheduled.
    let mut searches: Vec<_> =
        queries(TUNING).map(|(query, _)| small.time("tools/call", search(query)).1).collect();
    let mut lists: Vec<_> = searches.iter().map(|_| full.time("tools/list", json!({})).1).collect();
    let [list, search] = [&mut lists, &mut searches].map(|times| {
        times.sort();
        times[times.len() / 2]
    });
    let [full_bytes, small_bytes] = [&mut full, &mut small].map(|wire| wire.time("tools/list", json!({})).0);
    println!("list: {full_bytes} bytes in full, {small_bytes} in search mode");
    println!(
        "median: {list:?} to send the full list, {search:?} to search; {first_search:?} for the first search"
    );
}

/// A connection that reads each answer without parsing it, so that only the daemon is timed.
struct Wire(BufReader<UnixStream>);

impl Wire {
    fn open(home: &Home, scope: Value) -> Self {
        let mut wire =
            Self(BufReader::with_capacity(1 << 20, UnixStream::connect(home.mcp_socket()).unwrap()));
        wire.time("hermesd/attach", scope);
        let client = json!({"name": "measure", "version": "1"});
        wire.time(
            "initialize",
            json!({"protocolVersion": Era::Legacy.revision(), "capabilities": {}, "clientInfo": client}),
        );
        wire
    }

    /// The size of the answer, and how long it took.
    fn time(&mut self, method: &str, params: Value) -> (usize, Duration) {
        let request = format!("{}\n", json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}));
        let mut answer = Vec::with_capacity(4 << 20);
        let started = Instant::now();
        self.0.get_mut().write_all(request.as_bytes()).unwrap();
        self.0.read_until(b'\n', &mut answer).unwrap();
        let took = started.elapsed();
        assert!(parsed(String::from_utf8_lossy(&answer))["result"].is_object());
        (answer.len(), took)
    }
}

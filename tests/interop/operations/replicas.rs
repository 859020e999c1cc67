//! Two daemons behind nginx, with the config that the packages hold.

use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use serde_json::{Value, json};

use crate::support::http::{Request, Response};
use crate::support::*;

const SHIPPED: &str = include_str!("../../../packaging/nginx.conf");
const TEXT_BEYOND_THE_BUFFER: usize = 1 << 20;

struct Cluster {
    _nginx: Running,
    proxy: Home,
    replicas: [(Home, Fixture); 2],
    token: String,
    tls_port: u16,
    /// The same server without TLS, which the tests' own client lacks.
    plain_port: u16,
}

impl Cluster {
    fn start() -> Self {
        let replicas = [Home::new(), Home::new()].map(|home| {
            let a = home.add("a", Script::new());
            home.settings(json!({"http": {"listen": "127.0.0.1:0"}, "shutdown_grace": 60}));
            (home, a)
        });
        let [(first, _), (second, _)] = &replicas;
        let token = first.start().ctl(&["token", "create", "client"]).text();
        second.write("hermesd/tokens.json", first.read("hermesd/tokens.json"));
        second.start().wait_state("a", "ready");
        first.wait_state("a", "ready");

        let (proxy, tls_port, plain_port) = (Home::new(), free_port(), free_port());
        let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let file = |name, text: String| proxy.write(name, text).display().to_string();
        let site = SHIPPED
            .replace("127.0.0.1:8701", &first.http_address())
            .replace("127.0.0.1:8702", &second.http_address())
            .replace(
                "listen 443 ssl",
                &format!("listen 127.0.0.1:{tls_port} ssl; listen 127.0.0.1:{plain_port}"),
            )
            .replace("/etc/ssl/certs/mcp.example.com.pem", &file("cert.pem", identity.cert.pem()))
            .replace(
                "/etc/ssl/private/mcp.example.com.key",
                &file("key.pem", identity.signing_key.serialize_pem()),
            );
        let folders =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|it| format!("{it}_temp_path {it};"));
        let main = "daemon off; master_process off; pid nginx.pid; error_log stderr.log; events {}";
        let config =
            file("nginx.conf", format!("{main}\nhttp {{ access_log off; {}\n{site} }}", folders.concat()));
        let mut command = proxy.command("/usr/sbin/nginx");
        let mut nginx =
            Running::spawn(command.arg("-p").arg(proxy.root()).args(["-e", "stderr", "-c", &config]));
        wait_until("nginx listens", || {
            assert!(!nginx.has_exited(), "{}", nginx.stderr());
            TcpStream::connect(("127.0.0.1", plain_port)).is_ok()
        });
        Cluster { _nginx: nginx, proxy, replicas, token, tls_port, plain_port }
    }

    fn post(&self, method: &str, params: Value) -> Request {
        Request::new("POST", &format!("http://127.0.0.1:{}/mcp", self.plain_port))
            .bearer(&self.token)
            .header("Accept", "application/json, text/event-stream")
            .json(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
    }

    /// A stateless call by a client with these capabilities.
    fn call(&self, capabilities: Value, mut params: Value) -> Response {
        params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!(STATELESS_REVISION);
        params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = capabilities;
        let tool = params["name"].as_str().unwrap().to_owned();
        let post = self.post("tools/call", params).header("MCP-Protocol-Version", STATELESS_REVISION);
        post.header("Mcp-Method", "tools/call").header("Mcp-Name", tool).send().expect(200)
    }

    #[track_caller]
    fn assert_echoes(&self, text: &str) {
        let result = result_of(self.call(json!({}), echo(text)));
        assert!(text_of(&result) == text, "{:.500}", result.to_string());
    }

    fn open_session(&self) -> String {
        let info = json!({"name": "test", "version": "1"});
        let params = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info});
        self.post("initialize", params).send().expect(200).headers.get("Mcp-Session-Id").unwrap().to_owned()
    }

    fn call_in(&self, session: &str) -> Response {
        self.post("tools/call", echo("mine")).header("Mcp-Session-Id", session).send()
    }

    fn calls_by_replica(&self) -> [usize; 2] {
        self.replicas.each_ref().map(|(_, a)| a.received("tools/call").len())
    }
}

fn echo(text: &str) -> Value {
    json!({"name": "mcp_a_echo", "arguments": {"text": text}})
}

#[track_caller]
fn result_of(response: Response) -> Value {
    let mut last = parsed(response.messages().last().expect("an answer"));
    assert!(last["result"].is_object(), "{last}");
    last["result"].take()
}

#[test]
fn stateless_calls_take_turns_and_may_be_large() {
    let cluster = Cluster::start();
    (0..10).for_each(|_| cluster.assert_echoes("hello"));
    assert_eq!(cluster.calls_by_replica(), [5, 5]);
    cluster.assert_echoes(&"x".repeat(4 * TEXT_BEYOND_THE_BUFFER));
}

#[test]
fn a_third_daemon_calls_through_it_over_tls_in_either_era() {
    let cluster = Cluster::start();
    for protocol in ["legacy", "stateless"] {
        let front = Home::new();
        let url = format!("https://localhost:{}/servers/a/mcp", cluster.tls_port);
        let headers = json!({"Authorization": format!("Bearer {}", cluster.token)});
        front.entry("far", json!({"url": url, "headers": headers, "protocol": protocol})).start();
        assert_mentions(front.ctl(&["doctor", "far"]).exits(4).stdout, &["FAIL  tls", "ssl_verify"]);

        front.entry("far", json!({"ssl_verify": cluster.proxy.path("cert.pem")})).ctl(&["reload"]).ok();
        assert_mentions(front.ctl(&["doctor", "far"]).text(), &["the certificate is trusted"]);
        (0..4).for_each(|_| front.assert_answers("far"));
    }
}

#[test]
fn a_session_stays_with_its_replica_and_ends_with_it() {
    let cluster = Cluster::start();
    let mut sessions = [cluster.open_session(), cluster.open_session()];
    sessions.sort();
    for (session, expected) in sessions.iter().zip([[3, 0], [3, 3]]) {
        (0..3).for_each(|_| assert_eq!(text_of(&result_of(cluster.call_in(session))), "mine"));
        assert_eq!(cluster.calls_by_replica(), expected);
    }
    cluster.replicas[0].0.stop();
    cluster.call_in(&sessions[0]).expect(404);
    for session in [sessions[1].clone(), cluster.open_session(), cluster.open_session()] {
        cluster.call_in(&session).expect(200);
    }
}

#[test]
fn a_parked_call_is_taken_up_where_it_waits() {
    let cluster = Cluster::start();
    let can_be_asked = || json!({"elicitation": {"form": {}}});
    for answer_bytes in [1, 1, TEXT_BEYOND_THE_BUFFER] {
        let mut params = json!({"name": "mcp_a_run", "arguments": steps([Step::elicit("Name?")])});
        let asked = result_of(cluster.call(can_be_asked(), params.clone()));
        let key = asked["inputRequests"].as_object().expect("a question").keys().next().unwrap();
        params["inputResponses"] =
            json!({key: {"action": "accept", "content": {"name": "n".repeat(answer_bytes)}}});
        params["requestState"] = asked["requestState"].clone();
        assert_mentions(text_of(&result_of(cluster.call(can_be_asked(), params))), &["accept"]);
    }
}

#[test]
fn progress_arrives_before_the_call_ends() {
    let cluster = Cluster::start();
    let arguments = steps([Step::Progress(1), Step::gate("g"), Step::text("done")]);
    let params = json!({"name": "mcp_a_run", "arguments": arguments, "_meta": {"progressToken": 1}});
    let mut messages = cluster.call(json!({}), params).messages();
    assert_mentions(messages.next().unwrap(), &["notifications/progress"]);
    cluster.replicas.iter().for_each(|(_, a)| a.open("g"));
    assert_mentions(messages.next().unwrap(), &["done"]);
}

#[test]
fn stopping_a_replica_under_load_loses_no_call_and_repeats_none() {
    let cluster = Cluster::start();
    let (leaving, its_server) = &cluster.replicas[0];
    let (answered, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
    let slow = json!({"name": "mcp_a_run", "arguments": steps([Step::gate("g"), Step::text("late")])});

    thread::scope(|scope| {
        // One on each replica, under way for the whole stop.
        let slow_calls = [(); 2].map(|()| scope.spawn(|| result_of(cluster.call(json!({}), slow.clone()))));
        cluster.replicas.iter().for_each(|(_, a)| a.wait_at("g", 1));
        let keep_calling = || {
            while !is_over.load(Relaxed) {
                cluster.assert_echoes("again");
                answered.fetch_add(1, Relaxed);
            }
        };
        let callers = [(); 8].map(|()| scope.spawn(keep_calling));
        let let_more_pass = || {
            let goal = answered.load(Relaxed) + 200;
            wait_until("more calls have passed", || {
                answered.load(Relaxed) >= goal || callers.iter().all(|caller| caller.is_finished())
            });
        };
        let _ends_the_load = SetOnDrop(&is_over);

        let_more_pass();
        signal(leaving.pid(), "TERM");
        leaving.wait_log(&["stopping"]);
        let_more_pass();
        cluster.replicas.iter().for_each(|(_, a)| a.open("g"));
        assert!(leaving.wait_exit().success());
        let_more_pass();
        assert_eq!(slow_calls.map(|call| text_of(&call.join().unwrap())), ["late"; 2]);
    });

    assert!(its_server.received("tools/call").len() > 50);
    assert_eq!(cluster.calls_by_replica().iter().sum::<usize>(), answered.into_inner() + 2);
}

/// Sets a flag even when the test fails, so that its threads end.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

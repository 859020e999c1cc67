//! What sending has in common on all platforms.

use std::net::TcpListener;
use std::sync::Mutex;
use std::thread;

use serde_json::{Value, json};

use super::{Bridge, column};
use crate::support::*;

pub const TOKEN: &str = "1234:not-a-real-credential";

/// A bridge with all six platforms set up, and one mock standing in for them.
pub struct Sender {
    pub bridge: Bridge,
    pub mock: Mock,
    pub home: Home,
}

impl Sender {
    /// The mock gives these answers in turn, and then repeats the last.
    pub fn answered(answers: impl IntoIterator<Item = (u16, Value)>) -> Sender {
        let answers = Mutex::new(Vec::from_iter(answers));
        Sender::new(move |_| {
            let mut answers = answers.lock().unwrap();
            let (status, body) = if answers.len() > 1 { answers.remove(0) } else { answers[0].clone() };
            Reply::json(status, body)
        })
    }

    pub fn new(handler: impl Fn(&Received) -> Reply + Send + Sync + 'static) -> Sender {
        let (home, mock) = (Home::new(), Mock::start(handler));
        for url in [
            "TELEGRAM_API_URL",
            "DISCORD_API_URL",
            "SLACK_API_URL",
            "WHATSAPP_BRIDGE_URL",
            "SIGNAL_HTTP_URL",
            "MATRIX_HOMESERVER",
        ] {
            home.set_env(url, mock.url("/"));
        }
        let tokens = ["TELEGRAM_BOT_TOKEN", "DISCORD_BOT_TOKEN", "SLACK_BOT_TOKEN", "MATRIX_ACCESS_TOKEN"];
        home.write(".env", tokens.map(|name| format!("{name}={TOKEN}\n")).concat());
        let sender = Sender { bridge: Bridge::start(&home), mock, home };
        sender.set("WHATSAPP_ENABLED=true\nSIGNAL_ACCOUNT=+15550100100");
        sender
    }

    /// Adds lines to `.env`.
    pub fn set(&self, lines: &str) {
        self.home.write(".env", format!("{}{lines}\n", self.home.read(".env")));
    }

    #[track_caller]
    pub fn send(&self, target: &str, message: &str) -> Value {
        self.bridge.call("messages_send", json!({"target": target, "message": message}))
    }

    #[track_caller]
    pub fn error(&self, target: &str, message: &str) -> String {
        self.bridge.error("messages_send", json!({"target": target, "message": message}))
    }

    pub fn bodies(&self) -> Value {
        self.mock.requests().iter().map(Received::json).collect()
    }

    pub fn paths(&self) -> Vec<String> {
        self.mock.requests().iter().map(|request| format!("{} {}", request.method, request.path)).collect()
    }
}

/// An answer that every platform's sender takes for success.
pub fn accepted() -> (u16, Value) {
    let result = json!({"message_id": 77, "timestamp": 77});
    (200, json!({"ok": true, "result": result, "id": "77", "ts": "77", "messageId": "77", "event_id": "77"}))
}

/// A target on each platform, its limit, and where its request has the text.
const TARGETS: [(&str, usize, &str); 6] = [
    ("telegram:42", 4096, "/text"),
    ("discord:42", 2000, "/content"),
    ("slack:C012345678", 39_000, "/text"),
    ("whatsapp:+15550100199", 4096, "/message"),
    ("signal:+15550100199", 8000, "/params/message"),
    ("matrix:!room:example.org", 16_000, "/body"),
];

#[test]
fn a_message_is_split_just_past_each_platforms_limit() {
    for (target, limit, place) in TARGETS {
        let sender = Sender::answered([accepted()]);
        let fitting = "😀".repeat(limit / 2);
        assert_eq!(sender.send(target, &fitting)["message_id"], "77");
        assert_eq!(sender.send(target, &format!("{fitting}!"))["parts"], 2);

        let requests = sender.mock.requests();
        let texts: Value =
            requests.iter().map(|request| request.json().pointer(place).unwrap().clone()).collect();
        assert!(texts == json!([fitting, fitting, "!"]), "{target}");
    }
}

#[test]
fn a_short_rate_limit_is_waited_out_and_a_long_one_is_reported() {
    let limit = |target: &str, seconds: u64| match target.split(':').next().unwrap() {
        "telegram" => Reply::json(429, json!({"ok": false, "parameters": {"retry_after": seconds}})),
        "discord" => Reply::json(429, json!({"retry_after": seconds as f64 + 0.01, "global": false})),
        "matrix" => {
            Reply::json(429, json!({"errcode": "M_LIMIT_EXCEEDED", "retry_after_ms": seconds * 1000}))
        }
        _ => Reply::empty(429).header("Retry-After", seconds),
    };
    for (target, ..) in TARGETS {
        let waits = Mutex::new(vec![Some(600), None, Some(0)]);
        let sender = Sender::new(move |_| match waits.lock().unwrap().pop().unwrap() {
            Some(seconds) => limit(target, seconds),
            None => Reply::json(200, accepted().1),
        });
        assert_eq!(sender.send(target, "hello")["success"], true);
        assert_eq!(sender.paths()[0], sender.paths()[1]);
        assert_mentions(sender.error(target, "hello"), &["rate limit", "try again in 60"]);
    }
}

#[test]
fn an_endless_rate_limit_is_given_up_on() {
    let sender = Sender::answered([(429, json!({"retry_after": 0}))]);
    assert_mentions(sender.error("discord:42", "hello"), &["rate limit"]);
    assert_eq!(sender.paths().len(), 3);
}

#[test]
fn what_may_have_arrived_is_never_sent_again() {
    let faults: [fn() -> Reply; 3] = [
        Reply::hang_up,
        || Reply::json(502, json!({"error": "gateway"})),
        || Reply::new(200, "text/html", "<p>Sign in"),
    ];
    for fault in faults {
        let sender = Sender::new(move |_| fault());
        for (target, ..) in TARGETS {
            assert_mentions(sender.error(target, "hello"), &["may have arrived"]);
        }
        assert_eq!(sender.paths().len(), TARGETS.len());
    }
}

#[test]
fn a_failure_midway_says_how_much_was_sent() {
    let sender = Sender::answered([accepted(), (403, json!({"message": "Missing Permissions"}))]);
    assert_mentions(
        sender.error("discord:42", &"word ".repeat(1000)),
        &["first 1 of", "3 parts", "Missing Permissions"],
    );
    assert_eq!(sender.paths().len(), 2);
}

#[test]
fn no_error_shows_a_token() {
    let sender =
        Sender::new(|request| Reply::json(404, json!({"description": format!("no {}", request.path)})));
    let echoed = sender.error("telegram:42", "hello");
    let door = TcpListener::bind("127.0.0.1:0").unwrap();
    sender.set(&format!("TELEGRAM_API_URL=https://{}", door.local_addr().unwrap()));
    thread::spawn(move || drop(door.accept()));
    let unreachable = sender.error("telegram:42", "hello");

    assert_mentions(&unreachable, &["was not sent"]);
    assert!(!format!("{echoed} {unreachable}").contains("not-a-real"), "{echoed} {unreachable}");
}

#[test]
fn names_and_home_channels_resolve_and_doubt_sends_nothing() {
    let sender = Sender::answered([accepted()]);
    let channels = json!([
        {"id": "-100:7", "name": "Family / Trips"},
        {"id": "5", "name": "Friends"},
        {"id": "not an id", "name": "Broken"},
    ]);
    sender.home.write("channel_directory.json", json!({"platforms": {"telegram": channels}}).to_string());

    assert_mentions(sender.error("telegram", "hello"), &["TELEGRAM_HOME_CHANNEL"]);
    sender.set("TELEGRAM_HOME_CHANNEL=99\nTELEGRAM_HOME_CHANNEL_THREAD_ID=3");
    for (target, message, complaint) in [
        ("telegram:#f", "hello", "telegram:5 (Friends)"),
        ("telegram:#Freinds", "hello", "did you mean 'Friends'"),
        ("telegram:Broken", "hello", "Could not resolve"),
        ("telegarm:5", "hello", "did you mean 'telegram'"),
        ("telegram:5", " \n", "blank"),
        ("discord:5", &"x".repeat(40_001), "Nothing was sent"),
    ] {
        assert_mentions(sender.error(target, message), &[complaint]);
    }
    assert!(sender.paths().is_empty());

    sender.send("Telegram:#fam", "hello");
    assert_mentions(sender.send("telegram", "hello")["note"].to_string(), &["home channel", "99"]);
    assert_eq!(column(&sender.bodies(), "chat_id"), json!([-100, 99]));
    assert_eq!(column(&sender.bodies(), "message_thread_id"), json!([7, 3]));
}

#[test]
fn a_media_tag_reads_no_file() {
    let sender = Sender::answered([accepted()]);
    let message = format!("MEDIA:{}", sender.home.path(".env").display());
    assert_mentions(sender.send("telegram:42", &message)["warnings"].to_string(), &["attaches no files"]);
    assert_eq!(sender.bodies(), json!([{"chat_id": 42, "text": message}]));
}

#[test]
fn settings_also_come_from_hermess_config_file() {
    let sender = Sender::answered([accepted()]);
    sender.home.write(".env", "MY_BOT=5678:another\n");
    for (target, ..) in TARGETS {
        assert_mentions(sender.error(target, "hello"), &["not configured", ".env"]);
    }

    let config = "
platforms:
  telegram: {token: '${MY_BOT}', home_channel: {platform: telegram, chat_id: -5}}
gateway:
  platforms:
    discord: {enabled: no, token: abc}
";
    sender.home.write("config.yaml", config);
    assert_eq!(sender.send("telegram", "hello")["chat_id"], "-5");
    assert_mentions(sender.error("discord:42", "hello"), &["turned off"]);
    assert_eq!(sender.paths(), ["POST /bot5678:another/sendMessage"]);
}

#[test]
fn a_platforms_own_proxy_is_used() {
    let sender = Sender::answered([accepted()]);
    sender.set(&format!("TELEGRAM_PROXY={}\nTELEGRAM_API_URL=http://telegram.invalid", sender.mock.url("")));
    sender.send("telegram:42", "hello");
    assert_mentions(&sender.paths()[0], &["http://telegram.invalid/bot"]);
}

//! The writing side of `state.db`.

use rusqlite::{Connection, params};
use serde_json::json;

use crate::support::Home;

/// The columns and indexes of Hermes Agent's database that bear on the bridge.
const LAYOUT: &str = "
    PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0; PRAGMA synchronous = OFF;
    CREATE TABLE sessions (
        id TEXT PRIMARY KEY, source TEXT, user_id TEXT, session_key TEXT, chat_id TEXT, chat_type TEXT,
        thread_id TEXT, display_name TEXT, origin_json TEXT, parent_session_id TEXT, started_at REAL,
        ended_at REAL, message_count INTEGER DEFAULT 0, input_tokens INTEGER, output_tokens INTEGER);
    CREATE TABLE messages (
        id INTEGER PRIMARY KEY AUTOINCREMENT, session_id TEXT, role TEXT, content TEXT, timestamp REAL,
        active INTEGER NOT NULL DEFAULT 1);
    CREATE INDEX by_key ON sessions (session_key, started_at DESC);
    CREATE INDEX by_session ON messages (session_id, timestamp);
    CREATE INDEX by_session_and_active ON messages (session_id, active, timestamp);";

/// Keeps its connection open and never checkpoints, so all that it writes stays in the log.
pub struct Hermes(Connection);

impl Hermes {
    pub fn new(home: &Home) -> Hermes {
        Hermes::with_layout(home, LAYOUT)
    }

    pub fn with_layout(home: &Home, layout: &str) -> Hermes {
        let hermes = Hermes(Connection::open(home.path("state.db")).unwrap());
        hermes.execute(layout);
        hermes
    }

    pub fn execute(&self, sql: &str) {
        self.0.execute_batch(sql).unwrap();
    }

    /// Opens a session whose id is the chat's, and returns its key.
    pub fn chat(&self, platform: &str, id: &str) -> String {
        let key = format!("agent:main:{platform}:dm:{id}");
        let origin =
            json!({"platform": platform, "chat_id": id, "chat_name": format!("Chat {id}")}).to_string();
        let insert = "INSERT INTO sessions (id, source, session_key, chat_type, origin_json, started_at)
                      VALUES (?, ?, ?, 'dm', ?, 1800000000)";
        self.0.execute(insert, [id, platform, &key, &origin]).unwrap();
        key
    }

    /// Adds a message a second after the last, and returns its id.
    pub fn say(&self, session: &str, role: &str, content: &str) -> i64 {
        let insert = "INSERT INTO messages (session_id, role, content, timestamp)
                      SELECT ?, ?, ?, 1800000001 + coalesce(max(id), 0) FROM messages";
        self.0.execute(insert, params![session, role, content]).unwrap();
        self.0.last_insert_rowid()
    }

    /// Adds `count` messages that say their number, of which every second is a tool's.
    pub fn fill(&self, session: &str, count: u32) {
        self.execute(&format!(
            "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
             INSERT INTO messages (session_id, role, content, timestamp)
             SELECT '{session}', iif(n % 2, 'tool', 'user'), 'message ' || n, 1800000000 + n FROM numbers;
             UPDATE sessions SET message_count = {count} WHERE id = '{session}'"
        ));
    }
}

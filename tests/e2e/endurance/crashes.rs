//! A process dies in the middle of each kind of state write.
//!
//! A SIGKILL from outside would seldom hit the moment. Under a limit on the size of files, the kernel
//! ends the writer as abruptly, with SIGXFSZ, when part of the file is out.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use rustix::process::Resource;
use serde_json::json;

use super::usage::{restrict, start_after};
use crate::remote::provider::{Provider, TOKEN_FILE, login, stored};
use crate::remote::service::{assert_echoes, echo};
use crate::support::*;

const CRASHES: usize = 3;
const WRITTEN_BYTES: u64 = 16;

fn drafts(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let within = |path: PathBuf| match path.extension() {
        _ if path.is_dir() => drafts(&path),
        Some(extension) if extension == "tmp" => vec![path],
        _ => Vec::new(),
    };
    paths.flat_map(within).collect()
}

/// Has one daemon after another die of `write`, once it is `prepared`. `file` must stay as it was,
/// and only the last daemon's draft may lie beside it. Leaves a healthy daemon running.
#[track_caller]
fn crash_while_writing(home: &Home, file: &str, prepare: impl Fn(), write: impl Fn()) {
    for _ in 0..CRASHES {
        // The log is a file too, and must not be what ends it.
        start_after(home, "ulimit -c 0; exec 2>/dev/null");
        prepare();
        let before = home.read(file);
        restrict(home, Resource::Fsize, WRITTEN_BYTES);
        write();
        assert_eq!(home.wait_exit().signal(), Some(libc::SIGXFSZ));
        assert_eq!(home.read(file), before);
        let left = drafts(home.root());
        let [draft] = &left[..] else { panic!("expected one draft: {left:?}") };
        assert_eq!(draft.parent(), home.path(file).parent());
        assert_eq!(fs::metadata(draft).unwrap().len(), WRITTEN_BYTES);
    }
    home.start();
}

#[track_caller]
fn assert_tidy(home: &Home) {
    wait_until("no draft is left", || drafts(home.root()).is_empty());
    let log = home.log();
    assert!(!log.contains("corrupt"), "{log}");
}

#[test]
fn the_catalog_cache() {
    const FILE: &str = "hermesd/catalogs/a.json";
    let home = Home::new();
    let server = home.add_with("a", Script::new(), json!({"pin": "off"}));
    let prepare = || {
        server.rewrite(Script::new());
        home.assert_answers("a");
        wait_until("the catalog is cached", || home.read(FILE).contains("echo"));
    };
    let change = || {
        server.rewrite(Script::new().tool("extra", []));
        home.call("a.run", steps([Step::list_changed("tools")]));
    };
    crash_while_writing(&home, FILE, prepare, change);
    wait_until("the new catalog is cached", || home.read(FILE).contains("extra"));
    assert_tidy(&home);
}

#[test]
fn pins() {
    let home = Home::new();
    let server = home.add_with("a", Script::new(), json!({"pin": "block"}));
    home.start().assert_answers("a");
    home.stop();
    server.rewrite(Script::new().tool("extra", []));
    let prepare = || {
        home.assert_answers("a");
        wait_until("the catalog is cached", || home.read("hermesd/catalogs/a.json").contains("extra"));
        home.call("a.extra", json!({})).failure(6, "denied");
    };
    crash_while_writing(&home, "hermesd/pins/a.json", prepare, || drop(home.ctl(&["approve", "a"])));
    prepare();
    home.ctl(&["approve", "a"]).ok();
    home.call("a.extra", json!({})).ok();
    assert_tidy(&home);
}

#[test]
fn client_tokens() {
    let home = Home::new();
    home.settings(json!({"http": {"listen": "127.0.0.1:0"}})).add("a", Script::new());
    let token = home.start().ctl(&["token", "create", "first"]).text();
    home.assert_answers("a");
    home.stop();
    let prepare = || {
        let client = home.connect(Door::Http, Era::Stateless).token(&token).open();
        assert_eq!(client.call_text("mcp_a_echo", json!({"text": "hello"})), "hello");
    };
    let create = || home.ctl(&["token", "create", "second"]);
    crash_while_writing(&home, "hermesd/tokens.json", prepare, || assert_eq!(create().stdout, ""));
    prepare();
    create().ok();
    assert_tidy(&home);
}

#[test]
fn oauth_tokens() {
    // A refresh token that rotates is spent before it can be written, so only a lasting one can survive.
    let provider = Provider::start(json!({}));
    let home = provider.home(json!({}));
    login(&home).ok();
    assert_echoes(&home);
    home.stop();
    // The event stream may meet the revocation first, and the call must not then start another daemon.
    home.set_env("HERMESD_SOCKET", home.control_socket().display());
    provider.state().patches = json!({"tokens": {"refresh_token": null}});
    let refresh = || {
        provider.revoke();
        echo(&home);
    };
    crash_while_writing(&home, TOKEN_FILE, || assert_echoes(&home), refresh);
    assert_echoes(&home);
    assert_eq!(stored(&home, TOKEN_FILE)["refresh_token"], json!(provider.state().refresh_token));
    assert_tidy(&home);
}

#[test]
fn saved_results() {
    let home = Home::new();
    home.add_with("a", Script::new(), json!({"max_result_chars": 100}));
    home.start().assert_answers("a");
    home.stop();
    let long = || steps([Step::LargeText(1000)]);
    let save = || drop(home.call("a.run", long()));
    crash_while_writing(&home, "hermesd/results/any.json", || home.assert_answers("a"), save);
    assert_mentions(home.call_text("a.run", long()), &["hermes_read_result"]);
    assert_tidy(&home);
}

#[test]
fn config_edits() {
    let home = Home::new();
    let config = format!("# {}\nmcp_servers:\n  a: {{command: a, enabled: false}}\n", "long ".repeat(1000));
    home.write("hermesd.yaml", &config);
    for _ in 0..CRASHES {
        let script = "ulimit -c 0; ulimit -f 1; exec \"$0\" remove a";
        run(home.command("sh").args(["-c", script, HERMESCTL])).exits(128 + libc::SIGXFSZ);
        assert_eq!(home.read("hermesd.yaml"), config);
        assert_eq!(drafts(home.root()).len(), 1);
    }
    home.ctl(&["remove", "a"]).ok();
    home.ctl(&["check"]).ok();
    assert_tidy(&home);
}

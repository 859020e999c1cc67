use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};

use serde_json::json;

use super::*;

fn add(home: &Home, name: &str, flags: &[&str]) -> Output {
    let words = command_line(&home.fixture(name, Script::new()));
    home.ctl(
        &[&["add", name], flags, &["--"], &words.iter().map(String::as_str).collect::<Vec<_>>()].concat(),
    )
}

#[test]
fn add_connects_and_the_others_reload() {
    let home = Home::new();
    let output = add(&home, "a", &[]).ok();
    assert_mentions(&output.stdout, &["hermesd.yaml", "a is ready, with 2 tools", "mcp_a_echo"]);
    assert_mentions(&output.stderr, &["bundled `host`"]);
    let pid = home.server("a")["pid"].take();

    assert_eq!(add(&home, "b", &["--json"]).ok().json()["tools"][0], "mcp_b_echo");
    home.ctl(&["disable", "b"]).ok();
    home.wait_state("b", "disabled");
    assert_mentions(home.ctl(&["disable", "b"]).text(), &["already"]);
    home.ctl(&["enable", "b"]).ok();
    home.wait_state("b", "ready");
    home.ctl(&["remove", "b"]).ok();
    assert!(home.server("b").is_null());
    assert_eq!(home.server("a")["pid"], pid);

    home.ctl(&["remove", "a"]).ok();
    home.wait_state("host", "ready");
    home.ctl(&["disable", "host"]).ok();
    home.wait_state("host", "disabled");
}

#[test]
fn a_server_that_does_not_come_up_is_kept_and_the_cause_given() {
    let home = Home::new();
    let output = home.ctl(&["add", "a", "--", "sh", "-c", "echo no licence >&2; exit 3"]).exits(4);
    assert_mentions(&output.stderr, &["no licence"]);
    assert_eq!(checked(&home), ["a enabled"]);
}

#[test]
fn flags_reach_the_server() {
    let home = Home::new();
    recorder(&home, "project/server");
    home.write("project/data.txt", "");
    let words = ["add", "a", "--env", "PORT=0080", "--", "./server", "data.txt", "no", "a: #b"];
    run(home.command(HERMESCTL).current_dir(home.path("project")).args(words)).ok();
    assert_eq!(recorded(&home, "server.args"), words[6..]);
    let folder = format!("PWD={}\n", home.path("project").display());
    assert_mentions(home.read("server.env"), &["PORT=0080\n", &folder]);

    let web = Mock::start(|_| Reply::empty(500));
    home.ctl(&["add", "b", "--url", &web.url("/mcp"), "--header", "X-Team: a=b"]).exits(4);
    assert_eq!(web.requests()[0].headers.get("x-team"), Some("a=b"));
}

#[test]
fn edits_are_undone_byte_for_byte_in_any_encoding() {
    let home = Home::new();
    let clean = sample("hermes-home.yaml");
    for original in as_people_save(str::from_utf8(&clean).unwrap()).into_iter().chain([clean.clone()]) {
        let file = home.write("config.yaml", &original);
        add(&home, "fifth", &["--no-connect"]).ok();
        home.ctl(&["disable", "文件"]).ok();
        home.ctl(&["enable", "old-wiki"]).ok();
        let expected =
            ["文件 disabled", "old-wiki enabled", "tickets invalid", "typo invalid", "fifth enabled"];
        assert_eq!(checked(&home), expected);
        for words in [["remove", "fifth"], ["enable", "文件"], ["disable", "old-wiki"]] {
            home.ctl(&words).ok();
        }
        assert!(fs::read(file).unwrap() == original);
    }
    assert!(!home.control_socket().exists());
}

#[test]
fn mode_owner_and_link_are_kept() {
    let home = Home::new();
    let real = home.write("dotfiles/mcp.yaml", "# mine\n");
    fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
    // Only root can give the file away; for others the owner to keep is themselves.
    let _ = chown(&real, Some(4242), Some(4243));
    symlink("dotfiles/mcp.yaml", home.path("hermesd.yaml")).unwrap();
    let facts = || fs::metadata(&real).map(|file| (file.mode(), file.uid(), file.gid())).unwrap();
    let before = facts();
    add(&home, "a", &["--no-connect"]).ok();
    assert!(home.path("hermesd.yaml").is_symlink());
    assert!(home.read("dotfiles/mcp.yaml").starts_with("# mine\nmcp_servers:\n  a:\n"));
    assert_eq!(facts(), before);
    assert_eq!(fs::read_dir(home.path("dotfiles")).unwrap().count(), 1);
}

#[test]
fn simultaneous_edits_all_count() {
    let home = Home::new();
    let adding = |number: u8| home.spawn_ctl(&["add", &format!("s{number}"), "--no-connect", "--", "true"]);
    for mut command in (0..12).map(adding).collect::<Vec<_>>() {
        command.finish().ok();
    }
    assert_eq!(checked(&home).len(), 12);
}

#[test]
fn a_refused_edit_changes_nothing() {
    let home = Home::new();
    home.entry("files", json!({"command": "x"}));
    let before = home.read("hermesd.yaml");
    for (words, kind, expected) in [
        (&["add", "files", "--", "y"][..], "usage", "already has"),
        (&["add", "b"], "usage", "--url URL or -- COMMAND"),
        (&["add", "b", "http://127.0.0.1:1"], "usage", "--url"),
        (&["add", "b", "--url", "localhost:1"], "config", "http://"),
        (&["add", "b", "--timeout", "soon", "--", "y"], "config", "seconds"),
        (&["add", "b", "--header", "A: b", "--", "y"], "usage", "--header goes with --url"),
        (&["add", "", "--", "y"], "usage", "name"),
        (&["remove", "fils"], "unknown_server", "did you mean 'files'"),
    ] {
        assert_mentions(home.ctl(&[&["--json"], words].concat()).failure(2, kind), &[expected]);
    }
    assert_eq!(home.read("hermesd.yaml"), before);

    let broken = home.write("hermesd.yaml", sample("tab-indent.yaml"));
    assert_mentions(home.ctl(&["disable", "files"]).exits(2).stderr, &[":3:", "tab"]);
    assert_eq!(fs::read(broken).unwrap(), sample("tab-indent.yaml"));
}

#[test]
fn a_named_socket_means_that_daemons_file() {
    let home = Home::new();
    let (file, socket) = (home.write("elsewhere/mcp.yaml", ""), home.control_socket());
    home.start_with(home.command(HERMESD).arg("--config").arg(file).arg("--socket").arg(&socket));
    add(&home, "a", &["--socket", socket.to_str().unwrap()]).ok();
    assert_mentions(home.read("elsewhere/mcp.yaml"), &["  a:"]);
    assert!(!home.path("hermesd.yaml").exists());
}

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn neither_a_server_nor_its_keeper_sees_our_variables() {
    let home = Home::new();
    home.set_env("OPENAI_API_KEY", "from-the-process").set_env("XDG_DATA_HOME", "/data");
    home.write(".env", "UNUSED=from-the-file\nWANTED=passed-on\n");
    home.add_with("a", Script::new(), json!({"env": {"GIVEN": "${WANTED}"}}));
    let report: Value =
        serde_json::from_str(&home.start().call_text("a.run", steps([Step::Environment]))).unwrap();

    let mut names: Vec<&String> = report["env"].as_object().unwrap().keys().collect();
    names.sort();
    assert_eq!(names, ["GIVEN", "HOME", "LANG", "PATH", "XDG_DATA_HOME"]);
    assert_eq!(report["env"]["GIVEN"], "passed-on");

    let status = fs::read_to_string(format!("/proc/{}/status", report["pid"])).unwrap();
    let keeper = status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap().trim();
    assert_ne!(keeper, home.pid().to_string());
    let exposed =
        ["environ", "cmdline"].map(|file| fs::read_to_string(format!("/proc/{keeper}/{file}")).unwrap());
    assert!(!exposed.concat().contains("from-the-"), "{exposed:?}");
    assert!(!exposed[1].contains("passed-on"), "every user can read a command line: {exposed:?}");
}

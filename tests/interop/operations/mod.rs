//! Prometheus, nginx and the shells, as Debian packages them.

mod replicas;
mod shells;

use serde_json::json;

use crate::support::*;

#[test]
fn promtool_finds_no_fault_in_the_metrics() {
    let (home, _a) = Home::serving(Script::new(), json!({}));
    home.entry(r#"odd "name" \ é"#, json!({"command": "true", "enabled": false})).ctl(&["reload"]).ok();
    home.assert_answers("a");
    let page = home.control("GET", "/metrics").send().expect(200).text();
    assert_mentions(&page, &[r#"server="odd \"name\" \\ é""#]);

    let verdict =
        Running::spawn(home.command("promtool").args(["check", "metrics"])).input(page).finish().ok();
    assert_eq!(verdict.stdout + &verdict.stderr, "");
}

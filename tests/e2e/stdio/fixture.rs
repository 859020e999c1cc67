//! The fixture and the test client agree with each other, so a failure elsewhere is the daemon's.

use serde_json::json;

use crate::support::*;

#[test]
fn the_fixture_answers_directly_in_both_eras() {
    for era in Era::ALL {
        let home = Home::new();
        let script = Script { page_size: Some(1), ..Script::new().era(era) };
        let fixture = home.fixture("direct", script);
        let client = Client::of_program(home.command(fixture_program()).arg(fixture.folder()), era);
        assert_eq!(client.tool_names(), ["echo", "run"]);

        let held = client.begin_call("run", steps([Step::gate("go"), Step::text("late")]));
        fixture.wait_at("go", 1);
        assert_eq!(client.call_text("echo", json!({"text": "early"})), "early");
        fixture.open("go");
        assert_eq!(text_of(&client.result_of(&held)), "late");
        assert_eq!(home.processes(), fixture.pids());
    }
}

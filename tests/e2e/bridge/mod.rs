//! `hermes-bridge` on a database laid out as Hermes Agent's is, and against mocks of the platforms.
#![cfg(feature = "bridge")]

mod events;
mod hermes;
mod platforms;
mod reading;
mod sending;

use serde_json::{Value, json};

use self::hermes::Hermes;
use crate::support::*;

const PROGRAM: &str = env!("CARGO_BIN_EXE_hermes-bridge");

struct Bridge(Client);

impl Bridge {
    fn start(home: &Home) -> Bridge {
        Bridge(Client::of_program(&mut home.command(PROGRAM), Era::Legacy))
    }

    #[track_caller]
    fn call(&self, tool: &str, arguments: Value) -> Value {
        self.0.call_text(tool, arguments).parse().unwrap()
    }

    #[track_caller]
    fn error(&self, tool: &str, arguments: Value) -> String {
        let body: Value = self.0.call_error(tool, arguments).parse().unwrap();
        body["error"].as_str().unwrap().to_owned()
    }
}

/// One member of each item of a list.
fn column(list: &Value, member: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[member].clone()).collect()
}

#[test]
fn clients_of_both_eras_get_eight_tools_of_which_one_writes() {
    let home = Home::new();
    Hermes::new(&home).chat("telegram", "42");
    for era in Era::ALL {
        let client = Client::of_program(&mut home.command(PROGRAM), era);
        let tools = client.list("tools");
        let writers = tools.iter().filter(|tool| tool["annotations"]["readOnlyHint"] != true);
        assert_eq!(column(&writers.cloned().collect(), "name"), json!(["messages_send"]));
        assert_eq!(tools.len(), 8);

        let result = client.call("conversations_list", json!({}));
        assert_eq!(result["structuredContent"], json!({"result": text_of(&result)}));
        assert_mentions(text_of(&result), &["agent:main:telegram:dm:42"]);
    }
}

#[test]
fn it_explains_itself_on_the_command_line() {
    let home = Home::new();
    let with = |argument| run(home.command(PROGRAM).arg(argument));
    assert_mentions(with("--help").text(), &["HERMES_HOME"]);
    assert_mentions(with("--version").text(), &[env!("CARGO_PKG_VERSION")]);
    assert_mentions(with("--serve").exits(2).stderr, &["--serve", "Usage"]);
}

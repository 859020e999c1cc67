use proptest::prelude::*;

use super::*;
use crate::fuzz::seeded;

/// Files with a server `a`, laid out in the ways people and programs do.
const LAYOUTS: &[&str] = &[
    "mcp_servers:\n  a:\n    command: x\n",
    "mcp_servers:\r\n  a:\r\n    command: x # why\r\n\r\n# next\r\nmodel: m\r\n",
    "mcp_servers:\n    a:   # note\n        command: x\n        # timeout: 3\n    # b: later\nmodel: m",
    "mcp_servers:\n  a:\n    command: x\n    env:",
    "---\nmcp_servers:\n  \"a\": &unused\n    args:\n    - |\n      text\n\nmodel: m\n...\n",
    "base: &b {command: x}\nmcp_servers:\n  a:\n    <<: *b\n",
    "  mcp_servers:\n   a: {command: é, args: [1,\n 2]}\n",
    "mcp_servers: {z: {url: u}, a: {command: x},}\n",
    "{\n  \"mcp_servers\": {\n    \"a\": {\n      \"command\": \"x\"\n    }\n  }\n}\n",
];

fn document(text: &str) -> Document {
    Document::parse(Source::new(Path::new("f"), text)).unwrap()
}

fn entry() -> Node {
    Node::map([("command", "npx".into()), ("args", ["-y", "3.10"].map(Node::from).into_iter().collect())])
}

fn after_adding(text: &str) -> String {
    let mut document = document(text);
    document.add_server("new", entry()).unwrap();
    document.source.text
}

#[test]
fn each_edit_is_undone_byte_for_byte() {
    for text in LAYOUTS {
        let mut document = document(text);
        document.add_server("new", entry()).unwrap_or_else(|error| panic!("{text}: {error:?}"));
        document.remove_server("new").unwrap();
        assert_eq!(&document.source.text, text);
        assert!(document.set_enabled("a", false).unwrap_or_else(|error| panic!("{text}: {error:?}")));
        assert!(!document.set_enabled("a", false).unwrap());
        assert!(document.set_enabled("a", true).unwrap());
        assert_eq!(&document.source.text, text);
        document.remove_server("a").unwrap_or_else(|error| panic!("{text}: {error:?}"));
        assert!(!document.has_server("a"));
    }
}

#[test]
fn the_first_server_is_laid_out_by_indentation() {
    const NEW: &str = "  new:\n    command: npx\n    args: [\"-y\", \"3.10\"]\n";
    for (text, before, after) in [
        ("", "mcp_servers:\n", ""),
        ("{}\n", "\nmcp_servers:\n", ""),
        ("# only a note\n", "# only a note\nmcp_servers:\n", ""),
        ("model: m\n", "model: m\nmcp_servers:\n", ""),
        ("mcp_servers: {} # none yet\nmodel: m\n", "mcp_servers: # none yet\n", "model: m\n"),
        ("mcp_servers: null\n", "mcp_servers:\n", ""),
        ("mcp_servers:\n# a: {}\n", "mcp_servers:\n", "# a: {}\n"),
    ] {
        assert_eq!(after_adding(text), format!("{before}{NEW}{after}"));
    }
}

#[test]
fn a_new_entry_follows_the_files_habits() {
    let added = after_adding(LAYOUTS[2]);
    assert!(added.contains("        # timeout: 3\n    new:\n        command: npx\n"), "{added}");
    assert!(!after_adding(LAYOUTS[1]).replace("\r\n", "").contains('\n'));
    for json in [LAYOUTS[8], "{\"mcp_servers\": {}}", "{\"model\": 1}"] {
        let value: serde_json::Value = serde_json::from_str(&after_adding(json)).unwrap();
        assert_eq!(value["mcp_servers"]["new"]["args"][1], "3.10");
    }
}

#[test]
fn a_switch_keeps_its_spelling_and_comment() {
    for (off, on) in [("no", "yes"), ("0", "1"), ("false # until May", "true # until May")] {
        let text = |value| format!("mcp_servers:\n  a:\n    enabled: {value}\n    command: x\n");
        let mut document = document(&text(off));
        document.set_enabled("a", true).unwrap();
        assert_eq!(document.source.text, text(on));
    }
}

#[test]
fn an_inherited_switch_is_overridden() {
    for text in [
        "hermesd: {defaults: {enabled: no}}\nmcp_servers:\n  a:\n    enabled: false\n    command: x\n",
        "off: &off {command: x, enabled: no}\nmcp_servers:\n  a:\n    <<: *off\n",
        "off: &off {command: x, enabled: no}\nmcp_servers:\n  a: *off\n",
    ] {
        let mut document = document(text);
        document.set_enabled("a", true).unwrap();
        assert_eq!(document.is_enabled("a").unwrap(), Some(true));
        assert_eq!(document.source.text.lines().next(), text.lines().next());
    }
}

#[test]
fn an_edit_that_would_reach_another_entry_is_refused() {
    let text = "mcp_servers:\n  a: &a\n    command: x\n  b:\n    <<: *a\n";
    let mut document = document(text);
    assert!(document.remove_server("a").unwrap_err().message.contains("anchor"));
    assert!(document.set_enabled("a", false).is_err());
    assert_eq!(document.source.text, text);
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn any_name_and_any_text_go_in_and_come_out(
        text in prop::sample::select(LAYOUTS),
        name in "<<|null|no|1:30|[^\\pC\\s]\\PC{1,8}",
        value in "(?s).{0,12}|[-0-9a-z:#~. ]{0,4}",
    ) {
        let entry = Node::map([("command", value.as_str().into()), ("env", Node::map([(value.as_str(), "".into())]))]);
        let mut document = document(text);
        document.add_server(&name, entry.clone()).unwrap();
        prop_assert_eq!(document.server(&name).unwrap(), &entry);
        document.remove_server(&name).unwrap();
        prop_assert_eq!(document.source.text, text);
    }

    #[test]
    fn an_edit_of_a_damaged_file_happens_or_changes_nothing(
        text in prop::sample::select(LAYOUTS),
        place: prop::sample::Index,
        inserted in "[-:&*#!|>'\"\\[\\]{},?~ \t\r\néa]{1,3}",
    ) {
        let mut chars: Vec<char> = text.chars().collect();
        let at = place.index(chars.len());
        chars.splice(at..at, inserted.chars());
        if let Ok(before) = Document::parse(Source::new(Path::new("f"), String::from_iter(chars))) {
            let mut edits = [before.clone(), before.clone(), before.clone()];
            let done = [
                edits[0].add_server("new", entry()).is_ok(),
                edits[1].remove_server("a").is_ok(),
                edits[2].set_enabled("a", false).unwrap_or(false),
            ];
            prop_assert_eq!(done, edits.map(|after| after.source.text != before.source.text));
        }
    }
}

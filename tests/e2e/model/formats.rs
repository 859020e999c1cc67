//! Tool definitions for each provider, and results in the model's form.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

fn odata() -> Value {
    let by_page = json!({"properties": {"$top": {"$ref": "#/$defs/count"}}, "required": ["$top"]});
    let schema = json!({"type": "object", "properties": {}, "oneOf": [by_page], "$defs": {"count": {"type": "integer"}}});
    json!({"name": "rows", "inputSchema": schema})
}

#[test]
fn each_provider_gets_repaired_schemas_and_mcp_clients_the_original() {
    let hopeless = json!({"name": "hopeless", "inputSchema": {"type": "string"}});
    let (home, _a) = Home::serving(Script::empty().define(odata()).define(hopeless), json!({}));
    let (name, description) = ("mcp_a_rows", "MCP tool rows from a");
    let schema = json!({"type": "object", "properties": {"top": {"type": "integer"}}, "required": ["top"]});
    let function = json!({"name": name, "description": description, "parameters": schema, "strict": false});
    let declaration = json!({"name": name, "description": description, "parametersJsonSchema": schema});
    for (format, expected) in [
        ("openai", json!([{"type": "function", "function": function}])),
        ("anthropic", json!([{"name": name, "description": description, "input_schema": schema}])),
        ("gemini", json!([{"functionDeclarations": [declaration]}])),
    ] {
        let output = home.ctl(&["tools", "--format", format]).ok();
        assert_eq!(output.json(), expected);
        assert_mentions(output.stderr, &["mcp_a_hopeless", "withheld"]);
        assert_eq!(
            home.control("GET", &format!("/v1/tools?format={format}")).send().expect(200).json(),
            expected
        );
    }
    assert_eq!(home.client(Door::Serve, Era::Legacy).list("tools")[0]["inputSchema"], odata()["inputSchema"]);
}

#[test]
fn a_renamed_parameter_reaches_the_server_under_its_own_name() {
    let (home, _a) = Home::serving(Script::empty().define(odata()), json!({}));
    for arguments in [json!({"top": 3}), json!({"$top": 3})] {
        let call = json!({"name": "mcp_a_rows", "arguments": arguments});
        let result = home.control("POST", "/v1/call").json(call).send().expect(200).json();
        assert_eq!(parsed(text_of(&result))["arguments"], json!({"$top": 3}));
        assert_eq!(parsed(home.call_text("a.rows", arguments))["arguments"], json!({"$top": 3}));
    }
}

#[test]
fn too_many_tools_for_a_provider_are_warned_of_and_status_shows_their_cost() {
    let script = (0..130).fold(Script::empty(), |script, n| script.tool(&format!("tool_{n}"), []));
    let (home, _a) = Home::serving(script, json!({}));
    assert_mentions(home.ctl(&["tools", "--format", "openai"]).ok().stderr, &["128", "130"]);
    let anthropic = home.ctl(&["tools", "--format", "anthropic"]).ok();
    assert_eq!(anthropic.stderr, "");
    assert!((500..3000).contains(&home.server("a")["tokens"].as_u64().unwrap()));
}

fn model_form(home: &Home, step: Step) -> Output {
    home.ctl(&["call", "a.run", "--format", "model", "--args", &steps([step]).to_string()])
}

#[test]
fn the_model_form_keeps_structured_content_and_saves_media() {
    let (home, _a) = Home::serving(Script::new(), json!({}));
    let content = json!([
        {"type": "text", "text": "2 rows"},
        {"type": "image", "mimeType": "image/png", "data": "aW1hZ2U="},
        {"type": "audio", "mimeType": "audio/wav", "data": "c291bmQ="},
        {"type": "resource", "resource": {"uri": "doc://a.pdf", "mimeType": "application/pdf", "blob": "cGRm"}},
        {"type": "resource", "resource": {"uri": "doc://note", "text": "a note"}},
        {"type": "resource_link", "uri": "doc://more", "name": "More"},
    ]);
    let form =
        model_form(&home, Step::Result(json!({"content": content, "structuredContent": {"rows": [1, 2]}})));
    let form = form.ok().json();
    assert_eq!(form["structuredContent"], json!({"rows": [1, 2]}));
    let lines: Vec<&str> = form["result"].as_str().unwrap().lines().collect();
    assert_eq!([lines[0], lines[4]], ["2 rows", "a note"]);
    for (line, ending, bytes) in
        [(lines[1], ".png", "image"), (lines[2], ".wav", "sound"), (lines[3], ".pdf", "pdf")]
    {
        let path = line.trim_start_matches("MEDIA:").split(' ').find(|word| word.ends_with(ending)).unwrap();
        assert!(path.starts_with(home.root().to_str().unwrap()), "{line}");
        assert_eq!(fs::read_to_string(path).unwrap(), bytes);
    }
    assert_mentions(lines[5], &["doc://more", "read_resource"]);
}

#[test]
fn every_failure_has_the_model_form_too() {
    let (home, _a) = Home::serving(Script::new(), json!({}));
    assert_eq!(
        model_form(&home, Step::ToolError("no file".into())).exits(1).json(),
        json!({"error": "no file"})
    );
    let refused = model_form(&home, Step::Error(json!({"code": -32000, "message": "out of order"}))).exits(1);
    assert_mentions(refused.json()["error"].as_str().unwrap(), &["out of order"]);
    let call = json!({"name": "a.echo", "arguments": {"text": "世界"}, "format": "model"});
    assert_eq!(
        home.control("POST", "/v1/call").json(call).send().expect(200).json(),
        json!({"result": "世界"})
    );
}

#[test]
fn utility_tools_reach_resources_and_prompts() {
    let (home, _a) =
        Home::serving(Script::new().resource("doc://1").template("doc://n/{n}").prompt("sum"), json!({}));
    let client = home.client(Door::Serve, Era::Legacy);
    let listing = parsed(client.call_text("mcp_a_list_resources", json!({})));
    assert_eq!(listing["resources"][0]["uri"], "doc://1");
    assert_eq!(listing["resourceTemplates"][0]["uriTemplate"], "doc://n/{n}");
    assert_eq!(client.call_text("mcp_a_read_resource", json!({"uri": "doc://n/7"})), "doc://n/7 from a");
    assert_mentions(client.call_error("mcp_a_read_resource", json!({})), &["'uri'"]);
    assert_mentions(
        client.call_error("mcp_a_read_resource", json!({"uri": "doc://2"})),
        &["no such resource"],
    );

    assert_eq!(parsed(client.call_text("mcp_a_list_prompts", json!({})))["prompts"][0]["name"], "sum");
    let prompt =
        parsed(client.call_text("mcp_a_get_prompt", json!({"name": "sum", "arguments": {"topic": 7}})));
    assert_eq!(
        parsed(prompt["messages"][0]["content"].as_str().unwrap())["arguments"],
        json!({"topic": "7"})
    );
}

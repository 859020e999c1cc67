use serde_json::json;

use super::*;
use crate::protocol::JsonBuf;

fn parameters(schema: Value) -> Parameters {
    Parameters::of(Some(JsonBuf::of(&schema).view()))
}

fn typical() -> Parameters {
    parameters(json!({
        "properties": {
            "path": {"type": "string"},
            "depth": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
            "ratio": {"type": "number"},
            "force": {"type": "boolean"},
            "order": {"$ref": "#/$defs/Order"},
            "ids": {"type": "array", "items": {"type": "integer"}},
            "note": {"type": ["string", "null"]},
            "filter": {"type": "object"},
        },
        "required": ["path"],
        "$defs": {"Order": {"type": "string", "enum": ["newest", "oldest"]}},
    }))
}

/// The arguments as JSON text, or the complaint.
fn build(parameters: &Parameters, line: &str) -> String {
    let pairs: Result<Vec<_>, _> = line.split_whitespace().map(Pair::parse).collect();
    let built = pairs.and_then(|pairs| arguments(parameters, None, &pairs, &mut drop));
    built.map_or_else(|failure| failure.message, |arguments| arguments.to_string())
}

#[test]
fn text_takes_the_type_that_the_schema_gives() {
    for (pair, expected) in [
        ("depth=3", r#""depth":3"#),
        ("depth=null", r#""depth":null"#),
        ("depth=123456789012345678901234567890", r#""depth":123456789012345678901234567890"#),
        ("ratio=-1.50", r#""ratio":-1.50"#),
        ("force=yes", r#""force":true"#),
        ("order=oldest", r#""order":"oldest""#),
        ("ids=1", r#""ids":[1]"#),
        ("ids=1 ids=2", r#""ids":[1,2]"#),
        ("ids=[1,2]", r#""ids":[1,2]"#),
        ("note=null", r#""note":"null""#),
        ("note=a:=b@=c", r#""note":"a:=b@=c""#),
        ("note=@/etc/passwd", r#""note":"@/etc/passwd""#),
        ("note:=null", r#""note":null"#),
        (r#"filter={"a":1}"#, r#""filter":{"a":1}"#),
        ("unheard_of=1", r#""unheard_of":"1""#),
    ] {
        assert_eq!(build(&typical(), &format!("path=007 {pair}")), format!(r#"{{"path":"007",{expected}}}"#));
    }
}

#[test]
fn a_slip_is_named_with_its_remedy() {
    for (line, expected) in [
        ("", "missing 'path'"),
        ("paht=x", "there is no parameter 'paht' (did you mean 'path'?)"),
        ("path=x depth=1.5", "'depth' must be an integer or null, not '1.5'"),
        ("path=x ratio=NaN", "'ratio' must be a number, not 'NaN'"),
        ("path=x order=newst", "'order' must be one of newest, oldest, not 'newst' (did you mean 'newest'?)"),
        ("path=x ids=[1,", "'ids' must be a JSON array, not '[1,'"),
        ("path=x path=y", "'path' is given more than once, and does not take a list"),
        ("{}", "'{}' is not key=value, key:=JSON or key@=FILE; give a JSON object with --args"),
    ] {
        assert_eq!(build(&typical(), line), expected);
    }
}

#[test]
fn unlisted_keys_follow_the_schema() {
    let closed = parameters(json!({"properties": {"a": {}}, "additionalProperties": false}));
    assert_eq!(build(&closed, "unheard_of=1"), "there is no parameter 'unheard_of'");
    let open = parameters(json!({"properties": {"name": {}}, "additionalProperties": {"type": "integer"}}));
    assert_eq!(build(&open, "names=1"), r#"{"names":1}"#);
}

#[test]
fn pairs_are_laid_over_unchecked_json() {
    let base = JsonBuf::from_text(r#"{"depth":"deep","force":false}"#).unwrap();
    let built = arguments(&typical(), Some(base.view()), &[Pair::parse("force=on").unwrap()], &mut drop);
    assert_eq!(built.unwrap().to_string(), r#"{"depth":"deep","force":true}"#);
}

#[test]
fn a_signature_reads_like_a_function() {
    let expected = "(path: string, depth?: integer, ratio?: number, force?: boolean, \
                    order?: \"newest\"|\"oldest\", ids?: [integer], note?: string, filter?: object)";
    assert_eq!(typical().signature(), expected);
}

#[test]
fn alternatives_at_the_root_are_merged_and_require_nothing() {
    let branch = |kind: &str| json!({"properties": {"kind": {"const": kind}}, "required": ["kind"]});
    assert_eq!(parameters(json!({"oneOf": [branch("a"), branch("b")]})).signature(), r#"(kind?: "a"|"b")"#);
}

#[test]
fn a_schema_that_refers_to_itself_ends() {
    let again = json!({"$ref": "#/properties/tree"});
    let tree = json!({"anyOf": [again, again, again, {"type": "array", "items": again}]});
    let looping = parameters(json!({"properties": {"tree": tree, "me": {"$ref": "#/properties/me"}}}));
    assert_eq!(build(&looping, "tree=[] me=x"), r#"{"tree":[],"me":"x"}"#);
}

//! `hermesctl prompts` and `prompt`.

use serde_json::{Map, Value, json};

use super::call::{self, Caller};
use super::parameters::{self, Pair, Parameters};
use super::{Args, Command, Context, Outcome, Style, Table, content};
use crate::model::Block;
use crate::protocol::{Failure, Json, JsonBuf, Kind, Object};
use crate::text::did_you_mean;

pub const PROMPTS: Command =
    Command { name: "prompts", operands: "[SERVER]", summary: "List prompts", flags: &[], run: list };

pub const PROMPT: Command = Command {
    name: "prompt",
    operands: "SERVER NAME [key=value | key@=FILE]...",
    summary: "Fill in a prompt and print its messages",
    flags: &[call::TIMEOUT, call::ELICIT],
    run: get,
};

fn items<'a>(holder: Json<'a>, key: &str) -> impl Iterator<Item = Json<'a>> + use<'a> {
    holder.get(key).into_iter().flat_map(Json::items)
}

fn list(context: &Context, mut args: Args) -> Outcome {
    let server = args.optional_word()?;
    args.finish()?;
    let listing = context.mcp()?.request("hermesd/prompts", &json!({"server": server}))?;
    if context.json {
        context.print_json(&listing);
        return Ok(());
    }
    let mut table = Table::new(&["SERVER", "PROMPT", "DESCRIPTION"]);
    for prompt in items(listing.view(), "prompts") {
        let server = prompt.get_str("server").unwrap_or_default().into_owned();
        table.row([server, signature(prompt), content::summary(prompt)]);
    }
    context.print_table_or(&table, "There are no prompts.");
    Ok(())
}

/// The arguments of a prompt, each with whether it is required.
fn arguments(prompt: Json<'_>) -> impl Iterator<Item = (String, bool)> {
    items(prompt, "arguments").filter_map(|argument| {
        Some((argument.get_str("name")?.into_owned(), argument.get("required").is_some_and(Json::is_true)))
    })
}

/// `review(code, style?)`
fn signature(prompt: Json) -> String {
    format!("{}{}", prompt.get_str("name").unwrap_or_default(), parameters(prompt).untyped_signature())
}

fn parameters(prompt: Json) -> Parameters {
    let properties: Map<String, Value> = arguments(prompt).map(|(name, _)| (name, json!({}))).collect();
    let required: Vec<_> =
        arguments(prompt).filter_map(|(name, required)| required.then_some(name)).collect();
    Parameters::of(Some(JsonBuf::of(&json!({"properties": properties, "required": required})).view()))
}

fn get(context: &Context, mut args: Args) -> Outcome {
    let (server, name) = (args.word("SERVER")?, args.word("NAME")?);
    let pairs = args.rest()?.iter().map(|word| Pair::parse(word)).collect::<Result<Vec<_>, _>>()?;
    let mut caller = Caller::connect(context, &args)?;
    let listing = caller.session.request("hermesd/prompts", &json!({"server": server}))?;
    let prompt = find(listing.view(), &server, &name)?;
    let arguments = parameters::arguments(&parameters(prompt), None, &pairs, |warning| context.warn(warning))
        .map_err(|failure| Failure::new(failure.kind, format!("{failure}\nUsage: {}", signature(prompt))))?;
    let params = Object::new().with("name", name.as_str()).with("arguments", &arguments);
    let result = caller.request("prompts/get", params, Object::new().with("server", server.as_str()))?;
    if context.json {
        context.print_json(&result);
    } else {
        print_messages(context, &items(result.view(), "messages").collect::<Vec<_>>());
    }
    Ok(())
}

/// A prompt that is not listed, and is no slip for one that is, is null: its server may still have it.
fn find<'a>(listing: Json<'a>, server: &str, name: &str) -> Result<Json<'a>, Failure> {
    let name_of = |prompt: Json<'a>| prompt.get_str("name").unwrap_or_default();
    if let Some(prompt) = items(listing, "prompts").find(|prompt| name_of(*prompt) == name) {
        return Ok(prompt);
    }
    match did_you_mean(name, items(listing, "prompts").map(name_of)) {
        hint if hint.is_empty() => Ok(Json::NULL),
        hint => {
            Err(Failure::new(Kind::InvalidArguments, format!("{server} has no prompt named '{name}'{hint}")))
        }
    }
}

/// A lone message is printed bare, ready to be piped to a model.
fn print_messages(context: &Context, messages: &[Json]) {
    for message in messages {
        if messages.len() > 1 {
            context.print_styled(&[(
                Style::Bold,
                &format!("[{}]", message.get_str("role").unwrap_or_default()),
            )]);
        }
        let blocks = Block::each(message.get("content").unwrap_or(*message));
        blocks.for_each(|block| content::print_block(context, &Block::read(block)));
    }
}

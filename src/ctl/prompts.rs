//! `hermesctl prompts` and `prompt`.

use super::answer::{items, text};
use super::call::{self, Caller};
use super::parameters::{self, Pair, Parameters};
use super::resources::of_server;
use super::{Args, Command, Context, Outcome, Style, Table, content};
use crate::model::Block;
use crate::protocol::{Encode, Failure, Json, JsonBuf, Kind, Object};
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

fn list(context: &Context, mut args: Args) -> Outcome {
    let server = args.optional_last_word()?;
    let listing = context.mcp()?.request("hermesd/prompts", &of_server(server.as_deref()))?;
    if context.json {
        context.print_json(&listing);
        return Ok(());
    }
    let mut table = Table::new(&["SERVER", "PROMPT", "DESCRIPTION"]);
    for prompt in items(listing.view(), "prompts") {
        let server = text(prompt, "server").into_owned();
        table.row([server, signature(prompt), content::summary(prompt)]);
    }
    context.print_table_or(&table, "There are no prompts.");
    Ok(())
}

/// `review(code, style?)`
fn signature(prompt: Json) -> String {
    format!("{}{}", text(prompt, "name"), parameters(prompt).untyped_signature())
}

fn parameters(prompt: Json) -> Parameters {
    let (mut properties, mut required) = (Object::new(), Vec::new());
    for argument in items(prompt, "arguments") {
        let Some(name) = argument.get_str("name") else { continue };
        properties = properties.with(&name, Json::EMPTY_OBJECT);
        if argument.get("required").is_some_and(Json::is_true) {
            required.push(name.into_owned());
        }
    }
    let schema = Object::new().with("properties", properties).with("required", JsonBuf::of(&required));
    Parameters::of(Some(schema.into_buf().view()))
}

fn get(context: &Context, mut args: Args) -> Outcome {
    let (server, name) = (args.word("SERVER")?, args.word("NAME")?);
    let pairs = Pair::parse_all(&args.rest()?)?;
    let mut caller = Caller::connect(context, &args)?;
    let listing = caller.session.request("hermesd/prompts", &of_server(Some(&server)))?;
    let prompt = find(listing.view(), &server, &name)?;
    let arguments =
        parameters::arguments(&parameters(prompt), None, &pairs, &mut |warning| context.warn(warning))
            .map_err(|failure| {
                Failure::new(failure.kind, format!("{failure}\nUsage: {}", signature(prompt)))
            })?;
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
    let name_of = |prompt: Json<'a>| text(prompt, "name");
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
            context.print_styled(&[(Style::Bold, &format!("[{}]", text(*message, "role")))]);
        }
        let blocks = Block::each(message.get("content").unwrap_or(*message));
        blocks.for_each(|block| content::print_block(context, &Block::read(block)));
    }
}

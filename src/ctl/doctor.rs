//! `hermesctl doctor`: each step of connecting, as the daemon tried it.

use super::answer::{items, text};
use super::control::{about_server, unreadable};
use super::{Args, Command, Context, Error, Outcome, Style, table};
use crate::protocol::Json;
use crate::text::escape_line;

pub const DOCTOR: Command = Command {
    name: "doctor",
    operands: "[SERVER]",
    summary: "Try each step of connecting, and say what to mend",
    flags: &[],
    run,
};

const VERDICT_WIDTH: usize = 8;
const STEP_WIDTH: usize = 12;

fn run(context: &Context, mut args: Args) -> Outcome {
    let server = args.optional_last_word()?;
    let answer = context.control()?.order(&about_server("/v1/doctor", server.as_deref()))?;
    let checkups = || answer.view().get("daemon").into_iter().chain(items(answer.view(), "servers"));
    if context.json {
        context.print_json(&answer);
    } else {
        for (index, checkup) in checkups().enumerate() {
            if index > 0 {
                context.print("");
            }
            context.print_styled(&[(Style::Bold, &escape_line(&text(checkup, "name")))]);
            items(checkup, "steps").for_each(|step| print_step(context, step));
        }
    }
    match checkups().find_map(|checkup| items(checkup, "steps").last()?.get("kind")) {
        Some(kind) => Err(Error::Reported(kind.parse().map_err(unreadable)?)),
        None => Ok(()),
    }
}

fn print_step(context: &Context, step: Json) {
    let (style, verdict) = match &*text(step, "verdict") {
        "ok" => (Style::Good, "ok"),
        "warning" => (Style::Caution, "warn"),
        _ => (Style::Bad, "FAIL"),
    };
    let room = context.columns().unwrap_or(usize::MAX).saturating_sub(VERDICT_WIDTH + STEP_WIDTH);
    let mut margin = Some((format!("  {verdict}"), text(step, "step")));
    for (key, emphasis) in [("detail", Style::Plain), ("remedy", Style::Bold)] {
        for line in table::wrap(&text(step, key), room) {
            let (verdict, step) = margin.take().unwrap_or_default();
            let (verdict, step) = (format!("{verdict:VERDICT_WIDTH$}"), format!("{step:STEP_WIDTH$}"));
            context.print_styled(&[(style, &verdict), (Style::Plain, &step), (emphasis, &line)]);
        }
    }
}

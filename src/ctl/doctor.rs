//! `hermesctl doctor`: each step of connecting, as the daemon tried it.

use serde_json::json;

use super::control::decode;
use super::{Args, Command, Context, Error, Outcome, Style, table};
use crate::api::doctor::{Checkup, Report, Step, Verdict};
use crate::text::{escape_line, percent_encode};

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
    let server = args.optional_word()?;
    args.finish()?;
    let query = server.map(|name| format!("?server={}", percent_encode(&name))).unwrap_or_default();
    let answer = context.control()?.post(&format!("/v1/doctor{query}"), &json!({}))?;
    let Report { daemon, servers } = decode(&answer)?;
    if context.json {
        context.print_json(&answer);
    } else {
        print_checkup(context, &daemon);
        for server in &servers {
            context.print("");
            print_checkup(context, server);
        }
    }
    let mut steps = [&daemon].into_iter().chain(&servers).flat_map(|checkup| &checkup.steps);
    steps.find_map(|step| step.kind).map_or(Ok(()), |kind| Err(Error::Reported(kind)))
}

fn print_checkup(context: &Context, checkup: &Checkup) {
    context.print_styled(&[(Style::Bold, &escape_line(&checkup.name))]);
    checkup.steps.iter().for_each(|step| print_step(context, step));
}

fn print_step(context: &Context, Step { step, verdict, detail, remedy, .. }: &Step) {
    let (style, verdict) = match verdict {
        Verdict::Ok => (Style::Good, "ok"),
        Verdict::Warning => (Style::Caution, "warn"),
        Verdict::Failed => (Style::Bad, "FAIL"),
    };
    let room = context.columns().unwrap_or(usize::MAX).saturating_sub(VERDICT_WIDTH + STEP_WIDTH);
    let mut margin = Some((format!("  {verdict}"), step.as_str()));
    for (text, emphasis) in [(detail, Style::Plain)].into_iter().chain(remedy.iter().zip([Style::Bold])) {
        for line in table::wrap(text, room) {
            let (verdict, step) = margin.take().unwrap_or_default();
            let (verdict, step) = (format!("{verdict:VERDICT_WIDTH$}"), format!("{step:STEP_WIDTH$}"));
            context.print_styled(&[(style, &verdict), (Style::Plain, &step), (emphasis, &line)]);
        }
    }
}

//! `review` and `approve`: changed tools and scan findings.

use serde_json::json;

use super::control::decode;
use super::{Args, Command, Context, Flag, Outcome, Style};
use crate::api::review::Reviews;
use crate::security::{Approval, Change, Finding, Review};
use crate::text;

pub const REVIEW: Command = Command {
    name: "review",
    operands: "[SERVER]",
    summary: "Show changed tools and suspicious descriptions",
    flags: &[],
    run: review,
};

pub const APPROVE: Command = Command {
    name: "approve",
    operands: "SERVER [TOOL]",
    summary: "Accept what review shows",
    flags: &[Flag::value("digest", "DIGEST", "Refuse if the review that printed this is out of date")],
    run: approve,
};

fn review(context: &Context, mut args: Args) -> Outcome {
    let server = args.optional_word()?;
    args.finish()?;
    let query = server.map(|server| format!("?server={}", text::percent_encode(&server))).unwrap_or_default();
    let answer = context.control()?.get(&format!("/v1/review{query}"))?;
    if context.json {
        context.print_json(&answer);
        return Ok(());
    }
    let Reviews { servers } = decode(&answer)?;
    if servers.is_empty() {
        context.print("Nothing to review.");
    }
    servers.iter().for_each(|review| print_review(context, review));
    Ok(())
}

fn approve(context: &Context, mut args: Args) -> Outcome {
    let (server, tool) = (args.word("SERVER")?, args.optional_word()?);
    let request = json!({"tool": tool, "digest": args.value("digest")});
    args.finish()?;
    let route = format!("/v1/servers/{}/approve", text::percent_encode(&server));
    let answer = context.control()?.post(&route, &request)?;
    if context.json {
        context.print_json(&answer);
        return Ok(());
    }
    let Approval { changes, findings, .. } = decode(&answer)?;
    if changes.is_empty() && findings.is_empty() {
        context.print("Nothing to approve.");
        return Ok(());
    }
    // In full, since the server may have changed again after the person looked.
    line(context, Style::Bold, &format!("Approved for {server}:"));
    changes.iter().for_each(|change| print_change(context, change, ""));
    print_findings(context, &findings);
    Ok(())
}

fn print_review(context: &Context, review: &Review) {
    line(context, Style::Bold, &review.server);
    if let Some(error) = &review.error {
        line(context, Style::Bad, &format!("  {error}"));
    }
    for change in &review.changes {
        print_change(
            context,
            change,
            if review.withheld.contains(&change.tool) { " (withheld)" } else { "" },
        );
    }
    print_findings(context, &review.findings);
    let Review { server, digest, .. } = review;
    line(context, Style::Dim, &format!("  To accept: hermesctl approve {server} [TOOL] --digest {digest}"));
}

fn print_change(context: &Context, change: &Change, remark: &str) {
    line(context, Style::Plain, &format!("  tool '{}' {}{remark}", change.tool, change.kind.description()));
    for difference in &change.differences {
        let sides = [(Style::Bad, '-', &difference.before), (Style::Good, '+', &difference.after)];
        for (style, sign, value) in sides {
            if let Some(value) = value {
                line(context, style, &format!("    {sign} {}: {value}", difference.path));
            }
        }
    }
}

fn print_findings(context: &Context, findings: &[Finding]) {
    findings.iter().for_each(|finding| line(context, Style::Caution, &format!("  {finding}")));
}

/// A line break in a name must not let a server write lines of the review.
fn line(context: &Context, style: Style, text: &str) {
    context.print_styled(&[(style, &text::escape_line(text))]);
}

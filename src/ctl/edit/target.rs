//! The config file that a command changes, and telling its daemon.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::json;

use crate::api::status::Status;
use crate::config::node::Node;
use crate::config::{self, Config, EntryState, Paths};
use crate::ctl::control::decode;
use crate::ctl::status::{self, count};
use crate::ctl::{Context, Outcome, check};
use crate::protocol::{Failure, Json, Kind};
use crate::security;
use crate::setup::{self, Document};
use crate::text::{self, percent_encode};

pub struct Target<'a> {
    context: &'a Context,
    pub paths: Paths,
    pub file: PathBuf,
}

impl<'a> Target<'a> {
    pub fn of(context: &'a Context) -> Result<Self, Failure> {
        let mut paths = context.paths()?.clone();
        // Only the daemon behind a named socket knows which files are its own.
        if paths.socket_named && paths.named_config.is_none() {
            #[derive(Deserialize)]
            struct Files {
                config: PathBuf,
                home: PathBuf,
            }
            let Files { config, home } = decode(&context.existing_control()?.get("/v1/status")?)?;
            paths.home = home;
            paths.named_config = Some(config).filter(|config| *config != paths.config_file());
        }
        // Where there is no config yet, Hermes Agent's is not ours to begin.
        let is_new = paths.named_config.is_none() && paths.config_file().symlink_metadata().is_err();
        let file = if is_new { paths.own_config_file() } else { paths.config_file() };
        Ok(Self { context, paths, file })
    }

    /// The file as it is now, to look at or to try an edit on.
    pub fn read(&self) -> Result<Document, Failure> {
        Document::read(&self.file)
    }

    /// What `document` would give the daemon. Its secrets are redacted from here on.
    pub fn interpret(&self, document: &Document) -> Result<Config, Failure> {
        self.interpret_with(document, &[])
    }

    fn interpret_with(&self, document: &Document, unsaved: &[(String, String)]) -> Result<Config, Failure> {
        let config = config::inspect_source(document.source(), &self.paths, unsaved)?;
        security::learn_secrets(&self.paths, &config);
        Ok(config)
    }

    /// Adds an entry to `document`, and fails if it would be invalid once `unsaved` are in `.env`.
    pub fn try_adding(
        &self,
        document: &mut Document,
        name: &str,
        entry: Node,
        unsaved: &[(String, String)],
    ) -> Result<Config, Failure> {
        document.add_server(name, entry)?;
        let config = self.interpret_with(document, unsaved)?;
        match config.diagnostics.iter().find(|d| d.is_error() && d.server.as_deref() == Some(name)) {
            Some(error) => Err(Failure::new(Kind::Config, format!("{name} is not added: {}", error.message))),
            None => Ok(config),
        }
    }

    /// Saves a new entry, unless the daemon would find it invalid. Then connects, if asked to.
    pub fn add(&self, name: &str, entry: Node, connect: bool) -> Outcome {
        let (displaces_host, config) = setup::edit_config(&self.file, |document| {
            let stood_in = self.interpret(document)?.host_stands_in;
            let config = self.try_adding(document, name, entry, &[])?;
            Ok((stood_in && !config.has_host(), config))
        })?;
        self.say(format_args!("Added {name} to {}.", self.file.display()));
        for diagnostic in config.diagnostics.iter().filter(|d| d.server.as_deref() == Some(name)) {
            check::report(self.context, diagnostic);
        }
        if displaces_host {
            self.note_host_displaced();
        }
        let is_disabled = config.server(name).is_some_and(|entry| entry.state == EntryState::Disabled);
        if connect && !is_disabled { self.connect(name) } else { self.conclude(name, true) }
    }

    pub fn note_host_displaced(&self) {
        self.context
            .note("The bundled `host` server ran while no other did. To keep it: hermesctl install host");
    }

    /// Waits for the server's first attempt, and reports its tools or the cause.
    fn connect(&self, name: &str) -> Outcome {
        let control = self.context.control()?;
        control.post("/v1/reload", &Json::EMPTY_OBJECT).map_err(not_applied)?;
        let listing = self.context.mcp()?.request("hermesd/tools", &json!({"toolset": name}));
        let status: Status = decode(&control.get(&format!("/v1/status?server={}", percent_encode(name)))?)?;
        if let Some(failure) = status.servers.iter().find_map(status::failure) {
            return Err(failure.into());
        }
        let listing = listing?;
        let tools = listing.view().get("tools").into_iter().flat_map(Json::items);
        let tools: Vec<_> = tools.filter_map(|tool| tool.get_str("name")).collect();
        if self.context.json {
            let file = self.file.to_string_lossy();
            self.context
                .print_json(&json!({"server": name, "config": file, "changed": true, "tools": tools}));
        } else {
            self.context.print(format_args!("{name} is ready, with {}.", count(tools.len(), "tool")));
            tools.iter().for_each(|tool| self.context.print(format_args!("  {tool}")));
        }
        Ok(())
    }

    /// Ends a command that has dealt with one server's entry.
    pub fn conclude(&self, name: &str, changed: bool) -> Outcome {
        self.reload()?;
        if self.context.json {
            self.context.print_json(
                &json!({"server": name, "config": self.file.to_string_lossy(), "changed": changed}),
            );
        }
        Ok(())
    }

    /// A daemon that does not run will read the file when it starts.
    pub fn reload(&self) -> Result<(), Failure> {
        let Some(control) = self.context.running_control().map_err(not_applied)? else { return Ok(()) };
        control.post("/v1/reload", &Json::EMPTY_OBJECT).map(drop).map_err(not_applied)
    }

    /// A line of the result, for people.
    pub fn say(&self, line: impl std::fmt::Display) {
        if !self.context.json {
            self.context.print(line);
        }
    }
}

fn not_applied(failure: Failure) -> Failure {
    Failure::new(
        failure.kind,
        format!("the file is saved, but the daemon has not taken it: {}", failure.message),
    )
}

/// An entry as it will stand in the file, indented and without its credentials.
pub fn preview(name: &str, entry: &Node) -> String {
    let lines: Vec<_> = setup::to_yaml(name, entry, 2).iter().map(|line| format!("  {line}")).collect();
    text::redact(&lines.join("\n")).into_owned()
}

//! The server's log, on standard error.

use std::io::{IsTerminal, stderr};

use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

pub fn start(filter: Targets, format: LogFormat) {
    let colour = stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let lines = tracing_subscriber::fmt::layer().with_writer(stderr).log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(colour).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
}

/// A level, and optionally levels for modules: `warn,authbase_master=info`.
pub fn parse_filter(text: &str) -> Result<Targets, String> {
    // Without this check a mistyped level would be a module's name, and silence the whole log.
    let filter = text.parse().ok().filter(|filter: &Targets| filter.default_level().is_some());
    filter.ok_or_else(|| "expected error, warn, info or debug, then any MODULE=LEVEL".into())
}

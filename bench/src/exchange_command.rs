//! `authbase-bench exchange`.

use std::time::Duration;

use anyhow::Result;
use authbase_bench::exchange::{Figure, Settings};
use authbase_bench::report;
use clap::{Args, ValueEnum, value_parser};
use serde_json::json;

use crate::import_command::BulkOptions;

#[derive(Args)]
#[command(mut_arg("users", |users| users.default_value("100000")))]
pub struct Exchange {
    /// The parts to run
    #[arg(long, value_delimiter = ',', default_value = "backlog,cost,sources,takeover")]
    only: Vec<Part>,
    /// Logins in the backlog
    #[arg(long, default_value_t = 2_000_000, value_parser = value_parser!(u32).range(1..))]
    events: u32,
    /// The length of each run of logins
    #[arg(long, default_value_t = 15, value_parser = value_parser!(u64).range(1..))]
    seconds: u64,
    /// How often the export runs beside them
    #[arg(long, default_value = "5s", value_name = "PERIOD")]
    every: String,
    /// How long each slow source's query sleeps
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    source_seconds: u16,
    #[command(flatten)]
    options: BulkOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// The rate at which a backlog is exported, and the memory that takes
    Backlog,
    /// Logins a second, with and without an export that keeps up
    Cost,
    /// Five slow sources on five workers, and one after another
    Sources,
    /// The time until a killed or paused worker's task goes on
    Takeover,
}

impl Exchange {
    pub fn run(&self) -> Result<()> {
        let options = &self.options;
        let (binary, flags) = options.prepare()?;
        let settings = Settings {
            binary: &binary,
            flags: &flags,
            users: options.users,
            rounds: options.rounds,
        };
        let mut figures = Vec::new();
        // The parts that finished are worth having even if a later one failed.
        let result = self.only.iter().try_for_each(|part| {
            figures.extend(match part {
                Part::Backlog => settings.backlog(self.events as usize),
                Part::Cost => settings.cost(Duration::from_secs(self.seconds), &self.every),
                Part::Sources => settings.slow_sources(self.source_seconds.into()),
                Part::Takeover => settings.takeover(),
            }?);
            Ok(())
        });
        let row = |figure: &Figure| {
            vec![("Figure", figure.name.to_owned()), ("Value", format!("{:.1}", figure.value))]
        };
        let table = report::table(figures.iter().map(row));
        options.publish("exchange", &json!({"format_version": 1, "figures": figures}), table)?;
        result
    }
}

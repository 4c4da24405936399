//! `authbase-bench scale`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use authbase_bench::scale::{GROWTH, Part, Settings, summary};
use clap::{Args, value_parser};
use serde_json::json;

use crate::import_command::BulkOptions;

#[derive(Args)]
#[command(mut_arg("rounds", |rounds| rounds.default_value("1").hide(true).value_parser(value_parser!(u32).range(1..=1))))]
#[command(mut_arg("users", |users| {
    let help = "How many users the smaller store has";
    users.default_value("100000").value_parser(value_parser!(u32).range(100..)).help(help)
}))]
pub struct Scale {
    #[command(flatten)]
    options: BulkOptions,
    /// The parts to run, after the import [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// The C example [default: modules/two-step-login beside the authbase binary]
    #[arg(long, value_name = "FILE")]
    example: Option<PathBuf>,
}

impl Scale {
    pub fn run(&self) -> Result<()> {
        let (binary, flags) = &self.options.prepare()?;
        let parts = if self.only.is_empty() { Part::all() } else { &self.only };
        let example =
            self.example.clone().unwrap_or(binary.with_file_name("modules/two-step-login"));
        let has_example = example.is_file() || !parts.contains(&Part::Logins);
        ensure!(has_example, "{} is missing: run make modules", example.display());
        let settings = Settings { binary, flags, example: Some(&example), parts };
        let small = self.options.users;
        let large = small.checked_mul(GROWTH).context("that is too many users")?;
        let samples = [settings.run(small)?, settings.run(large)?];
        let results = json!({"format_version": 1, "users": [small, large], "samples": samples});
        self.options.publish("scale", &results, summary(&samples))
    }
}

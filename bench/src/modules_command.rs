//! `authbase-bench modules`.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use authbase_bench::modules::{Modules, summary};
use clap::{Args, value_parser};
use serde_json::json;

#[derive(Args)]
pub struct ModulesCommand {
    /// Runs of each kind, of which the median is reported
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// Seconds in each run
    #[arg(long, default_value_t = 5.0, value_parser = crate::options::positive)]
    seconds: f64,
    /// The authbase binary [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    authbase: Option<PathBuf>,
    /// The C example [default: modules/two-step-login beside the authbase binary]
    #[arg(long, value_name = "FILE")]
    example: Option<PathBuf>,
    /// Where the JSON goes, and the store's data while it runs
    #[arg(long, value_name = "DIR", default_value = "target/bench")]
    output: PathBuf,
    /// Print the JSON instead of a table
    #[arg(long)]
    json: bool,
}

impl ModulesCommand {
    pub fn run(&self) -> Result<()> {
        crate::keep_data_in(&self.output)?;
        let authbase = &crate::find_binary(self.authbase.clone())?;
        let beside = authbase.with_file_name("modules/two-step-login");
        let example = self.example.as_ref().unwrap_or(&beside);
        let duration = Duration::from_secs_f64(self.seconds);
        let rounds = Modules { authbase, example, rounds: self.rounds, duration }.run()?;
        let report = json!({"format_version": 1, "seconds": self.seconds, "rounds": rounds});
        let json = format!("{report:#}\n");
        fs::write(self.output.join("modules.json"), &json)?;
        print!("{}", if self.json { json } else { summary(&rounds) });
        Ok(())
    }
}

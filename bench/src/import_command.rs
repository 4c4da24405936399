//! `authbase-bench import`.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use authbase_bench::{import, report};
use clap::{Args, value_parser};
use serde_json::json;

#[derive(Args)]
pub struct Import {
    /// People in the LDIF file
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u32).range(1..))]
    users: u32,
    /// Loads by each system
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// Leave slapadd out
    #[arg(long)]
    no_peer: bool,
    /// The authbase binary [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    authbase: Option<PathBuf>,
    /// A flag to add to `authbase serve`
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    serve_flag: Vec<String>,
    /// Where the JSON goes, and the file and the stores' data while they run
    #[arg(long, value_name = "DIR", default_value = "target/bench")]
    output: PathBuf,
    /// Print the JSON instead of a table
    #[arg(long)]
    json: bool,
}

impl Import {
    pub fn run(&self) -> Result<()> {
        crate::keep_data_in(&self.output)?;
        let binary = crate::find_binary(self.authbase.clone())?;
        let flags: Vec<_> = self.serve_flag.iter().map(String::as_str).collect();
        let loads = import::run(&binary, &flags, self.users, self.rounds, !self.no_peer)?;
        let json = format!("{:#}\n", json!({"format_version": 1, "loads": loads}));
        fs::write(self.output.join("import.json"), &json)?;

        let whole = |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.0}"));
        let rows = loads.iter().map(|load| {
            vec![
                ("System", load.system.to_owned()),
                ("Seconds", format!("{:.2}", load.seconds)),
                ("Users/s", whole(Some(load.users_per_second))),
                ("First tenth", whole(load.first_tenth_per_second)),
                ("Last tenth", whole(load.last_tenth_per_second)),
                ("Importer MiB", whole(Some(load.importer_peak_mib))),
                ("Server MiB", whole(load.server_peak_mib)),
            ]
        });
        let shown = if self.json { json } else { report::table(rows) };
        Ok(io::stdout().write_all(shown.as_bytes())?)
    }
}

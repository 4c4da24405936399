//! `authbase-bench import`.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use authbase_bench::{import, report};
use clap::{Args, value_parser};
use serde_json::{Value, json};

#[derive(Args)]
pub struct Import {
    #[command(flatten)]
    options: BulkOptions,
    /// Leave slapadd out
    #[arg(long)]
    no_peer: bool,
}

/// For the measurements that move a whole store.
#[derive(Args)]
pub struct BulkOptions {
    /// How many users
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u32).range(1..))]
    pub users: u32,
    /// How many times to measure
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    pub rounds: u32,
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

impl BulkOptions {
    /// The binary, and the flags for `serve`.
    pub fn prepare(&self) -> Result<(PathBuf, Vec<&str>)> {
        crate::keep_data_in(&self.output)?;
        let binary = crate::find_binary(self.authbase.clone())?;
        Ok((binary, self.serve_flag.iter().map(String::as_str).collect()))
    }

    pub fn publish(&self, name: &str, results: &Value, table: String) -> Result<()> {
        let json = format!("{results:#}\n");
        fs::write(self.output.join(name).with_extension("json"), &json)?;
        Ok(io::stdout().write_all(if self.json { json } else { table }.as_bytes())?)
    }
}

impl Import {
    pub fn run(&self) -> Result<()> {
        let options = &self.options;
        let (binary, flags) = options.prepare()?;
        let loads = import::run(&binary, &flags, options.users, options.rounds, !self.no_peer)?;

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
        let table = report::table(rows);
        options.publish("import", &json!({"format_version": 1, "loads": loads}), table)
    }
}

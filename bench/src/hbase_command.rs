//! `authbase-bench hbase`.

use std::time::Duration;

use anyhow::Result;
use authbase_bench::hbase::{Round, Store};
use authbase_bench::measure::median;
use authbase_bench::report;
use clap::{Args, value_parser};
use serde_json::json;

use crate::import_command::BulkOptions;

#[derive(Args)]
#[command(mut_arg("users", |users| users.default_value("100000")))]
pub struct Hbase {
    #[command(flatten)]
    options: BulkOptions,
    /// The length of each run of gets or puts
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u64).range(1..))]
    seconds: u64,
    /// For gets and puts. A scan has one
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u16).range(1..))]
    connections: u16,
}

impl Hbase {
    pub fn run(&self) -> Result<()> {
        let (binary, flags) = self.options.prepare()?;
        let store = Store::start(&binary, &flags, self.options.users)?;
        let round = |_| store.round(self.connections.into(), Duration::from_secs(self.seconds));
        let rounds = (0..self.options.rounds).map(round).collect::<Result<Vec<_>>>()?;

        let of = |figure: fn(&Round) -> f64| median(rounds.iter().map(figure));
        let figures = [
            ("Row gets", of(|it| it.hbase_gets), Some(of(|it| it.v1_gets))),
            ("Row puts", of(|it| it.hbase_puts), Some(of(|it| it.v1_puts))),
            ("Scan", of(|it| it.scan_plain), None),
            ("Scan, hash prefix", of(|it| it.scan_prefixed), None),
            ("Scanner", of(|it| it.scanner_plain), None),
            ("Scanner, hash prefix", of(|it| it.scanner_prefixed), None),
        ];
        let table = report::table(figures.into_iter().map(|(name, hbase, v1)| {
            vec![
                ("Work", name.to_owned()),
                ("HBase rows/s", format!("{hbase:.0}")),
                ("/v1 rows/s", v1.map_or("-".into(), |v1| format!("{v1:.0}"))),
                ("Ratio", v1.map_or("-".into(), |v1| format!("{:.2}", hbase / v1))),
            ]
        }));
        self.options.publish("hbase", &json!({"format_version": 1, "rounds": rounds}), table)
    }
}

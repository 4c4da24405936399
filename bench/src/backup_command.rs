//! `authbase-bench backup`.

use std::time::Duration;

use anyhow::Result;
use authbase_bench::backup::{self, Round};
use authbase_bench::report;
use clap::{Args, value_parser};
use serde_json::json;

use crate::import_command::BulkOptions;

#[derive(Args)]
pub struct Backup {
    #[command(flatten)]
    options: BulkOptions,
    /// The length of each run of logins with no backup
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u64).range(1..))]
    seconds: u64,
}

impl Backup {
    pub fn run(&self) -> Result<()> {
        let options = &self.options;
        let (binary, flags) = options.prepare()?;
        let round =
            |_| backup::round(&binary, &flags, options.users, Duration::from_secs(self.seconds));
        let rounds = (0..options.rounds).map(round).collect::<Result<Vec<_>>>()?;
        let row = |round: &Round| {
            let kept = round.logins_per_second_during / round.logins_per_second_alone;
            vec![
                ("Users", round.users.to_string()),
                ("MiB", format!("{:.0}", round.backup_mib)),
                ("Backup s", format!("{:.2}", round.backup_seconds)),
                ("Restore s", format!("{:.2}", round.restore_seconds)),
                ("Busy backup s", format!("{:.2}", round.busy_backup_seconds)),
                ("Logins/s alone", format!("{:.0}", round.logins_per_second_alone)),
                ("During", format!("{:.0}", round.logins_per_second_during)),
                ("Kept", format!("{:.0}%", 100.0 * kept)),
            ]
        };
        let table = report::table(rounds.iter().map(row));
        options.publish("backup", &json!({"format_version": 1, "rounds": rounds}), table)
    }
}

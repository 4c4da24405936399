//! `authbase backup`.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use authbase_backup::source::{Cursor, Progress};
use authbase_backup::{Layout, Writer};
use clap::{Args, value_parser};
use indicatif::{HumanCount, ProgressBar};

use super::workers::work_through;
use super::{BINARY, Place, summary};
use crate::commands::Admin;

/// A reader rests this many times as long as its page took, so a busier store is asked less.
const REST_FACTOR: u32 = 3;
const REST_MAX: Duration = Duration::from_millis(500);

#[derive(Args)]
#[command(after_help = "Examples:\n  authbase backup /var/backups/authbase/monday\n  \
    authbase backup s3://backups/authbase/monday")]
pub struct Backup {
    #[command(flatten)]
    place: Place,
    /// How many key ranges to read at once
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u8).range(1..=64))]
    jobs: u8,
    /// Do not rest between pages: sooner done, but logins may slow down
    #[arg(long)]
    full_speed: bool,
}

impl Backup {
    pub fn run(self, admin: &Admin) -> Result<()> {
        let writer = Writer::create(self.place.open()?)?;
        let plan = || -> Result<Vec<Layout>> {
            Ok(admin.client.get("/v1/backup").send()?.success()?.json()?)
        };
        let (tables, shown) = (plan()?, ProgressBar::new_spinner());
        for Layout { schema, .. } in &tables {
            work_through([Cursor::start(schema)], self.jobs, |cursor| {
                let asked = Instant::now();
                let request = admin.client.post("/v1/backup/pages").body(BINARY, cursor.encode());
                let (progress, page) = Progress::split(request.send()?.success()?.body.into())?;
                let (took, counts) = (asked.elapsed(), progress.counts);
                writer.add(&schema.name, counts, page)?;
                shown.inc(counts.rows);
                shown.set_message(format!("{} rows", HumanCount(shown.position())));
                if !self.full_speed && !progress.next.is_empty() {
                    sleep(REST_MAX.min(took * REST_FACTOR));
                }
                Ok(progress.next)
            })?;
        }
        let now = plan()?;
        for Layout { schema, .. } in &tables {
            let is_same = now
                .iter()
                .any(|now| (now.schema.id, &now.schema.families) == (schema.id, &schema.families));
            ensure!(is_same, "table {} changed during the backup; run it again", schema.name);
        }
        let manifest = writer.finish(tables)?;
        shown.finish_and_clear();
        admin.report(&summary(&manifest), |_| self.place.sentence("Backed up", &manifest, "to"));
        Ok(())
    }
}

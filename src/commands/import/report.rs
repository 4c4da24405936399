//! What an import prints. Rejected rows go out as they come, since there may be millions.

use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Context, Result};
use authbase_accounts::import::{BatchReport, Counts, Notes};
use indicatif::{HumanCount, ProgressBar};
use serde_json::json;

use crate::exit::Reported;
use crate::output::{self, printable};

pub struct Report {
    json: bool,
    dry_run: bool,
    log_every: Option<u64>,
    bar: ProgressBar,
    started: Instant,
    counts: Counts,
    rejected: u64,
}

impl Report {
    pub fn new(json: bool, dry_run: bool, log_every: Option<u64>, bar: ProgressBar) -> Self {
        let report = Self {
            json,
            dry_run,
            log_every,
            bar,
            started: Instant::now(),
            counts: Counts::default(),
            rejected: 0,
        };
        if log_every.is_some() {
            report.log();
        }
        report
    }

    fn rows(&self) -> u64 {
        self.counts.imported + self.counts.existing + self.counts.deleted + self.rejected
    }

    fn log(&self) {
        let seconds = self.started.elapsed().as_secs_f64();
        self.bar
            .suspend(|| writeln!(io::stderr(), "{} rows after {seconds:.3} s", self.rows()).ok());
    }

    pub fn add(&mut self, batch: BatchReport) {
        let rows_before = self.rows();
        self.counts += batch.counts;
        let mut lines = Vec::new();
        for row in batch.rejected {
            lines.push(match (self.json, self.rejected) {
                (true, 0) => format!("{{\"rejected\":[{}", output::json(&json!(row))),
                (true, _) => format!(",{}", output::json(&json!(row))),
                (false, _) => format!("line {}: {}", row.line, printable(&row.reason)),
            });
            self.rejected += 1;
        }
        if !lines.is_empty() {
            self.bar.suspend(|| output::print(&lines.join("\n")));
        }
        self.bar.set_message(format!("{} rows", HumanCount(self.rows())));
        if self.log_every.is_some_and(|every| rows_before / every < self.rows() / every) {
            self.log();
        }
    }

    /// `result` is an error if the import stopped short of the file's end.
    pub fn finish(self, notes: &Notes, result: Result<()>) -> Result<()> {
        self.bar.finish_and_clear();
        if self.json {
            output::print(&self.json_ending(notes, result.is_ok()));
        } else if result.is_ok() || self.rows() > 0 {
            output::print(&self.summary(notes));
        }
        if self.rows() > 0 && !self.dry_run && result.is_err() {
            return result.context("the import stopped part way, and is safe to run again");
        }
        result?;
        if self.rejected > 0 { Err(Reported.into()) } else { Ok(()) }
    }

    fn json_ending(&self, notes: &Notes, complete: bool) -> String {
        let Counts { imported, existing, deleted } = self.counts;
        let notes: Vec<_> =
            notes.0.iter().map(|(note, count)| json!({"note": note, "count": count})).collect();
        let rest = output::json(&json!({
            "imported": imported, "existing": existing, "deleted": deleted,
            "notes": notes, "dry_run": self.dry_run, "complete": complete,
        }));
        let opening = if self.rejected == 0 { "{\"rejected\":[" } else { "" };
        format!("{opening}],{}", &rest[1..])
    }

    fn summary(&self, notes: &Notes) -> String {
        let Counts { imported, existing, deleted } = self.counts;
        let mut lines: Vec<_> = notes
            .0
            .iter()
            .map(|(note, count)| format!("note: {} ({count}×)", printable(note)))
            .collect();
        let verb = if self.dry_run { "Would import" } else { "Imported" };
        lines.push(format!(
            "{verb} {}, rejected {}.",
            HumanCount(imported),
            HumanCount(self.rejected)
        ));
        if existing + deleted > 0 {
            lines.push(format!(
                "Skipped {} already here and {} deleted here; --overwrite applies those rows too.",
                HumanCount(existing),
                HumanCount(deleted)
            ));
        }
        lines.join("\n")
    }
}

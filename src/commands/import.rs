//! `authbase import`: reads a file here, and keeps several batches on their way to the gateway.

mod report;
mod source;

use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result};
use authbase_accounts::import::{Batch, BatchReport, DateOrder, Format, Mapping, Options, Reader};
use clap::Args;

use self::report::Report;
use self::source::Source;
use super::admin::Admin;

/// Enough that the store has work while a reply is on its way back.
const BATCHES_IN_FLIGHT: usize = 5;

#[derive(Args)]
#[command(after_help = "Examples:\n  \
    authbase import users.csv --dry-run\n  \
    authbase import users.csv --map pwd=password_hash --map active=enabled\n  \
    slapcat | authbase import - --map mail=aliases")]
pub struct Import {
    /// The file, or - for standard input
    file: PathBuf,
    /// csv, jsonl, ldif, shadow or htpasswd [default: from the file's name or first line]
    #[arg(long)]
    format: Option<Format>,
    /// Check every row against the store, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Say what a column or attribute is: id, password_hash, password, disabled, enabled,
    /// disabled_if_set, expires_at, groups, aliases, ignore or FAMILY:COLUMN
    #[arg(long, value_name = "NAME=TARGET")]
    map: Vec<Mapping>,
    /// How to read dates such as 03/04/2030: dmy or mdy
    #[arg(long, value_name = "ORDER")]
    date_order: Option<DateOrder>,
    /// Let rows change accounts that exist, and bring back deleted ones
    #[arg(long)]
    overwrite: bool,
    /// Keep plain-text passwords that are too short to be set as new ones
    #[arg(long)]
    allow_short_passwords: bool,
    /// Print a line on standard error after every so many rows, for logs
    #[arg(long, value_name = "ROWS", value_parser = clap::value_parser!(u64).range(1..))]
    log_every: Option<u64>,
}

impl Import {
    pub fn run(self, admin: &Admin) -> Result<()> {
        let unreadable = || format!("cannot import {}", self.file.display());
        let source = Source::new(&self.file).with_context(unreadable)?;
        let options = Options {
            format: self.format.or_else(|| Format::of_path(&self.file)),
            mappings: self.map.clone(),
            date_order: self.date_order,
            overwrite: self.overwrite,
        };
        let mut reader = Reader::new(|| Ok(source.open()), &options).with_context(unreadable)?;
        let mut report = Report::new(admin.json, self.dry_run, self.log_every, source.progress());
        let batches =
            std::iter::from_fn(|| reader.next_batch().with_context(unreadable).transpose());
        let result = self.send_all(admin, batches, &mut report);
        report.finish(reader.notes(), result)
    }

    /// Batches already sent are still reported when a later one fails.
    fn send_all(
        &self,
        admin: &Admin,
        mut batches: impl Iterator<Item = Result<Batch>>,
        report: &mut Report,
    ) -> Result<()> {
        let Self { dry_run, overwrite, allow_short_passwords, .. } = self;
        let path = format!(
            "/v1/import?dry_run={dry_run}&overwrite={overwrite}&allow_short_passwords={allow_short_passwords}"
        );
        let mut result = Ok(());
        thread::scope(|scope| {
            // The senders take turns, so that reports come in the file's order.
            let senders = [(); BATCHES_IN_FLIGHT].map(|()| {
                let ((to_send, queued), (answered, answers)) = (mpsc::channel(), mpsc::channel());
                let path = &path;
                scope.spawn(move || {
                    queued.iter().all(|batch| answered.send(send(admin, path, batch)).is_ok())
                });
                (to_send, answers)
            });
            let (mut sent, mut reported) = (0, 0);
            loop {
                let batch = result.is_ok().then(|| batches.next()).flatten();
                let is_draining = !matches!(batch, Some(Ok(_)));
                match batch {
                    Some(Ok(batch)) => {
                        senders[sent % BATCHES_IN_FLIGHT].0.send(batch).expect("the sender runs");
                        sent += 1;
                    }
                    Some(Err(error)) => result = Err(error),
                    None if sent == reported => break,
                    None => {}
                }
                if sent > reported && (is_draining || sent - reported == BATCHES_IN_FLIGHT) {
                    match senders[reported % BATCHES_IN_FLIGHT].1.recv().expect("the sender runs") {
                        Ok(done) => report.add(done),
                        Err(error) if result.is_ok() => result = Err(error),
                        Err(_) => {}
                    }
                    reported += 1;
                }
            }
        });
        result
    }
}

/// The report has the reader's rejections too, and the file's line numbers.
fn send(admin: &Admin, path: &str, batch: Batch) -> Result<BatchReport> {
    let request = admin.client.post(path).body("application/jsonl", batch.body);
    let mut report: BatchReport = request.send()?.success()?.json()?;
    for row in &mut report.rejected {
        let line = row.line.checked_sub(1).and_then(|index| batch.lines.get(index as usize));
        row.line = *line.context("the gateway rejected a row that was not sent")?;
    }
    report.rejected.extend(batch.rejected);
    report.rejected.sort_by_key(|row| row.line);
    Ok(report)
}

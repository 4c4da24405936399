//! Turns a file of any format into batches of JSON Lines, in bounded memory.
//!
//! The readers settle what a file means. Whether an account is valid is the gateway's to say,
//! so each field is checked once, by the code that checks every other edit.

mod columns;
mod csv;
mod draft;
mod fingerprints;
mod format;
mod header;
mod jsonl;
mod ldif;
mod lines;
mod mapping;
#[cfg(test)]
mod tests;
mod unix;
mod values;

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::Range;

use self::draft::Draft;
use self::fingerprints::{Fingerprint, Fingerprints};
pub use self::format::Format;
use self::lines::Lines;
pub use self::mapping::Mapping;
pub use self::values::DateOrder;
use super::{BATCH_PASSWORDS_MAX, BATCH_ROWS_MAX, ROW_BYTES_MAX, Rejected};
use crate::UserId;

/// A batch ends with the row that takes it past this.
const BATCH_BYTES: usize = 512 << 10;
/// Rejected rows take no room in the body, so their names are bounded apart.
const BATCH_NAMES: usize = 1 << 16;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// `None` tells it from the first lines.
    pub format: Option<Format>,
    pub mappings: Vec<Mapping>,
    pub date_order: Option<DateOrder>,
    /// Spells out a field that is false or empty, so that it replaces what is stored.
    pub overwrite: bool,
}

/// Stops the whole file, where a [`Rejected`] row would not.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// Reading on would mean guessing. The message says what to do.
    #[error("{0}")]
    Unclear(String),
}

/// What was left out without rejecting a row, and how often.
#[derive(Debug, Default)]
pub struct Notes(pub BTreeMap<String, u64>);

impl Notes {
    fn add(&mut self, note: &str) {
        match self.0.get_mut(note) {
            Some(count) => *count += 1,
            None => drop(self.0.insert(note.into(), 1)),
        }
    }
}

#[derive(Default)]
pub struct Batch {
    /// One account a line. It holds secrets.
    pub body: Vec<u8>,
    /// Where in the file each line of `body` came from.
    pub lines: Vec<u64>,
    pub rejected: Vec<Rejected>,
}

struct Row {
    line: u64,
    result: Result<(), String>,
}

impl Row {
    fn read(line: u64) -> Self {
        Self { line, result: Ok(()) }
    }

    fn rejected(line: u64, reason: String) -> Self {
        Self { line, result: Err(reason) }
    }
}

/// A row of the batch being made, which has yet to claim its names.
struct Unclaimed {
    row: Row,
    /// In the batch's body, with its line break.
    json: Range<usize>,
    /// Among the batch's names: the ID, then the aliases.
    names: Range<usize>,
    /// Why the name after those is refused.
    bad_name: Option<String>,
}

trait Rows: Send {
    /// Unless it rejects the row, adds its JSON to `out` and leaves its names in `draft`.
    fn next(
        &mut self,
        draft: &mut Draft,
        out: &mut Vec<u8>,
        notes: &mut Notes,
    ) -> Result<Option<Row>, ReadError>;

    fn columns(&self) -> Vec<(String, String)> {
        Vec::new()
    }
}

pub struct Reader {
    rows: Box<dyn Rows>,
    format: Format,
    draft: Draft,
    /// The line that first used each ID or alias.
    names: Fingerprints,
    notes: Notes,
}

impl Reader {
    /// `open` gives the file from its start. It is called up to three times; the last one is read
    /// batch by batch.
    pub fn new(
        mut open: impl FnMut() -> io::Result<Box<dyn Read + Send>>,
        options: &Options,
    ) -> Result<Self, ReadError> {
        let mut open = || open().map(Lines::new);
        let first_line = format::first_line(open()?)?;
        format::refuse_binary(&first_line)?;
        if first_line.is_empty() && options.format != Some(Format::JsonLines) {
            return Err(ReadError::Unclear("the file is empty".into()));
        }
        let format = options.format.unwrap_or_else(|| Format::of_line(&first_line));
        if !options.mappings.is_empty() && !matches!(format, Format::Csv | Format::Ldif) {
            return Err(ReadError::Unclear("--map applies only to CSV and LDIF".into()));
        }
        let mut notes = Notes::default();
        let rows: Box<dyn Rows> = match format {
            Format::Csv => Box::new(csv::Csv::new(open()?, options, &mut notes)?),
            Format::JsonLines => Box::new(jsonl::JsonLines::new(open()?)),
            Format::Ldif => Box::new(ldif::Ldif::new(open, options)?),
            Format::Shadow => Box::new(unix::ColonFile::new(open()?, unix::shadow)),
            Format::Htpasswd => Box::new(unix::ColonFile::new(open()?, unix::htpasswd)),
        };
        Ok(Self {
            rows,
            format,
            draft: Draft::new(options.overwrite),
            names: Fingerprints::default(),
            notes,
        })
    }

    /// `None` at the end of the file.
    pub fn next_batch(&mut self) -> Result<Option<Batch>, ReadError> {
        let mut body = Vec::with_capacity(BATCH_BYTES + 4096);
        let (mut rows, mut names) = (Vec::with_capacity(BATCH_ROWS_MAX), Vec::new());
        let mut passwords = 0;
        while rows.len() < BATCH_ROWS_MAX
            && body.len() < BATCH_BYTES
            && passwords < BATCH_PASSWORDS_MAX
            && names.len() < BATCH_NAMES
        {
            let (start, first_name) = (body.len(), names.len());
            let Some(mut row) = self.rows.next(&mut self.draft, &mut body, &mut self.notes)? else {
                break;
            };
            if row.result.is_ok() && body.len() - start > ROW_BYTES_MAX {
                row.result = Err(lines::overlong());
            }
            if row.result.is_ok() {
                body.push(b'\n');
                passwords += usize::from(self.draft.has_plain_password);
            } else {
                body.truncate(start);
            }
            let bad_name = self.add_names(&mut names).err();
            let (json, names) = (start..body.len(), first_name..names.len());
            rows.push(Unclaimed { row, json, names, bad_name });
        }
        Ok((!rows.is_empty()).then(|| self.settle(body, rows, &names)))
    }

    /// Each claim misses the processor's cache. Made one after another, they wait side by side.
    fn settle(&mut self, body: Vec<u8>, rows: Vec<Unclaimed>, names: &[Fingerprint]) -> Batch {
        let mut batch = Batch { body, lines: Vec::with_capacity(rows.len()), rejected: Vec::new() };
        let mut kept = 0;
        for Unclaimed { row: Row { line, result }, json, names: own, bad_name } in rows {
            // A rejected row claims too, or a later one would keep its ID from it once it is mended.
            let claimed = self.claim(&names[own], line);
            if let Some(reason) = result.and(claimed).err().or(bad_name) {
                batch.rejected.push(Rejected { line, reason });
                continue;
            }
            if kept < json.start {
                batch.body.copy_within(json.clone(), kept);
            }
            kept += json.len();
            batch.lines.push(line);
        }
        batch.body.truncate(kept);
        batch
    }

    pub fn format(&self) -> Format {
        self.format
    }

    /// For CSV, each column that is read: its name, and its field or `FAMILY:COLUMN`.
    pub fn columns(&self) -> Vec<(String, String)> {
        self.rows.columns()
    }

    pub fn notes(&self) -> &Notes {
        &self.notes
    }

    fn add_names(&self, names: &mut Vec<Fingerprint>) -> Result<(), String> {
        for (index, name) in [&self.draft.id].into_iter().chain(&self.draft.aliases).enumerate() {
            let refused = |error| format!("{} is refused: {error}", kind_of_name(index));
            names.push(Fingerprint::of(UserId::parse(name).map_err(refused)?));
        }
        Ok(())
    }

    /// No two rows may share a name, so rows never depend on one another, and a dry run can
    /// judge each alone.
    fn claim(&mut self, names: &[Fingerprint], line: u64) -> Result<(), String> {
        let line = u32::try_from(line).map_err(|_| "the file has too many lines: split it")?;
        for (index, &name) in names.iter().enumerate() {
            let first = *self.names.get_or_insert(name, line);
            if first != line {
                return Err(format!(
                    "{} duplicates a name on line {first} (case and width do not count)",
                    kind_of_name(index)
                ));
            }
        }
        Ok(())
    }
}

fn kind_of_name(index: usize) -> &'static str {
    if index == 0 { "the ID" } else { "an alias" }
}

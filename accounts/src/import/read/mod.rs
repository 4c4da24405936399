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

use self::draft::Draft;
use self::fingerprints::Fingerprints;
pub use self::format::Format;
use self::lines::Lines;
pub use self::mapping::Mapping;
pub use self::values::DateOrder;
use super::{BATCH_PASSWORDS_MAX, BATCH_ROWS_MAX, ROW_BYTES_MAX, Rejected};
use crate::UserId;

/// A batch ends with the row that takes it past this.
const BATCH_BYTES: usize = 512 << 10;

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
        let mut batch = Batch { body: Vec::with_capacity(BATCH_BYTES + 4096), ..Batch::default() };
        let mut passwords = 0;
        for _ in 0..BATCH_ROWS_MAX {
            let start = batch.body.len();
            let Some(Row { line, result }) =
                self.rows.next(&mut self.draft, &mut batch.body, &mut self.notes)?
            else {
                break;
            };
            let fits = || {
                if batch.body.len() - start > ROW_BYTES_MAX {
                    Err(lines::overlong())
                } else {
                    Ok(())
                }
            };
            if let Err(reason) = result.and_then(|()| fits()).and_then(|()| self.claim_names(line))
            {
                batch.body.truncate(start);
                batch.rejected.push(Rejected { line, reason });
                // Or a later row would take the ID, and keep it from this one once it is mended.
                let _ = self.claim_names(line);
                continue;
            }
            batch.body.push(b'\n');
            batch.lines.push(line);
            passwords += usize::from(self.draft.has_plain_password);
            if batch.body.len() >= BATCH_BYTES || passwords == BATCH_PASSWORDS_MAX {
                break;
            }
        }
        Ok((!batch.lines.is_empty() || !batch.rejected.is_empty()).then_some(batch))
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

    /// No two rows may share a name, so rows never depend on one another, and a dry run can
    /// judge each alone.
    fn claim_names(&mut self, line: u64) -> Result<(), String> {
        let line = u32::try_from(line).map_err(|_| "the file has too many lines: split it")?;
        let aliases = self.draft.aliases.iter().map(|alias| ("an alias", alias));
        for (kind, name) in [("the ID", &self.draft.id)].into_iter().chain(aliases) {
            let name =
                UserId::parse(name).map_err(|error| format!("{kind} is refused: {error}"))?;
            let first = *self.names.get_or_insert(name.as_bytes(), line);
            if first != line {
                return Err(format!(
                    "{kind} duplicates a name on line {first} (case and width do not count)"
                ));
            }
        }
        Ok(())
    }
}

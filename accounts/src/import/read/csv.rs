//! CSV as spreadsheets and database shells save it.
//!
//! Invariant: a row is read only if its fields line up with the header. Otherwise a shifted
//! value could leave a disabled account enabled, or put a password in the profile.

use std::collections::VecDeque;
use std::io;

use csv_core::ReadRecordResult;

use super::columns::{self, Column};
use super::draft::{Draft, has_scheme_label, is_hash, resembles_hash};
use super::header::{self, Candidate};
use super::lines::{self, Lines};
use super::mapping::{Target, is_closed_status, squeeze};
use super::values::DateOrder;
use super::{Notes, Options, ReadError, Row, Rows};
use crate::import::ROW_BYTES_MAX;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header is among this many first lines.
const HEAD_LINES: usize = 30;
const COLUMNS_MAX: usize = 1024;

pub(super) struct Csv {
    lines: Lines,
    /// Lines read while looking for the header.
    head: VecDeque<Vec<u8>>,
    line: Vec<u8>,
    record: Record,
    columns: Vec<Column>,
    date_order: Option<DateOrder>,
}

impl Csv {
    pub fn new(mut lines: Lines, options: &Options, notes: &mut Notes) -> Result<Self, ReadError> {
        let mut head = VecDeque::new();
        let mut line = Vec::new();
        while head.len() < HEAD_LINES && lines.read(&mut line)? {
            head.push_back(line.clone());
        }
        let mut candidates = Vec::new();
        for (index, line) in head.iter().enumerate() {
            for separator in SEPARATORS {
                let names = Record::new(separator).header_names(line);
                candidates.push(Candidate::new(index, separator, names, &options.mappings));
            }
        }
        let &Candidate { index, separator, ref names, .. } = header::choose(&candidates)?.ok_or_else(|| {
            ReadError::Unclear(format!(
                "no header in the first {HEAD_LINES} lines has a column id, user, username, uid or \
                 login: add a header, or name the ID column with --map COLUMN=id"
            ))
        })?;
        lines::text(&head[index]).map_err(ReadError::Unclear)?;
        for _ in head
            .drain(..=index)
            .take(index)
            .filter(|line| line.iter().any(u8::is_ascii_alphanumeric))
        {
            notes.add("skipped a line above the header");
        }
        let columns = columns::interpret(names.clone(), &options.mappings)?;
        Ok(Self {
            lines,
            head,
            line,
            record: Record::new(separator),
            columns,
            date_order: options.date_order,
        })
    }

    fn read_line(&mut self) -> io::Result<bool> {
        match self.head.pop_front() {
            Some(line) => self.line = line,
            None => return self.lines.read(&mut self.line),
        }
        Ok(true)
    }

    /// Reads a record, and gives its first line's number.
    fn read_record(&mut self) -> Result<Option<u64>, ReadError> {
        loop {
            if !self.read_line()? {
                return Ok(None);
            }
            if !is_decoration(&self.line) {
                break;
            }
        }
        let number = self.lines.number - self.head.len() as u64;
        self.record.clear();
        while !self.record.feed(&self.line) {
            if self.record.length + self.record.count > ROW_BYTES_MAX || !self.read_line()? {
                return Err(ReadError::Unclear(format!(
                    "line {number}: a quote is never closed, or {}",
                    lines::overlong()
                )));
            }
        }
        Ok(Some(number))
    }

    /// False for a row that holds no account: an empty one, or the header again.
    fn fill(&self, draft: &mut Draft) -> Result<bool, String> {
        let fields = self.record.fields()?;
        let is_header =
            || fields.iter().map(|field| field.trim()).eq(self.columns.iter().map(|c| &c.name));
        if fields.iter().all(|field| field.trim().is_empty()) || is_header() {
            return Ok(false);
        }
        let named =
            self.columns.iter().rposition(|column| column.target.is_some()).map_or(0, |at| at + 1);
        if !(named..=self.columns.len()).contains(&fields.len()) {
            return Err(format!(
                "the row has {} fields and the header {}: check its separators and quotes",
                fields.len(),
                self.columns.len()
            ));
        }
        for (index, (column, field)) in self.columns.iter().zip(fields).enumerate() {
            match &column.target {
                Some(target) => self
                    .check(column, target, field)
                    .and_then(|value| draft.set(target, value, self.date_order))
                    .map_err(|reason| format!("column {:?}: {reason}", column.name))?,
                None if field.trim().is_empty() => {}
                None => {
                    let number = index + 1;
                    return Err(format!(
                        "column {number} has a value but no name: name it, or pass --map '#{number}=ignore'"
                    ));
                }
            }
        }
        Ok(true)
    }

    /// The value of a field, unless it suggests that the column or the row was misread.
    fn check<'a>(
        &self,
        column: &Column,
        target: &Target,
        field: &'a str,
    ) -> Result<&'a str, String> {
        let value = field.trim();
        let is_row = |line: &str| {
            line.matches(char::from(self.record.separator)).count() + 1 >= self.columns.len().max(2)
        };
        let problem = match target {
            _ if field.contains('\n') && field.lines().skip(1).any(is_row) => {
                "a quoted value runs over what look like other rows: check the quotes"
            }
            Target::Ignore => return Ok(field),
            Target::Password if !column.mapped && !is_hash(value) && resembles_hash(value) => {
                "the value looks like a hash of an unknown scheme; if the column is plain text, say so with \
                 --map password=password"
            }
            Target::Password => return Ok(field),
            _ if field.starts_with(' ') && value.starts_with('"') => {
                "remove the space before the opening quote"
            }
            Target::Id if is_rounded_number(value) => {
                "a spreadsheet has rounded the ID: format the column as text"
            }
            Target::Id | Target::Attribute { .. } if is_hash(value) => {
                "the value is a password hash: say what the column is with --map"
            }
            Target::Attribute { .. } if !column.mapped && has_scheme_label(value) => {
                "the value looks like a password hash: say what the column is with --map"
            }
            Target::Attribute { .. }
                if !column.mapped
                    && is_closed_status(value)
                    && !squeeze(&column.name).contains("name") =>
            {
                "the value looks like an account status: say what the column is with --map"
            }
            _ if value == "\\N" => return Ok(""),
            // Spreadsheets keep leading zeros as ="007".
            _ => {
                return Ok(value
                    .strip_prefix("=\"")
                    .and_then(|rest| rest.strip_suffix('"'))
                    .unwrap_or(field));
            }
        };
        Err(problem.into())
    }
}

impl Rows for Csv {
    fn columns(&self) -> Vec<(String, String)> {
        let read = |column: &Column| Some((column.name.clone(), column.target.as_ref()?.field()?));
        self.columns.iter().filter_map(read).collect()
    }

    fn next(
        &mut self,
        draft: &mut Draft,
        out: &mut Vec<u8>,
        _: &mut Notes,
    ) -> Result<Option<Row>, ReadError> {
        while let Some(line) = self.read_record()? {
            draft.clear();
            match self.fill(draft) {
                Ok(false) => continue,
                Ok(true) => draft.write_json(out),
                Err(reason) => return Ok(Some(Row::rejected(line, reason))),
            }
            return Ok(Some(Row::read(line)));
        }
        Ok(None)
    }
}

/// Blank, or psql's rule under the header or its count of rows.
fn is_decoration(line: &[u8]) -> bool {
    let line = line.trim_ascii();
    let count = line
        .strip_prefix(b"(")
        .and_then(|rest| rest.strip_suffix(b" rows)").or(rest.strip_suffix(b" row)")));
    line.iter().all(|byte| b"-+\x1a".contains(byte))
        || count.is_some_and(|count| count.iter().all(u8::is_ascii_digit))
}

/// Such as `1.23457E+11`.
fn is_rounded_number(value: &str) -> bool {
    value.contains("E+") && value.replace(',', ".").parse::<f64>().is_ok()
}

/// One record, fed to the parser a line at a time so that line numbers are exact.
struct Record {
    separator: u8,
    parser: csv_core::Reader,
    buffer: Vec<u8>,
    length: usize,
    ends: Vec<usize>,
    count: usize,
}

impl Record {
    fn new(separator: u8) -> Self {
        let parser = csv_core::ReaderBuilder::new().delimiter(separator).build();
        Self { separator, parser, buffer: Vec::new(), length: 0, ends: Vec::new(), count: 0 }
    }

    fn clear(&mut self) {
        (self.length, self.count) = (0, 0);
    }

    /// True once the record is whole.
    fn feed(&mut self, line: &[u8]) -> bool {
        // A line yields at most a byte or a field for each of its own, so both always have room.
        self.buffer.resize(self.buffer.len().max(self.length + line.len() + 2), 0);
        self.ends.resize(self.ends.len().max(self.count + line.len() + 2), 0);
        let mut whole = false;
        // Empty input would tell the parser that the file has ended.
        for input in [line, b"\n"].into_iter().filter(|input| !input.is_empty()) {
            let (result, _, bytes, fields) = self.parser.read_record(
                input,
                &mut self.buffer[self.length..],
                &mut self.ends[self.count..],
            );
            self.length += bytes;
            self.count += fields;
            whole = result == ReadRecordResult::Record;
        }
        if lines::is_overlong(line) {
            // The rest of the line is gone, so the record must not pass for a whole one.
            self.length = self.length.max(line.len());
        }
        whole
    }

    fn bytes(&self) -> &[u8] {
        &self.buffer[..self.length]
    }

    fn raw_fields(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        self.ends[..self.count]
            .iter()
            .map(move |&end| &self.buffer[std::mem::replace(&mut start, end)..end])
    }

    fn fields(&self) -> Result<Vec<&str>, String> {
        if lines::is_overlong(self.bytes()) {
            return Err(lines::overlong());
        }
        self.raw_fields().map(lines::text).collect()
    }

    fn header_names(mut self, line: &[u8]) -> Vec<String> {
        if !self.feed(line) || self.count > COLUMNS_MAX {
            return Vec::new();
        }
        self.raw_fields().map(|name| String::from_utf8_lossy(name).trim().to_owned()).collect()
    }
}

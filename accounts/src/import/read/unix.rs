//! shadow(5) and htpasswd files: one account a line, in fields between colons.

use jiff::Timestamp;

use super::draft::Draft;
use super::lines::{self, Lines};
use super::mapping::Target;
use super::{Notes, ReadError, Row, Rows};

const DAY_SECONDS: i64 = 86_400;

/// Reads one line's fields into the draft.
type Fill = fn(&[&str], &mut Draft) -> Result<(), String>;

pub(super) struct ColonFile {
    lines: Lines,
    line: Vec<u8>,
    fill: Fill,
}

impl ColonFile {
    pub fn new(lines: Lines, fill: Fill) -> Self {
        Self { lines, line: Vec::new(), fill }
    }
}

impl Rows for ColonFile {
    fn next(
        &mut self,
        draft: &mut Draft,
        out: &mut Vec<u8>,
        _: &mut Notes,
    ) -> Result<Option<Row>, ReadError> {
        while self.lines.read(&mut self.line)? {
            if matches!(self.line.trim_ascii().first(), None | Some(b'#')) {
                continue;
            }
            draft.clear();
            let filled = lines::text(&self.line).and_then(|line| {
                let fields: Vec<_> = line.split(':').map(str::trim).collect();
                draft.id.push_str(fields[0]);
                (self.fill)(&fields, draft)
            });
            if let Err(reason) = filled {
                return Ok(Some(Row::rejected(self.lines.number, reason)));
            }
            draft.write_json(out);
            return Ok(Some(Row::read(self.lines.number)));
        }
        Ok(None)
    }
}

pub(super) fn shadow(fields: &[&str], draft: &mut Draft) -> Result<(), String> {
    let &[name, hash, changed, _, valid_for, _, grace, expires, _] = fields else {
        return Err(format!(
            "a shadow line has 9 fields, and this has {} (is it from passwd?)",
            fields.len()
        ));
    };
    if name.starts_with(['+', '-']) {
        return Err("the line refers to NIS: import the NIS map itself".into());
    }
    draft.mention(&Target::Disabled);
    draft.mention(&Target::ExpiresAt);
    let ageing =
        Ageing { changed: days(changed)?, valid_for: days(valid_for)?, grace: days(grace)? };
    draft.expire_by(days(expires)?.and_then(start_of_day));
    draft.expire_by(ageing.lapsed(Timestamp::now()));
    draft.set_hash(hash)
}

pub(super) fn htpasswd(fields: &[&str], draft: &mut Draft) -> Result<(), String> {
    match fields {
        // Apache and nginx ignore a third field.
        [_, hash] | [_, hash, _] => draft.set_hash(hash),
        _ => Err(format!("an htpasswd line is name:hash, and this has {} fields", fields.len())),
    }
}

/// shadow(5)'s password ageing, in days.
#[derive(Default)]
pub(super) struct Ageing {
    pub changed: Option<i64>,
    pub valid_for: Option<i64>,
    pub grace: Option<i64>,
}

impl Ageing {
    /// When the account was shut for keeping an expired password, if that has happened.
    pub fn lapsed(&self, now: Timestamp) -> Option<Timestamp> {
        // Day 0 means "change it at the next login".
        let changed = self.changed.filter(|&day| day > 0)?;
        start_of_day(changed + self.valid_for? + self.grace?).filter(|&time| time <= now)
    }
}

/// Empty and -1 mean that there is none.
pub(super) fn days(field: &str) -> Result<Option<i64>, String> {
    if matches!(field, "" | "-1") {
        return Ok(None);
    }
    let days: u32 = field.parse().map_err(|_| "a count of days is not a number")?;
    Ok(Some(days.into()))
}

/// `None` past the year 9999.
pub(super) fn start_of_day(day: i64) -> Option<Timestamp> {
    Timestamp::from_second(day * DAY_SECONDS).ok()
}

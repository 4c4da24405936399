//! JSON Lines. A row goes to the gateway as it stands; only its names are read here.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::error::Category;

use super::draft::Draft;
use super::lines::{self, Lines};
use super::{Notes, ReadError, Row, Rows};

pub(super) struct JsonLines {
    lines: Lines,
    line: Vec<u8>,
    started: bool,
}

#[derive(Deserialize)]
struct Names<'a> {
    #[serde(borrow)]
    id: Cow<'a, str>,
    aliases: Option<Vec<String>>,
    password: Option<IgnoredAny>,
}

impl JsonLines {
    pub fn new(lines: Lines) -> Self {
        Self { lines, line: Vec::new(), started: false }
    }
}

impl Rows for JsonLines {
    fn next(
        &mut self,
        draft: &mut Draft,
        out: &mut Vec<u8>,
        _: &mut Notes,
    ) -> Result<Option<Row>, ReadError> {
        while self.lines.read(&mut self.line)? {
            // Files joined end to end keep their byte-order marks.
            let line =
                self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line).trim_ascii();
            if line.is_empty() {
                continue;
            }
            if !std::mem::replace(&mut self.started, true)
                && (line == b"{" || line.starts_with(b"["))
            {
                return Err(ReadError::Unclear(
                    "the file is a JSON array or indented JSON, not one object a line: convert it with \
                     `jq -c '.[]'` or `jq -c .`"
                        .into(),
                ));
            }
            draft.clear();
            let number = self.lines.number;
            return Ok(Some(match lines::text(&self.line).and_then(|_| names(line)) {
                Ok(names) => {
                    names.id.as_ref().clone_into(&mut draft.id);
                    draft.aliases = names.aliases.unwrap_or_default();
                    draft.has_plain_password = names.password.is_some();
                    out.extend_from_slice(line);
                    Row::read(number)
                }
                Err(reason) => Row::rejected(number, reason),
            }));
        }
        Ok(None)
    }
}

/// The parser's own messages quote values, which may be secrets.
fn names(line: &[u8]) -> Result<Names<'_>, String> {
    if !line.starts_with(b"{") {
        return Err("the line is not a JSON object".into());
    }
    serde_json::from_slice(line).map_err(|error| match error.classify() {
        Category::Data => {
            "the row needs one \"id\", a string; \"aliases\" is a list of strings".into()
        }
        Category::Eof => "the JSON object does not end on its line".into(),
        _ => format!("the line is not valid JSON, at column {}", error.column()),
    })
}

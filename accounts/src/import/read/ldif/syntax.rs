//! LDIF's lines (RFC 2849): folding, comments and Base64. It holds one attribute at a time,
//! so that a group of millions needs no more memory than a person.

use std::io;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::import::read::lines::{Lines, is_overlong};

pub(super) struct Parser {
    lines: Lines,
    line: Vec<u8>,
    colon: Option<usize>,
    decoded: Vec<u8>,
    /// Where the current attribute starts.
    pub number: u64,
    /// A blank line came before the current attribute.
    pub after_gap: bool,
}

/// Why a value is not text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NoText {
    Binary,
    /// It is never opened: a file from elsewhere must not read this machine's files.
    Url,
    Overlong,
    BadBase64,
    NotUtf8,
}

impl NoText {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Binary => "binary",
            Self::Url => "given as a URL",
            Self::Overlong => "too long",
            Self::BadBase64 => "not valid Base64",
            Self::NotUtf8 => "not UTF-8",
        }
    }
}

impl Parser {
    pub fn new(lines: Lines) -> Self {
        Self {
            lines,
            line: Vec::new(),
            colon: None,
            decoded: Vec::new(),
            number: 0,
            after_gap: false,
        }
    }

    /// Moves to the next attribute. False at the end of the file.
    pub fn advance(&mut self) -> io::Result<bool> {
        self.after_gap = false;
        while self.lines.read(&mut self.line)? {
            self.number = self.lines.number;
            while !self.line.is_empty() && self.lines.peek()? == Some(b' ') {
                self.lines.skip_peeked();
                self.lines.append(&mut self.line)?;
            }
            if self.line.trim_ascii_start().is_empty() {
                self.after_gap = true;
            } else if self.line[0] != b'#' {
                self.colon = self.line.iter().position(|&byte| byte == b':');
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// With its options, as in `cn;lang-ja`. Empty if the line has no colon.
    pub fn name(&self) -> &[u8] {
        &self.line[..self.colon.unwrap_or(0)]
    }

    pub fn value(&mut self) -> Result<&str, NoText> {
        if is_overlong(&self.line) {
            return Err(NoText::Overlong);
        }
        match &self.line[self.colon.map_or(0, |colon| colon + 1)..] {
            [b'<', ..] => Err(NoText::Url),
            [b':', encoded @ ..] => {
                // An editor may leave spaces at the ends of folded lines.
                let encoded = match encoded.trim_ascii() {
                    encoded if encoded.contains(&b' ') => {
                        &encoded.split(|&byte| byte == b' ').collect::<Vec<_>>().concat()
                    }
                    encoded => encoded,
                };
                self.decoded.clear();
                STANDARD.decode_vec(encoded, &mut self.decoded).map_err(|_| NoText::BadBase64)?;
                str::from_utf8(&self.decoded)
                    .ok()
                    .filter(|text| !text.contains('\0'))
                    .ok_or(NoText::Binary)
            }
            plain => str::from_utf8(plain.trim_ascii()).map_err(|_| NoText::NotUtf8),
        }
    }
}

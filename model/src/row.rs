//! A whole row as one value, read in place.
//!
//! ```text
//! row    = format byte, family*         (no bytes at all: the row does not exist)
//! family = (name, since, cell* as bytes)
//! cell   = (qualifier, timestamp, value)
//! ```
//!
//! Tuples are postcard. Families are sorted by name; cells by qualifier, then newest first.

use std::cmp::Reverse;
use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Column, Table};

const FORMAT: u8 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Cell<'a> {
    pub family: &'a [u8],
    pub qualifier: &'a [u8],
    /// Milliseconds since the Unix epoch.
    pub timestamp: u64,
    pub value: &'a [u8],
}

impl Cell<'_> {
    /// Numbers are 8 bytes, big-endian.
    pub fn number(&self) -> Option<i64> {
        self.value.try_into().ok().map(i64::from_be_bytes)
    }
}

/// Cheap to clone. A row with no cells does not exist.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row(Bytes);

#[derive(Debug, thiserror::Error)]
#[error("a stored row is malformed, or in a newer format")]
pub struct MalformedRow;

/// One family's cells, still encoded.
#[derive(Clone, Copy)]
pub(crate) struct FamilyBlock<'a> {
    pub name: &'a [u8],
    pub since: u32,
    pub cells: &'a [u8],
}

impl<'a> FamilyBlock<'a> {
    pub fn cells(self) -> impl Iterator<Item = Cell<'a>> {
        decode_all(self.cells).map(move |(qualifier, timestamp, value)| Cell {
            family: self.name,
            qualifier,
            timestamp,
            value,
        })
    }
}

/// Reads values laid end to end, up to the first that does not parse.
pub(crate) fn decode_all<'a, T: Deserialize<'a>>(mut bytes: &'a [u8]) -> impl Iterator<Item = T> {
    std::iter::from_fn(move || {
        let (value, rest) = postcard::take_from_bytes(bytes).ok()?;
        bytes = rest;
        Some(value)
    })
}

pub(crate) fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::to_io(value, out).expect("a vector takes any write");
}

/// Serde writes `&[u8]` a byte at a time unless told otherwise.
pub fn as_bytes<S: serde::Serializer>(bytes: &&[u8], out: S) -> Result<S::Ok, S::Error> {
    out.serialize_bytes(bytes)
}

#[derive(Serialize)]
pub(crate) struct Raw<'a>(#[serde(serialize_with = "as_bytes")] pub &'a [u8]);

impl Row {
    /// Takes bytes that `as_bytes` gave.
    pub fn from_bytes(bytes: Bytes) -> Result<Self, MalformedRow> {
        match bytes.first() {
            None | Some(&FORMAT) => Ok(Self(bytes)),
            Some(_) => Err(MalformedRow),
        }
    }

    /// A row to hand to callers, from cells in any order.
    pub fn from_cells<'a>(cells: impl IntoIterator<Item = Cell<'a>>) -> Self {
        let mut cells: Vec<_> = cells.into_iter().collect();
        cells.sort_by_key(|cell| (cell.family, cell.qualifier, Reverse(cell.timestamp)));
        let mut writer = RowWriter::default();
        for family in cells.chunk_by(|a, b| a.family == b.family) {
            writer.cells(family[0].family, 0, family.iter().copied());
        }
        writer.finish()
    }

    pub fn as_bytes(&self) -> &Bytes {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// By family, then qualifier, then newest first.
    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        self.blocks().flat_map(FamilyBlock::cells)
    }

    pub fn family(&self, name: &[u8]) -> impl Iterator<Item = Cell<'_>> {
        self.blocks().find(|block| block.name == name).into_iter().flat_map(FamilyBlock::cells)
    }

    /// The newest version.
    pub fn cell(&self, column: Column<'_>) -> Option<Cell<'_>> {
        self.family(column.family).find(|cell| cell.qualifier == column.qualifier)
    }

    pub fn value(&self, column: Column<'_>) -> Option<&[u8]> {
        self.cell(column).map(|cell| cell.value)
    }

    pub fn number(&self, column: Column<'_>) -> Option<i64> {
        self.cell(column)?.number()
    }

    /// The row without dropped families, surplus versions and cells expired at `now_ms`.
    pub fn visible(self, table: &Table, now_ms: u64) -> Self {
        let family_of =
            |block: FamilyBlock| table.family(block.name).filter(|f| f.since == block.since);
        // Writes trim versions, so a surplus can only come from a change of schema.
        let is_plain = |block: FamilyBlock| {
            family_of(block).is_some_and(|family| {
                family.ttl_seconds.is_none()
                    && (family.since == table.version
                        || newest(block.cells(), family.versions).count() == block.cells().count())
            })
        };
        if self.blocks().all(is_plain) {
            return self;
        }
        let mut writer = RowWriter::with_capacity(self.0.len());
        for block in self.blocks() {
            if let Some(family) = family_of(block) {
                let spared = family.versions_min();
                let live = ranked(block.cells())
                    .filter(|(rank, c)| *rank < spared || !family.is_expired(c.timestamp, now_ms))
                    .map(|(_, cell)| cell);
                writer.cells(block.name, block.since, newest(live, family.versions));
            }
        }
        writer.finish()
    }

    /// The row as `table` would store it, though it may come from another.
    pub fn adopted_by(&self, table: &Table) -> Self {
        let mut writer = RowWriter::with_capacity(self.0.len());
        for block in self.blocks() {
            if let Some(family) = table.family(block.name) {
                writer.block(FamilyBlock { since: family.since, ..block });
            }
        }
        writer.finish()
    }

    pub(crate) fn blocks(&self) -> impl Iterator<Item = FamilyBlock<'_>> {
        decode_all(self.0.get(1..).unwrap_or_default()).map(|(name, since, cells)| FamilyBlock {
            name,
            since,
            cells,
        })
    }
}

/// Keeps the first `versions` cells of each column.
pub(crate) fn newest<'a>(
    cells: impl Iterator<Item = Cell<'a>>,
    versions: u32,
) -> impl Iterator<Item = Cell<'a>> {
    ranked(cells).filter(move |(rank, _)| *rank < versions).map(|(_, cell)| cell)
}

/// Each cell with the number of newer versions that its column has.
fn ranked<'a>(cells: impl Iterator<Item = Cell<'a>>) -> impl Iterator<Item = (u32, Cell<'a>)> {
    let mut column = None;
    let mut seen = 0;
    cells.map(move |cell| {
        if column.replace((cell.family, cell.qualifier)) != Some((cell.family, cell.qualifier)) {
            seen = 0;
        }
        seen += 1;
        (seen - 1, cell)
    })
}

/// Values may be secrets.
impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Row({} bytes)", self.0.len())
    }
}

/// Takes families in order of name.
#[derive(Default)]
pub(crate) struct RowWriter {
    row: Vec<u8>,
    scratch: Vec<u8>,
}

impl RowWriter {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { row: Vec::with_capacity(bytes), scratch: Vec::with_capacity(bytes) }
    }

    pub fn block(&mut self, block: FamilyBlock<'_>) {
        if block.cells.is_empty() {
            return;
        }
        if self.row.is_empty() {
            self.row.push(FORMAT);
        }
        encode(&(Raw(block.name), block.since, Raw(block.cells)), &mut self.row);
    }

    pub fn cells<'a>(&mut self, name: &[u8], since: u32, cells: impl Iterator<Item = Cell<'a>>) {
        let mut encoded = std::mem::take(&mut self.scratch);
        encoded.clear();
        for cell in cells {
            encode(&(Raw(cell.qualifier), cell.timestamp, Raw(cell.value)), &mut encoded);
        }
        self.block(FamilyBlock { name, since, cells: &encoded });
        self.scratch = encoded;
    }

    pub fn finish(self) -> Row {
        // Rows are cached by their length, so spare capacity would go uncounted.
        Row(self.row.into_boxed_slice().into())
    }
}

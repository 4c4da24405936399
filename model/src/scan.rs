//! What a range scan asks for.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{KeyRange, Row};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scan {
    /// Row keys, with no hash prefix.
    pub keys: KeyRange,
    pub order: ScanOrder,
    pub selection: Selection,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ScanOrder {
    #[default]
    Ascending,
    Descending,
    /// By stored key, which spares a prefixed table the merge.
    Stored,
}

/// Picks rows and cells at the region server, so that the rest never travel.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    /// Only rows that have this family and qualifier.
    pub having: Option<(Bytes, Bytes)>,
}

impl Selection {
    /// Prepares the selection for many rows. The function takes a row key and its row, and gives
    /// what to return of it: an empty row to leave it out.
    pub fn selector(&self) -> impl FnMut(&[u8], Row) -> Row {
        |_, row| match &self.having {
            Some((family, qualifier))
                if row.cell(crate::Column::new(family, qualifier)).is_none() =>
            {
                Row::default()
            }
            _ => row,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScannedRow {
    /// The row key, with no hash prefix.
    pub key: Bytes,
    pub row: Row,
}

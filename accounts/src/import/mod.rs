//! Moves accounts in from other systems' files, and out again.
//!
//! A [`Reader`] runs beside the file and makes batches of JSON Lines. A gateway checks and writes
//! each batch with [`crate::Accounts::import`].

mod census;
mod export;
mod read;
mod record;
mod sync;
mod write;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::census::{Census, SchemeCount};
pub use self::read::{Batch, DateOrder, Format, Mapping, Notes, Options, ReadError, Reader};
pub use self::sync::{Feed, Recency, Synced};
pub use self::write::{BatchReport, Counts, Mode};

/// For a row of a file, and for its line of JSON.
pub const ROW_BYTES_MAX: usize = 1 << 20;
pub const BATCH_BYTES_MAX: usize = 2 << 20;
pub const BATCH_ROWS_MAX: usize = 2048;
/// Plain-text passwords in a batch. Each takes tens of milliseconds to hash.
pub const BATCH_PASSWORDS_MAX: usize = 16;

/// A row that changed nothing. The reason quotes no secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rejected {
    pub line: u64,
    pub reason: String,
}

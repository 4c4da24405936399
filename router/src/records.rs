//! Reads of side records.

use std::sync::Arc;

use authbase_model::{KeyRange, Record, RecordQuery, Stamp, Table};
use authbase_rpc::{RecordPosition, RecordScan, RegionCall, Response};

use crate::error::unexpected_reply;
use crate::retry::{Attempts, Ranged};
use crate::rows::stored_key;
use crate::{Router, StoreError};

/// Gives each record once, across splits and failovers. After an error, it may be called again.
pub struct RecordScanner {
    router: Router,
    table: Arc<Table>,
    scan: RecordScan,
    /// The ranges still to read, the next one last.
    ranges: Vec<(KeyRange, Option<RecordPosition>)>,
}

impl Router {
    /// One row's records, newest first. Fewer than `limit` means that there are no more.
    pub async fn history(
        &self,
        table: &Table,
        key: &[u8],
        query: RecordQuery,
    ) -> Result<Vec<Record>, StoreError> {
        let key = stored_key(table, key)?;
        let call = || RegionCall::History(key.clone(), query);
        match Attempts::new(self, table).call_at(&key, call).await? {
            Response::History(records) => Ok(records),
            _ => Err(unexpected_reply()),
        }
    }

    /// The records of a period whose stored keys are `within` a range, in no overall order.
    pub fn records(&self, table: Arc<Table>, within: KeyRange, scan: RecordScan) -> RecordScanner {
        RecordScanner { router: self.clone(), table, scan, ranges: vec![(within, None)] }
    }

    /// A recent stamp at or before which the table will commit nothing more.
    pub async fn close_period(&self, table: &Table) -> Result<Stamp, StoreError> {
        let mut closed = Stamp::MAX;
        let mut ranges = vec![KeyRange::ALL];
        while let Some(range) = ranges.pop() {
            let call = || RegionCall::Fence(range.clone());
            match Attempts::new(self, table).call_within(&range, call).await? {
                Ranged::Answer(Response::Stamp(stamp)) => closed = closed.min(stamp),
                Ranged::Answer(_) => return Err(unexpected_reply()),
                Ranged::Parts(parts) => ranges.extend(parts),
            }
        }
        Ok(closed)
    }

    /// The table's regions as last seen, by their ranges of stored keys.
    pub async fn ranges(&self, table: &Table) -> Result<Vec<KeyRange>, StoreError> {
        Attempts::new(self, table).partition(KeyRange::ALL).await
    }
}

impl RecordScanner {
    /// `None` only at the true end. A page may be empty.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Record>>, StoreError> {
        while let Some((within, after)) = self.ranges.last().cloned() {
            let call = || RegionCall::Records {
                within: within.clone(),
                scan: self.scan,
                after: after.clone().map(Box::new),
            };
            match Attempts::new(&self.router, &self.table).call_within(&within, call).await? {
                Ranged::Answer(Response::Records(page)) => {
                    self.ranges.pop();
                    self.ranges.extend(page.stopped_at.map(|last| (within, Some(last))));
                    return Ok(Some(page.records));
                }
                Ranged::Answer(_) => return Err(unexpected_reply()),
                Ranged::Parts(parts) => {
                    self.ranges.pop();
                    self.ranges.extend(parts.into_iter().rev().map(|part| (part, after.clone())));
                }
            }
        }
        Ok(None)
    }
}

//! The log that all of a server's regions share. One thread writes and syncs whatever has queued
//! up, so that one sync serves many regions.
//!
//! ```text
//! 'e' region index   an entry
//! 'p' region         the last entry purged
//! 'v' region         the vote
//! 't' region         the highest replica number destroyed here
//! 'm'                the highest master epoch seen
//! ```

use std::fs::{File, OpenOptions};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use authbase_rpc::{RegionId, decode, encode};
use openraft::storage::IOFlushed;
use parking_lot::{Condvar, Mutex};
use rocksdb::{DB, DBRecoveryMode, Options, WriteBatch, WriteOptions};
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::Types;
use crate::Failure;
use crate::failure::Alarm;
use crate::store::common_options;

pub(super) const ENTRY: u8 = b'e';
pub(super) const PURGED: u8 = b'p';
pub(super) const VOTE: u8 = b'v';
const TOMBSTONE: u8 = b't';
const EPOCH_KEY: &[u8] = b"m";
/// Holds the last sequence number that was synced, and its complement.
const HEAD_FILE: &str = "HEAD";

pub(super) fn key(kind: u8, region: RegionId) -> [u8; 9] {
    let mut key = [kind; 9];
    key[1..].copy_from_slice(&region.0.to_be_bytes());
    key
}

pub(super) fn entry_key(region: RegionId, index: u64) -> [u8; 17] {
    let mut entry = [0; 17];
    entry[..9].copy_from_slice(&key(ENTRY, region));
    entry[9..].copy_from_slice(&index.to_be_bytes());
    entry
}

pub struct Log {
    shared: Arc<Shared>,
    writer: Option<JoinHandle<()>>,
}

struct Shared {
    db: DB,
    queue: Mutex<Queue>,
    filled: Condvar,
    /// How many batches are in RocksDB, and synced.
    batches_written: AtomicU64,
}

#[derive(Default)]
struct Queue {
    batch: WriteBatch,
    waiting: Vec<Waiter>,
    batches_taken: u64,
    writing_since: Option<Instant>,
    closed: bool,
}

pub(super) enum Waiter {
    Nobody,
    Raft(IOFlushed<Types>),
    Task(oneshot::Sender<Result<(), Failure>>),
}

impl Log {
    pub fn open(path: &Path, create: bool, alarm: Alarm) -> Result<Arc<Self>, Failure> {
        let mut options = common_options(create);
        // The default would stop at a damaged record, and open as if the log ended there.
        options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
        options.set_write_buffer_size(32 << 20);
        options.set_max_write_buffer_number(3);
        if !create {
            check_length(path, &options)?;
        }
        let db = DB::open(&options, path)?;
        let head = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .open(path.join(HEAD_FILE))?;
        let shared = Arc::new(Shared {
            db,
            queue: Mutex::default(),
            filled: Condvar::new(),
            batches_written: AtomicU64::new(0),
        });
        let for_writer = shared.clone();
        let writer = std::thread::Builder::new().name("log".into());
        let writer = writer.spawn(move || for_writer.write_until_closed(&head, &alarm))?;
        Ok(Arc::new(Self { shared, writer: Some(writer) }))
    }

    pub(super) fn db(&self) -> &DB {
        &self.shared.db
    }

    pub(super) fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>, Failure> {
        Ok(self.db().get_pinned(key)?.map(|value| decode(&value)).transpose()?)
    }

    /// Queues writes behind all earlier ones. Returns the number of their batch.
    pub(super) fn submit(&self, waiter: Waiter, fill: impl FnOnce(&mut WriteBatch)) -> u64 {
        let mut queue = self.shared.queue.lock();
        fill(&mut queue.batch);
        queue.waiting.push(waiter);
        let number = queue.batches_taken + 1;
        drop(queue);
        self.shared.filled.notify_one();
        number
    }

    pub(super) fn is_written(&self, batch: u64) -> bool {
        batch <= self.shared.batches_written.load(Ordering::Acquire)
    }

    /// Returns once the writes are synced.
    pub(super) async fn write(&self, fill: impl FnOnce(&mut WriteBatch)) -> Result<(), Failure> {
        let (sender, synced) = oneshot::channel();
        self.submit(Waiter::Task(sender), fill);
        synced.await.unwrap_or_else(|_| Err(Failure::Storage("the log is closed".into())))
    }

    /// How long the sync under way has taken so far.
    pub fn sync_time(&self) -> Duration {
        self.shared.queue.lock().writing_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub fn master_epoch(&self) -> Result<u64, Failure> {
        Ok(self.get(EPOCH_KEY)?.unwrap_or(0))
    }

    pub async fn set_master_epoch(&self, epoch: u64) -> Result<(), Failure> {
        self.write(|batch| batch.put(EPOCH_KEY, encode(&epoch))).await
    }

    /// No replica of the region with this number, or a lower one, may exist here again.
    pub fn tombstone(&self, region: RegionId) -> Result<Option<u64>, Failure> {
        self.get(&key(TOMBSTONE, region))
    }

    /// Deletes a replica's log, and leaves its tombstone.
    pub async fn bury(&self, region: RegionId, number: u64) -> Result<(), Failure> {
        self.write(|batch| {
            batch.put(key(TOMBSTONE, region), encode(&number));
            batch.delete(key(VOTE, region));
            batch.delete(key(PURGED, region));
            batch.delete_range(entry_key(region, 0), entry_key(region, u64::MAX));
        })
        .await
    }

    /// The regions that have a log.
    pub fn regions(&self) -> Result<Vec<RegionId>, Failure> {
        let votes =
            self.db().iterator(rocksdb::IteratorMode::From(&[VOTE], rocksdb::Direction::Forward));
        let region =
            |key: &[u8]| RegionId(key.last_chunk().map_or(0, |&id| u64::from_be_bytes(id)));
        votes.map(|vote| Ok(region(&vote?.0))).collect()
    }
}

/// RocksDB cannot tell a log that was cut short from one torn by a crash. The head file can: it
/// is written after each sync, and so is never ahead of a whole log.
fn check_length(path: &Path, options: &Options) -> Result<(), Failure> {
    let damaged = |what: String| Failure::Damaged(format!("the log in {} {what}", path.display()));
    // Opened read-only, so that a damaged log is left as it was found.
    let found = match DB::open_for_read_only(options, path, false) {
        Ok(db) => db.latest_sequence_number(),
        Err(error) if error.as_ref().contains("No such file") => {
            return Err(damaged(format!("has lost a file: {error}")));
        }
        Err(error) => {
            return Err(match Failure::from(error) {
                Failure::Damaged(cause) => damaged(format!("cannot be read: {cause}")),
                other => other,
            });
        }
    };
    let head = std::fs::read(path.join(HEAD_FILE)).unwrap_or_default();
    let words: Vec<_> = head.as_chunks().0.iter().map(|&word| u64::from_be_bytes(word)).collect();
    match words[..] {
        [synced, check] if check == !synced && found < synced => {
            Err(damaged(format!("ends at record {found}, but {synced} had been synced")))
        }
        _ => Ok(()),
    }
}

impl Shared {
    fn write_until_closed(&self, head: &File, alarm: &Alarm) {
        // After a failed sync, a later one that succeeds proves nothing.
        let mut result = Ok(());
        while let Some((batch, waiting)) = self.next_batch() {
            result = result.and_then(|()| self.write(batch, head));
            match &result {
                Ok(()) => drop(self.batches_written.fetch_add(1, Ordering::Release)),
                Err(failure) => drop(alarm.raise(failure.clone())),
            }
            for waiter in waiting {
                match waiter {
                    Waiter::Nobody => {}
                    Waiter::Raft(raft) => {
                        raft.io_completed(result.clone().map_err(std::io::Error::other))
                    }
                    Waiter::Task(task) => drop(task.send(result.clone())),
                }
            }
        }
    }

    fn next_batch(&self) -> Option<(WriteBatch, Vec<Waiter>)> {
        let mut queue = self.queue.lock();
        queue.writing_since = None;
        self.filled.wait_while(&mut queue, |queue| queue.waiting.is_empty() && !queue.closed);
        if queue.waiting.is_empty() {
            return None;
        }
        queue.batches_taken += 1;
        queue.writing_since = Some(Instant::now());
        Some((std::mem::take(&mut queue.batch), std::mem::take(&mut queue.waiting)))
    }

    fn write(&self, batch: WriteBatch, head: &File) -> Result<(), Failure> {
        let mut options = WriteOptions::default();
        options.set_sync(true);
        self.db.write_opt(batch, &options)?;
        let synced = self.db.latest_sequence_number();
        Ok(head.write_all_at([synced, !synced].map(u64::to_be_bytes).as_flattened(), 0)?)
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.shared.queue.lock().closed = true;
        self.shared.filled.notify_one();
        self.writer.take().and_then(|writer| writer.join().ok());
    }
}

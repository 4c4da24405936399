//! Whether this server is fit to lead: its disk has room and syncs, and its clock is right.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use authbase_model::Stamp;
use authbase_rpc::{Fault, Peers};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::log::Log;

const SYNC_TIME_MAX: Duration = Duration::from_secs(1);
const CLOCK_OFFSET_MS_MAX: u64 = 2000;
/// A larger step of the wall clock is a jump.
const STEP_MICROS_MAX: u64 = 500_000;
/// A jump is believed after this long, by when peers have had their say.
const JUMP_PROBATION: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("it is shutting down")]
    Leaving,
    #[error("its free disk space is below the reserve")]
    DiskFull,
    #[error("its disk has stalled")]
    DiskStalled,
    #[error("its clock is far from its peers' clocks")]
    ClockOff,
}

pub struct Health {
    folder: PathBuf,
    reserve_bytes: u64,
    free_bytes: AtomicU64,
    leaving: AtomicBool,
    started: Instant,
    /// The wall clock's reading at `started`, as last believed.
    origin_micros: AtomicU64,
    clock_off: AtomicBool,
    verdict: Mutex<Verdict>,
}

#[derive(Default)]
struct Verdict {
    problem: Option<Problem>,
    jumped_at: Option<Instant>,
}

fn wall_micros() -> u64 {
    Stamp::from_system_time(SystemTime::now()).0
}

impl Health {
    pub fn new(folder: PathBuf, reserve_bytes: u64) -> Self {
        let health = Self {
            folder,
            reserve_bytes,
            free_bytes: AtomicU64::new(u64::MAX),
            leaving: AtomicBool::new(false),
            started: Instant::now(),
            origin_micros: AtomicU64::new(wall_micros()),
            clock_off: AtomicBool::new(false),
            verdict: Mutex::default(),
        };
        health.measure_disk();
        health
    }

    /// The wall clock, less any jump that is not yet believed.
    pub fn now(&self) -> Stamp {
        Stamp(self.origin_micros.load(Relaxed) + self.started.elapsed().as_micros() as u64)
    }

    pub fn problem(&self) -> Option<Problem> {
        self.verdict.lock().problem
    }

    pub fn leave(&self) {
        self.leaving.store(true, Relaxed);
    }

    fn measure_disk(&self) {
        if let Ok(disk) = rustix::fs::statvfs(&self.folder) {
            self.free_bytes.store(disk.f_bavail.saturating_mul(disk.f_frsize), Relaxed);
        }
    }

    /// Leaders stop at the reserve. The rest of the server goes on into its first half, so that
    /// writes already taken can finish.
    pub fn has_spare_room(&self) -> bool {
        self.free_bytes.load(Relaxed) >= self.reserve_bytes / 2
    }

    pub fn free_and_reserve_bytes(&self) -> (u64, u64) {
        (self.free_bytes.load(Relaxed), self.reserve_bytes)
    }

    fn is_disk_full(&self) -> bool {
        self.free_bytes.load(Relaxed) < self.reserve_bytes
    }

    /// `could_hand_over` is asked only when writes are refused.
    pub fn check_writable(&self, could_hand_over: impl FnOnce() -> bool) -> Result<(), Fault> {
        let problem = match (self.is_disk_full(), self.clock_off.load(Relaxed)) {
            (true, _) => Problem::DiskFull,
            (_, true) => Problem::ClockOff,
            _ => return Ok(()),
        };
        let reason = format!("the region's server takes no writes: {problem}");
        Err(if could_hand_over() { Fault::NotNow(reason) } else { Fault::Unavailable(reason) })
    }

    /// Called many times a second.
    pub fn examine(&self, peers: &Peers, log: &Log) {
        self.measure_disk();
        let offsets = peers.clock_offsets_ms();
        let far = offsets.iter().filter(|offset| offset.unsigned_abs() > CLOCK_OFFSET_MS_MAX);
        let is_clock_off = far.count() > offsets.len().div_ceil(2);
        self.clock_off.store(is_clock_off, Relaxed);

        let mut verdict = self.verdict.lock();
        let origin = wall_micros().saturating_sub(self.started.elapsed().as_micros() as u64);
        let is_believed = origin.abs_diff(self.origin_micros.load(Relaxed)) <= STEP_MICROS_MAX
            || verdict.jumped_at.get_or_insert_with(Instant::now).elapsed() >= JUMP_PROBATION;
        if is_believed && !is_clock_off {
            verdict.jumped_at = None;
            self.origin_micros.store(origin, Relaxed);
        }

        let problem = [
            (self.leaving.load(Relaxed), Problem::Leaving),
            (self.is_disk_full(), Problem::DiskFull),
            (log.sync_time() > SYNC_TIME_MAX, Problem::DiskStalled),
            (is_clock_off, Problem::ClockOff),
        ];
        let problem = problem.into_iter().find_map(|(holds, problem)| holds.then_some(problem));
        peers.set_fit(problem.is_none());
        match (std::mem::replace(&mut verdict.problem, problem), problem) {
            (old, new) if old == new => {}
            (_, Some(Problem::Leaving)) => {}
            (_, Some(problem)) => tracing::warn!("this server is unfit to lead: {problem}"),
            (_, None) => tracing::info!("this server is fit to lead again"),
        }
    }
}

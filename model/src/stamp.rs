//! Commit times.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// Microseconds since the Unix epoch. Each write to a region has a later stamp than the last.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Stamp(pub u64);

impl Stamp {
    pub const MAX: Self = Self(u64::MAX);
    pub const DAY_MICROS: u64 = 86_400_000_000;

    pub fn from_system_time(time: SystemTime) -> Self {
        Self(time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as u64))
    }

    pub fn millis(self) -> u64 {
        self.0 / 1000
    }

    /// UTC days since the epoch.
    pub fn day(self) -> u32 {
        (self.0 / Self::DAY_MICROS) as u32
    }
}

//! What is asked of a process in order to watch it.

use authbase_metrics::Buckets;
use serde::{Deserialize, Serialize};

use crate::ServerId;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MonitorCall {
    /// Answers `Metrics`, for every role but the gateway's.
    Metrics,
    /// From a gateway to every master, active or not. Answers `Done`.
    Report { gateway: ServerId, interval: u64, logins: Logins },
    /// Answers `Logins`.
    Logins,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MonitorReply {
    Done,
    /// In Prometheus's text format.
    Metrics(String),
    /// The recent intervals that had logins, each summed over the gateways, oldest first.
    Logins(Vec<(u64, Logins)>),
}

/// The logins of one interval. Intervals are numbered from the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Logins {
    pub allowed: u64,
    pub refused: u64,
    /// The store could not answer.
    pub failed: u64,
    pub durations: Buckets,
}

impl Logins {
    pub const INTERVAL_SECONDS: u64 = 2;
    pub const INTERVALS_KEPT: u64 = 150;

    /// Joins each of two sets of counts with its like.
    pub fn combine(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            allowed: join(self.allowed, other.allowed),
            refused: join(self.refused, other.refused),
            failed: join(self.failed, other.failed),
            durations: std::array::from_fn(|at| join(self.durations[at], other.durations[at])),
        }
    }

    /// The number of the interval under way, and how long it has left.
    pub fn interval_now() -> (u64, std::time::Duration) {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        let interval = now.as_secs() / Self::INTERVAL_SECONDS;
        (interval, std::time::Duration::from_secs((interval + 1) * Self::INTERVAL_SECONDS) - now)
    }
}

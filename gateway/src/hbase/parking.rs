//! Keeps a scanner's walk between two of its replies, with the rows that it has read ahead. A new
//! walk of a prefixed table would seek in 256 places, and read those rows again.
//!
//! Invariant: a walk is handed out only for the stored state at which it stopped. Otherwise it could
//! repeat cells that another gateway has delivered.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::walk::Walk;

const WALKS_MAX: usize = 8;
/// From a walk's start. It bounds how long ago a row was read.
const AGE_MAX: Duration = Duration::from_secs(1);

/// A scanner's ID, and its stored state.
pub type Place = (String, Vec<u8>);

#[derive(Clone, Default)]
pub struct Parking(Arc<Mutex<Vec<(Place, Walk)>>>);

impl Parking {
    pub fn take(&self, place: &Place) -> Option<Walk> {
        let mut walks = self.0.lock();
        let at = walks.iter().position(|(parked_at, _)| parked_at == place)?;
        Some(walks.swap_remove(at).1).filter(is_fresh)
    }

    /// Drops the walk if there is no room.
    pub fn park(&self, place: Place, mut walk: Walk) {
        let mut walks = self.0.lock();
        if walks.len() == WALKS_MAX {
            return;
        }
        if !std::mem::replace(&mut walk.was_parked, true) {
            tokio::spawn(self.clone().tidy_at(walk.started + AGE_MAX));
        }
        if is_fresh(&walk) {
            walks.push((place, walk));
        }
    }

    async fn tidy_at(self, time: Instant) {
        sleep_until(time).await;
        self.0.lock().retain(|(_, walk)| is_fresh(walk));
    }
}

fn is_fresh(walk: &Walk) -> bool {
    walk.started.elapsed() < AGE_MAX
}

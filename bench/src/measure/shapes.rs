//! authbase beside itself: with other users logging in, and with more regions.

use std::path::Path;

use anyhow::Result;

use super::throughput::{Comparison, Entrant, Sweep};
use crate::systems::authbase::Authbase;
use crate::users::Order;

/// Uniform, Zipf-distributed and one busy account, in turn on one store.
pub fn skew(binary: &Path, flags: &[&str], sweep: &Sweep) -> Result<Comparison> {
    let store = Authbase::standalone(binary, flags, sweep.users)?;
    let orders =
        [("uniform", Order::Random), ("Zipf", Order::Zipf), ("one account", Order::Single)];
    let entrants =
        orders.map(|(name, order)| Entrant { name: name.into(), order, ..sweep.entrant(&store) });
    sweep.compare("by who logs in", &entrants)
}

/// A cluster as it starts, beside one whose `users` has `many` regions.
pub fn regions(binary: &Path, flags: &[&str], sweep: &Sweep, many: usize) -> Result<Comparison> {
    let start = || Authbase::cluster(binary, flags, sweep.users);
    let mut clusters = [start()?, start()?];
    clusters[1].split_users(many)?;
    let entrants = clusters.iter().map(|cluster| {
        let name = format!("{} regions", cluster.regions("users")?.len());
        Ok(Entrant { name, ..sweep.entrant(cluster) })
    });
    sweep.compare("three servers, by regions", &entrants.collect::<Result<Vec<_>>>()?)
}

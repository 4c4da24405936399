//! Where the logins of consecutive IDs land, with the hash prefix and without.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use authbase_testbed::Standalone;
use serde::Serialize;

use crate::load::Load;
use crate::logins::Logins;
use crate::systems::System;
use crate::systems::authbase::Authbase;
use crate::users::User;

/// As many as a prefixed `users` table starts with.
const REGIONS: u32 = 8;

#[derive(Serialize)]
pub struct Spread {
    pub hash_prefix: bool,
    /// For each region of `users`, in key order.
    pub writes: Vec<u64>,
    /// How far the furthest region is from the mean.
    pub deviation_percent: f64,
}

/// The newest tenth of the users log in once each, in ID order.
pub fn run(binary: &Path, users: u32) -> Result<Vec<Spread>> {
    ensure!(users >= 10 * REGIONS, "the spread needs at least {} users", 10 * REGIONS);
    let measure = |hash_prefix: bool| {
        // Regions must stay as they are, however hot they get.
        let flags = ["--hash-prefix", &hash_prefix.to_string(), "--split-rate", "1000000000"];
        let store = Authbase::standalone(binary, &flags, users)?;
        if !hash_prefix {
            split_evenly(&store, users)?;
        }
        let before = store.regions("users")?;
        let newest = (users - users / 10..users).map(User);
        Load::new(store.addresses(), 100).run(&mut Logins::new(store.protocol(), newest))?;
        let after = store.regions("users")?;
        ensure!(after.iter().map(|it| it.id).eq(before.iter().map(|it| it.id)), "a region split");

        let writes: Vec<u64> = after.iter().zip(before).map(|(a, b)| a.writes - b.writes).collect();
        Ok(Spread { hash_prefix, deviation_percent: deviation_percent(&writes), writes })
    };
    [true, false].into_iter().map(measure).collect()
}

/// The best that an operator could do: equal numbers of users.
fn split_evenly(store: &Authbase<Standalone>, users: u32) -> Result<()> {
    for part in 1..REGIONS {
        let last = store.regions("users")?.pop().context("`users` has no region")?;
        let boundary = User(users / REGIONS * part).to_string();
        store.admin.json(&["split", &last.id.to_string(), "--at", &boundary])?;
    }
    Ok(())
}

fn deviation_percent(writes: &[u64]) -> f64 {
    let mean = writes.iter().sum::<u64>() as f64 / writes.len() as f64;
    writes.iter().map(|&count| 100.0 * (count as f64 - mean).abs() / mean).fold(0.0, f64::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_furthest_region_counts_on_either_side_of_the_mean() {
        assert_eq!(deviation_percent(&[110, 110, 80]), 20.0);
        assert_eq!(deviation_percent(&[0, 0, 0, 400]), 300.0);
    }
}

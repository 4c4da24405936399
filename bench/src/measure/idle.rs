//! The CPU time that a server with many regions takes while nobody calls it.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use authbase_testbed::Cluster;
use serde::Serialize;

use crate::usage::cpu_time;

const REGIONS: &str = "256";
const MEMBERS: usize = 3;

/// Lets the work of creating the regions end.
const SETTLE: Duration = Duration::from_secs(5);

#[derive(Serialize)]
pub struct Idle {
    pub server: String,
    /// Every server holds a replica of each.
    pub regions: usize,
    pub percent_of_core: f64,
}

pub fn run(binary: &Path, flags: &[&str], duration: Duration) -> Result<Vec<Idle>> {
    let cluster = Cluster::start(binary, MEMBERS, flags)?;
    cluster.json(&["table", "create", "idle", "--family=data", "--regions", REGIONS])?;
    cluster.wait_until_replicated(MEMBERS)?;
    sleep(SETTLE);

    let sample = || -> Result<Vec<Duration>> {
        cluster.members.iter().map(|member| cpu_time(&[member.id()])).collect()
    };
    let before = sample()?;
    sleep(duration);
    let after = sample()?;

    let regions = cluster.json(&["regions"])?.as_array().context("no list of regions")?.len();
    let spent = after.into_iter().zip(before).map(|(after, before)| after - before);
    let idle = cluster.members.iter().zip(spent).map(|(member, spent)| Idle {
        server: member.name().to_owned(),
        regions,
        percent_of_core: 100.0 * spent.div_duration_f64(duration),
    });
    Ok(idle.collect())
}

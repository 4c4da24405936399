//! One timed run, and what it cost the servers and the client.

use std::time::Duration;

use anyhow::Result;

use crate::load::{Load, Outcome, Workload};
use crate::systems::System;
use crate::usage::cpu_time;

pub struct Timed {
    pub outcome: Outcome,
    /// `None`, like the memory, for servers that we did not start.
    pub server_cpu: Option<Duration>,
    pub client_cpu: Duration,
    pub peak_memory_mib: Option<f64>,
}

impl Timed {
    /// Connecting is left out: for PostgreSQL it would outweigh the logins.
    pub fn run(
        system: &dyn System,
        load: &Load,
        warm_up: Duration,
        workload: &mut impl Workload,
    ) -> Result<Self> {
        let mut pool = load.connect(workload.wire())?;
        Load { duration: warm_up, ..load.clone() }.run_on(&mut pool, workload, drop)?;

        let client = [std::process::id()];
        let before = (system.cpu_time()?, cpu_time(&client)?);
        let outcome = load.run_on(&mut pool, workload, drop)?;
        let client_cpu = cpu_time(&client)? - before.1;
        let server_cpu = system.cpu_time()?.saturating_sub(before.0);
        let is_ours = !system.process_ids().is_empty();
        Ok(Self {
            outcome,
            server_cpu: is_ours.then_some(server_cpu),
            client_cpu,
            peak_memory_mib: is_ours.then_some(system.peak_memory_mib()?),
        })
    }

    pub fn us_per_job(&self, cpu: Duration) -> f64 {
        cpu.as_micros() as f64 / self.outcome.latency_us.len() as f64
    }
}

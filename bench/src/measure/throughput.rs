//! Two-step logins a second, and their cost, against the number of connections.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;

use super::median;
use crate::load::Load;
use crate::logins::Logins;
use crate::systems::System;
use crate::usage::{cpu_time, peak_memory_mib};
use crate::users::Order;

#[derive(Clone, Serialize)]
pub struct Sweep {
    pub users: u32,
    pub order: Order,
    pub connections: Vec<usize>,
    pub rounds: u32,
    pub seconds: f64,
    pub warm_up_seconds: f64,
    pub rate: Option<f64>,
}

/// One system at one number of connections.
#[derive(Serialize)]
pub struct Point {
    pub system: &'static str,
    pub connections: usize,
    /// Medians over the rounds, but the worst for `max_ms` and memory, and
    /// totals for the counts.
    #[serde(flatten)]
    pub summary: Figures,
    pub rounds: Vec<Figures>,
}

#[derive(Serialize)]
pub struct Figures {
    pub logins_per_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub p999_ms: f64,
    pub max_ms: f64,
    /// `None` for servers that we did not start.
    pub server_cpu_us_per_login: Option<f64>,
    pub client_cpu_us_per_login: f64,
    pub peak_memory_mib: Option<f64>,
    pub logins: u64,
    pub errors: u64,
    pub unanswered: u64,
}

impl Sweep {
    pub fn run(&self, systems: &mut [&mut dyn System]) -> Result<Vec<Point>> {
        let mut points = Vec::new();
        let mut seed = 0;
        for &connections in &self.connections {
            let mut rounds: Vec<Vec<Figures>> = systems.iter().map(|_| Vec::new()).collect();
            for _ in 0..self.rounds {
                seed += 1;
                for (system, rounds) in systems.iter_mut().zip(&mut rounds) {
                    let label = format!("{}, {connections} connections", system.name());
                    let figures =
                        self.measure(*system, connections, seed).context(label.clone())?;
                    eprintln!("{label}: {:.0} logins a second", figures.logins_per_second);
                    rounds.push(figures);
                }
            }
            points.extend(systems.iter().zip(rounds).map(|(system, rounds)| Point {
                system: system.name(),
                connections,
                summary: summarise(&rounds),
                rounds,
            }));
        }
        Ok(points)
    }

    fn measure(&self, system: &mut dyn System, connections: usize, seed: u64) -> Result<Figures> {
        system.prepare_run()?;
        let mut logins = Logins::new(system.protocol(), self.order.users(self.users, seed));
        let mut run_for = |seconds| {
            let duration = Duration::from_secs_f64(seconds);
            Load { duration, rate: self.rate, ..Load::new(system.addresses(), connections) }
                .run(&mut logins)
        };
        run_for(self.warm_up_seconds)?;

        let (servers, client) = (system.process_ids(), [std::process::id()]);
        let before = (cpu_time(&servers)?, cpu_time(&client)?);
        let outcome = run_for(self.seconds)?;
        let (server_cpu, client_cpu) =
            (cpu_time(&servers)? - before.0, cpu_time(&client)? - before.1);

        let logins = outcome.latency_us.len();
        let us_per_login = |cpu: Duration| cpu.as_micros() as f64 / logins as f64;
        let latency_ms = |quantile| outcome.latency_us.value_at_quantile(quantile) as f64 / 1e3;
        let is_ours = !servers.is_empty();
        Ok(Figures {
            logins_per_second: logins as f64 / outcome.elapsed.as_secs_f64(),
            p50_ms: latency_ms(0.5),
            p99_ms: latency_ms(0.99),
            p999_ms: latency_ms(0.999),
            max_ms: latency_ms(1.0),
            server_cpu_us_per_login: is_ours.then(|| us_per_login(server_cpu)),
            client_cpu_us_per_login: us_per_login(client_cpu),
            peak_memory_mib: is_ours.then_some(peak_memory_mib(&servers)?),
            logins,
            errors: outcome.errors,
            unanswered: outcome.unanswered,
        })
    }
}

fn summarise(rounds: &[Figures]) -> Figures {
    let median_of = |figure: fn(&Figures) -> f64| median(rounds.iter().map(figure));
    let total_of = |count: fn(&Figures) -> u64| rounds.iter().map(count).sum();
    let server_cpu = median(rounds.iter().filter_map(|it| it.server_cpu_us_per_login));
    Figures {
        logins_per_second: median_of(|it| it.logins_per_second),
        p50_ms: median_of(|it| it.p50_ms),
        p99_ms: median_of(|it| it.p99_ms),
        p999_ms: median_of(|it| it.p999_ms),
        max_ms: rounds.iter().map(|it| it.max_ms).fold(0.0, f64::max),
        server_cpu_us_per_login: Some(server_cpu).filter(|cpu| !cpu.is_nan()),
        client_cpu_us_per_login: median_of(|it| it.client_cpu_us_per_login),
        peak_memory_mib: rounds.iter().filter_map(|it| it.peak_memory_mib).reduce(f64::max),
        logins: total_of(|it| it.logins),
        errors: total_of(|it| it.errors),
        unanswered: total_of(|it| it.unanswered),
    }
}

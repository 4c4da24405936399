//! How many logins still succeed when a store is offered more than it can take.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::throughput::Sweep;
use super::timed::Timed;
use super::{median, quantile_ms};
use crate::load::{Load, Workload};
use crate::logins::Logins;
use crate::passwords::PasswordStore;
use crate::report::table;
use crate::systems::System;
use crate::systems::authbase::Authbase;

/// Past the server's own time limits, so that its 503 is seen.
const TIME_OUT: Duration = Duration::from_secs(25);

/// One kind of login under one load.
#[derive(Serialize)]
pub struct Overload {
    pub logins: &'static str,
    pub load: &'static str,
    pub connections: usize,
    pub rounds: Vec<Round>,
}

#[derive(Serialize)]
pub struct Round {
    pub offered_per_second: Option<f64>,
    /// Logins that succeeded while the load lasted.
    pub goodput_per_second: f64,
    /// Of the same round's peak.
    pub percent_of_peak: f64,
    pub succeeded: u64,
    pub refused_with_503: u64,
    /// Other 5xx replies, broken connections and time-outs.
    pub other_failures: u64,
    /// Arrivals that found no free connection.
    pub unsent: u64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub client_cores: f64,
    pub peak_memory_mib: Option<f64>,
}

/// The peak is taken on the first of the sweep's numbers of connections, and the rest on `many`.
pub fn run(binary: &Path, flags: &[&str], sweep: &Sweep, many: usize) -> Result<Vec<Overload>> {
    let users = || sweep.order.users(sweep.users, 1);
    let mut overloads = {
        let store = Authbase::standalone(binary, flags, sweep.users)?;
        measure("two-step", &store, sweep, many, &mut Logins::new(store.protocol(), users()))?
    };
    let passwords = PasswordStore::start(binary, flags, sweep.users)?;
    let mut logins = passwords.logins(users());
    overloads.extend(measure("one-step", &passwords.store, sweep, many, &mut logins)?);
    Ok(overloads)
}

fn measure(
    logins: &'static str,
    store: &dyn System,
    sweep: &Sweep,
    many: usize,
    workload: &mut impl Workload,
) -> Result<Vec<Overload>> {
    let loads = [
        ("peak", sweep.connections[0], None),
        ("full speed", many, None),
        ("twice the peak", many, Some(2.0)),
    ];
    let mut overloads = loads.map(|(load, connections, _)| Overload {
        logins,
        load,
        connections,
        rounds: Vec::new(),
    });
    for _ in 0..sweep.rounds {
        let mut peak = None;
        for ((name, connections, factor), overload) in loads.into_iter().zip(&mut overloads) {
            let label = format!("{logins} logins, {connections} connections, {name}");
            let rate = factor.zip(peak).map(|(factor, peak)| factor * peak);
            let load = sweep.load(store, connections);
            let load = Load { rate, sheds: true, resend_after: TIME_OUT, ..load };
            let Timed { outcome, client_cpu, peak_memory_mib, .. } =
                Timed::run(store, &load, sweep.warm_up(), workload).context(label.clone())?;

            // Those that end while the queues drain have the server to themselves.
            let in_time = outcome.done_in_time as f64 / sweep.seconds;
            let goodput_per_second = if peak.is_some() { in_time } else { outcome.per_second() };
            eprintln!("{label}: {goodput_per_second:.0} succeed a second");
            let peak = *peak.get_or_insert(goodput_per_second);
            ensure!(peak > 0.0, "{label}: no login succeeded");
            overload.rounds.push(Round {
                offered_per_second: rate,
                goodput_per_second,
                percent_of_peak: 100.0 * goodput_per_second / peak,
                succeeded: outcome.latency_us.len(),
                refused_with_503: outcome.unavailable,
                other_failures: outcome.errors - outcome.unavailable + outcome.unanswered,
                unsent: outcome.unsent,
                p50_ms: quantile_ms(&outcome.latency_us, 0.5),
                p99_ms: quantile_ms(&outcome.latency_us, 0.99),
                client_cores: client_cpu.div_duration_f64(outcome.elapsed),
                peak_memory_mib,
            });
        }
    }
    Ok(overloads.into())
}

impl Overload {
    pub fn median(&self, figure: fn(&Round) -> f64) -> f64 {
        median(self.rounds.iter().map(figure))
    }
}

pub fn summary(overloads: &[Overload]) -> String {
    table(overloads.iter().map(|it| {
        let total = |count: fn(&Round) -> u64| it.rounds.iter().map(count).sum::<u64>().to_string();
        let memory = it.rounds.iter().filter_map(|it| it.peak_memory_mib).fold(0.0, f64::max);
        vec![
            ("Logins", it.logins.to_owned()),
            ("Load", it.load.to_owned()),
            ("Connections", it.connections.to_string()),
            ("Goodput/s", format!("{:.0}", it.median(|it| it.goodput_per_second))),
            ("Of peak", format!("{:.0}%", it.median(|it| it.percent_of_peak))),
            ("Succeeded", total(|it| it.succeeded)),
            ("503", total(|it| it.refused_with_503)),
            ("Other failures", total(|it| it.other_failures)),
            ("Unsent", total(|it| it.unsent)),
            ("p50 ms", format!("{:.1}", it.median(|it| it.p50_ms))),
            ("p99 ms", format!("{:.1}", it.median(|it| it.p99_ms))),
            ("Client cores", format!("{:.2}", it.median(|it| it.client_cores))),
            ("Peak MiB", format!("{memory:.0}")),
        ]
    }))
}

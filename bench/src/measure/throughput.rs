//! Two-step logins a second, their cost and their latency, against the number of connections.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;

use super::timed::Timed;
use super::{median, quantile_ms};
use crate::load::Load;
use crate::logins::Logins;
use crate::report::{optional, table};
use crate::systems::System;
use crate::users::Order;

/// The share of its peak that a system is offered when its latency is taken.
pub const STEADY_SHARE: f64 = 0.7;

#[derive(Clone, Serialize)]
pub struct Sweep {
    pub users: u32,
    pub order: Order,
    pub connections: Vec<usize>,
    pub rounds: u32,
    pub seconds: f64,
    pub warm_up_seconds: f64,
    /// Takes the place of the rounds at full speed.
    pub rate: Option<f64>,
    /// Whether rounds at a fixed rate follow those at full speed.
    pub takes_latency: bool,
}

/// One side of a comparison. Several may share a system.
pub struct Entrant<'a> {
    pub name: String,
    pub system: &'a dyn System,
    pub users: u32,
    pub order: Order,
}

#[derive(Serialize)]
pub struct Comparison {
    pub title: &'static str,
    pub points: Vec<Point>,
}

/// One entrant at one number of connections.
#[derive(Serialize)]
pub struct Point {
    pub system: String,
    pub connections: usize,
    pub full_speed: Option<Rounds>,
    pub fixed_rate: Option<Rounds>,
}

#[derive(Serialize)]
pub struct Rounds {
    pub offered_per_second: Option<f64>,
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
    /// From when a login was due until it was sent. It is part of the latency.
    pub start_delay_p50_ms: f64,
    pub start_delay_p99_ms: f64,
    /// `None` for servers that we did not start.
    pub server_cpu_us_per_login: Option<f64>,
    pub client_cpu_us_per_login: f64,
    pub peak_memory_mib: Option<f64>,
    pub logins: u64,
    pub errors: u64,
    pub unanswered: u64,
}

impl Sweep {
    pub fn entrant<'a>(&self, system: &'a dyn System) -> Entrant<'a> {
        Entrant { name: system.name().to_owned(), system, users: self.users, order: self.order }
    }

    pub fn duration(&self) -> Duration {
        Duration::from_secs_f64(self.seconds)
    }

    pub fn warm_up(&self) -> Duration {
        Duration::from_secs_f64(self.warm_up_seconds)
    }

    /// One run's load, at full speed.
    pub fn load(&self, system: &dyn System, connections: usize) -> Load {
        Load { duration: self.duration(), ..Load::new(system.addresses(), connections) }
    }

    pub fn compare(&self, title: &'static str, entrants: &[Entrant]) -> Result<Comparison> {
        let mut points = Vec::new();
        for &connections in &self.connections {
            let (mut full_speed, mut rates) = (Vec::new(), vec![self.rate; entrants.len()]);
            if self.rate.is_none() {
                full_speed = self.in_turns(entrants, connections, &rates)?;
                let peaks = entrants.iter().zip(&full_speed);
                let peaks = peaks.map(|(it, run)| (run.summary.logins_per_second, it.system));
                let peaks = peaks.map(|(peak, system)| (peak, system.sets_the_pace()));
                rates = steady_rates(&peaks.collect::<Vec<_>>()).into_iter().map(Some).collect();
            }
            let is_paced = self.takes_latency || self.rate.is_some();
            let fixed_rate = is_paced.then(|| self.in_turns(entrants, connections, &rates));
            let mut fixed_rate = fixed_rate.transpose()?.into_iter().flatten();
            let mut full_speed = full_speed.into_iter();
            points.extend(entrants.iter().map(|entrant| Point {
                system: entrant.name.clone(),
                connections,
                full_speed: full_speed.next(),
                fixed_rate: fixed_rate.next(),
            }));
        }
        Ok(Comparison { title, points })
    }

    fn in_turns(
        &self,
        entrants: &[Entrant],
        connections: usize,
        rates: &[Option<f64>],
    ) -> Result<Vec<Rounds>> {
        let mut all: Vec<Vec<Figures>> = entrants.iter().map(|_| Vec::new()).collect();
        for _ in 0..self.rounds {
            // Never an earlier run's, whose users a large store would have in its cache.
            let seed = rand::random();
            for ((entrant, &rate), rounds) in entrants.iter().zip(rates).zip(&mut all) {
                let pace = if rate.is_some() { "a fixed rate" } else { "full speed" };
                let label = format!("{}, {connections} connections, {pace}", entrant.name);
                let figures = self.measure(entrant, connections, rate, seed);
                let figures = figures.context(label.clone())?;
                eprintln!("{label}: {:.0} logins a second", figures.logins_per_second);
                rounds.push(figures);
            }
        }
        let summarised = all.into_iter().zip(rates).map(|(rounds, &offered_per_second)| Rounds {
            offered_per_second,
            summary: summarise(&rounds),
            rounds,
        });
        Ok(summarised.collect())
    }

    fn measure(
        &self,
        Entrant { system, users, order, .. }: &Entrant,
        connections: usize,
        rate: Option<f64>,
        seed: u64,
    ) -> Result<Figures> {
        system.prepare_run()?;
        let mut logins = Logins::new(system.protocol(), order.users(*users, seed));
        let load = Load { rate, ..self.load(*system, connections) };
        let timed = Timed::run(*system, &load, self.warm_up(), &mut logins)?;
        let outcome = &timed.outcome;
        Ok(Figures {
            logins_per_second: outcome.per_second(),
            p50_ms: quantile_ms(&outcome.latency_us, 0.5),
            p99_ms: quantile_ms(&outcome.latency_us, 0.99),
            p999_ms: quantile_ms(&outcome.latency_us, 0.999),
            max_ms: quantile_ms(&outcome.latency_us, 1.0),
            start_delay_p50_ms: quantile_ms(&outcome.start_delay_us, 0.5),
            start_delay_p99_ms: quantile_ms(&outcome.start_delay_us, 0.99),
            server_cpu_us_per_login: timed.server_cpu.map(|cpu| timed.us_per_job(cpu)),
            client_cpu_us_per_login: timed.us_per_job(timed.client_cpu),
            peak_memory_mib: timed.peak_memory_mib,
            logins: outcome.latency_us.len(),
            errors: outcome.errors,
            unanswered: outcome.unanswered,
        })
    }
}

/// The rate to offer each system, given its peak and whether it sets the pace.
fn steady_rates(peaks: &[(f64, bool)]) -> Vec<f64> {
    let setters = peaks.iter().filter(|(_, sets_the_pace)| *sets_the_pace);
    let slowest = setters.map(|(peak, _)| *peak).fold(f64::INFINITY, f64::min);
    peaks.iter().map(|(peak, _)| STEADY_SHARE * peak.min(slowest)).collect()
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
        start_delay_p50_ms: median_of(|it| it.start_delay_p50_ms),
        start_delay_p99_ms: median_of(|it| it.start_delay_p99_ms),
        server_cpu_us_per_login: Some(server_cpu).filter(|cpu| !cpu.is_nan()),
        client_cpu_us_per_login: median_of(|it| it.client_cpu_us_per_login),
        peak_memory_mib: rounds.iter().filter_map(|it| it.peak_memory_mib).reduce(f64::max),
        logins: total_of(|it| it.logins),
        errors: total_of(|it| it.errors),
        unanswered: total_of(|it| it.unanswered),
    }
}

impl Point {
    fn summaries(&self) -> impl Iterator<Item = &Figures> {
        self.full_speed.iter().chain(&self.fixed_rate).map(|rounds| &rounds.summary)
    }

    /// Where the rate and the CPU time come from: full speed, if that was run.
    pub fn cost(&self) -> &Figures {
        self.summaries().next().expect("one kind of round is always run")
    }

    pub fn latency(&self) -> Option<&Figures> {
        self.fixed_rate.as_ref().map(|rounds| &rounds.summary)
    }
}

impl Comparison {
    pub fn table(&self) -> String {
        let groups = self.points.chunk_by(|left, right| left.connections == right.connections);
        table(groups.flat_map(|group| group.iter().map(|point| row(point, &group[0]))))
    }
}

fn row(point: &Point, first: &Point) -> Vec<(&'static str, String)> {
    let (cost, latency) = (point.cost(), point.latency());
    let share = 100.0 * cost.logins_per_second / first.cost().logins_per_second;
    let offered = point.fixed_rate.as_ref().and_then(|it| it.offered_per_second);
    let memory = point.summaries().filter_map(|it| it.peak_memory_mib).reduce(f64::max);
    vec![
        ("System", point.system.clone()),
        ("Connections", point.connections.to_string()),
        ("Logins/s", format!("{:.0}", cost.logins_per_second)),
        ("Of the first", format!("{share:.0}%")),
        ("Server µs", optional(cost.server_cpu_us_per_login, 0)),
        ("Client µs", format!("{:.0}", cost.client_cpu_us_per_login)),
        ("Offered/s", optional(offered, 0)),
        ("p50 ms", optional(latency.map(|it| it.p50_ms), 2)),
        ("p99 ms", optional(latency.map(|it| it.p99_ms), 2)),
        ("p99.9 ms", optional(latency.map(|it| it.p999_ms), 2)),
        ("Peak MiB", optional(memory, 0)),
        ("Errors", point.summaries().map(|it| it.errors + it.unanswered).sum::<u64>().to_string()),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_get_the_rate_of_the_slower_main_system_unless_they_are_slower_still() {
        let peaks = [(400.0, true), (200.0, true), (100.0, false), (900.0, false)];
        assert_eq!(steady_rates(&peaks), [140.0, 140.0, 70.0, 140.0]);
    }
}

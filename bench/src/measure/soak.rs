//! A long run at a steady rate, through splits, merges and compactions.

use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{mem, thread};

use anyhow::{Context, Result};
use authbase_testbed::Standalone;
use hdrhistogram::Histogram;
use serde::Serialize;

use super::quantile_ms;
use super::throughput::{STEADY_SHARE, Sweep};
use crate::chart::Curve;
use crate::load::Load;
use crate::logins::Logins;
use crate::report::{optional, table};
use crate::systems::System;
use crate::systems::authbase::{Authbase, Region};
use crate::usage::resident_memory_mib;

const INTERVALS: u32 = 30;

/// Memory and the log rise and fall within an interval, and files come and go.
const SAMPLE_EVERY: Duration = Duration::from_millis(250);
const MIB: f64 = (1 << 20) as f64;

#[derive(Serialize)]
pub struct Soak {
    /// `None` if the rate was given.
    pub peak_per_second: Option<f64>,
    pub offered_per_second: f64,
    pub logins: u64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub p999_ms: f64,
    pub max_ms: f64,
    /// 5xx replies and unanswered requests.
    pub errors: u64,
    pub intervals: Vec<Interval>,
}

#[derive(Serialize)]
pub struct Interval {
    pub end_minute: f64,
    /// What was done to a region at its start.
    pub change: Option<&'static str>,
    pub logins_per_second: f64,
    pub p999_ms: f64,
    pub max_ms: f64,
    pub resident_mib: f64,
    pub log_mib: f64,
    pub rows_mib: f64,
    /// Files of rows that went away, as they do when a compaction has read them.
    pub files_compacted: usize,
}

pub fn run(binary: &Path, flags: &[&str], sweep: &Sweep, duration: Duration) -> Result<Soak> {
    let store = Authbase::standalone(binary, flags, sweep.users)?;
    let connections = sweep.connections[0];
    let (peak_per_second, offered_per_second) = match sweep.rate {
        Some(rate) => (None, rate),
        None => {
            let search =
                Sweep { connections: vec![connections], takes_latency: false, ..sweep.clone() };
            let peak = search.compare("", &[sweep.entrant(&store)])?;
            let peak = peak.points[0].cost().logins_per_second;
            (Some(peak), STEADY_SHARE * peak)
        }
    };

    let load = Load { duration, rate: Some(offered_per_second), ..sweep.load(&store, connections) };
    let mut logins = Logins::new(store.protocol(), sweep.order.users(sweep.users, 0));
    let mut pool = load.connect(store.protocol().wire())?;
    let recent_us = Mutex::new(Histogram::new(3)?);
    let note = |latency: Duration| {
        *recent_us.lock().expect("no holder panics") += latency.as_micros() as u64;
    };
    let (outcome, intervals) = thread::scope(|scope| {
        let running = scope.spawn(|| load.run_on(&mut pool, &mut logins, note));
        let intervals = watch(&store, duration, &recent_us, || running.is_finished());
        if let Err(error) = &intervals {
            eprintln!("The soak has failed, and waits for its load to end: {error:#}");
        }
        anyhow::Ok((running.join().expect("the load does not panic")?, intervals?))
    })?;
    Ok(Soak {
        peak_per_second,
        offered_per_second,
        logins: outcome.latency_us.len(),
        p50_ms: quantile_ms(&outcome.latency_us, 0.5),
        p99_ms: quantile_ms(&outcome.latency_us, 0.99),
        p999_ms: quantile_ms(&outcome.latency_us, 0.999),
        max_ms: quantile_ms(&outcome.latency_us, 1.0),
        errors: outcome.errors + outcome.unanswered,
        intervals,
    })
}

/// Of every three intervals, the first begins with a split and the third with its undoing.
fn watch(
    store: &Authbase<Standalone>,
    duration: Duration,
    recent_us: &Mutex<Histogram<u64>>,
    has_ended: impl Fn() -> bool,
) -> Result<Vec<Interval>> {
    let started = Instant::now();
    let (mut intervals, mut halves) = (Vec::new(), Vec::new());
    let (mut start, mut files) = (Duration::ZERO, store.row_files()?);
    for number in 0..INTERVALS {
        let change = match number % 3 {
            0 => {
                halves = split(store, number as usize / 3)?;
                Some("split")
            }
            2 => {
                store.admin.json(&["merge", &halves[0], &halves[1]])?;
                Some("merge")
            }
            _ => None,
        };
        let (mut resident_mib, mut log_bytes, mut files_compacted) = (0.0_f64, 0, 0);
        loop {
            let left = (duration * (number + 1) / INTERVALS).saturating_sub(started.elapsed());
            thread::sleep(left.min(SAMPLE_EVERY));
            resident_mib = resident_mib.max(resident_memory_mib(&store.process_ids())?);
            log_bytes = log_bytes.max(store.log_bytes()?);
            let earlier = mem::replace(&mut files, store.row_files()?);
            files_compacted += earlier.difference(&files).count();
            if left <= SAMPLE_EVERY || has_ended() {
                break;
            }
        }
        let fresh = Histogram::new(3)?;
        let latency_us = mem::replace(&mut *recent_us.lock().expect("no holder panics"), fresh);
        let end = started.elapsed();
        let interval = Interval {
            end_minute: end.as_secs_f64() / 60.0,
            change,
            logins_per_second: latency_us.len() as f64 / (end - start).as_secs_f64(),
            p999_ms: quantile_ms(&latency_us, 0.999),
            max_ms: quantile_ms(&latency_us, 1.0),
            resident_mib,
            log_mib: log_bytes as f64 / MIB,
            rows_mib: store.row_bytes()? as f64 / MIB,
            files_compacted,
        };
        let cells = interval.row().into_iter().map(|(heading, cell)| format!("{heading} {cell}"));
        eprintln!("{}", cells.collect::<Vec<_>>().join(", "));
        intervals.push(interval);
        start = end;
        if has_ended() {
            break;
        }
    }
    Ok(intervals)
}

/// Takes the regions in turn, and gives the IDs of the halves.
fn split(store: &Authbase<Standalone>, turn: usize) -> Result<Vec<String>> {
    let regions = store.regions("users")?;
    let region = regions.iter().cycle().nth(turn).context("`users` has no region")?;
    let halves: [Region; 2] =
        serde_json::from_value(store.admin.json(&["split", &region.id.to_string()])?)?;
    Ok(halves.map(|half| half.id.to_string()).into())
}

impl Interval {
    fn row(&self) -> Vec<(&'static str, String)> {
        vec![
            ("Minute", format!("{:.2}", self.end_minute)),
            ("Change", self.change.unwrap_or("-").to_owned()),
            ("Logins/s", format!("{:.0}", self.logins_per_second)),
            ("p99.9 ms", format!("{:.1}", self.p999_ms)),
            ("Max ms", format!("{:.1}", self.max_ms)),
            ("Resident MiB", format!("{:.0}", self.resident_mib)),
            ("Log MiB", format!("{:.0}", self.log_mib)),
            ("Rows MiB", format!("{:.0}", self.rows_mib)),
            ("Files compacted", self.files_compacted.to_string()),
        ]
    }
}

impl Soak {
    pub fn tables(&self) -> String {
        let whole = vec![
            ("Peak/s", optional(self.peak_per_second, 0)),
            ("Offered/s", format!("{:.0}", self.offered_per_second)),
            ("Logins", self.logins.to_string()),
            ("p50 ms", format!("{:.2}", self.p50_ms)),
            ("p99 ms", format!("{:.2}", self.p99_ms)),
            ("p99.9 ms", format!("{:.2}", self.p999_ms)),
            ("Max ms", format!("{:.1}", self.max_ms)),
            ("Errors", self.errors.to_string()),
        ];
        table(self.intervals.iter().map(Interval::row)) + &table([whole].into_iter())
    }

    pub fn curves(&self) -> Vec<Curve> {
        type Figure = fn(&Interval) -> f64;
        let curve = |title, figures: &[(&'static str, Figure)]| {
            let points =
                |figure: Figure| self.intervals.iter().map(move |it| (it.end_minute, figure(it)));
            let lines = figures.iter().map(|&(name, figure)| (name, points(figure).collect()));
            Curve { title, axis: "minutes", lines: lines.collect() }
        };
        vec![
            curve("Latency, in ms", &[("p99.9", |it| it.p999_ms), ("worst", |it| it.max_ms)]),
            curve(
                "Memory and log, in MiB",
                &[("resident memory", |it| it.resident_mib), ("Raft log", |it| it.log_mib)],
            ),
            curve("On disk, in MiB", &[("rows and events", |it| it.rows_mib)]),
        ]
    }
}

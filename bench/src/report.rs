//! The results of one command, as JSON, Markdown tables and a chart.

use std::collections::BTreeMap;
use std::{fs, thread};

use anyhow::Result;
use serde::Serialize;

use crate::chart::{self, Bar, Panel};
use crate::measure::failover::{Failover, Fault};
use crate::measure::idle::Idle;
use crate::measure::median;
use crate::measure::spread::Spread;
use crate::measure::throughput::{Point, Sweep};

#[derive(Serialize)]
pub struct Report {
    format_version: u32,
    processor: Option<String>,
    cores: usize,
    settings: Sweep,
    pub versions: BTreeMap<&'static str, String>,
    pub throughput: Vec<Point>,
    pub spread: Vec<Spread>,
    pub failover: Vec<Failover>,
    pub idle: Vec<Idle>,
}

impl Report {
    pub fn new(settings: Sweep) -> Result<Self> {
        let processor = fs::read_to_string("/proc/cpuinfo")?
            .lines()
            .find_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1.to_owned()));
        Ok(Self {
            format_version: 1,
            processor,
            cores: thread::available_parallelism()?.get(),
            settings,
            versions: BTreeMap::new(),
            throughput: Vec::new(),
            spread: Vec::new(),
            failover: Vec::new(),
            idle: Vec::new(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.throughput.len() + self.spread.len() + self.failover.len() + self.idle.len() == 0
    }

    pub fn tables(&self) -> String {
        let optional = |value: Option<f64>| value.map_or("-".to_owned(), |it| format!("{it:.0}"));
        let throughput =
            self.throughput.iter().map(|Point { system, connections, summary, .. }| {
                vec![
                    ("System", system.to_string()),
                    ("Connections", connections.to_string()),
                    ("Logins/s", format!("{:.0}", summary.logins_per_second)),
                    ("p50 ms", format!("{:.2}", summary.p50_ms)),
                    ("p99 ms", format!("{:.2}", summary.p99_ms)),
                    ("p99.9 ms", format!("{:.2}", summary.p999_ms)),
                    ("Server µs", optional(summary.server_cpu_us_per_login)),
                    ("Client µs", format!("{:.0}", summary.client_cpu_us_per_login)),
                    ("Peak MiB", optional(summary.peak_memory_mib)),
                    ("Errors", (summary.errors + summary.unanswered).to_string()),
                ]
            });
        let spread = self.spread.iter().map(|spread| {
            vec![
                ("Hash prefix", spread.hash_prefix.to_string()),
                ("Writes by region", format!("{:?}", spread.writes)),
                ("Furthest from the mean", format!("{:.1}%", spread.deviation_percent)),
            ]
        });
        let failover = self.failover_rounds().into_iter().map(|rounds| {
            let total =
                |count: fn(&&Failover) -> u64| rounds.iter().map(count).sum::<u64>().to_string();
            vec![
                ("System", rounds[0].system.to_owned()),
                ("Fault", format!("{:?}", rounds[0].fault)),
                ("Median stall ms", format!("{:.0}", median(stalls(&rounds)))),
                ("Worst stall ms", format!("{:.0}", stalls(&rounds).fold(0.0, f64::max))),
                ("Logins", total(|it| it.logins)),
                ("Errors", total(|it| it.errors)),
                ("Unanswered", total(|it| it.unanswered)),
                ("Lost", total(|it| it.audit.lost)),
                ("Doubled", total(|it| it.audit.doubled)),
            ]
        });
        let idle = self.idle.iter().map(|idle| {
            vec![
                ("Idle server", idle.server.clone()),
                ("Regions", idle.regions.to_string()),
                ("Share of a core", format!("{:.1}%", idle.percent_of_core)),
            ]
        });
        [table(throughput), table(spread), table(failover), table(idle)].concat()
    }

    pub fn chart(&self) -> String {
        let by_connections = |title, figure: fn(&Point) -> f64| Panel {
            title,
            axis: "connections",
            bars: self
                .throughput
                .iter()
                .map(|it| bar(it.system, it.connections, figure(it)))
                .collect(),
        };
        let spread = self.spread.iter().flat_map(|spread| {
            let series = if spread.hash_prefix { "hash prefix" } else { "no prefix" };
            (1..)
                .zip(&spread.writes)
                .map(move |(region, writes)| bar(series, region, *writes as f64))
        });
        let failover = self.failover_rounds().into_iter().map(|rounds| {
            bar(rounds[0].system, format!("{:?}", rounds[0].fault), median(stalls(&rounds)))
        });
        let idle = self.idle.iter().map(|it| bar("authbase", &it.server, it.percent_of_core));
        chart::svg(&[
            by_connections("Two-step logins a second", |it| it.summary.logins_per_second),
            by_connections("99th percentile of a login, in ms", |it| it.summary.p99_ms),
            Panel { title: "Logins of consecutive IDs", axis: "region", bars: spread.collect() },
            Panel { title: "Longest stall, in ms", axis: "fault", bars: failover.collect() },
            Panel { title: "Idle CPU, in % of a core", axis: "server", bars: idle.collect() },
        ])
    }

    /// The rounds of each system under each fault.
    fn failover_rounds(&self) -> Vec<Vec<&Failover>> {
        let mut sorted: Vec<&Failover> = self.failover.iter().collect();
        let key = |it: &&Failover| (it.fault == Fault::Pause, it.system);
        sorted.sort_by_key(key);
        sorted.chunk_by(|left, right| key(left) == key(right)).map(<[_]>::to_vec).collect()
    }
}

fn stalls(rounds: &[&Failover]) -> impl Iterator<Item = f64> {
    rounds.iter().map(|round| round.longest_stall_ms)
}

fn bar(series: &str, group: impl ToString, value: f64) -> Bar {
    Bar { series: series.to_owned(), group: group.to_string(), value }
}

/// Each row is its cells, with their headings. No rows make no table.
pub fn table(rows: impl Iterator<Item = Vec<(&'static str, String)>>) -> String {
    let rows: Vec<_> = rows.collect();
    let Some(first) = rows.first() else { return String::new() };
    let mut lines = vec![String::from("|"); rows.len() + 2];
    for (column, (heading, _)) in first.iter().enumerate() {
        let cells = || rows.iter().map(|row| row[column].1.as_str());
        let width = cells().chain([*heading]).map(|cell| cell.chars().count()).max().unwrap_or(0);
        let rule = "-".repeat(width);
        for (line, cell) in lines.iter_mut().zip([*heading, &rule].into_iter().chain(cells())) {
            *line += &format!(" {cell:width$} |");
        }
    }
    lines.join("\n") + "\n\n"
}

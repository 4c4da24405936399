//! The results of one command, as JSON, Markdown tables and a chart.

use std::collections::BTreeMap;
use std::{fs, thread};

use anyhow::Result;
use serde::Serialize;

use crate::chart::{self, Bar, Panel};
use crate::measure::failover::{Failover, Fault};
use crate::measure::idle::Idle;
use crate::measure::large::{self, Size};
use crate::measure::median;
use crate::measure::one_step::{self, OneStep};
use crate::measure::overload::{self, Overload};
use crate::measure::soak::Soak;
use crate::measure::spread::Spread;
use crate::measure::throughput::{Comparison, Point, Sweep};

#[derive(Serialize)]
pub struct Report {
    format_version: u32,
    processor: Option<String>,
    cores: usize,
    settings: Sweep,
    pub versions: BTreeMap<&'static str, String>,
    pub throughput: Vec<Comparison>,
    pub sizes: Vec<Size>,
    pub one_step: Vec<OneStep>,
    pub overload: Vec<Overload>,
    pub soak: Option<Soak>,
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
            sizes: Vec::new(),
            one_step: Vec::new(),
            overload: Vec::new(),
            soak: None,
            spread: Vec::new(),
            failover: Vec::new(),
            idle: Vec::new(),
        })
    }

    pub fn tables(&self) -> String {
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
        [
            self.throughput.iter().map(Comparison::table).collect(),
            large::summary(&self.sizes),
            one_step::summary(&self.one_step),
            overload::summary(&self.overload),
            self.soak.iter().map(Soak::tables).collect(),
            table(spread),
            table(failover),
            table(idle),
        ]
        .concat()
    }

    pub fn chart(&self) -> String {
        let throughput = self.throughput.iter().flat_map(|Comparison { title, points }| {
            let by_connections = |what, figure: fn(&Point) -> Option<f64>| {
                let bar = |it: &Point| Some(bar(&it.system, it.connections, figure(it)?));
                panel(&format!("{what}: {title}"), "connections", points.iter().filter_map(bar))
            };
            [
                by_connections("Two-step logins a second", |it| Some(it.cost().logins_per_second)),
                by_connections("p99 at a fixed rate, in ms", |it| Some(it.latency()?.p99_ms)),
            ]
        });
        let overload = self
            .overload
            .iter()
            .map(|it| bar(it.logins, it.load, it.median(|it| it.percent_of_peak)));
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
        let others = [
            panel("Goodput, in % of the peak", "load", overload),
            panel("Logins of consecutive IDs", "region", spread),
            panel("Longest stall, in ms", "fault", failover),
            panel("Idle CPU, in % of a core", "server", idle),
        ];
        let curves: Vec<_> = self.soak.iter().flat_map(Soak::curves).collect();
        chart::svg(&throughput.chain(others).collect::<Vec<_>>(), &curves)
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

fn panel(title: &str, axis: &'static str, bars: impl Iterator<Item = Bar>) -> Panel {
    Panel { title: title.to_owned(), axis, bars: bars.collect() }
}

fn bar(series: &str, group: impl ToString, value: f64) -> Bar {
    Bar { series: series.to_owned(), group: group.to_string(), value }
}

/// A cell for a figure that may not have been taken.
pub fn optional(value: Option<f64>, decimals: usize) -> String {
    value.map_or("-".to_owned(), |value| format!("{value:.decimals$}"))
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

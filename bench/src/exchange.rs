//! Tasks: how fast a backlog goes out, what an export costs logins, how slow sources overlap, and
//! how soon a task is taken over.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use authbase_testbed::{Admin, Cluster, Ensemble, Postgres, Standalone, wait_until};
use serde::Serialize;
use serde_json::Value;

use crate::load::Load;
use crate::logins::Logins;
use crate::measure::median;
use crate::systems::System;
use crate::systems::authbase::Authbase;
use crate::usage::peak_memory_mib;
use crate::users::Order;

const CONNECTIONS: usize = 100;
const WORKERS: usize = 5;
const SOURCE_ROWS: u32 = 100;

pub struct Settings<'a> {
    pub binary: &'a Path,
    pub flags: &'a [&'a str],
    pub users: u32,
    pub rounds: u32,
}

#[derive(Serialize)]
pub struct Figure {
    pub name: &'static str,
    pub value: f64,
    /// Empty for a figure that is not a median.
    pub rounds: Vec<f64>,
}

impl Figure {
    fn single(name: &'static str, value: f64) -> Self {
        Self { name, value, rounds: Vec::new() }
    }

    fn median(name: &'static str, rounds: Vec<f64>) -> Self {
        Self { name, value: median(rounds.iter().copied()), rounds }
    }
}

fn tasks(admin: &Admin) -> Result<Vec<Value>> {
    Ok(serde_json::from_value(admin.json(&["task", "list"])?)?)
}

/// Runs a task, which must write this many rows. Gives the seconds that it took.
fn time_run(admin: &Admin, task: &str, rows: u64) -> Result<f64> {
    let started = Instant::now();
    let report = admin.json(&["task", "run", task])?;
    ensure!(report["written"] == rows, "{rows} rows were due, and not {report}");
    Ok(started.elapsed().as_secs_f64())
}

impl Settings<'_> {
    fn store(&self) -> Result<(Authbase<Standalone>, String)> {
        let store = Authbase::standalone(self.binary, self.flags, self.users)?;
        let sink = store.deployment.scratch_dir().join("logins").display().to_string();
        Ok((store, sink))
    }

    /// The server is restarted before each round, so that its peak memory is that round's.
    pub fn backlog(&self, events: usize) -> Result<Vec<Figure>> {
        let (mut store, sink) = self.store()?;
        let users = Order::Random.users(self.users, 1).take(events);
        Load::new(store.addresses(), CONNECTIONS).run(&mut Logins::new(store.protocol(), users))?;
        let (mut rates, mut idle, mut peaks) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..self.rounds {
            store.deployment.terminate()?;
            store.deployment.restart()?;
            store.admin.json(&["task", "add", "logins", "--export-logins", &sink])?;
            idle.push(peak_memory_mib(&store.process_ids())?);
            rates.push(events as f64 / time_run(&store.admin, "logins", events as u64)?);
            peaks.push(peak_memory_mib(&store.process_ids())?);
            let found = store.admin.json(&["reconcile", "logins", "--dry-run"])?;
            ensure!(found["sink"] == events, "the sink is not whole: {found}");
            store.admin.json(&["task", "remove", "logins"])?;
            fs::remove_dir_all(&sink)?;
        }
        Ok(vec![
            Figure::median("Backlog: events a second", rates),
            Figure::median("Backlog: server MiB before", idle),
            Figure::median("Backlog: server MiB at its peak", peaks),
        ])
    }

    /// Rounds with and without the export take turns, each going first in every other pair.
    pub fn cost(&self, duration: Duration, every: &str) -> Result<Vec<Figure>> {
        let (store, sink) = self.store()?;
        let task = |verb| store.admin.json(&["task", verb, "logins"]);
        store.admin.json(&["task", "add", "logins", "--export-logins", &sink, "--every", every])?;
        let mut logins = Logins::new(store.protocol(), Order::Random.users(self.users, 1));
        let mut load = |duration| {
            let load = Load { duration, ..Load::new(store.addresses(), CONNECTIONS) };
            let outcome = load.run(&mut logins)?;
            anyhow::Ok(outcome.latency_us.len() as f64 / outcome.elapsed.as_secs_f64())
        };
        let (mut rates, mut lags) = ([Vec::new(), Vec::new()], Vec::new());
        for round in 0..2 * self.rounds {
            let is_exporting = matches!(round % 4, 1 | 2);
            task("run")?;
            task(if is_exporting { "resume" } else { "pause" })?;
            load(duration / 5)?;
            let rate = load(duration)?;
            rates[usize::from(is_exporting)].push(rate);
            if is_exporting {
                let listed = tasks(&store.admin)?.pop().context("the task is gone")?;
                let mut measures = listed["quality"].as_array().into_iter().flatten();
                let lag = measures.find(|measure| measure["measure"] == "freshness");
                lags.push(lag.and_then(|it| it["value"].as_f64()).context("it has no freshness")?);
            }
        }
        let [without, with] = rates;
        let without = Figure::median("Logins a second, without an export", without);
        let with = Figure::median("Logins a second, with one", with);
        let cost =
            Figure::single("Cost to logins, percent", 100.0 * (1.0 - with.value / without.value));
        Ok(vec![without, with, cost, Figure::median("Seconds behind, as the load ends", lags)])
    }

    /// Three of the workers are region servers too. The gateway is a process of its own.
    fn cluster(&self) -> Result<(Cluster, Admin)> {
        let mut cluster = Cluster::empty(self.binary, Ensemble::start(1)?)?;
        for worker in 0..WORKERS {
            let roles = if worker < 3 { "master,region-server" } else { "master" };
            cluster.spawn_member(&[&["--roles", roles], self.flags].concat())?;
        }
        cluster.init()?;
        let admin = cluster.add_member(&[&["--roles", "gateway"], self.flags].concat())?.admin()?;
        Ok((cluster, admin))
    }

    /// Each source is a PostgreSQL query that sleeps. A run evaluates it twice.
    pub fn slow_sources(&self, sleep_seconds: f64) -> Result<Vec<Figure>> {
        let (postgres, (_cluster, admin)) = (Postgres::start()?, self.cluster()?);
        let mut seconds = [Vec::new(), Vec::new()];
        for round in 0..2 * self.rounds as usize {
            let names: Vec<_> = (0..WORKERS).map(|source| format!("r{round}s{source}")).collect();
            for name in &names {
                let query = format!(
                    "WITH slow AS MATERIALIZED (SELECT pg_sleep({sleep_seconds})) \
                     SELECT '{name}u' || n AS id, n FROM slow, generate_series(1, {SOURCE_ROWS}) n"
                );
                let source = ["--import", &postgres.url(), "--query", &query, "--cursor", "n"];
                admin.json(&[&["task", "add", name], &source[..]].concat())?;
            }
            wait_until_spread(&admin)?;
            let run = |name: &str| time_run(&admin, name, SOURCE_ROWS.into()).map(drop);
            let started = Instant::now();
            if round % 2 == 0 {
                names.iter().try_for_each(|name| run(name))?;
            } else {
                thread::scope(|scope| {
                    let runs: Vec<_> = names.iter().map(|name| scope.spawn(|| run(name))).collect();
                    runs.into_iter().try_for_each(|run| run.join().expect("a run does not panic"))
                })?;
            }
            seconds[round % 2].push(started.elapsed().as_secs_f64());
            names.iter().try_for_each(|name| admin.json(&["task", "remove", name]).map(drop))?;
        }
        let [serial, parallel] = seconds;
        let serial = Figure::median("Slow sources: seconds one after another", serial);
        let parallel = Figure::median("Slow sources: seconds on five workers", parallel);
        let gain = Figure::single("Slow sources: times sooner", serial.value / parallel.value);
        Ok(vec![serial, parallel, gain])
    }

    /// The victim is the leader, as that takes an election too. The time ends when another worker
    /// has moved the victim's task on.
    pub fn takeover(&self) -> Result<Vec<Figure>> {
        let (mut cluster, admin) = self.cluster()?;
        for name in (0..WORKERS).map(|number| format!("logins{number}")) {
            let sink = cluster.scratch_dir().join(&name).display().to_string();
            admin.json(&["task", "add", &name, "--export-logins", &sink, "--every", "1s"])?;
        }
        let mut seconds = [Vec::new(), Vec::new()];
        for round in 0..2 * self.rounds as usize {
            cluster.wait_until_replicated(3)?;
            let mut spread = wait_until_spread(&admin)?.into_iter();
            let old = spread.find(|task| task["role"] == "leader").context("no worker leads")?;
            let victim = cluster.member(old["worker"].as_str().unwrap_or_default())?;
            let (is_kill, started) = (round % 2 == 0, Instant::now());
            if is_kill { victim.kill() } else { victim.pause() }?;
            let mut last_position = old["position"].clone();
            wait_until("the task is taken over", || {
                let mut listed = tasks(&admin).unwrap_or_default().into_iter();
                let Some(new) = listed.find(|task| task["name"] == old["name"]) else {
                    return Ok(false);
                };
                if new["worker"].is_null() || new["worker"] == old["worker"] {
                    last_position = new["position"].clone();
                }
                Ok(new["position"] != last_position)
            })?;
            seconds[round % 2].push(started.elapsed().as_secs_f64());
            if is_kill { victim.respawn() } else { victim.resume() }?;
        }
        let worst = seconds.iter().flatten().copied().fold(0.0, f64::max);
        let [killed, paused] = seconds;
        Ok(vec![
            Figure::median("Takeover: seconds after a kill", killed),
            Figure::median("Takeover: seconds after a pause", paused),
            Figure::single("Takeover: seconds at worst", worst),
        ])
    }
}

/// Gives the tasks once each has a worker of its own.
fn wait_until_spread(admin: &Admin) -> Result<Vec<Value>> {
    let mut listed = Vec::new();
    wait_until("each worker has one task", || {
        listed = tasks(admin)?;
        let mut workers: Vec<_> = listed.iter().filter_map(|it| it["worker"].as_str()).collect();
        workers.sort_unstable();
        workers.dedup();
        Ok(workers.len() == WORKERS && listed.iter().any(|task| task["role"] == "leader"))
    })?;
    Ok(listed)
}

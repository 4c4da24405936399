//! `authbase-bench`: starts the systems that each part needs, and reports.

mod backup_command;
mod drill_command;
mod exchange_command;
mod hbase_command;
mod import_command;
mod modules_command;
mod options;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, Result, anyhow, ensure};
use authbase_bench::measure::throughput::Sweep;
use authbase_bench::measure::{failover, idle, spread};
use authbase_bench::report::Report;
use authbase_bench::systems::authbase::Authbase;
use authbase_bench::systems::etcd::Etcd;
use authbase_bench::systems::valkey::Valkey;
use authbase_bench::systems::{Replicated, System};
use authbase_testbed::Admin;
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::options::{Command, Common, Login, LoginPart, Peers, PeersPart, SystemName};

fn main() -> Result<()> {
    let command = Command::parse();
    let (name, common) = match &command {
        Command::Login(login) => ("login", &login.common),
        Command::Peers(peers) => ("peers", &peers.common),
        Command::Backup(backup) => return backup.run(),
        Command::Drill(drill) => return drill.run(),
        Command::Exchange(exchange) => return exchange.run(),
        Command::Hbase(hbase) => return hbase.run(),
        Command::Import(import) => return import.run(),
        Command::Modules(modules) => return modules.run(),
    };
    let mut bench = Bench::new(common)?;
    let result = match &command {
        Command::Login(login) => bench.login(login),
        Command::Peers(peers) => bench.peers(peers),
        Command::Backup(_)
        | Command::Drill(_)
        | Command::Exchange(_)
        | Command::Hbase(_)
        | Command::Import(_)
        | Command::Modules(_) => {
            unreachable!("it has run")
        }
    };
    // The parts that finished are worth having even if a later one failed.
    if bench.report.is_empty() {
        return result.and(Err(anyhow!("these parts and systems leave nothing to measure")));
    }
    bench.publish(name)?;
    result
}

fn keep_data_in(output: &Path) -> Result<()> {
    fs::create_dir_all(output).with_context(|| format!("cannot create {}", output.display()))?;
    tempfile::env::override_temp_dir(&output.canonicalize()?)
        .map_err(|_| anyhow!("the data directory is already chosen"))
}

fn find_binary(given: Option<PathBuf>) -> Result<PathBuf> {
    let binary = given.unwrap_or(env::current_exe()?.with_file_name("authbase"));
    ensure!(
        binary.is_file(),
        "{} is missing: run make build, or give --authbase",
        binary.display()
    );
    Ok(std::path::absolute(binary)?)
}

struct Bench<'a> {
    options: &'a Common,
    sweep: Sweep,
    serve_flags: Vec<&'a str>,
    report: Report,
}

impl<'a> Bench<'a> {
    fn new(options: &'a Common) -> Result<Self> {
        keep_data_in(&options.output)?;
        // The servers inherit this, so none is held to 1,024 connections.
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
        Ok(Self {
            options,
            sweep: options.sweep(),
            serve_flags: options.serve_flag.iter().map(String::as_str).collect(),
            report: Report::new(options.sweep())?,
        })
    }

    fn binary(&self) -> Result<PathBuf> {
        find_binary(self.options.authbase.clone())
    }

    fn login(&mut self, options: &Login) -> Result<()> {
        let (binary, users) = (self.binary()?, self.sweep.users);
        if let Some(url) = options.url.clone() {
            let key = env::var("AUTHBASE_KEY").context("--url needs a key in AUTHBASE_KEY")?;
            let mut store = Authbase::running(Admin { binary, url, key: key.trim().to_owned() })?;
            if !options.skip_import {
                store.import(users)?;
            }
            return self.compare(vec![&mut store]);
        }
        let runs = |part| options.only.is_empty() || options.only.contains(&part);
        if runs(LoginPart::Sweep) {
            self.compare(vec![&mut Authbase::standalone(&binary, &self.serve_flags, users)?])?;
        }
        if runs(LoginPart::Spread) {
            self.report.spread = spread::run(&binary, users)?;
        }
        Ok(())
    }

    fn peers(&mut self, options: &Peers) -> Result<()> {
        let runs = |part| options.only.contains(&part);
        let has = |system| options.systems.contains(&system);
        let binary = has(SystemName::Authbase).then(|| self.binary()).transpose()?;
        let users = self.sweep.users;

        if runs(PeersPart::Standalone) {
            let mut systems: Vec<Box<dyn System>> = Vec::new();
            if let Some(binary) = &binary {
                systems.push(Box::new(Authbase::standalone(binary, &self.serve_flags, users)?));
            }
            if has(SystemName::Valkey) {
                systems.push(Box::new(Valkey::start(users)?));
            }
            self.compare(systems.iter_mut().map(|system| &mut **system as _).collect())?;
        }
        if runs(PeersPart::Cluster) || runs(PeersPart::Failover) {
            let mut systems: Vec<Box<dyn Replicated>> = Vec::new();
            if let Some(binary) = &binary {
                systems.push(Box::new(Authbase::cluster(binary, &self.serve_flags, users)?));
            }
            if has(SystemName::Etcd) {
                systems.push(Box::new(Etcd::start(users)?));
            }
            if runs(PeersPart::Cluster) {
                self.compare(systems.iter_mut().map(|system| &mut **system as _).collect())?;
            }
            if runs(PeersPart::Failover) {
                systems.iter().try_for_each(|system| self.note_version(&**system))?;
                self.report.failover = failover::run(&mut systems, users, self.sweep.rounds)?;
            }
        }
        if let Some(binary) = binary.filter(|_| runs(PeersPart::Idle)) {
            let duration = Duration::from_secs_f64(self.sweep.seconds) * self.sweep.rounds;
            self.report.idle = idle::run(&binary, &self.serve_flags, duration)?;
        }
        Ok(())
    }

    fn compare(&mut self, mut systems: Vec<&mut dyn System>) -> Result<()> {
        systems.iter().try_for_each(|system| self.note_version(*system))?;
        self.report.throughput.extend(self.sweep.run(&mut systems)?);
        Ok(())
    }

    fn note_version(&mut self, system: &dyn System) -> Result<()> {
        self.report.versions.insert(system.name(), system.version()?);
        Ok(())
    }

    fn publish(&self, name: &str) -> Result<()> {
        let json = serde_json::to_string_pretty(&self.report)? + "\n";
        let path = self.options.output.join(name);
        fs::write(path.with_extension("json"), &json)?;
        fs::write(path.with_extension("svg"), self.report.chart())?;
        eprintln!("Wrote {0}.json and {0}.svg\n", path.display());
        let shown = if self.options.json { json } else { self.report.tables() };
        Ok(io::stdout().write_all(shown.as_bytes())?)
    }
}

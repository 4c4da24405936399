//! `login` and `peers`: starts the systems that each part needs, and reports.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, Result, anyhow};
use authbase_bench::measure::throughput::Sweep;
use authbase_bench::measure::{failover, idle, large, one_step, overload, shapes, soak, spread};
use authbase_bench::report::Report;
use authbase_bench::systems::authbase::Authbase;
use authbase_bench::systems::ceiling::Ceiling;
use authbase_bench::systems::etcd::Etcd;
use authbase_bench::systems::openldap::OpenLdap;
use authbase_bench::systems::postgresql::Postgresql;
use authbase_bench::systems::valkey::Valkey;
use authbase_bench::systems::{Replicated, System, version_of};
use authbase_testbed::Admin;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::options::{Common, Login, LoginPart, Peers, PeersPart, SystemName};
use crate::{find_binary, keep_data_in};

const SWEEP_CONNECTIONS: [usize; 4] = [1, 10, 100, 512];
/// For the parts that are no sweep.
const CONNECTIONS: [usize; 1] = [100];
const MANY_REGIONS: usize = 64;

pub fn login(options: &Login) -> Result<()> {
    Bench::run("login", &options.common, |bench| bench.login(options))
}

pub fn peers(options: &Peers) -> Result<()> {
    Bench::run("peers", &options.common, |bench| bench.peers(options))
}

struct Bench<'a> {
    options: &'a Common,
    sweep: Sweep,
    flags: Vec<&'a str>,
    report: Report,
}

impl<'a> Bench<'a> {
    fn run(
        name: &str,
        options: &'a Common,
        parts: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        keep_data_in(&options.output)?;
        // The servers inherit this, so none is held to 1,024 connections.
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
        let sweep = options.sweep(&SWEEP_CONNECTIONS);
        let flags = options.serve_flag.iter().map(String::as_str).collect();
        let mut bench = Self { options, report: Report::new(sweep.clone())?, sweep, flags };

        let result = parts(&mut bench);
        // The parts that finished are worth having even if a later one failed.
        if bench.report.tables().is_empty() {
            return result.and(Err(anyhow!("these parts and systems leave nothing to measure")));
        }
        bench.publish(name)?;
        result
    }

    fn binary(&mut self) -> Result<PathBuf> {
        let binary = find_binary(self.options.authbase.clone())?;
        self.report
            .versions
            .insert("authbase", version_of(Command::new(&binary).arg("--version"))?);
        Ok(binary)
    }

    fn login(&mut self, options: &Login) -> Result<()> {
        let (binary, users) = (self.binary()?, self.sweep.users);
        if let Some(url) = options.url.clone() {
            let key = env::var("AUTHBASE_KEY").context("--url needs a key in AUTHBASE_KEY")?;
            let store = Authbase::running(Admin { binary, url, key: key.trim().to_owned() })?;
            if !options.skip_import {
                store.import(users)?;
            }
            return self.compare("a running store", [&store as _]);
        }
        let (flags, sweep) = (self.flags.clone(), self.options.sweep(&CONNECTIONS));
        for part in &options.only {
            let report = &mut self.report;
            match part {
                LoginPart::Sweep => {
                    let store = Authbase::standalone(&binary, &flags, users)?;
                    self.compare("one server", [&store as _])?;
                }
                LoginPart::Spread => report.spread = spread::run(&binary, users)?,
                LoginPart::Skew => report.throughput.push(shapes::skew(&binary, &flags, &sweep)?),
                LoginPart::OneStep => report.one_step = one_step::run(&binary, &flags, &sweep)?,
                LoginPart::Overload => {
                    let many = options.overload_connections.into();
                    report.overload = overload::run(&binary, &flags, &sweep, many)?;
                }
                LoginPart::Large => {
                    let (users, keep) = (options.large_users, options.keep.as_deref());
                    let (comparison, sizes) = large::run(&binary, &flags, &sweep, users, keep)?;
                    report.throughput.push(comparison);
                    report.sizes = sizes;
                }
                LoginPart::Soak => {
                    let duration = Duration::from_secs_f64(60.0 * options.minutes);
                    report.soak = Some(soak::run(&binary, &flags, &sweep, duration)?);
                }
            }
        }
        Ok(())
    }

    fn peers(&mut self, options: &Peers) -> Result<()> {
        let runs = |part| options.only.contains(&part);
        let has = |system| options.systems.contains(&system);
        let binary = has(SystemName::Authbase).then(|| self.binary()).transpose()?;
        let users = self.sweep.users;

        if runs(PeersPart::Standalone) {
            let systems = options.systems.iter().map(|name| self.standalone(*name).transpose());
            let systems = systems.flatten().collect::<Result<Vec<_>>>()?;
            self.compare("one server", systems.iter().map(|system| &**system))?;
        }
        if runs(PeersPart::Cluster) || runs(PeersPart::Failover) {
            let mut systems: Vec<Box<dyn Replicated>> = Vec::new();
            if let Some(binary) = &binary {
                systems.push(Box::new(Authbase::cluster(binary, &self.flags, users)?));
            }
            if has(SystemName::Etcd) {
                systems.push(Box::new(Etcd::start(users)?));
            }
            if runs(PeersPart::Cluster) {
                self.compare("three servers", systems.iter().map(|system| &**system as _))?;
            }
            if runs(PeersPart::Failover) {
                systems.iter().try_for_each(|system| self.note_version(&**system))?;
                self.report.failover = failover::run(&mut systems, users, self.sweep.rounds)?;
            }
        }
        let Some(binary) = binary else { return Ok(()) };
        if runs(PeersPart::Regions) {
            let sweep = self.options.sweep(&CONNECTIONS);
            let comparison = shapes::regions(&binary, &self.flags, &sweep, MANY_REGIONS)?;
            self.report.throughput.push(comparison);
        }
        if runs(PeersPart::Idle) {
            let duration = self.sweep.duration() * self.sweep.rounds;
            self.report.idle = idle::run(&binary, &self.flags, duration)?;
        }
        Ok(())
    }

    /// `None` for a system that is measured only as a cluster.
    fn standalone(&mut self, name: SystemName) -> Result<Option<Box<dyn System>>> {
        let users = self.sweep.users;
        let connections = self.sweep.connections.iter().copied().max().unwrap_or_default();
        Ok(Some(match name {
            SystemName::Authbase => {
                Box::new(Authbase::standalone(&self.binary()?, &self.flags, users)?)
            }
            SystemName::Valkey => Box::new(Valkey::start(users)?),
            SystemName::Postgresql => Box::new(Postgresql::start(users, connections)?),
            SystemName::Openldap => Box::new(OpenLdap::start(users)?),
            SystemName::Ceiling => Box::new(Ceiling::start()?),
            SystemName::Etcd => return Ok(None),
        }))
    }

    fn compare<'s>(
        &mut self,
        title: &'static str,
        systems: impl IntoIterator<Item = &'s dyn System>,
    ) -> Result<()> {
        let entrants: Vec<_> = systems.into_iter().map(|it| self.sweep.entrant(it)).collect();
        entrants.iter().try_for_each(|entrant| self.note_version(entrant.system))?;
        self.report.throughput.push(self.sweep.compare(title, &entrants)?);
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

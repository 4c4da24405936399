//! Everything that users call, on a store of one size. Two sizes show what is worse than linear.
//!
//! Invariant: work counts only if its result is right. A wrong one ends the run.

mod commands;
mod meter;
mod people;
mod traffic;

use std::path::Path;

use anyhow::{Result, ensure};
use authbase_client::{Client, Config};
use authbase_testbed::{Admin, Port, Standalone};
use clap::ValueEnum;

pub use self::meter::Sample;
use self::meter::{Meter, Printed};
use crate::report::table;

/// How many times larger the second store is.
pub const GROWTH: u32 = 10;

/// In the order that they run.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Part {
    /// Listings of users, and the census
    Listing,
    /// Export, backup and restore
    Copies,
    /// Status, regions, check, split and merge
    Admin,
    /// One account's logins, and the export of everybody's
    History,
    /// Edits, and the trail that they leave
    Audit,
    /// Puts, gets, scans and scanners
    Hbase,
    /// Two-step logins over HTTP and HTTPS, and through the C library
    Logins,
}

impl Part {
    pub fn all() -> &'static [Self] {
        Self::value_variants()
    }
}

pub struct Settings<'a> {
    pub binary: &'a Path,
    pub flags: &'a [&'a str],
    /// The C example. `None` leaves it out.
    pub example: Option<&'a Path>,
    pub parts: &'a [Part],
}

struct Run<'a> {
    settings: &'a Settings<'a>,
    users: u32,
    store: Standalone,
    hbase: Port,
    admin: Admin,
    meter: Meter,
}

impl Settings<'_> {
    pub fn run(&self, users: u32) -> Result<Vec<Sample>> {
        let hbase = Port::reserve()?;
        let listen = format!("--hbase-listen={}", hbase.address());
        let store = Standalone::start(self.binary, &[self.flags, &[&listen]].concat())?;
        let (admin, meter) = (store.admin()?, Meter { server: store.id(), samples: Vec::new() });
        let mut run = Run { settings: self, users, store, hbase, admin, meter };
        run.import()?;
        for part in Part::all().iter().filter(|part| self.parts.contains(part)) {
            match part {
                Part::Listing => run.listing(),
                Part::Copies => run.copies(),
                Part::Admin => run.administration(),
                Part::History => run.history(),
                Part::Audit => run.audit(),
                Part::Hbase => run.hbase(),
                Part::Logins => run.logins(),
            }?;
        }
        Ok(run.meter.samples)
    }
}

impl Run<'_> {
    fn client(&self) -> Result<Client> {
        self.client_of(self.store.url())
    }

    fn client_of(&self, url: String) -> Result<Client> {
        Ok(Client::new(Config { key: Some(self.admin.key.clone()), ..Config::new([url]) })?)
    }

    /// A file or folder that goes with the store.
    fn scratch(&self, name: &str) -> String {
        self.store.scratch_dir().join(name).display().to_string()
    }

    fn command(&mut self, work: &str, count: u32, arguments: &[&str]) -> Result<Printed> {
        self.meter.command(work, count, self.admin.command(arguments))
    }

    /// It must print a line for each item, and a header or a closing bracket.
    fn list(&mut self, work: &str, items: u32, arguments: &[&str]) -> Result<()> {
        let lines = self.command(work, items, arguments)?.lines;
        ensure!(lines == items as usize + 1, "{work}: {lines} lines for {items} items");
        Ok(())
    }
}

/// Takes the samples of the smaller store, and of the larger.
pub fn summary([small, large]: &[Vec<Sample>; 2]) -> String {
    table(small.iter().zip(large).map(|(small, large)| {
        let both = |show: fn(&Sample) -> String| format!("{} / {}", show(small), show(large));
        vec![
            ("Work", small.work.clone()),
            ("Count", both(|it| it.count.to_string())),
            ("Seconds", both(|it| format!("{:.3}", it.seconds))),
            ("Ratio", format!("{:.1}", large.seconds / small.seconds)),
            ("A second", both(|it| format!("{:.0}", f64::from(it.count) / it.seconds))),
            (
                "Command MiB",
                both(|it| it.command_mib.map_or("-".into(), |mib| format!("{mib:.0}"))),
            ),
            ("Server MiB", both(|it| format!("{:.0}", it.server_mib))),
        ]
    }))
}

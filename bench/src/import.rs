//! Loads one LDIF file with `authbase import` and with OpenLDAP's `slapadd -q`.
//!
//! Each is timed from its start to its exit, into an empty store. `slapadd -q` works offline and
//! skips its own consistency checks; authbase is serving, and syncs each batch before it answers.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use authbase_testbed::{Process, Standalone};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;

use crate::systems::openldap::{Database, SUFFIX};
use crate::usage::peak_memory_mib;
use crate::users::User;

const POLL: Duration = Duration::from_millis(5);

#[derive(Serialize)]
pub struct Load {
    pub system: &'static str,
    pub users: u32,
    pub seconds: f64,
    pub users_per_second: f64,
    /// For slapadd, this counts the pages of its mapped database.
    pub importer_peak_mib: f64,
    pub server_peak_mib: Option<f64>,
    /// Users a second over the first and the last tenth of the writes.
    pub first_tenth_per_second: Option<f64>,
    pub last_tenth_per_second: Option<f64>,
}

/// The systems take turns, `rounds` times.
pub fn run(
    binary: &Path,
    flags: &[&str],
    users: u32,
    rounds: u32,
    with_slapadd: bool,
) -> Result<Vec<Load>> {
    let directory = tempfile::tempdir()?;
    let people = directory.path().join("people.ldif");
    write_people(&people, users)?;
    let mut loads = Vec::new();
    for _ in 0..rounds {
        loads.push(load_authbase(binary, flags, &people, users)?);
        if with_slapadd {
            let database = Database::create(users, "", "")?;
            loads.push(time("slapadd -q", database.load(&people), database.path(), users)?.0);
        }
    }
    Ok(loads)
}

fn write_people(path: &Path, users: u32) -> Result<()> {
    let mut out = BufWriter::new(File::create(path)?);
    writeln!(out, "dn: {SUFFIX}\nobjectClass: domain\ndc: example\n")?;
    for user in (0..users).map(User) {
        let [name, mail, phone, ..] = user.profile().map(|(_, value)| value);
        let hash = STANDARD.encode(format!("{{ARGON2}}{}", user.password_hash()));
        writeln!(
            out,
            "dn: uid={user},{SUFFIX}\nobjectClass: inetOrgPerson\nuid: {user}\ncn: {name}\nsn: User\n\
             mail: {mail}\ntelephoneNumber: {phone}\nuserPassword:: {hash}\n"
        )?;
    }
    // Or the first system to sync would pay for writing this file out.
    Ok(out.into_inner()?.sync_all()?)
}

fn load_authbase(binary: &Path, flags: &[&str], people: &Path, users: u32) -> Result<Load> {
    let store = Standalone::start(binary, flags)?;
    let tenth = (users / 10).max(1).to_string();
    let mut command = store.admin()?.command(&["import", "--log-every", &tenth]);
    command.arg(people);
    let (mut load, log) = time("authbase", command, store.scratch_dir(), users)?;
    load.server_peak_mib = Some(peak_memory_mib(&[store.id()])?);
    let census = store.json(&["user", "census"])?;
    ensure!(census["accounts"] == users, "not every user was imported: {census}");

    let marks: Vec<(f64, f64)> = log.lines().filter_map(progress_mark).collect();
    let rate = |marks: &[(f64, f64)]| (marks[1].0 - marks[0].0) / (marks[1].1 - marks[0].1);
    load.first_tenth_per_second = marks.windows(2).next().map(rate);
    load.last_tenth_per_second = marks.windows(2).next_back().map(rate);
    Ok(load)
}

/// Rows and seconds, from `1000 rows after 0.250 s`.
fn progress_mark(line: &str) -> Option<(f64, f64)> {
    let (rows, seconds) = line.strip_suffix(" s")?.split_once(" rows after ")?;
    Some((rows.parse().ok()?, seconds.parse().ok()?))
}

/// Runs a command that must succeed. Also gives all that it printed.
fn time(
    system: &'static str,
    command: Command,
    scratch: &Path,
    users: u32,
) -> Result<(Load, String)> {
    let started = Instant::now();
    let mut process = Process::spawn(command, scratch.join("import.log"))?;
    let mut importer_peak_mib = 0.0;
    while process.is_running() {
        importer_peak_mib = peak_memory_mib(&[process.id()]).unwrap_or(importer_peak_mib);
        sleep(POLL);
    }
    let seconds = started.elapsed().as_secs_f64();
    ensure!(process.wait_for_exit()?.success(), "{system} failed: {}", process.log());
    let load = Load {
        system,
        users,
        seconds,
        users_per_second: f64::from(users) / seconds,
        importer_peak_mib,
        server_peak_mib: None,
        first_tenth_per_second: None,
        last_tenth_per_second: None,
    };
    Ok((load, process.log()))
}

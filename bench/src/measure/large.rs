//! A store of millions of users beside a small one: rate, memory, disk, and the return from a kill.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use authbase_model::hash_prefix;
use authbase_testbed::{PATIENCE, Standalone};
use serde::{Deserialize, Serialize};

use super::median;
use super::throughput::{Comparison, Entrant, Sweep};
use crate::load::Load;
use crate::logins::{Logins, login_counts};
use crate::report::table;
use crate::systems::System;
use crate::systems::authbase::Authbase;
use crate::users::{Order, User};

/// A server is at rest once it takes under a tenth of a core for this long.
const REST: Duration = Duration::from_millis(300);

#[derive(Serialize)]
pub struct Size {
    pub users: u32,
    pub import_peak_mib: f64,
    pub bytes_per_account: f64,
    pub bytes_per_login: f64,
    pub recoveries: Vec<Recovery>,
}

/// Seconds from the SIGKILL.
#[derive(Serialize)]
pub struct Recovery {
    pub ready_seconds: f64,
    pub every_region_seconds: f64,
    pub regions: usize,
}

/// What is known of a store from just after its import. A kept store has it in a file.
#[derive(Deserialize, Serialize)]
struct Import {
    users: u32,
    peak_mib: f64,
    bytes: u64,
}

struct Store {
    system: Authbase<Standalone>,
    users: u32,
    import: Import,
    bytes_before: u64,
}

/// With `keep`, the large store stays in that directory, and one that is there is used again.
pub fn run(
    binary: &Path,
    flags: &[&str],
    sweep: &Sweep,
    large_users: u32,
    keep: Option<&Path>,
) -> Result<(Comparison, Vec<Size>)> {
    let mut stores = [
        Store::open(binary, flags, sweep.users, None)?,
        Store::open(binary, flags, large_users, keep)?,
    ];
    // Or the small store's first round would be spent filling its cache.
    for Store { system, users, .. } in &stores {
        login_counts(system.addresses(), system.protocol(), sweep.users.min(*users))?;
    }
    let entrants = stores.each_ref().map(|Store { system, users, .. }| Entrant {
        name: format!("{users} users"),
        system,
        users: *users,
        order: Order::Random,
    });
    let comparison = sweep.compare("by the size of the store", &entrants)?;
    let sizes = stores.iter_mut().map(|store| store.size(sweep));
    Ok((comparison, sizes.collect::<Result<_>>()?))
}

impl Store {
    fn open(binary: &Path, flags: &[&str], users: u32, keep: Option<&Path>) -> Result<Self> {
        // Written after the import, so one that was cut short is finished.
        let mark = keep.map(|directory| directory.join("import.json"));
        let kept = mark.as_ref().and_then(|mark| fs::read(mark).ok());
        let kept = kept.map(|json| serde_json::from_slice::<Import>(&json)).transpose()?;
        if let Some(Import { users: kept, .. }) = kept {
            ensure!(kept == users, "the kept store has {kept} users, not {users}");
        }
        let mut system = Authbase::empty(match keep {
            Some(directory) => Standalone::start_in(directory, binary, flags)?,
            None => Standalone::start(binary, flags)?,
        })?;
        if let Some(import) = kept {
            return Ok(Self { bytes_before: bytes_at_rest(&mut system)?, system, users, import });
        }
        eprintln!("Importing {users} users");
        system.import(users)?;
        let peak_mib = system.peak_memory_mib()?;
        let import = Import { users, peak_mib, bytes: bytes_at_rest(&mut system)? };
        if let Some(mark) = mark {
            fs::write(mark, serde_json::to_vec(&import)?)?;
        }
        Ok(Self { bytes_before: import.bytes, system, users, import })
    }

    fn size(&mut self, sweep: &Sweep) -> Result<Size> {
        let logins = self.system.metric("authbase_logins_total")?;
        let growth = bytes_at_rest(&mut self.system)? as f64 - self.bytes_before as f64;
        Ok(Size {
            users: self.users,
            import_peak_mib: self.import.peak_mib,
            bytes_per_account: self.import.bytes as f64 / f64::from(self.users),
            bytes_per_login: growth / logins,
            recoveries: (0..sweep.rounds).map(|_| self.recover(sweep)).collect::<Result<_>>()?,
        })
    }

    fn recover(&mut self, sweep: &Sweep) -> Result<Recovery> {
        let probes = self.one_user_in_each_region()?;
        let (addresses, regions) = (self.system.addresses(), probes.len());
        // Resends to a dead server would take CPU time from its return.
        let load = Load { sheds: true, ..Load::new(addresses.clone(), sweep.connections[0]) };
        let (server, protocol) = self.system.server_and_protocol();
        let is_dead = Arc::new(AtomicBool::new(false));
        let users = Order::Random.users(self.users, rand::random()).take_while({
            let is_dead = Arc::clone(&is_dead);
            move |_| !is_dead.load(Ordering::Relaxed)
        });
        let mut pool = load.connect(protocol.wire())?;
        let killed = thread::scope(|scope| {
            let running =
                scope.spawn(|| load.run_on(&mut pool, &mut Logins::new(protocol, users), drop));
            thread::sleep(sweep.warm_up() + sweep.duration());
            let (killed, result) = (Instant::now(), server.kill());
            is_dead.store(true, Ordering::Relaxed);
            running.join().expect("the load does not panic").and(result).map(|()| killed)
        })?;

        server.restart()?;
        let ready_seconds = killed.elapsed().as_secs_f64();
        Load::new(addresses, regions).run(&mut Logins::new(protocol, probes.into_iter()))?;
        let every_region_seconds = killed.elapsed().as_secs_f64();
        eprintln!("{} users: back {every_region_seconds:.2} s after a kill", self.users);
        Ok(Recovery { ready_seconds, every_region_seconds, regions })
    }

    fn one_user_in_each_region(&self) -> Result<Vec<User>> {
        let stored_key = |user: &User| {
            let id = user.to_string();
            format!("{:02x}{}", hash_prefix(id.as_bytes()), hex::encode(&id))
        };
        let regions = self.system.regions("users")?.into_iter().map(|region| {
            let user = (0..self.users).map(User).find(|user| region.holds(&stored_key(user)));
            user.with_context(|| format!("region {} has no user: give more", region.id))
        });
        regions.collect()
    }
}

/// Stops the server cleanly, so that all its rows are in files, and lets the next one compact.
fn bytes_at_rest(store: &mut Authbase<Standalone>) -> Result<u64> {
    store.deployment.terminate()?;
    store.deployment.restart()?;
    let started = Instant::now();
    while started.elapsed() < PATIENCE {
        let before = store.cpu_time()?;
        thread::sleep(REST);
        if store.cpu_time()? - before < REST / 10 {
            break;
        }
    }
    store.row_bytes()
}

pub fn summary(sizes: &[Size]) -> String {
    table(sizes.iter().map(|size| {
        let seconds = |figure: fn(&Recovery) -> f64| size.recoveries.iter().map(figure);
        let worst = seconds(|it| it.every_region_seconds).fold(0.0, f64::max);
        vec![
            ("Users", size.users.to_string()),
            ("Import peak MiB", format!("{:.0}", size.import_peak_mib)),
            ("Bytes an account", format!("{:.0}", size.bytes_per_account)),
            ("Bytes a login", format!("{:.0}", size.bytes_per_login)),
            ("Ready after a kill, s", format!("{:.2}", median(seconds(|it| it.ready_seconds)))),
            ("Every region, s", format!("{:.2}", median(seconds(|it| it.every_region_seconds)))),
            ("At worst, s", format!("{worst:.2}")),
        ]
    }))
}

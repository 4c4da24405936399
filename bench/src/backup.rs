//! Backs a store up, restores it into another, and then backs it up again under logins.
//!
//! Each command has its default settings, and is timed from its start to its exit.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use authbase_testbed::{Admin, Standalone};
use serde::Serialize;

use crate::load::Load;
use crate::logins::Logins;
use crate::systems::System;
use crate::systems::authbase::Authbase;
use crate::users::{Order, User};

const CONNECTIONS: usize = 100;
const COMPARED_BYTES: u64 = 1 << 20;

#[derive(Serialize)]
pub struct Round {
    pub users: u32,
    pub backup_mib: f64,
    pub backup_seconds: f64,
    pub restore_seconds: f64,
    /// This backup also holds the events of the logins before it.
    pub busy_backup_seconds: f64,
    /// The mean of a run before the backup and one after it.
    pub logins_per_second_alone: f64,
    pub logins_per_second_during: f64,
}

/// It fails unless the restored store exports the same bytes. `alone` is the length of each run
/// of logins with no backup.
pub fn round(binary: &Path, flags: &[&str], users: u32, alone: Duration) -> Result<Round> {
    let store = Authbase::standalone(binary, flags, users)?;
    let folder = store.deployment.scratch_dir().join("backup");
    let timed = |admin: &Admin, verb| {
        let started = Instant::now();
        let report = admin.json(&[verb, &folder.to_string_lossy()])?;
        anyhow::Ok((started.elapsed().as_secs_f64(), report))
    };
    let (backup_seconds, report) = timed(&store.admin, "backup")?;
    let restored = Standalone::start(binary, flags)?;
    let (restore_seconds, _) = timed(&restored.admin()?, "restore")?;
    compare_exports([&store.admin, &restored.admin()?])?;
    drop(restored);
    fs::remove_dir_all(&folder)?;

    let rest = || {
        thread::sleep(alone);
        Ok(())
    };
    let mut seeds = 0..;
    let mut order = || Order::Random.users(users, seeds.next().unwrap_or_default());
    logins_during(&store, order(), rest).context("warming up")?;
    let (before, ()) = logins_during(&store, order(), rest)?;
    let (during, (busy, _)) = logins_during(&store, order(), || timed(&store.admin, "backup"))?;
    let (after, ()) = logins_during(&store, order(), rest)?;
    Ok(Round {
        users,
        backup_mib: report["bytes"].as_f64().context("no size was printed")? / f64::from(1 << 20),
        backup_seconds,
        restore_seconds,
        busy_backup_seconds: busy,
        logins_per_second_alone: f64::midpoint(before, after),
        logins_per_second_during: during,
    })
}

/// Logins a second for as long as `work` takes, and its result.
fn logins_during<T>(
    store: &Authbase<Standalone>,
    users: impl Iterator<Item = User> + Send + 'static,
    work: impl FnOnce() -> Result<T>,
) -> Result<(f64, T)> {
    let is_done = Arc::new(AtomicBool::new(false));
    let seen = is_done.clone();
    let mut logins = Logins::new(store.protocol(), users.take_while(move |_| !seen.load(Relaxed)));
    let load = Load::new(store.addresses(), CONNECTIONS);
    thread::scope(|scope| {
        let running = scope.spawn(|| load.run(&mut logins));
        let result = work();
        is_done.store(true, Relaxed);
        let outcome = running.join().expect("the load does not panic")?;
        Ok((outcome.latency_us.len() as f64 / outcome.elapsed.as_secs_f64(), result?))
    })
}

fn compare_exports(stores: [&Admin; 2]) -> Result<()> {
    let [first, second] =
        stores.map(|admin| admin.command(&["export", "-"]).stdout(Stdio::piped()).spawn());
    let mut exports = [first?, second?];
    loop {
        let mut parts = [Vec::new(), Vec::new()];
        for (export, part) in exports.iter_mut().zip(&mut parts) {
            export.stdout.as_mut().context("no pipe")?.take(COMPARED_BYTES).read_to_end(part)?;
        }
        ensure!(parts[0] == parts[1], "the restored store differs from the original");
        if parts[0].is_empty() {
            break;
        }
    }
    for export in &mut exports {
        ensure!(export.wait()?.success(), "an export failed");
    }
    Ok(())
}

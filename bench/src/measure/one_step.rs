//! One-step logins beside the `argon2` crate alone, which bounds them.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use argon2::{Algorithm, Argon2, Block, Params, PasswordHash, PasswordVerifier, Version};
use serde::Serialize;

use super::median;
use super::throughput::Sweep;
use super::timed::Timed;
use crate::passwords::{PASSWORD, PasswordStore};
use crate::report::table;
use crate::usage::cpu_time;

const SYSTEMS: [&str; 3] = ["argon2 crate", "argon2 crate, memory used again", "authbase"];

#[derive(Serialize)]
pub struct OneStep {
    pub system: &'static str,
    pub rounds: Vec<Round>,
}

#[derive(Serialize)]
pub struct Round {
    pub per_second: f64,
    pub cpu_ms_each: f64,
    pub errors: u64,
}

pub fn run(binary: &Path, flags: &[&str], sweep: &Sweep) -> Result<Vec<OneStep>> {
    let passwords = PasswordStore::start(binary, flags, sweep.users)?;
    let (store, hash) = (&passwords.store, PasswordHash::new(&passwords.hash)?);
    let mut logins = passwords.logins(sweep.order.users(sweep.users, 1));
    let load = sweep.load(store, sweep.connections[0]);

    let params = Params::try_from(&hash)?;
    let (salt, digest) = hash.salt.zip(hash.hash).context("the hash is not whole")?;
    let blocks = params.block_count();
    let argon2 = Argon2::new(Algorithm::Argon2id, Version::V0x13, params);
    let plainly = |_: &mut Vec<Block>| Ok(argon2.verify_password(PASSWORD.as_bytes(), &hash)?);
    let in_kept_memory = |memory: &mut Vec<Block>| {
        memory.resize(blocks, Block::default());
        let mut out = vec![0; digest.len()];
        argon2.hash_password_into_with_memory(PASSWORD.as_bytes(), &salt, &mut out, memory)?;
        ensure!(out == digest.as_bytes(), "the crate's hash is not the store's");
        Ok(())
    };

    let mut results = SYSTEMS.map(|system| OneStep { system, rounds: Vec::new() });
    for _ in 0..sweep.rounds {
        let plain = on_every_core(sweep.duration(), plainly)?;
        let kept = on_every_core(sweep.duration(), in_kept_memory)?;
        let timed = Timed::run(store, &load, sweep.warm_up(), &mut logins)?;
        let ours = Round {
            per_second: timed.outcome.per_second(),
            cpu_ms_each: timed.us_per_job(timed.server_cpu.unwrap_or_default()) / 1e3,
            errors: timed.outcome.errors + timed.outcome.unanswered,
        };
        for (result, round) in results.iter_mut().zip([plain, kept, ours]) {
            eprintln!("{}: {:.0} passwords a second", result.system, round.per_second);
            result.rounds.push(round);
        }
    }
    Ok(results.into())
}

/// Each thread has memory of its own, which `verify` may use.
fn on_every_core(
    duration: Duration,
    verify: impl Fn(&mut Vec<Block>) -> Result<()> + Sync,
) -> Result<Round> {
    let (cores, us) = (thread::available_parallelism()?.get(), [std::process::id()]);
    let (cpu_before, started) = (cpu_time(&us)?, Instant::now());
    let work = || {
        let (mut memory, mut count) = (Vec::new(), 0);
        while count == 0 || started.elapsed() < duration {
            verify(&mut memory)?;
            count += 1;
        }
        Ok(f64::from(count))
    };
    let count: f64 = thread::scope(|scope| {
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        let counts = threads.into_iter().map(|it| it.join().expect("hashing does not panic"));
        counts.sum::<Result<f64>>()
    })?;
    Ok(Round {
        per_second: count / started.elapsed().as_secs_f64(),
        cpu_ms_each: 1e3 * (cpu_time(&us)? - cpu_before).as_secs_f64() / count,
        errors: 0,
    })
}

pub fn summary(results: &[OneStep]) -> String {
    let rate = |result: &OneStep| median(result.rounds.iter().map(|it| it.per_second));
    let fastest = results.iter().map(rate).fold(0.0, f64::max);
    table(results.iter().map(|result| {
        let rounds = || result.rounds.iter();
        vec![
            ("System", result.system.to_owned()),
            ("Passwords/s", format!("{:.1}", rate(result))),
            ("Of the fastest", format!("{:.0}%", 100.0 * rate(result) / fastest)),
            ("CPU ms each", format!("{:.1}", median(rounds().map(|it| it.cpu_ms_each)))),
            ("Errors", rounds().map(|it| it.errors).sum::<u64>().to_string()),
        ]
    }))
}

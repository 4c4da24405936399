//! The stores under test. Each starts on loopback with the same users, and
//! syncs every write before it answers.

pub mod authbase;
pub mod ceiling;
pub mod etcd;
mod inspect;
pub mod openldap;
pub mod postgresql;
mod scan;
pub mod valkey;

use std::env;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use authbase_testbed::{Process, cache_dir};

use crate::logins::Protocol;
use crate::usage;

pub trait System {
    fn name(&self) -> &'static str;

    fn version(&self) -> Result<String>;

    fn addresses(&self) -> Vec<SocketAddr>;

    fn protocol(&self) -> &dyn Protocol;

    /// The processes whose CPU time and memory count. None if they are not ours.
    fn process_ids(&self) -> Vec<u32>;

    fn cpu_time(&self) -> Result<Duration> {
        usage::cpu_time(&self.process_ids())
    }

    fn peak_memory_mib(&self) -> Result<f64> {
        usage::peak_memory_mib(&self.process_ids())
    }

    /// Whether its peak bounds the rate at which every system's latency is taken.
    fn sets_the_pace(&self) -> bool {
        true
    }

    fn prepare_run(&self) -> Result<()> {
        Ok(())
    }
}

/// A system that is meant to outlive any one server. Servers are numbered in
/// the order of [`System::addresses`].
pub trait Replicated: System {
    /// A server whose loss hurts most, and why. Rounds may take different ones.
    fn victim(&self, round: u32) -> Result<(usize, &'static str)>;

    /// One server, and the protocol, for use at the same time.
    fn server_and_protocol(&mut self, index: usize) -> (&mut Process, &dyn Protocol);

    /// Waits until every server takes part again.
    fn wait_until_whole(&mut self) -> Result<()>;
}

/// The first of `names` that `scripts/setup bench` installed, or that is on the `PATH`.
pub(crate) fn find_program(names: &[&str]) -> Result<PathBuf> {
    let mut directories: Vec<PathBuf> = ["valkey/bin", "usr/bin", "usr/sbin"]
        .map(|path| cache_dir().join("peers").join(path))
        .into();
    directories.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    (names.iter())
        .flat_map(|name| directories.iter().map(move |directory| directory.join(name)))
        .find(|path| path.is_file())
        .with_context(|| format!("{} is not installed: run scripts/setup bench", names[0]))
}

/// The first line that `program` prints, on either stream.
pub fn version_of(program: &mut Command) -> Result<String> {
    let output = program.output()?;
    ensure!(output.status.success(), "{} printed no version", program.get_program().display());
    let printed = String::from_utf8([output.stdout, output.stderr].concat())?;
    Ok(printed.lines().next().unwrap_or_default().to_owned())
}

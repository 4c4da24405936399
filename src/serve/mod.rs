//! Wires the roles together.

use std::path::Path;

use crate::settings::ServeSettings;

pub fn run(_settings: ServeSettings) -> anyhow::Result<()> {
    anyhow::bail!("this build cannot serve")
}

pub fn init(_zookeeper: &str, _secret: &Path) -> anyhow::Result<()> {
    anyhow::bail!("this build cannot create a cluster")
}

pub fn new_secret(_path: &Path) -> anyhow::Result<()> {
    anyhow::bail!("this build cannot make a secret")
}

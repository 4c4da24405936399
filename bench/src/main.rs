//! `authbase-bench`: reads the command line, and runs one command.

mod backup_command;
mod drill_command;
mod exchange_command;
mod hbase_command;
mod import_command;
mod modules_command;
mod options;
mod parts;
mod scale_command;

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;

use crate::options::Command;

fn main() -> Result<()> {
    match &Command::parse() {
        Command::Login(login) => parts::login(login),
        Command::Peers(peers) => parts::peers(peers),
        Command::Backup(backup) => backup.run(),
        Command::Drill(drill) => drill.run(),
        Command::Exchange(exchange) => exchange.run(),
        Command::Hbase(hbase) => hbase.run(),
        Command::Import(import) => import.run(),
        Command::Modules(modules) => modules.run(),
        Command::Scale(scale) => scale.run(),
    }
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

//! What a standalone authbase store has on disk, and has counted.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use authbase_testbed::Standalone;

use super::authbase::Authbase;

impl Authbase<Standalone> {
    /// The sum of a metric over its labels.
    pub fn metric(&self, name: &str) -> Result<f64> {
        let page = self.client()?.get("/metrics").send()?.success()?;
        let samples = str::from_utf8(&page.body)?.lines().filter_map(|line| {
            let (series, value) = line.rsplit_once(' ')?;
            (series.split('{').next() == Some(name)).then(|| value.parse::<f64>().ok())?
        });
        samples.reduce(|sum, value| sum + value).with_context(|| format!("no metric is {name}"))
    }

    /// Allocated to the Raft log.
    pub fn log_bytes(&self) -> Result<u64> {
        Ok(allocated(self.files("log")?))
    }

    pub fn row_bytes(&self) -> Result<u64> {
        Ok(allocated(self.row_files()?.into_iter()))
    }

    /// RocksDB's tables, which hold the rows and the events.
    pub fn row_files(&self) -> Result<BTreeSet<PathBuf>> {
        Ok(self.files("rows")?.filter(|it| it.extension().is_some_and(|it| it == "sst")).collect())
    }

    fn files(&self, folder: &str) -> Result<impl Iterator<Item = PathBuf>> {
        let entries = fs::read_dir(self.deployment.data_dir().join(folder))?;
        Ok(entries.flatten().map(|entry| entry.path()))
    }
}

/// The server may delete any of them meanwhile.
fn allocated(files: impl Iterator<Item = PathBuf>) -> u64 {
    files.flat_map(fs::metadata).map(|file| 512 * file.blocks()).sum()
}

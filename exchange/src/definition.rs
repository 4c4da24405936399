//! What a task is to do. No I/O.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use authbase_accounts::import::Options;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::inbound::database::Database;

const NAME_BYTES_MAX: usize = 64;
const DEFINITION_BYTES_MAX: usize = 64 << 10;
const EVERY_SECONDS_MAX: u64 = 366 * 24 * 3600;
pub(crate) const FILE_ROWS_MAX: u32 = 500_000;

/// It has no `Debug`, as it may hold a database's password.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Definition {
    pub name: String,
    /// `None` runs only on request.
    pub every_seconds: Option<u64>,
    /// It runs there while that worker lives.
    pub worker: Option<String>,
    pub work: Work,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Import(Import),
    ExportLogins(Export),
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Import {
    /// An absolute path, or an S3 or PostgreSQL URL.
    pub source: String,
    pub password: Option<String>,
    pub query: Option<String>,
    pub cursor: Option<String>,
    pub format: Option<String>,
    pub map: Vec<String>,
    pub date_order: Option<String>,
    pub allow_short_passwords: bool,
    pub adopt: bool,
    /// Disables accounts that leave the source, if no more than this percentage leaves at once.
    pub removal_percent_max: Option<u8>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Export {
    /// An absolute path, or an S3 URL.
    pub destination: String,
    pub file_rows: Option<u32>,
}

fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Invalid(otherwise.into())) }
}

fn check_location(location: &str) -> Result<()> {
    let is_absolute = location.contains("://") || Path::new(location).is_absolute();
    require(is_absolute, "a task's path must be absolute, as its workers open it")
}

impl Definition {
    pub fn validate(&self) -> Result<()> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        require(
            self.name.len() <= NAME_BYTES_MAX
                && self.name.starts_with(|first: char| first.is_ascii_alphanumeric())
                && self.name.bytes().all(is_allowed),
            "a task's name has up to 64 letters, digits, '-', '_' and '.', and starts with a \
             letter or digit",
        )?;
        require(
            self.every_seconds.is_none_or(|every| (1..=EVERY_SECONDS_MAX).contains(&every)),
            "--every is from 1s to 366d",
        )?;
        require(
            serde_json::to_vec(self).is_ok_and(|json| json.len() <= DEFINITION_BYTES_MAX),
            "a task's definition has at most 64 KiB",
        )?;
        match &self.work {
            Work::Import(import) => import.validate(),
            Work::ExportLogins(Export { destination, file_rows }) => {
                let fits = file_rows.is_none_or(|rows| (1..=FILE_ROWS_MAX).contains(&rows));
                require(fits, "--file-rows is from 1 to 500000")?;
                check_location(destination)
            }
        }
    }

    pub(crate) fn every(&self) -> Option<Duration> {
        self.every_seconds.map(Duration::from_secs)
    }
}

impl Work {
    /// The folder or bucket, unless the source is a database.
    pub(crate) fn location(&self) -> Option<&str> {
        match self {
            Self::Import(import) if import.is_database() => None,
            Self::Import(import) => Some(&import.source),
            Self::ExportLogins(export) => Some(&export.destination),
        }
    }
}

/// The other system, without credentials.
impl fmt::Display for Work {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.location(), self) {
            (None, Self::Import(import)) => {
                formatter.write_str(&Database::new(import).map(|it| it.shown()).unwrap_or_default())
            }
            (location, _) => formatter.write_str(location.unwrap_or_default()),
        }
    }
}

impl Import {
    pub fn is_database(&self) -> bool {
        ["postgres://", "postgresql://"].iter().any(|scheme| self.source.starts_with(scheme))
    }

    fn validate(&self) -> Result<()> {
        self.options()?;
        let percent = self.removal_percent_max;
        require(percent.is_none_or(|it| it <= 100), "--removal-limit is from 0 to 100")?;
        if self.is_database() {
            require(self.format.is_none(), "--format applies only to files")?;
            return Database::new(self).map(drop);
        }
        let is_for_files = self.query.is_none() && self.password.is_none();
        require(is_for_files, "--query needs a postgres:// URL")?;
        check_location(&self.source)
    }

    pub(crate) fn options(&self) -> Result<Options> {
        let invalid = |reason: &str| Error::Invalid(reason.into());
        let mappings = self.map.iter().map(|text| text.parse().map_err(Error::Invalid));
        Ok(Options {
            format: self.format.as_deref().map(str::parse).transpose().map_err(invalid)?,
            mappings: mappings.collect::<Result<_>>()?,
            date_order: self.date_order.as_deref().map(str::parse).transpose().map_err(invalid)?,
            overwrite: true,
        })
    }
}

//! The cluster secret, from which each of a cluster's keys is derived under its own label.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

const SECRET_CHARS_MIN: usize = 32;

#[derive(Clone, PartialEq, Eq)]
pub struct ClusterSecret(String);

#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    #[error("cannot read the cluster secret in {0}: {1}")]
    Read(PathBuf, io::Error),
    #[error("cannot write a cluster secret to {0}: {1}")]
    Write(PathBuf, io::Error),
    #[error("{0} exists already, and replacing a secret would lock its cluster out")]
    Exists(PathBuf),
    #[error(
        "{0} does not hold a cluster secret of at least {SECRET_CHARS_MIN} characters; \
         make one with `authbase new-secret FILE`"
    )]
    TooShort(PathBuf),
}

impl ClusterSecret {
    /// Writes a new secret to a file that must not exist.
    pub fn create(path: &Path) -> Result<Self, SecretError> {
        if path.exists() {
            return Err(SecretError::Exists(path.into()));
        }
        let secret = hex::encode(crate::random_bytes::<32>());
        write_private(path, format!("{secret}\n").as_bytes())
            .map_err(|error| SecretError::Write(path.into(), error))?;
        Ok(Self(secret))
    }

    pub fn read(path: &Path) -> Result<Self, SecretError> {
        let text = fs::read_to_string(path).map_err(|e| SecretError::Read(path.into(), e))?;
        let secret = text.trim_start_matches('\u{feff}').trim();
        if secret.len() < SECRET_CHARS_MIN {
            return Err(SecretError::TooShort(path.into()));
        }
        Ok(Self(secret.into()))
    }

    pub fn root_key(&self) -> String {
        format!("ab_{}", hex::encode(self.derive("root API key")))
    }

    pub fn znode_password(&self) -> String {
        hex::encode(self.derive("znode password"))
    }

    /// Recognises the secret, and gives nothing away.
    pub fn check(&self) -> String {
        hex::encode(&self.derive("check")[..8])
    }

    pub(crate) fn derive(&self, label: &str) -> [u8; 32] {
        let mac = Hmac::<Sha256>::new_from_slice(self.0.as_bytes()).expect("HMAC takes any key");
        mac.chain_update(label).finalize().into_bytes().into()
    }
}

/// Replaces a file, whole or not at all, durably and readable by its owner alone.
pub fn write_private(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut draft = path.as_os_str().to_owned();
    draft.push(".new");
    // A leftover would keep its own permissions.
    fs::remove_file(&draft).ok();
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
    file.write_all(contents)?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    fs::File::open(folder.unwrap_or(Path::new(".")))?.sync_all()
}

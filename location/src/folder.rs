//! Writes to a folder. `object_store` leaves modes to the umask, and these files hold secrets.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, Path, PathBuf};

/// The canonical form of a path whose last parts may not exist yet.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = path::absolute(path)?;
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == ErrorKind::NotFound => {
            Ok(resolve(parent)?.join(name))
        }
        (resolved, ..) => resolved,
    }
}

pub fn put(file: &Path, contents: &[u8]) -> io::Result<()> {
    let folder = file.parent().ok_or(ErrorKind::IsADirectory)?;
    make(folder)?;
    // It is created 0600. Listings leave out names that end in '#' and digits.
    let mut partial = tempfile::Builder::new().prefix(".").suffix("#0").tempfile_in(folder)?;
    partial.write_all(contents)?;
    partial.as_file().sync_all()?;
    partial.persist(file)?;
    File::open(folder)?.sync_all()
}

fn make(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    make(parent)?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    File::open(parent)?.sync_all()
}

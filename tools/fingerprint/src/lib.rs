//! Digests a crate's sources at build time. Compiled programs are tagged with the digests, so that no cache entry or
//! executable file is ever run by code other than that which made it, whatever the version number says.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

/// Called by a build script: sets `IRC_FINGERPRINT` to a digest of the names and contents of all files under `src`.
pub fn emit() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    digest(Path::new("src"), &mut hasher)?;
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-env=IRC_FINGERPRINT={:016x}", hasher.finish());
    Ok(())
}

fn digest(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if !path.is_dir() {
        (path, fs::read(path)?).hash(hasher);
        return Ok(());
    }
    let mut entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    // Editors leave hidden locks and swap files about.
    entries.retain(|entry| entry.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b".")));
    entries.sort();
    entries.iter().try_for_each(|entry| digest(entry, hasher))
}

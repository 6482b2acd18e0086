//! Digests a crate's sources at build time. Compiled programs are tagged with the digests, so that
//! no cache entry or executable file is ever run by code other than that which made it, whatever
//! the version number says.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

/// Called by a build script: sets `IRC_FINGERPRINT` to a digest of the names and contents of all
/// files under `src`, except those of tests: `tests.rs` and folders named `tests`.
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
    let mut entries = fs::read_dir(path)?
        .map(|entry| Ok(entry?.path()))
        .collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| is_source(entry));
    entries.sort();
    entries.iter().try_for_each(|entry| digest(entry, hasher))
}

fn is_source(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    // Editors leave hidden locks and swap files about.
    let is_hidden = name.as_encoded_bytes().starts_with(b".");
    let is_test = name == "tests" || name == "tests.rs";
    !is_hidden && !is_test
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_follows_sources_but_not_tests_or_hidden_files() {
        let folder = std::env::temp_dir().join(format!("irc-digest-{}", std::process::id()));
        fs::create_dir_all(folder.join("inner/tests")).unwrap();
        let after_writing = |name: &str, contents: &str| {
            let mut hasher = DefaultHasher::new();
            fs::write(folder.join(name), contents).unwrap();
            digest(&folder, &mut hasher).unwrap();
            hasher.finish()
        };
        let first = after_writing("inner/a.rs", "1");
        assert_eq!(after_writing(".a.rs.swp", "2"), first);
        assert_eq!(after_writing("tests.rs", "2"), first);
        assert_eq!(after_writing("inner/tests/a.rs", "2"), first);
        assert_ne!(after_writing("inner/a.rs", "2"), first);
        assert_eq!(after_writing("inner/a.rs", "1"), first);
        assert_ne!(after_writing("contests.rs", ""), first);
        fs::remove_dir_all(folder).unwrap();
    }
}

//! `irc cache`.

use clap::Subcommand;
use irc::driver::DiskCache;
use irc_ir::{Error, Result};
use irc_run::Job;
use irc_runtime::text;

/// Show or empty the disk cache of compiled programs
#[derive(Subcommand)]
pub enum CacheCommand {
    /// Show where it is, and how full
    Info,
    /// Remove every program from it
    Clear,
}

impl CacheCommand {
    pub fn execute(&self, job: &Job) -> Result<()> {
        let work = || {
            let cache = find()?;
            if let Self::Clear = self {
                cache.clear()?;
            }
            describe(&cache)
        };
        job.print(job.agree(work())?)
    }
}

pub fn find() -> Result<DiskCache> {
    DiskCache::standard().ok_or_else(|| {
        Error::new("there is no home directory for a cache").with_help("set IRC_CACHE_DIR")
    })
}

pub fn describe(cache: &DiskCache) -> Result<String> {
    let usage = cache.usage()?;
    let capacity = text::bytes(cache.capacity()?);
    let programs = text::count(usage.entries, "program");
    let used = text::bytes(usage.bytes);
    Ok(format!(
        "{}: {programs}, {used} of {capacity}",
        cache.directory().display()
    ))
}

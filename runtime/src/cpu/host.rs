//! What this machine has: cores, caches and memory.

use std::fmt;
use std::fs::read_to_string;

use super::control_group;
use crate::Config;

/// Assumed where the system does not say.
const USUAL_CACHE_BYTES: usize = 512 << 10;

/// A virtual machine may see a whole last-level cache and none of the other tenants, so a thread
/// counts on no more than this many times its own cache.
const LARGEST_SHARE: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Host {
    pub threads: usize,
    /// The second-level cache that one thread can count on having to itself.
    pub cache_bytes: usize,
    /// That, and its share of the last level.
    pub outer_cache_bytes: usize,
    /// What a byte from the last level delays a kernel by, where one from memory counts 1.
    pub outer_cache_cost: f64,
}

impl Host {
    /// `processes` share the machine.
    pub fn detect(config: &Config, processes: usize) -> Self {
        let allowed = std::thread::available_parallelism().map_or(1, usize::from);
        // A launcher may have bound each process to cores of its own, or left them all the whole
        // machine.
        let online = hardware_threads();
        let threads = config
            .threads
            .unwrap_or(allowed.min(online.unwrap_or(allowed) / processes))
            .max(1);
        let cache_bytes = config
            .cache_bytes
            .or_else(|| cache_share("2"))
            .unwrap_or(USUAL_CACHE_BYTES);
        let outer_cache_bytes =
            (cache_bytes + cache_share("3").unwrap_or(0)).min(LARGEST_SHARE * cache_bytes);
        Self {
            threads,
            cache_bytes,
            outer_cache_bytes,
            outer_cache_cost: if has_fast_last_level() { 0.15 } else { 0.6 },
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = field("/proc/cpuinfo", "model name").unwrap_or_else(|| "CPU".into());
        write!(f, "{name}, {}", crate::text::count(self.threads, "thread"))
    }
}

/// Those of the whole machine, whichever this process may use.
pub(crate) fn hardware_threads() -> Option<usize> {
    count_cpus(&read_to_string("/sys/devices/system/cpu/online").ok()?)
}

/// The bytes that could be allocated without swapping or passing the control group's limit.
pub(super) fn available_memory() -> u64 {
    let machine = field("/proc/meminfo", "MemAvailable")
        .and_then(|text| text.strip_suffix(" kB")?.parse::<u64>().ok());
    machine
        .map(|kib| kib << 10)
        .into_iter()
        .chain(control_group::room())
        .min()
        .unwrap_or(u64::MAX)
}

/// AMD's serves a few cores, nearly as fast as they compute. Intel's and most others serve one core
/// little faster than memory.
fn has_fast_last_level() -> bool {
    #[cfg(target_arch = "x86_64")]
    return std::arch::x86_64::__cpuid(0).ebx == u32::from_le_bytes(*b"Auth");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// The bytes of a level of cache, over the threads that share it.
fn cache_share(wanted: &str) -> Option<usize> {
    let read = |index, name| {
        read_to_string(format!(
            "/sys/devices/system/cpu/cpu0/cache/index{index}/{name}"
        ))
        .ok()
    };
    let index =
        (0..8).find(|&index| read(index, "level").is_some_and(|level| level.trim() == wanted))?;
    let kib: usize = read(index, "size")?
        .trim()
        .strip_suffix('K')?
        .parse()
        .ok()?;
    Some((kib << 10) / count_cpus(&read(index, "shared_cpu_list")?)?)
}

/// The value on the first line `name: value` of a file.
fn field(path: &str, name: &str) -> Option<String> {
    let text = read_to_string(path).ok()?;
    text.lines().find_map(|line| {
        let value = line.strip_prefix(name)?.trim_start().strip_prefix(':')?;
        Some(value.trim().to_owned())
    })
}

/// Counts a list such as `0-3,8`.
fn count_cpus(list: &str) -> Option<usize> {
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let last: usize = last.parse().ok()?;
        Some(last.checked_sub(first.parse().ok()?)? + 1)
    };
    list.trim().split(',').map(count).sum()
}

#[cfg(test)]
mod tests {
    use super::count_cpus;

    #[test]
    fn lists_of_cpus_are_counted() {
        assert_eq!(
            ["0\n", "0-3,8,10-11\n", ""].map(count_cpus),
            [Some(1), Some(7), None]
        );
    }
}

//! What this machine has: cores, caches and memory.

use std::fmt;
use std::fs::read_to_string;

use crate::Config;

/// Assumed where the system does not say.
const USUAL_CACHE_BYTES: usize = 512 << 10;

pub(super) struct Host {
    pub threads: usize,
    /// The cache that one thread can count on having to itself.
    pub cache_bytes: usize,
}

impl Host {
    /// `processes` share the machine.
    pub fn detect(config: &Config, processes: usize) -> Self {
        let allowed = std::thread::available_parallelism().map_or(1, usize::from);
        // A launcher may have bound each process to cores of its own, or left them all the whole machine.
        let online = read_to_string("/sys/devices/system/cpu/online").ok().and_then(|list| count_cpus(&list));
        let threads = config.threads.unwrap_or(allowed.min(online.unwrap_or(allowed) / processes)).max(1);
        Self { threads, cache_bytes: config.cache_bytes.or_else(second_level_cache).unwrap_or(USUAL_CACHE_BYTES) }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = field("/proc/cpuinfo", "model name").unwrap_or_else(|| "CPU".into());
        write!(f, "{name}, {} thread{}", self.threads, if self.threads == 1 { "" } else { "s" })
    }
}

/// The bytes that could be allocated without swapping or passing the control group's limit.
pub(super) fn available_memory() -> u64 {
    let machine = field("/proc/meminfo", "MemAvailable").and_then(|text| text.strip_suffix(" kB")?.parse::<u64>().ok());
    machine.map(|kib| kib << 10).into_iter().chain(room_in_control_group()).min().unwrap_or(u64::MAX)
}

/// Cached files count against the limit, but give way; anonymous memory does not.
fn room_in_control_group() -> Option<u64> {
    let limit: u64 = read_to_string("/sys/fs/cgroup/memory.max").ok()?.trim().parse().ok()?;
    let statistics = read_to_string("/sys/fs/cgroup/memory.stat").ok()?;
    Some(limit.saturating_sub(statistics.lines().find_map(|line| line.strip_prefix("anon ")?.parse().ok())?))
}

fn second_level_cache() -> Option<usize> {
    let read = |index, name| read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{name}")).ok();
    let index = (0..8).find(|&index| read(index, "level").is_some_and(|level| level.trim() == "2"))?;
    let kib: usize = read(index, "size")?.trim().strip_suffix('K')?.parse().ok()?;
    Some((kib << 10) / count_cpus(&read(index, "shared_cpu_list")?)?)
}

/// The value on the first line `name: value` of a file.
fn field(path: &str, name: &str) -> Option<String> {
    let text = read_to_string(path).ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.trim_start().strip_prefix(':')?.trim().to_owned()))
}

/// Counts a list such as `0-3,8`.
fn count_cpus(list: &str) -> Option<usize> {
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(last.parse::<usize>().ok()?.checked_sub(first.parse().ok()?)? + 1)
    };
    list.trim().split(',').map(count).sum()
}

#[cfg(test)]
mod tests {
    use super::count_cpus;

    #[test]
    fn lists_of_cpus_are_counted() {
        assert_eq!(["0\n", "0-3,8,10-11\n", ""].map(count_cpus), [Some(1), Some(7), None]);
    }
}

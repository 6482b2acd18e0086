//! The memory limits of Linux's control groups, in both versions. Slurm and systemd put a process
//! in a nested group, and the limit may be on any group above it.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// The bytes left under the tightest limit, if there is any.
pub(super) fn room() -> Option<u64> {
    static GROUPS: LazyLock<Vec<Group>> = LazyLock::new(|| groups(Path::new("/")));
    GROUPS.iter().filter_map(Group::room).min()
}

#[derive(Clone, Copy)]
enum Version {
    V1,
    V2,
}

struct Group {
    folder: PathBuf,
    version: Version,
}

impl Group {
    /// Cached files count against the limit, but give way; anonymous and shared memory do not.
    fn room(&self) -> Option<u64> {
        let (limit, counters) = match self.version {
            Version::V1 => ("memory.limit_in_bytes", ["total_rss", "total_shmem"]),
            Version::V2 => ("memory.max", ["anon", "shmem"]),
        };
        let read = |name| read_to_string(self.folder.join(name)).unwrap_or_default();
        let limit: u64 = read(limit).trim().parse().ok()?;
        let used: u64 = read("memory.stat")
            .lines()
            .filter_map(|line| line.split_once(' '))
            .filter(|(name, _)| counters.contains(name))
            .filter_map(|(_, bytes)| bytes.parse::<u64>().ok())
            .sum();
        Some(limit.saturating_sub(used))
    }
}

/// This process's groups and all those above them, in the file system at `root`.
fn groups(root: &Path) -> Vec<Group> {
    let read = |name| read_to_string(root.join(name)).unwrap_or_default();
    let memberships = read("proc/self/cgroup");
    let mut groups = Vec::new();
    for mount in read("proc/self/mountinfo").lines().filter_map(Mount::parse) {
        let own = own_group(&memberships, mount.version);
        let below_top = own.and_then(|own| own.strip_prefix(mount.top).ok());
        let place = root.join(mount.place.trim_start_matches('/'));
        groups.extend(
            below_top
                .into_iter()
                .flat_map(Path::ancestors)
                .map(|group| Group {
                    folder: place.join(group),
                    version: mount.version,
                }),
        );
    }
    groups
}

/// A line of `memberships` is `number:controllers:group`, and version 2 names no controller.
fn own_group(memberships: &str, version: Version) -> Option<&Path> {
    memberships.lines().find_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let is_wanted = match version {
            Version::V1 => lists_memory(controllers),
            Version::V2 => controllers.is_empty(),
        };
        is_wanted.then_some(Path::new(group))
    })
}

fn lists_memory(names: &str) -> bool {
    names.split(',').any(|name| name == "memory")
}

/// A tree of groups that may limit memory.
struct Mount<'a> {
    /// The group at its top. A container sees only part of the tree.
    top: &'a str,
    place: &'a str,
    version: Version,
}

impl<'a> Mount<'a> {
    /// A line is `id parent device top place … - type source options`.
    fn parse(line: &'a str) -> Option<Self> {
        let (mount, file_system) = line.split_once(" - ")?;
        let version = match Vec::from_iter(file_system.split(' '))[..] {
            ["cgroup2", ..] => Version::V2,
            ["cgroup", _, options] if lists_memory(options) => Version::V1,
            _ => return None,
        };
        let mut fields = mount.split(' ').skip(3);
        Some(Self {
            top: fields.next()?,
            place: fields.next()?,
            version,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn room_in(memberships: &str, mounts: &str, files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        let process = [
            ("proc/self/cgroup", memberships),
            ("proc/self/mountinfo", mounts),
        ];
        for (name, text) in process.iter().chain(files) {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        groups(root.path()).iter().filter_map(Group::room).min()
    }

    #[test]
    fn the_tightest_group_above_the_process_counts() {
        let mounts = "30 24 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n";
        let files = [
            ("cg/job/memory.max", "1000\n"),
            (
                "cg/job/memory.stat",
                "anon 300\nfile 500\nshmem 50\nanon_thp 200\n",
            ),
            ("cg/job/step/memory.max", "800\n"),
            ("cg/job/step/task/memory.max", "max\n"),
            ("cg/other/memory.max", "1\n"),
        ];
        assert_eq!(room_in("0::/job/step/task\n", mounts, &files), Some(650));
        assert_eq!(room_in("0::/free\n", mounts, &files), None);
    }

    #[test]
    fn version_1_is_read_on_a_host_and_in_a_container() {
        let memberships = "5:cpu,cpuacct:/other\n4:memory:/slurm/job\n0::/\n";
        for (top, folder) in [("/", "cg/slurm/job"), ("/slurm/job", "cg")] {
            let mounts = format!("31 24 0:27 {top} /cg rw - cgroup cgroup rw,memory\n");
            let limit = format!("{folder}/memory.limit_in_bytes");
            let statistics = format!("{folder}/memory.stat");
            let files = [
                (&*limit, "1000\n"),
                (&*statistics, "rss 1\ntotal_rss 400\n"),
            ];
            assert_eq!(room_in(memberships, &mounts, &files), Some(600));
        }
    }
}

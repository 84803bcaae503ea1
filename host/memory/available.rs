//! How much more host memory the process can touch before the system kills it.
//!
//! Linux grants far more than it has, so an allocation's success says little. The limit is the machine's
//! memory, or in a container that of the process's control group or of any group above it.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Asking takes about 0.1 ms, so it is done once for this many requested bytes.
const WORTH_ASKING: usize = 16 << 20;

/// Where one version of control groups keeps its numbers.
struct GroupFiles {
    folder: &'static str,
    limit: &'static str,
    used: &'static str,
    /// The lines of `memory.stat` that count cached files, which the system drops when it needs room.
    droppable: [&'static str; 2],
}

const VERSION_1: GroupFiles = GroupFiles {
    folder: "sys/fs/cgroup/memory",
    limit: "memory.limit_in_bytes",
    used: "memory.usage_in_bytes",
    droppable: ["total_inactive_file", "total_active_file"],
};
const VERSION_2: GroupFiles = GroupFiles {
    folder: "sys/fs/cgroup",
    limit: "memory.max",
    used: "memory.current",
    droppable: ["inactive_file", "active_file"],
};

/// The number after `name` in a file of lines such as `name 123`.
fn field(text: &str, name: &str) -> Option<usize> {
    let mut words = text.split_whitespace().skip_while(|word| *word != name);
    words.nth(1)?.parse().ok()
}

/// The room under one group's limit, if it has one.
fn room_in_group(group: &Path, files: &GroupFiles) -> Option<usize> {
    let read = |name| std::fs::read_to_string(group.join(name)).ok();
    let number = |name| read(name)?.trim().parse::<usize>().ok();
    let (limit, used, statistics) = (number(files.limit)?, number(files.used)?, read("memory.stat")?);
    let droppable: usize = files.droppable.iter().filter_map(|name| field(&statistics, name)).sum();
    Some(limit.saturating_sub(used.saturating_sub(droppable)))
}

/// The bytes available, by the files under `root`, and what sets that limit.
fn available(root: &Path) -> Option<(usize, &'static str)> {
    let read = |name| std::fs::read_to_string(root.join(name)).unwrap_or_default();
    let mut limits =
        Vec::from_iter(field(&read("proc/meminfo"), "MemAvailable:").map(|kib| (kib << 10, "the host")));
    for line in read("proc/self/cgroup").lines() {
        let (files, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => (&VERSION_2, group),
            [_, controllers, group] if controllers.split(',').any(|name| name == "memory") => {
                (&VERSION_1, group)
            }
            _ => continue,
        };
        // A container may see only the upper end of its path, which the last ancestor then finds.
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        let rooms = groups.filter_map(|group| room_in_group(&root.join(files.folder).join(group), files));
        limits.extend(rooms.map(|room| (room, "the process's control group")));
    }
    limits.into_iter().min()
}

/// Refuses a request that the system would grant now and kill the process for later.
pub fn require(bytes: usize) -> io::Result<()> {
    static UNASKED: AtomicUsize = AtomicUsize::new(0);
    if bytes < WORTH_ASKING && UNASKED.fetch_add(bytes, Relaxed) + bytes < WORTH_ASKING {
        return Ok(());
    }
    // The margin is for the requests that come before the next look.
    match available(Path::new("/")) {
        Some((free, whose)) if free < bytes.saturating_add(WORTH_ASKING) => {
            Err(io::Error::other(format!("{whose} has {free} bytes available")))
        }
        _ => {
            UNASKED.store(0, Relaxed);
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn available_with(files: &[(&str, &str)]) -> Option<(usize, &'static str)> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in [("proc/meminfo", "MemTotal: 99 kB\nMemAvailable: 8 kB\n")].iter().chain(files) {
            std::fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(name), text).unwrap();
        }
        available(root.path())
    }

    #[test]
    fn the_tightest_group_above_the_process_counts() {
        let with_parent_limit = |limit| {
            available_with(&[
                ("proc/self/cgroup", "0::/pod/app\n"),
                ("sys/fs/cgroup/pod/app/memory.max", "max\n"),
                ("sys/fs/cgroup/pod/memory.max", limit),
                ("sys/fs/cgroup/pod/memory.current", "900\n"),
                ("sys/fs/cgroup/pod/memory.stat", "anon 600\ninactive_file 200\nactive_file 100\n"),
            ])
        };
        assert_eq!(with_parent_limit("1000\n"), Some((400, "the process's control group")));
        assert_eq!(with_parent_limit("100000\n"), Some((8192, "the host")));
        assert_eq!(with_parent_limit("max\n"), Some((8192, "the host")));
    }

    #[test]
    fn a_container_of_version_1_sees_its_group_as_the_root() {
        let found = available_with(&[
            ("proc/self/cgroup", "5:cpu,cpuacct:/docker/1f\n4:memory:/docker/1f\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "300\n"),
            ("sys/fs/cgroup/memory/memory.stat", "inactive_file 7\ntotal_inactive_file 50\n"),
        ]);
        assert_eq!(found, Some((750, "the process's control group")));
    }
}

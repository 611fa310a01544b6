//! Whether a process's cgroup, or one above it, has used up its CPU quota.

use super::procfs::{self, SmallFile};
use std::path::{Path, PathBuf};

/// The directory of the cgroup that limits the process's CPU, and the mount that it lies under.
fn directory(cgroups: &str, mounts: &str) -> Option<(PathBuf, PathBuf)> {
    let has_cpu = |list: &str| list.split(',').any(|controller| controller == "cpu");
    let entries = || cgroups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    // Version 2 has one hierarchy, which names no controllers.
    let (controllers, path) = entries()
        .find(|(controllers, _)| has_cpu(controllers))
        .or_else(|| entries().find(|(controllers, _)| controllers.is_empty()))?;
    mounts.lines().find_map(|line| {
        let (mount, source) = line.split_once(" - ")?;
        let is_ours = match source.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => controllers.is_empty(),
            ["cgroup", _, options] => !controllers.is_empty() && has_cpu(options),
            _ => false,
        };
        // A container may have only its own part of the hierarchy mounted.
        let [_, _, _, root, point, ..] = mount.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let inside = Path::new(path).strip_prefix(root).ok().filter(|_| is_ours)?;
        Some((Path::new(point).join(inside), point.into()))
    })
}

#[derive(Default)]
pub struct Quota {
    /// The text of the process's `cgroup`, since it may be moved.
    cgroups: String,
    files: Vec<SmallFile>,
    throttled_periods: u64,
}

impl Quota {
    fn count(&mut self) -> u64 {
        let periods = |file: &mut SmallFile| file.read(|text| procfs::value(text, "nr_throttled "));
        self.files.iter_mut().filter_map(periods).sum()
    }

    /// Whether it has been throttled since the last call.
    pub fn was_throttled(&mut self, pid: u32) -> bool {
        let cgroups = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
        let has_moved = cgroups != self.cgroups;
        if has_moved {
            let mounts = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
            self.files.clear();
            if let Some((own, mount)) = directory(&cgroups, &String::from_utf8_lossy(&mounts)) {
                let levels = own.ancestors().take_while(|level| level.starts_with(&mount));
                self.files.extend(levels.map(|level| SmallFile::new(level.join("cpu.stat"))));
            }
            self.cgroups = cgroups;
        }
        let periods = self.count();
        std::mem::replace(&mut self.throttled_periods, periods) < periods && !has_moved
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cpus_cgroup_is_found_under_either_version_and_in_a_container() {
        let v2 = "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n";
        let v1 = "31 25 0:27 / /c/cpuset rw - cgroup cgroup rw,cpuset\n\
                  32 25 0:28 /pod /c/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n";
        let found = |cgroups, mounts: &str| directory(cgroups, mounts).map(|(own, _)| own);
        assert_eq!(found("0::/job/a\n", v2), Some("/sys/fs/cgroup/job/a".into()));
        let hybrid = "5:cpuset:/x\n4:cpu,cpuacct:/pod/a\n0::/y\n";
        assert_eq!(found(hybrid, &format!("{v2}{v1}")), Some("/c/cpu,cpuacct/a".into()));
        assert_eq!(found("4:cpu,cpuacct:/other\n", v1), None);
    }
}

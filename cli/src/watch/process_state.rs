//! Whether a process can run, as `/proc` and its cgroups tell.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

const CGROUPS: &str = "/sys/fs/cgroup";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProcessState {
    /// It runs or sleeps, or nothing can be told.
    Alive,
    /// By a signal.
    Stopped,
    /// By a debugger, or for a moment by a tool such as `strace`.
    Traced,
    Gone,
}

/// In a pid namespace that has no `/proc` of its own, the numbers there are other processes'.
static IS_PROC_OURS: LazyLock<bool> = LazyLock::new(|| {
    fs::read_link("/proc/self").is_ok_and(|own| own == Path::new(&std::process::id().to_string()))
});

pub fn of(pid: u32) -> ProcessState {
    // The process's own file would add up the times of all its threads.
    let stat = IS_PROC_OURS.then(|| fs::read(format!("/proc/{pid}/task/{pid}/stat")));
    match stat {
        Some(Ok(stat)) => in_stat(&stat),
        _ if exists(pid) => ProcessState::Alive,
        _ => ProcessState::Gone,
    }
}

/// `/proc` may hide other users' processes.
fn exists(pid: u32) -> bool {
    // SAFETY: the call takes plain numbers, and signal 0 is not sent.
    let result = unsafe { libc::kill(pid as libc::pid_t, 0) };
    result == 0 || std::io::Error::last_os_error().raw_os_error() != Some(libc::ESRCH)
}

/// The state follows the name, which is in parentheses and may hold any bytes.
fn in_stat(stat: &[u8]) -> ProcessState {
    let name_end = stat.iter().rposition(|&byte| byte == b')');
    match name_end.and_then(|end| stat.get(end + 2)) {
        Some(b'T') => ProcessState::Stopped,
        Some(b't') => ProcessState::Traced,
        Some(b'Z' | b'X') => ProcessState::Gone,
        _ => ProcessState::Alive,
    }
}

/// A frozen process looks asleep, so only its cgroup tells.
pub fn is_frozen(pid: u32) -> bool {
    let memberships = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    *IS_PROC_OURS && is_frozen_in(&memberships, Path::new(CGROUPS))
}

fn is_frozen_in(memberships: &str, root: &Path) -> bool {
    let says = |file: std::path::PathBuf, line: &str| {
        fs::read_to_string(file).is_ok_and(|text| text.lines().any(|found| found == line))
    };
    memberships.lines().any(|membership| {
        let [_, controller, group] = membership.splitn(3, ':').collect::<Vec<_>>()[..] else {
            return false;
        };
        let directory = root.join(controller).join(group.trim_start_matches('/'));
        match controller {
            "" => says(directory.join("cgroup.events"), "frozen 1"),
            "freezer" => says(directory.join("freezer.state"), "FROZEN"),
            _ => false,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_the_state() {
        assert_eq!(in_stat(b"7 (a) T (b) S 1 7"), ProcessState::Alive);
        assert_eq!(in_stat(b"7 (\xff) S ) T 1 7"), ProcessState::Stopped);
        assert_eq!(of(std::process::id()), ProcessState::Alive);
        assert_eq!(of(i32::MAX as u32), ProcessState::Gone);
    }

    #[test]
    fn both_versions_of_the_freezer_are_read() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("cold/cgroup.events", "populated 1\nfrozen 1\n"),
            ("warm/cgroup.events", "populated 1\nfrozen 0\n"),
            ("freezer/cold/freezer.state", "FROZEN\n"),
        ] {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        let memberships = ["0::/cold", "0::/warm", "4:cpu:/x\n3:freezer:/cold", "3:freezer:/warm"];
        assert_eq!(memberships.map(|it| is_frozen_in(it, root.path())), [true, false, true, false]);
    }
}

//! Whether a rank has a core to itself: by its binding, and by how long it waits for a CPU.

use std::collections::{BTreeSet, HashMap};
use std::fs;

use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

/// Where a rank may run.
#[derive(Serialize, Deserialize)]
pub(super) struct Binding {
    /// Hosts that are containers on one machine have the same.
    boot: String,
    cpus: Vec<usize>,
    /// Each is named by its first CPU.
    cores: BTreeSet<usize>,
}

impl Binding {
    pub(super) fn own() -> Self {
        let allowed = sched_getaffinity(None).unwrap_or_default();
        let cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
        let core = |cpu| {
            let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
            fs::read_to_string(path).ok()?.trim().split([',', '-']).next()?.parse().ok()
        };
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id");
        Self {
            boot: boot.unwrap_or_else(|_| swath_launch::host_name()),
            cores: cpus.iter().map(|&cpu| core(cpu).unwrap_or(cpu)).collect(),
            cpus,
        }
    }

    /// Such as `0-3,8`.
    pub(super) fn cpu_list(&self) -> String {
        let range = |run: &[usize]| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        };
        self.cpus.chunk_by(|a, b| a + 1 == *b).map(range).collect::<Vec<_>>().join(",")
    }
}

/// For each of these ranks, whether it is confined to some cores together with more ranks than those.
pub(super) fn crowded(ranks: &[&Binding]) -> Vec<bool> {
    let mut machines = HashMap::<_, Vec<_>>::new();
    (0..ranks.len()).for_each(|rank| machines.entry(&ranks[rank].boot).or_default().push(rank));
    let mut is_crowded = vec![false; ranks.len()];
    for neighbours in machines.values() {
        let sets: BTreeSet<_> = neighbours.iter().map(|&rank| &ranks[rank].cores).collect();
        for cores in sets {
            let confined = neighbours.iter().filter(|&&rank| ranks[rank].cores.is_subset(cores));
            if confined.clone().count() > cores.len() {
                confined.for_each(|&rank| is_crowded[rank] = true);
            }
        }
    }
    is_crowded
}

/// The nanoseconds for which this thread has run, and has been ready to run without a CPU. They
/// are zero on a kernel that does not count them.
#[derive(Clone, Copy)]
pub(super) struct CpuTimes([u64; 2]);

impl CpuTimes {
    pub(super) fn now() -> Self {
        let text = fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
        let mut numbers = text.split(' ').map(|number| number.parse().unwrap_or(0));
        Self([(); 2].map(|()| numbers.next().unwrap_or(0)))
    }

    /// Whether it has waited for more than a quarter of the time that it ran, and more than a
    /// passing daemon would make it.
    pub(super) fn has_waited_since(self) -> bool {
        let now = Self::now();
        let [ran, waited] = [0, 1].map(|which| now.0[which].saturating_sub(self.0[which]));
        waited > (ran / 4).max(5_000_000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_crowded_when_they_outnumber_the_cores_that_they_are_confined_to() {
        let on = |boot: &str, cores: &[usize]| Binding {
            boot: boot.into(),
            cpus: cores.to_vec(),
            cores: cores.iter().copied().collect(),
        };
        let (one, other, two) = (on("a", &[0]), on("a", &[2]), on("a", &[0, 1]));
        assert_eq!(crowded(&[&one, &other, &on("b", &[0])]), [false; 3]);
        assert_eq!(crowded(&[&one, &other, &one]), [true, false, true]);
        assert_eq!(crowded(&[&two, &two]), [false; 2]);
        assert_eq!(crowded(&[&two, &two, &one]), [true; 3]);
        assert_eq!(on("a", &[0, 1, 2, 3, 8, 10, 11]).cpu_list(), "0-3,8,10-11");
    }
}

//! Splits the launcher's CPUs among its ranks.

use crate::topology::affinity;

/// Each rank's CPUs, or nothing if there is nothing to split.
pub(super) fn shares(ranks: usize) -> Option<Vec<Vec<usize>>> {
    shares_of(&affinity(None), ranks, cores)
}

fn shares_of(
    cpus: &[usize],
    ranks: usize,
    cores: impl FnOnce(&[usize]) -> Option<Vec<Vec<usize>>>,
) -> Option<Vec<Vec<usize>>> {
    if ranks == 1 || cpus.len() <= 1 {
        return None;
    }
    // Two CPUs can be split in only one way, so the topology is not worth discovering.
    let cores = if cpus.len() > 2 { cores(cpus) } else { None };
    // A topology from a stale file would otherwise leave CPUs idle.
    let cores = cores.filter(|cores| cores.concat().len() == cpus.len());
    Some(split(&cores.unwrap_or_else(|| cpus.iter().map(|&cpu| vec![cpu]).collect()), ranks))
}

/// Neighbouring ranks get neighbouring cores, and share a core only if they must.
fn split(cores: &[Vec<usize>], ranks: usize) -> Vec<Vec<usize>> {
    let threads: Vec<_> = cores.iter().flatten().map(|&cpu| vec![cpu]).collect();
    let units = if ranks <= cores.len() { cores } else { &threads };
    let share = |rank: usize| {
        let first = rank * units.len() / ranks;
        units[first..((rank + 1) * units.len() / ranks).max(first + 1)].concat()
    };
    (0..ranks).map(share).collect()
}

/// `cpus` by core, with cores that share a cache or a package next to each other.
#[cfg(feature = "hwloc")]
fn cores(cpus: &[usize]) -> Option<Vec<Vec<usize>>> {
    Some(crate::topology::hwloc::Machine::discover()?.cores(cpus))
}

/// `cpus` by core, with the cores of a package next to each other.
#[cfg(not(feature = "hwloc"))]
fn cores(cpus: &[usize]) -> Option<Vec<Vec<usize>>> {
    let mut cores = std::collections::BTreeMap::<_, Vec<usize>>::new();
    for &cpu in cpus {
        let first_of = |list: &str| {
            let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/{list}_siblings_list");
            crate::topology::read_cpu_list(path.as_ref())?.first().copied()
        };
        cores.entry((first_of("core")?, first_of("thread")?)).or_default().push(cpu);
    }
    Some(cores.into_values().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_get_whole_cores_then_threads_then_equal_turns() {
        let cores = [vec![0, 4], vec![1, 5], vec![2, 6], vec![3, 7]];
        assert_eq!(split(&cores, 2), [[0, 4, 1, 5], [2, 6, 3, 7]]);
        assert_eq!(split(&cores, 8).concat(), cores.concat());
        let crowded = split(&cores, 20).concat();
        assert_eq!(crowded.len(), 20);
        for cpu in 0..8 {
            assert!(matches!(crowded.iter().filter(|&&other| other == cpu).count(), 2 | 3));
        }
    }

    #[cfg(feature = "hwloc")]
    #[test]
    fn ranks_follow_hwlocs_order_however_cpus_are_numbered() {
        // Numbers alternate between the packages, and a core's second thread is 8 further on.
        let numbers = "0,8,2,10,4,12,6,14,1,9,3,11,5,13,7,15";
        let description = format!("package:2 l3:2 core:2 pu:2(indexes={numbers})");
        let builder = hwlocality::Topology::builder().from_synthetic(&description).unwrap();
        let machine = crate::topology::hwloc::Machine::load(builder).unwrap();
        let shares =
            |cpus: &[usize], ranks| shares_of(cpus, ranks, |it| Some(machine.cores(it))).unwrap();

        let all = Vec::from_iter(0..16);
        assert_eq!(shares(&all, 2), [[0, 8, 2, 10, 4, 12, 6, 14], [1, 9, 3, 11, 5, 13, 7, 15]]);
        assert_eq!(shares(&all, 4), [[0, 8, 2, 10], [4, 12, 6, 14], [1, 9, 3, 11], [5, 13, 7, 15]]);
        assert_eq!(shares(&all, 16)[..4], [[0], [8], [2], [10]]);
        assert_eq!(shares(&[0, 1, 2, 8], 3), [&[0, 8][..], &[2], &[1]]);
        assert_eq!(shares(&[14, 15, 16, 17], 2), [[14, 15], [16, 17]], "CPUs that hwloc lacks");
    }

    #[test]
    fn discovery_finds_each_allowed_cpu_once() {
        let cpus = affinity(None);
        for allowed in [&cpus[..], &cpus[..1]] {
            let mut found = cores(allowed).unwrap().concat();
            found.sort_unstable();
            assert_eq!(found, allowed);
        }
    }
}

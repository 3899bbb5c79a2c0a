//! Splits the launcher's CPUs among its ranks.

use crate::topology::affinity;

/// Each rank's CPUs, or nothing if there is nothing to split.
pub(super) fn shares(ranks: usize) -> Option<Vec<Vec<usize>>> {
    let cpus = affinity(None);
    if ranks == 1 || cpus.len() <= 1 {
        return None;
    }
    // Two CPUs can be split in only one way, so the topology is not worth discovering.
    let cores = if cpus.len() > 2 { cores(&cpus) } else { None };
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
    use hwlocality::object::types::ObjectType;

    let topology = hwlocality::Topology::new().ok()?;
    let allowed = |core: &hwlocality::object::TopologyObject| {
        let threads = core.cpuset()?;
        let threads = threads.iter_set().map(usize::from).filter(|cpu| cpus.contains(cpu));
        Some(threads.collect::<Vec<_>>()).filter(|threads| !threads.is_empty())
    };
    let cores: Vec<_> = topology.objects_with_type(ObjectType::Core).filter_map(allowed).collect();
    (!cores.is_empty()).then_some(cores)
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

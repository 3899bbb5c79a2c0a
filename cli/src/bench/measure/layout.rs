//! Which ranks are on which host, and who is paired with whom.

use std::collections::HashMap;

use swath::Communicator;
use swath::raw::Runtime;

pub(in crate::bench) struct Layout {
    /// The ranks of each host, ascending. The hosts are in the order of their first ranks.
    pub(in crate::bench) hosts: Vec<Vec<usize>>,
    /// For each rank, the place of its host in `hosts`.
    pub(in crate::bench) host_of: Vec<usize>,
}

impl Layout {
    pub(in crate::bench) fn of(world: &Communicator) -> Self {
        Self::new((0..world.size()).map(|rank| Runtime::get().cluster.host_of(rank as u32)))
    }

    pub(in crate::bench) fn new(host_numbers: impl IntoIterator<Item = u32>) -> Self {
        let (mut places, mut hosts, mut host_of) = (HashMap::new(), Vec::new(), Vec::new());
        for (rank, number) in host_numbers.into_iter().enumerate() {
            let place = *places.entry(number).or_insert(hosts.len());
            hosts.resize(places.len(), Vec::new());
            hosts[place].push(rank);
            host_of.push(place);
        }
        Self { hosts, host_of }
    }

    pub(super) fn ranks(&self) -> usize {
        self.host_of.len()
    }

    pub(super) fn first_ranks(&self) -> Vec<usize> {
        self.hosts.iter().map(|ranks| ranks[0]).collect()
    }

    /// Rank 0, and the first rank on another host or else rank 1.
    pub(super) fn pair(&self) -> [usize; 2] {
        [0, self.hosts.get(1).map_or(1, |ranks| ranks[0])]
    }

    /// The ranks of the first host with those of the second, or else one half with the other.
    pub(super) fn many_pairs(&self) -> Vec<[usize; 2]> {
        match &*self.hosts {
            [only] => side_by_side(&only[..only.len() / 2], &only[only.len() / 2..]).collect(),
            hosts => side_by_side(&hosts[0], &hosts[1]).collect(),
        }
    }

    /// The ranks of the first half of the hosts with those of the second. An odd host is left out.
    pub(super) fn bisection(&self) -> Vec<[usize; 2]> {
        let (first, second) = self.hosts.split_at(self.hosts.len() / 2);
        first.iter().zip(second).flat_map(|(a, b)| side_by_side(a, b)).collect()
    }
}

fn side_by_side(first: &[usize], second: &[usize]) -> impl Iterator<Item = [usize; 2]> {
    first.iter().zip(second).map(|(&a, &b)| [a, b])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_cross_between_hosts_however_the_ranks_were_dealt() {
        let layout = Layout::new([7, 7, 3, 5, 3, 9, 7, 1]);
        assert_eq!((layout.pair(), layout.first_ranks()), ([0, 2], vec![0, 2, 3, 5, 7]));
        assert_eq!(layout.many_pairs(), [[0, 2], [1, 4]]);
        assert_eq!(layout.bisection(), [[0, 3], [2, 5]]);
        assert_eq!(Layout::new([0; 5]).many_pairs(), [[0, 2], [1, 3]]);
    }
}

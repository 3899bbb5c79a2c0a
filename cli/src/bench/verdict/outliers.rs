//! Finds the slow links, and says whether a host, a group of hosts or the link itself is to blame.

use crate::bench::report::{Links, Outlier, Scope, Unit};

/// The slowdowns past which a link's bandwidth and its latency stand out. The second is wider,
/// since each further switch on a sound path adds to it.
const BARS: [f64; 2] = [1.3, 2.0];
/// On shared cores, the scheduler alone makes sound links differ by nearly this slowdown, and a
/// message may wait for some time slices, in microseconds.
const BAR_ON_SHARED_CORES: f64 = 10.0;
const TIME_SLICES: f64 = 10_000.0;

pub(super) struct Diagnosis<'a> {
    links: &'a Links,
    /// The bandwidth and the latency.
    pub(super) typical: [f64; 2],
    /// By both hosts, in either order.
    is_slow: Vec<Vec<bool>>,
    is_blamed: Vec<bool>,
}

impl<'a> Diagnosis<'a> {
    /// `threshold` is a slowdown that replaces the bar for bandwidth, and may widen that for latency.
    pub(super) fn new(links: &'a Links, threshold: Option<f64>) -> Self {
        let count = links.hosts.len();
        let mut diagnosis = Self {
            links,
            typical: [links.bandwidth.find_typical(), links.latency.find_typical()],
            is_slow: vec![vec![false; count]; count],
            is_blamed: vec![false; count],
        };
        for pair @ [a, b] in links.pairs() {
            let usual = match links.has_shared_cores(pair) {
                true => [BAR_ON_SHARED_CORES, BARS[1] + TIME_SLICES / diagnosis.typical[1]],
                false => BARS,
            };
            let bars = threshold.map_or(usual, |threshold| [threshold, threshold.max(usual[1])]);
            let slowdowns = diagnosis.slowdowns(pair);
            let is_slow = slowdowns[0] > bars[0] || slowdowns[1] > bars[1];
            (diagnosis.is_slow[a][b], diagnosis.is_slow[b][a]) = (is_slow, is_slow);
        }
        diagnosis.blame_hosts();
        diagnosis
    }

    /// Of the bandwidth in the slower direction, and of the latency.
    fn slowdowns(&self, pair @ [a, b]: [usize; 2]) -> [f64; 2] {
        [
            self.typical[0] / self.links.least_bandwidth(pair),
            self.links.latency.at(a, b) / self.typical[1],
        ]
    }

    /// Takes out the host with the most slow links, for as long as those are more than half of its
    /// links to the hosts that are left. So no host is blamed for its links to a bad one.
    fn blame_hosts(&mut self) {
        let count = self.is_slow.len();
        let mut slow_links: Vec<_> =
            self.is_slow.iter().map(|row| row.iter().filter(|it| **it).count()).collect();
        // With one link left, either end could be the bad one.
        for links_left in (2..count).rev() {
            let left = (0..count).filter(|&host| !self.is_blamed[host]);
            let worst = left.max_by_key(|&host| slow_links[host]).expect("three hosts are left");
            if 2 * slow_links[worst] <= links_left {
                return;
            }
            self.is_blamed[worst] = true;
            (0..count).for_each(|host| slow_links[host] -= usize::from(self.is_slow[worst][host]));
        }
    }

    pub(super) fn is_slow(&self, [a, b]: [usize; 2]) -> bool {
        self.is_slow[a][b]
    }

    pub(super) fn has_a_blamed_host(&self, pair: [usize; 2]) -> bool {
        pair.iter().any(|&host| self.is_blamed[host])
    }

    /// The groups, then the hosts, then the links; of each the worst first.
    pub(super) fn outliers(&self) -> Vec<Outlier> {
        let count = self.is_slow.len();
        let of_hosts = self.groups().into_iter().map(|members| {
            let others: Vec<_> = (0..count).filter(|host| !members.contains(host)).collect();
            let links = members.iter().flat_map(|&from| others.iter().map(move |&to| [from, to]));
            let kind = if members.len() == 1 { Scope::Host } else { Scope::Group };
            self.describe(kind, &members, &links.collect::<Vec<_>>())
        });
        let lone = self.links.pairs().filter(|&it| self.is_slow(it) && !self.has_a_blamed_host(it));
        let of_links = lone.map(|[a, b]| {
            let is_reversed = self.links.bandwidth.at(b, a) < self.links.bandwidth.at(a, b);
            let pair = if is_reversed { [b, a] } else { [a, b] };
            self.describe(Scope::Link, &pair, &[pair])
        });
        let mut all: Vec<_> = of_hosts.chain(of_links).collect();
        all.sort_by(|a, b| a.kind.cmp(&b.kind).then(b.slowdown.total_cmp(&a.slowdown)));
        all
    }

    /// The blamed hosts, with those together that sound links join.
    fn groups(&self) -> Vec<Vec<usize>> {
        let mut left: Vec<_> = (0..self.is_blamed.len()).filter(|&it| self.is_blamed[it]).collect();
        let mut groups = Vec::new();
        while let Some(first) = left.pop() {
            let (mut group, mut unvisited) = (Vec::new(), vec![first]);
            while let Some(member) = unvisited.pop() {
                unvisited.extend(left.extract_if(.., |host| !self.is_slow[member][*host]));
                group.push(member);
            }
            group.sort_unstable();
            groups.push(group);
        }
        groups
    }

    /// At least one of `links` is slow: the host of a group that was blamed last had a slow link to
    /// a host that was left.
    fn describe(&self, kind: Scope, members: &[usize], links: &[[usize; 2]]) -> Outlier {
        let slow: Vec<_> = links.iter().copied().filter(|&pair| self.is_slow(pair)).collect();
        let median = |unit: Unit, figure: &dyn Fn([usize; 2]) -> f64| {
            unit.median(slow.iter().copied().map(figure).collect())
        };
        let Links { bandwidth, latency, hosts, .. } = self.links;
        Outlier {
            kind,
            hosts: members.iter().map(|&host| hosts[host].clone()).collect(),
            members: members.to_vec(),
            slow_links: slow.len(),
            links: links.len(),
            sends: median(bandwidth.unit, &|[a, b]| bandwidth.at(a, b)),
            receives: median(bandwidth.unit, &|[a, b]| bandwidth.at(b, a)),
            latency: median(latency.unit, &|[a, b]| latency.at(a, b)),
            slowdown: median(latency.unit, &|pair| {
                self.slowdowns(pair).into_iter().fold(0.0, f64::max)
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use Scope::{Group, Host, Link};

    use super::*;

    fn found(links: &Links, threshold: Option<f64>) -> Vec<(Scope, Vec<usize>)> {
        let outliers = Diagnosis::new(links, threshold).outliers().into_iter();
        let mut found: Vec<_> = outliers.map(|it| (it.kind, it.members)).collect();
        found.sort();
        found
    }

    /// The links of which `is_slow` is true have half the bandwidth. All have a noise of 10%.
    fn cluster(hosts: usize, is_slow: impl Fn(usize, usize) -> bool) -> Links {
        let mut random = fastrand::Rng::with_seed(hosts as u64);
        Links::example(hosts, |from, to| {
            (10.0 + random.f64()) / if is_slow(from, to) { 2.0 } else { 1.0 }
        })
    }

    #[test]
    fn a_host_is_blamed_whichever_direction_is_slow() {
        for hosts in [3, 4, 5, 16] {
            assert_eq!(found(&cluster(hosts, |_, _| false), None), []);
            for (bad, [sends, receives]) in
                (0..hosts).zip([[true, true], [true, false], [false, true]])
            {
                let links =
                    cluster(hosts, |from, to| sends && from == bad || receives && to == bad);
                assert_eq!(found(&links, None), [(Host, vec![bad])]);
            }
        }
    }

    #[test]
    fn a_link_is_told_from_a_host_even_beside_one() {
        assert_eq!(found(&cluster(2, |from, _| from == 1), None), [(Link, vec![1, 0])]);
        assert_eq!(found(&cluster(4, |a, b| [a, b] == [2, 1]), None), [(Link, vec![2, 1])]);
        let both = cluster(4, |a, b| [a, b] == [0, 1] || a == 3 || b == 3);
        assert_eq!(found(&both, None), [(Host, vec![3]), (Link, vec![0, 1])]);
        let half = cluster(4, |a, b| a >= 2 || b >= 2);
        assert_eq!(found(&half, None), [(Host, vec![2]), (Host, vec![3])]);
    }

    #[test]
    fn a_large_cluster_gets_one_finding_for_each_fault() {
        let rack = 40..60;
        let links = cluster(200, |a, b| {
            rack.contains(&a) != rack.contains(&b) || a == 7 || b == 45 || [a, b] == [100, 150]
        });
        let group = rack.filter(|&host| host != 45).collect();
        let expected = [(Group, group), (Host, vec![7]), (Host, vec![45]), (Link, vec![100, 150])];
        assert_eq!(found(&links, None), expected);
    }

    #[test]
    fn the_bar_follows_the_threshold_and_widens_on_shared_cores() {
        let mut links = cluster(4, |from, _| from == 1);
        assert_eq!(found(&links, Some(3.0)), []);
        links.shared_cores[1] = true;
        assert_eq!(found(&links, None), []);
        assert_eq!(found(&links, Some(1.5)), [(Host, vec![1])]);
    }

    #[test]
    fn latency_alone_makes_a_link_stand_out_but_one_more_switch_does_not() {
        let mut links = Links::example(4, |_, _| 10.0);
        links.latency.matrix[0][1] = Some(1.7);
        links.latency.matrix[2][3] = Some(2.5);
        assert_eq!(found(&links, None), [(Link, vec![2, 3])]);
        links.shared_cores.fill(true);
        links.latency.matrix[0][1] = Some(20_000.0);
        links.latency.matrix[2][3] = Some(2000.0);
        assert_eq!(found(&links, None), [(Link, vec![0, 1])]);
    }

    #[test]
    fn any_pattern_of_slow_links_is_explained() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (hosts, share) = (random.usize(2..9), random.f64());
            let links = Links::example(hosts, |_, _| if random.f64() < share { 1.0 } else { 9.0 });
            let diagnosis = Diagnosis::new(&links, None);
            let outliers = diagnosis.outliers();
            for pair in links.pairs().filter(|&pair| diagnosis.is_slow(pair)) {
                assert!(outliers.iter().any(|it| pair.iter().any(|end| it.members.contains(end))));
            }
        }
    }
}

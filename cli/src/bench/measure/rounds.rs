//! Rounds of pairs of hosts. No host is in two pairs of a round.

pub(super) type Round = Vec<[usize; 2]>;

/// A pass over slow links goes on for this many rounds for the sake of those that can wait.
const ROUNDS_OF_SPOT_CHECKS: usize = 8;

/// Every pair once, as in a round-robin tournament.
pub(super) fn tournament(hosts: usize) -> impl ExactSizeIterator<Item = Round> {
    // In each round the hosts below `circle` are mirrored in one of them. That one meets the last
    // host, or rests if the number of hosts is odd.
    let circle = (hosts - 1) | 1;
    (0..circle).map(move |mirror| {
        let mirrored = |step| [(mirror + step) % circle, (mirror + circle - step) % circle];
        (1..=circle / 2).map(mirrored).chain((circle < hosts).then_some([mirror, circle])).collect()
    })
}

/// Rounds that cover all of `needed`, and some of `optional`. They are under twice as many as the
/// most links that one host has in `needed`, or else a fixed few.
pub(super) fn covering(hosts: usize, mut needed: Round, mut optional: Round) -> Vec<Round> {
    let mut rounds = Vec::new();
    while !needed.is_empty() || !optional.is_empty() && rounds.len() < ROUNDS_OF_SPOT_CHECKS {
        let (mut is_busy, mut round) = (vec![false; hosts], Round::new());
        for waiting in [&mut needed, &mut optional] {
            round.extend(waiting.extract_if(.., |&mut [a, b]| {
                let is_free = !is_busy[a] && !is_busy[b];
                if is_free {
                    (is_busy[a], is_busy[b]) = (true, true);
                }
                is_free
            }));
        }
        rounds.push(round);
    }
    rounds
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    /// The pairs of all rounds, after checking that none is repeated and each round is disjoint.
    fn pairs_of(rounds: &[Round]) -> HashSet<[usize; 2]> {
        let mut pairs = HashSet::new();
        for round in rounds {
            assert_eq!(round.iter().flatten().collect::<HashSet<_>>().len(), 2 * round.len());
            assert!(round.iter().all(|&[a, b]| pairs.insert([a.min(b), a.max(b)])));
        }
        pairs
    }

    #[test]
    fn every_pair_meets_once_in_no_more_rounds_than_there_are_hosts() {
        for hosts in (2..20).chain([127, 128]) {
            let rounds: Vec<_> = tournament(hosts).collect();
            let pairs = pairs_of(&rounds);
            assert!(rounds.len() <= hosts && pairs.iter().all(|pair| pair[1] < hosts));
            assert_eq!(pairs.len(), hosts * (hosts - 1) / 2);
        }
    }

    #[test]
    fn the_links_of_a_bad_host_add_only_a_few_rounds() {
        let of_host_0 = || (1..500).map(|other| [0, other]).collect::<Round>();
        let rounds = covering(500, vec![[1, 2], [2, 3]], of_host_0());
        assert_eq!(rounds.len(), ROUNDS_OF_SPOT_CHECKS);
        assert!(pairs_of(&rounds).is_superset(&[[1, 2], [2, 3]].into()));
        assert_eq!(pairs_of(&covering(500, of_host_0(), Vec::new())).len(), 499);
    }
}

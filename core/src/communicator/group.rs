//! Groups: ordered sets of the job's processes. Nothing here communicates.

use std::collections::HashSet;

use swath_progress::Members;
use swath_transport::Rank;

use crate::error::{Error, ErrorClass, Result, in_call};
use crate::handler::SessionId;

/// An ordered set of the job's processes, from which a communicator can be made.
///
/// ```
/// # let universe = swath::init()?;
/// # let world = universe.world();
/// let workers = world.subset(&world.group().exclude([0])?)?;
/// assert_eq!(workers.is_some(), world.rank() > 0);
/// # Ok::<(), swath::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Group {
    members: Members,
    /// This process's rank in the job, member or not. The empty group does not know it.
    process: Option<Rank>,
    /// The session that it derives from, which passes to a communicator that is made of it.
    pub(crate) session: Option<SessionId>,
}

/// How alike two groups or communicators are.
///
/// ```
/// # let universe = swath::init()?;
/// # let world = universe.world();
/// assert_eq!(world.compare(&world.duplicate()?), swath::Similarity::Congruent);
/// # Ok::<(), swath::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Similarity {
    /// One communicator, or two groups with the same members in the same order.
    Identical,
    /// Two communicators with the same members in the same order.
    Congruent,
    /// The same members in another order.
    Similar,
    /// Different members.
    Unequal,
}

impl Group {
    pub(crate) fn new(members: Members, process: Rank) -> Self {
        Self { members, process: Some(process), session: None }
    }

    pub(crate) fn in_session(self, session: impl Into<Option<SessionId>>) -> Self {
        Self { session: session.into(), ..self }
    }

    pub(crate) fn members(&self) -> &Members {
        &self.members
    }

    /// The group with no members.
    pub fn empty() -> Self {
        Self { members: Members::consecutive(0, 0), process: None, session: None }
    }

    /// The number of members.
    pub fn size(&self) -> usize {
        self.members.count() as usize
    }

    /// This process's rank, if it is a member.
    pub fn rank(&self) -> Option<usize> {
        self.position_of(self.process?)
    }

    /// The rank that this group's `rank` has in `other`, if it is a member there.
    pub fn translate(&self, rank: usize, other: &Self) -> Result<Option<usize>> {
        in_call("Group::translate", || Ok(other.position_of(self.job_rank(rank)?)))
    }

    /// Compares members and their order. The answer is never [`Similarity::Congruent`].
    pub fn compare(&self, other: &Self) -> Similarity {
        if self.size() != other.size() || !self.is_within(other) {
            Similarity::Unequal
        } else if self.members.iter().eq(other.members.iter()) {
            Similarity::Identical
        } else {
            Similarity::Similar
        }
    }

    /// This group's members, then those that only `other` has.
    pub fn union(&self, other: &Self) -> Self {
        let added = other.members.iter().filter(|&member| !self.holds(member));
        Self {
            process: self.process.or(other.process),
            session: self.session.or(other.session),
            ..self.of(self.members.iter().chain(added))
        }
    }

    /// The members that `other` has too, in this group's order.
    pub fn intersection(&self, other: &Self) -> Self {
        self.of(self.members.iter().filter(|&member| other.holds(member)))
    }

    /// The members that `other` lacks, in this group's order.
    pub fn difference(&self, other: &Self) -> Self {
        self.of(self.members.iter().filter(|&member| !other.holds(member)))
    }

    /// The members with these distinct `ranks`, in the order given.
    pub fn include(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Self> {
        in_call("Group::include", || {
            let (mut chosen, mut seen) = (Vec::new(), HashSet::new());
            for rank in ranks {
                chosen.push(self.job_rank(rank)?);
                if !seen.insert(rank) {
                    return Err(Error::new(
                        ErrorClass::Rank,
                        format!("rank {rank} is listed twice"),
                    ));
                }
            }
            Ok(self.of(chosen))
        })
    }

    /// The members other than these distinct `ranks`.
    pub fn exclude(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Self> {
        in_call("Group::exclude", || Ok(self.difference(&self.include(ranks)?)))
    }

    /// Like [`Group::include`], for MPI's triples of first rank, last rank and stride.
    #[doc(hidden)]
    pub fn include_ranges(&self, ranges: &[[i32; 3]]) -> Result<Self> {
        let ranges = ranges.iter().map(|&range| self.expand(range));
        self.include(ranges.collect::<Result<Vec<_>>>()?.into_iter().flatten())
    }

    #[doc(hidden)]
    pub fn exclude_ranges(&self, ranges: &[[i32; 3]]) -> Result<Self> {
        Ok(self.difference(&self.include_ranges(ranges)?))
    }

    pub(crate) fn is_within(&self, other: &Self) -> bool {
        self.members.iter().all(|member| other.holds(member))
    }

    fn expand(&self, range: [i32; 3]) -> Result<impl Iterator<Item = usize>> {
        let [first, last, stride] = range.map(i64::from);
        if stride == 0 || (last - first) * stride.signum() < 0 {
            let cause = format!("a stride of {stride} does not lead from rank {first} to {last}");
            return Err(Error::new(ErrorClass::Argument, cause));
        }
        let steps = (last - first) / stride;
        match [first, first + steps * stride].into_iter().find(|&end| end < 0) {
            Some(negative) => Err(self.outside(negative)),
            None => Ok((0..=steps).map(move |step| (first + step * stride) as usize)),
        }
    }

    fn of(&self, members: impl IntoIterator<Item = Rank>) -> Self {
        Self { members: Members::listed(members.into_iter().collect()), ..*self }
    }

    fn holds(&self, member: Rank) -> bool {
        self.position_of(member).is_some()
    }

    fn position_of(&self, member: Rank) -> Option<usize> {
        self.members.position_of(member).map(|position| position as usize)
    }

    fn job_rank(&self, rank: usize) -> Result<Rank> {
        match rank < self.size() {
            true => Ok(self.members.job_rank(rank as u32)),
            false => Err(self.outside(rank)),
        }
    }

    fn outside(&self, rank: impl std::fmt::Display) -> Error {
        Error::new(ErrorClass::Rank, format!("a group of {} has no rank {rank}", self.size()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A group as job rank 4 sees it.
    fn group(members: &[Rank]) -> Group {
        Group::new(Members::listed(members.to_vec()), 4)
    }

    fn listed(group: Group) -> Vec<Rank> {
        group.members.iter().collect()
    }

    #[test]
    fn set_operations_keep_the_first_groups_order() {
        let (first, second) = (group(&[7, 2, 4, 9]), group(&[9, 1, 7, 0]));
        assert_eq!(listed(first.union(&second)), [7, 2, 4, 9, 1, 0]);
        assert_eq!(listed(first.intersection(&second)), [7, 9]);
        assert_eq!(listed(first.difference(&second)), [2, 4]);
        assert_eq!(Group::empty().union(&first).rank(), Some(2));
        assert_eq!(second.rank(), None);
    }

    #[test]
    fn ranks_translate_and_groups_compare_by_their_members() {
        let first = group(&[7, 2, 4]);
        assert_eq!(first.translate(0, &group(&[4, 7])), Ok(Some(1)));
        assert_eq!(first.translate(1, &group(&[4, 7])), Ok(None));
        assert_eq!(first.compare(&group(&[7, 2, 4])), Similarity::Identical);
        assert_eq!(first.compare(&group(&[2, 4, 7])), Similarity::Similar);
        assert_eq!(first.compare(&group(&[7, 2, 5])), Similarity::Unequal);
        assert_eq!(first.difference(&first).compare(&Group::empty()), Similarity::Identical);
    }

    #[test]
    fn ranges_run_either_way_and_may_overshoot_their_last_rank() {
        let all = group(&[10, 11, 12, 13, 14, 15]);
        assert_eq!(
            listed(all.include_ranges(&[[5, 0, -2], [0, 6, 4]]).unwrap()),
            [15, 13, 11, 10, 14]
        );
        assert_eq!(listed(all.exclude_ranges(&[[1, 5, 2]]).unwrap()), [10, 12, 14]);
        assert_eq!(listed(all.exclude([3, 0]).unwrap()), [11, 12, 14, 15]);
    }

    #[test]
    fn a_repeated_or_absent_rank_is_refused() {
        let all = group(&[0, 1, 2]);
        let class = |result: Result<Group>| result.unwrap_err().class();
        assert_eq!(class(all.include([1, 1])), ErrorClass::Rank);
        assert_eq!(class(all.exclude([3])), ErrorClass::Rank);
        assert_eq!(class(all.include_ranges(&[[0, i32::MAX, 1]])), ErrorClass::Rank);
        assert_eq!(class(all.include_ranges(&[[2, -1, -1]])), ErrorClass::Rank);
        assert_eq!(class(all.include_ranges(&[[0, 2, 0]])), ErrorClass::Argument);
        assert_eq!(class(all.include_ranges(&[[2, 0, 1]])), ErrorClass::Argument);
    }
}

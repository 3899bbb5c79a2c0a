//! Cartesian topologies: arithmetic between ranks and grid coordinates. Nothing here communicates.

use crate::error::{Error, ErrorClass, Result, in_call};

/// No job has more ranks, which also bounds the search in [`Grid::balance`].
const MOST_RANKS: usize = i32::MAX as usize;

/// Ranks laid out on a grid, with the last axis varying fastest.
///
/// ```
/// use swath::Grid;
///
/// let mut dimensions = [0; 2];
/// Grid::balance(6, &mut dimensions)?;
/// let grid = Grid::new(&dimensions, &[true, false])?;
/// assert_eq!(grid.dimensions(), [3, 2]);
/// assert_eq!(grid.coordinates(1)?, [0, 1]);
/// assert_eq!(grid.shift(1, 0, 1)?, (Some(5), Some(3)));
/// assert_eq!(grid.shift(1, 1, 1)?, (Some(0), None));
/// # Ok::<(), swath::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grid {
    dimensions: Vec<usize>,
    periodic: Vec<bool>,
}

fn invalid(cause: String) -> Error {
    Error::new(ErrorClass::Dimensions, cause)
}

fn product<'a>(lengths: impl IntoIterator<Item = &'a usize>) -> usize {
    lengths.into_iter().fold(1, |product, &length| product.saturating_mul(length))
}

impl Grid {
    /// A grid of these `dimensions`, which wraps around on each axis that is `periodic`.
    pub fn new(dimensions: &[usize], periodic: &[bool]) -> Result<Self> {
        in_call("Grid::new", || {
            if !(1..=MOST_RANKS).contains(&product(dimensions)) {
                return Err(invalid(format!(
                    "a grid of {dimensions:?} must hold 1 to {MOST_RANKS} ranks"
                )));
            }
            let grid = Self { dimensions: dimensions.into(), periodic: periodic.into() };
            grid.check_axes(periodic.len())?;
            Ok(grid)
        })
    }

    /// Replaces the zeros in `dimensions`, largest first, so that the grid holds exactly `ranks`
    /// and its new lengths are as close to each other as they can be.
    pub fn balance(ranks: usize, dimensions: &mut [usize]) -> Result<()> {
        in_call("Grid::balance", || {
            let fixed = product(dimensions.iter().filter(|&&length| length != 0));
            let free = dimensions.iter().filter(|&&length| length == 0).count();
            let divides = (1..=MOST_RANKS).contains(&ranks) && ranks.is_multiple_of(fixed);
            if !divides || (free == 0 && fixed != ranks) {
                return Err(invalid(format!("{ranks} ranks do not fill a grid of {dimensions:?}")));
            }
            let mut lengths = closest_factors(ranks / fixed, free).into_iter();
            for length in dimensions.iter_mut().filter(|length| **length == 0) {
                *length = lengths.next().unwrap_or(1);
            }
            Ok(())
        })
    }

    /// The length of each axis.
    pub fn dimensions(&self) -> &[usize] {
        &self.dimensions
    }

    /// Whether each axis wraps around.
    pub fn periodic(&self) -> &[bool] {
        &self.periodic
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        product(&self.dimensions)
    }

    /// Where `rank` lies.
    pub fn coordinates(&self, rank: usize) -> Result<Vec<usize>> {
        in_call("Grid::coordinates", || {
            self.check_rank(rank)?;
            let (mut coordinates, mut rest) = (self.dimensions.clone(), rank);
            for entry in coordinates.iter_mut().rev() {
                (*entry, rest) = (rest % *entry, rest / *entry);
            }
            Ok(coordinates)
        })
    }

    /// The rank at `coordinates`, which may lie outside the grid on a periodic axis.
    pub fn rank_at(&self, coordinates: &[isize]) -> Result<usize> {
        in_call("Grid::rank_at", || {
            self.check_axes(coordinates.len())?;
            coordinates.iter().enumerate().try_fold(0, |rank, (axis, &coordinate)| {
                let length = self.dimensions[axis];
                let inside = self.wrap(axis, coordinate as i128).ok_or_else(|| {
                    let cause = format!("{coordinate} is outside axis {axis}, of length {length}");
                    Error::new(ErrorClass::Argument, cause)
                })?;
                Ok(rank * length + inside)
            })
        })
    }

    /// The source and the destination of `rank` when every rank sends `distance` steps along
    /// `axis`. There is none past the end of an axis that is not periodic.
    pub fn shift(
        &self,
        rank: usize,
        axis: usize,
        distance: isize,
    ) -> Result<(Option<usize>, Option<usize>)> {
        in_call("Grid::shift", || {
            self.check_rank(rank)?;
            let axes = self.dimensions.len();
            if axis >= axes {
                return Err(invalid(format!("a grid of {axes} axes has no axis {axis}")));
            }
            let stride = product(&self.dimensions[axis + 1..]);
            let here = rank / stride % self.dimensions[axis];
            let neighbour = |distance: i128| {
                Some(rank - here * stride + self.wrap(axis, here as i128 + distance)? * stride)
            };
            Ok((neighbour(-(distance as i128)), neighbour(distance as i128)))
        })
    }

    /// The grid of the `kept` axes, and which of the slices of that shape holds `rank`.
    pub(crate) fn slice(&self, rank: usize, kept: &[bool]) -> Result<(Self, usize)> {
        self.check_axes(kept.len())?;
        let (mut grid, mut slice) = (Self { dimensions: Vec::new(), periodic: Vec::new() }, 0);
        for (axis, coordinate) in self.coordinates(rank)?.into_iter().enumerate() {
            if kept[axis] {
                grid.dimensions.push(self.dimensions[axis]);
                grid.periodic.push(self.periodic[axis]);
            } else {
                slice = slice * self.dimensions[axis] + coordinate;
            }
        }
        Ok((grid, slice))
    }

    fn wrap(&self, axis: usize, coordinate: i128) -> Option<usize> {
        let wrapped = coordinate.rem_euclid(self.dimensions[axis] as i128);
        (self.periodic[axis] || wrapped == coordinate).then_some(wrapped as usize)
    }

    fn check_axes(&self, given: usize) -> Result<()> {
        match self.dimensions.len() {
            axes if axes == given => Ok(()),
            axes => Err(invalid(format!("the grid has {axes} axes, not {given}"))),
        }
    }

    fn check_rank(&self, rank: usize) -> Result<()> {
        match self.size() {
            size if rank < size => Ok(()),
            size => {
                Err(Error::new(ErrorClass::Rank, format!("a grid of {size} has no rank {rank}")))
            }
        }
    }
}

/// The `count` factors of `number` with the least spread, in descending order and without the ones.
fn closest_factors(number: usize, count: usize) -> Vec<usize> {
    let small = (1..=number.isqrt()).filter(|&divisor| number.is_multiple_of(divisor));
    let mut divisors: Vec<_> = small.flat_map(|divisor| [divisor, number / divisor]).collect();
    divisors.sort_unstable();
    divisors.dedup();
    let mut best = (usize::MAX, Vec::new());
    search(&divisors[1..], number, count, &mut Vec::new(), &mut best);
    best.1
}

/// Tries each way to finish `chosen` with `left` factors of `rest`, taken from `divisors`.
fn search(
    divisors: &[usize],
    rest: usize,
    left: usize,
    chosen: &mut Vec<usize>,
    best: &mut (usize, Vec<usize>),
) {
    if rest == 1 {
        let smallest = chosen.last().filter(|_| left == 0).unwrap_or(&1);
        let spread = chosen.first().unwrap_or(&1) - smallest;
        if spread < best.0 {
            *best = (spread, chosen.clone());
        }
        return;
    }
    for (index, &factor) in divisors.iter().enumerate() {
        let reaches = || factor.saturating_pow(left.min(usize::BITS as usize) as u32) >= rest;
        if rest.is_multiple_of(factor) && reaches() {
            chosen.push(factor);
            search(&divisors[..=index], rest / factor, left - 1, chosen, best);
            chosen.pop();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_names_its_call() {
        let error = Grid::balance(7, &mut [2, 0]).unwrap_err().to_string();
        assert!(error.contains("Grid::balance: 7 ranks"), "{error}");
    }

    fn balanced<const AXES: usize>(
        ranks: usize,
        mut given: [usize; AXES],
    ) -> Option<[usize; AXES]> {
        Grid::balance(ranks, &mut given).ok().map(|()| given)
    }

    #[test]
    fn balanced_lengths_are_close_and_descend() {
        assert_eq!(balanced(7, [0; 2]), Some([7, 1]));
        assert_eq!(balanced(72, [0; 2]), Some([9, 8]));
        assert_eq!(balanced(6, [0, 3, 0]), Some([2, 3, 1]));
        assert_eq!(balanced(3600, [0; 4]), Some([10, 10, 6, 6]));
        assert_eq!(balanced(1, []), Some([]));
        assert_eq!(balanced(2_095_133_040, [0; 3]), Some([1292, 1287, 1260]));
        assert_eq!(balanced(4, [0; 100]).unwrap()[..3], [2, 2, 1]);
    }

    #[test]
    fn a_grid_that_the_ranks_cannot_fill_is_refused() {
        assert_eq!(balanced(7, [0, 3, 0]), None);
        assert_eq!(balanced(8, [2, 2]), None);
        assert_eq!(balanced(0, [0]), None);
        assert_eq!(balanced(8, [usize::MAX, 2, 0]), None);
        assert!(Grid::new(&[2, 0], &[false; 2]).is_err());
        assert!(Grid::new(&[2, 2], &[false]).is_err());
    }

    #[test]
    fn shifts_agree_with_coordinates() {
        let grid = Grid::new(&[2, 3, 4], &[true, false, true]).unwrap();
        assert_eq!(grid.coordinates(23).unwrap(), [1, 2, 3]);
        for (rank, axis, distance) in (0..24 * 3 * 11).map(|n| (n % 24, n / 24 % 3, n / 72)) {
            let moved = |distance| {
                let mut at: Vec<_> =
                    grid.coordinates(rank).unwrap().iter().map(|&c| c as isize).collect();
                at[axis] += distance;
                grid.rank_at(&at).ok()
            };
            let distance = distance as isize - 5;
            assert_eq!(moved(0), Some(rank));
            assert_eq!(grid.shift(rank, axis, distance), Ok((moved(-distance), moved(distance))));
        }
        assert_eq!(grid.shift(0, 1, isize::MIN), Ok((None, None)));
        assert_eq!(grid.shift(0, 3, 1).unwrap_err().class(), ErrorClass::Dimensions);
    }
}

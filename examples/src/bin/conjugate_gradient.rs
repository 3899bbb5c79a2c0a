//! Solves Poisson's equation on a square by conjugate gradients. Each rank has a band of rows.
//!
//! The matrix is the five-point stencil, so a product needs one row from each neighbour. Those
//! travel while the inner rows are computed, and one of each step's two sums overlaps an update.
//!
//! ```text
//! swath run -n 4 target/release/conjugate_gradient
//! ```

#![forbid(unsafe_code)]

use std::ops::{Index, Range};

use swath::{Collective, Communicator, Datatype, Error, ErrorClass, Halo, Reduction, Result};

const SIDE: usize = 48;
/// The solver stops once the residual's norm has fallen by this factor.
const TOLERANCE: f64 = 1e-10;

/// This rank's rows of the matrix. It multiplies a vector that has a row of ghosts at each end.
struct Laplacian {
    halo: Halo<f64>,
    rows: usize,
}

impl Laplacian {
    fn new(world: &Communicator, rows: usize) -> Result<Self> {
        // Beyond the first and the last rank, the ghosts stay zero: they are the boundary.
        let above = world.rank().checked_sub(1);
        let below = Some(world.rank() + 1).filter(|&rank| rank < world.size());
        let row = |at| Datatype::element().subarray([rows + 2, SIDE], [at..at + 1, 0..SIDE]);
        let mut halo = Halo::new(world);
        for (neighbour, edge, ghosts) in [(above, 1, 0), (below, rows, rows + 1)] {
            halo.add_send(&row(edge)?, neighbour, 0)?;
            halo.add_receive(&row(ghosts)?, neighbour, 0)?;
        }
        Ok(Self { halo, rows })
    }

    fn multiply(&self, vector: &mut [f64], product: &mut [f64]) -> Result<()> {
        self.halo.exchange_while(vector, |interior| {
            (2..self.rows).for_each(|row| multiply_row(interior, row, product));
        })?;
        [1, self.rows].into_iter().for_each(|row| multiply_row(vector, row, product));
        Ok(())
    }
}

fn multiply_row(
    vector: &(impl Index<Range<usize>, Output = [f64]> + ?Sized),
    row: usize,
    product: &mut [f64],
) {
    let [above, own, below] = [row - 1, row, row + 1].map(|at| &vector[at * SIDE..(at + 1) * SIDE]);
    for (column, result) in product[(row - 1) * SIDE..row * SIDE].iter_mut().enumerate() {
        let beside = |column| own.get(column).unwrap_or(&0.0);
        let around =
            above[column] + below[column] + beside(column.wrapping_sub(1)) + beside(column + 1);
        *result = 4.0 * own[column] - around;
    }
}

fn with_ghosts(vector: &[f64]) -> Vec<f64> {
    [&[0.0; SIDE], vector, &[0.0; SIDE]].concat()
}

fn dot(first: &[f64], second: &[f64]) -> f64 {
    first.iter().zip(second).map(|(a, b)| a * b).sum()
}

fn add_scaled(target: &mut [f64], factor: f64, source: &[f64]) {
    target.iter_mut().zip(source).for_each(|(target, source)| *target += factor * source);
}

/// Returns this rank's part of the solution, and the number of steps.
fn solve(
    world: &Communicator,
    matrix: &Laplacian,
    right_side: Vec<f64>,
) -> Result<(Vec<f64>, usize)> {
    let (sum, mut residual) = (Reduction::sum(), right_side);
    let (mut solution, mut product) = (vec![0.0; residual.len()], vec![0.0; residual.len()]);
    let mut padded_direction = with_ghosts(&residual);
    let mut square = world.all_reduce_one(dot(&residual, &residual), &sum)?;
    let goal = TOLERANCE.powi(2) * square;
    for step in 1..=SIDE * SIDE {
        matrix.multiply(&mut padded_direction, &mut product)?;
        let direction = &mut padded_direction[SIDE..][..residual.len()];
        let length = square / world.all_reduce_one(dot(direction, &product), &sum)?;
        add_scaled(&mut residual, -length, &product);

        let mut next_square = dot(&residual, &residual);
        swath::scope(|scope| -> Result<()> {
            scope.start(world, Collective::all_reduce(&mut next_square, &sum))?;
            add_scaled(&mut solution, length, direction);
            Ok(())
        })?;
        // Every rank gets the same bits, so all stop at the same step.
        if next_square <= goal {
            return Ok((solution, step));
        }
        for (direction, residual) in direction.iter_mut().zip(&residual) {
            *direction = residual + next_square / square * *direction;
        }
        square = next_square;
    }
    Err(Error::new(ErrorClass::Other, "the solver has not converged"))
}

fn main() -> Result<()> {
    let universe = swath::init()?;
    let world = universe.world();
    let rows = SIDE.max(world.size()); // so that no band is empty
    let [first, end] = [0, 1].map(|next| rows * (world.rank() + next) / world.size());
    let matrix = Laplacian::new(world, end - first)?;

    // The right side is made from a known solution, with which rank 0 compares the result.
    let known = |cell: usize| (cell as f64 * 0.1).sin();
    let own = Vec::from_iter((first * SIDE..end * SIDE).map(known));
    let mut right_side = vec![0.0; own.len()];
    matrix.multiply(&mut with_ghosts(&own), &mut right_side)?;

    let (solution, steps) = solve(world, &matrix, right_side)?;
    if let Some(whole) = world.gather_vec(&solution, 0)? {
        assert!((0..rows * SIDE).all(|cell| (whole[cell] - known(cell)).abs() < 1e-6));
        println!("{steps} steps solved for {} unknowns", whole.len());
    }
    Ok(())
}

/// A product that missed its ghosts would still be solved, but in another number of steps.
#[test]
fn it_converges_alike_on_any_number_of_ranks() {
    let [alone, shared] = [1, 3].map(|ranks| {
        let outcome = swath::testing::Ranks::new(ranks).launch_outcome(|| main().unwrap());
        assert_eq!(outcome.status, 0, "{}", outcome.output);
        outcome.output.split(' ').next().unwrap().parse::<usize>().unwrap()
    });
    assert!(alone.abs_diff(shared) <= 2, "{alone} steps and {shared}");
}

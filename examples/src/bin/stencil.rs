//! Heat spreads through a cube, which is split into a block for each rank.
//!
//! In each step, a halo exchange moves the faces of the blocks while the interiors are computed.
//! At the end, rank 0 collects the blocks and compares them with a serial run, bit for bit.
//!
//! Given a path, it goes on from the checkpoint there, if there is one, and leaves a new one. Any
//! number of ranks can read it.
//!
//! ```text
//! swath run -n 8 target/release/stencil cube.data
//! swath run -n 3 target/release/stencil cube.data
//! ```

#![forbid(unsafe_code)]

use std::array::from_fn;
use std::ops::{Index, Range};
use std::path::Path;

use swath::{Communicator, Datatype, Error, ErrorClass, Grid, Halo, ParallelFile, Result};

const SIDE: usize = 64;
const STEPS: u64 = 10;
const FACE_TAG: u32 = 0;
const BLOCK_TAG: u32 = 1;

type Point = [usize; 3];
type Area = [Range<usize>; 3];

fn points([xs, ys, zs]: Area) -> impl Iterator<Item = Point> {
    let rows = xs.flat_map(move |x| ys.clone().map(move |y| (x, y)));
    rows.flat_map(move |(x, y)| zs.clone().map(move |z| [x, y, z]))
}

/// Cells 1 to `size` on each axis, inside a layer of ghosts: a neighbour's cells, or the cold walls.
struct Block {
    size: Point,
    now: Vec<f64>,
    next: Vec<f64>,
}

impl Block {
    fn new(part: &Area) -> Self {
        let size: Point = from_fn(|axis| part[axis].len());
        let cold = vec![0.0; size.iter().map(|length| length + 2).product()];
        let mut block = Self { size, now: cold.clone(), next: cold };
        for (cell, [x, y, z]) in block.cells(block.own()).zip(points(part.clone())) {
            block.now[cell] = ((x * 31 + y * 17 + z * 7) % 101) as f64;
        }
        block
    }

    fn own(&self) -> Area {
        self.size.map(|length| 1..length + 1)
    }

    /// The cells that need no ghost.
    fn interior(&self) -> Area {
        self.size.map(|length| 2..length)
    }

    fn layer(&self, axis: usize, at: usize) -> Area {
        let mut layer = self.own();
        layer[axis] = at..at + 1;
        layer
    }

    /// Where the cells of `area` lie in the block's array.
    fn datatype(&self, area: Area) -> Result<Datatype<f64>> {
        Datatype::element().subarray(self.size.map(|length| length + 2), area)
    }

    fn strides(&self) -> Point {
        [(self.size[1] + 2) * (self.size[2] + 2), self.size[2] + 2, 1]
    }

    fn cells(&self, area: Area) -> impl Iterator<Item = usize> + use<> {
        let [plane, row, _] = self.strides();
        points(area).map(move |[x, y, z]| x * plane + y * row + z)
    }

    fn values(&self, area: Area) -> impl Iterator<Item = f64> {
        self.cells(area).map(|cell| self.now[cell])
    }

    /// Each side's layer that the neighbour needs, and its ghosts. The lower side of an axis is first.
    fn faces(&self) -> impl Iterator<Item = (Area, Area)> {
        self.size.into_iter().enumerate().flat_map(move |(axis, last)| {
            [(1, 0), (last, last + 1)]
                .map(|(edge, ghosts)| (self.layer(axis, edge), self.layer(axis, ghosts)))
        })
    }

    fn halo(&self, world: &Communicator, grid: &Grid) -> Result<Halo<f64>> {
        let mut halo = Halo::new(world);
        for (side, (edge, ghosts)) in self.faces().enumerate() {
            // At a wall the neighbour is `None`, and nothing moves.
            let (below, above) = grid.shift(world.rank(), side / 2, 1)?;
            let neighbour = [below, above][side % 2];
            halo.add_send(&self.datatype(edge)?, neighbour, FACE_TAG)?;
            halo.add_receive(&self.datatype(ghosts)?, neighbour, FACE_TAG)?;
        }
        Ok(halo)
    }

    fn step(&mut self, halo: &Halo<f64>) -> Result<()> {
        let (strides, inner) = (self.strides(), self.rows(self.interior()));
        halo.exchange_while(&mut self.now, |now| compute(now, &mut self.next, strides, inner))?;
        let edges = Vec::from_iter(self.faces().flat_map(|(edge, _)| self.rows(edge)));
        compute(&self.now[..], &mut self.next, strides, edges);
        std::mem::swap(&mut self.now, &mut self.next);
        Ok(())
    }

    /// The runs of adjacent cells in `area`.
    fn rows(&self, [xs, ys, zs]: Area) -> impl Iterator<Item = Range<usize>> + use<> {
        let length = zs.len();
        self.cells([xs, ys, zs.start..zs.start + length.min(1)])
            .map(move |first| first..first + length)
    }
}

fn compute(
    now: &(impl Index<Range<usize>, Output = [f64]> + ?Sized),
    next: &mut [f64],
    strides: Point,
    rows: impl IntoIterator<Item = Range<usize>>,
) {
    for Range { start, end } in rows {
        let (own, around) = (
            &now[start..end],
            strides.map(|by| [&now[start - by..end - by], &now[start + by..end + by]]),
        );
        for (at, cell) in next[start..end].iter_mut().enumerate() {
            *cell = 0.4 * own[at]
                + 0.1 * around.iter().map(|[low, high]| low[at] + high[at]).sum::<f64>();
        }
    }
}

/// The part of the cube that `rank` computes.
fn part_of(grid: &Grid, side: usize, rank: usize) -> Result<Area> {
    let (at, parts) = (grid.coordinates(rank)?, grid.dimensions());
    Ok(from_fn(|axis| side * at[axis] / parts[axis]..side * (at[axis] + 1) / parts[axis]))
}

/// A checkpoint is the number of steps taken, and then the whole cube, whatever the blocks were.
struct Checkpoint {
    /// The block's cells in the cube.
    in_file: Datatype<f64>,
    /// The same cells among the block's ghosts.
    in_memory: Datatype<f64>,
}

impl Checkpoint {
    const HEADER_BYTES: u64 = size_of::<u64>() as u64;

    fn new(side: usize, part: Area, block: &Block) -> Result<Self> {
        Ok(Self {
            in_file: Datatype::element().subarray([side; 3], part)?,
            in_memory: block.datatype(block.own())?,
        })
    }

    fn write(&self, world: &Communicator, path: &Path, block: &Block, steps: u64) -> Result<()> {
        let mut file = ParallelFile::create(world, path)?;
        if world.rank() == 0 {
            file.write(&steps, 0)?;
        }
        file.set_view(Self::HEADER_BYTES, &self.in_file)?;
        file.write_all(&self.in_memory.over(&block.now, 1), 0)?;
        file.close()
    }

    /// Returns the number of steps taken.
    fn read(&self, world: &Communicator, path: &Path, block: &mut Block) -> Result<u64> {
        let (mut file, mut steps) = (ParallelFile::open(world, path)?, 0);
        if file.size()? != Self::HEADER_BYTES + (self.in_file.extent() * size_of::<f64>()) as u64 {
            let cause = format!("{} is not a checkpoint of this cube", path.display());
            return Err(Error::new(ErrorClass::BadFile, cause));
        }
        file.read_all(&mut steps, 0)?;
        file.set_view(Self::HEADER_BYTES, &self.in_file)?;
        file.read_all(&mut self.in_memory.over(&mut block.now, 1), 0)?;
        file.close().map(|()| steps)
    }
}

/// Returns this rank's cells, and the number of steps since the first run.
fn run_in_parallel(
    world: &Communicator,
    grid: &Grid,
    side: usize,
    path: Option<&Path>,
) -> Result<(Vec<f64>, u64)> {
    let part = part_of(grid, side, world.rank())?;
    let mut block = Block::new(&part);
    let (checkpoint, mut steps) = (Checkpoint::new(side, part, &block)?, STEPS);
    match path.map(|path| checkpoint.read(world, path, &mut block)) {
        Some(Err(error)) if error.class() == ErrorClass::NoSuchFile => {}
        earlier => steps += earlier.transpose()?.unwrap_or(0),
    }
    let halo = block.halo(world, grid)?;
    for _ in 0..STEPS {
        block.step(&halo)?;
    }
    if let Some(path) = path {
        checkpoint.write(world, path, &block, steps)?;
    }
    Ok((block.values(block.own()).collect(), steps))
}

fn run_serially(side: usize, steps: u64) -> Vec<f64> {
    let mut cube = Block::new(&from_fn(|_| 0..side));
    for _ in 0..steps {
        let (strides, rows) = (cube.strides(), cube.rows(cube.own()));
        compute(&cube.now[..], &mut cube.next, strides, rows);
        std::mem::swap(&mut cube.now, &mut cube.next);
    }
    cube.values(cube.own()).collect()
}

fn main() -> Result<()> {
    run(std::env::args_os().nth(1).as_ref().map(Path::new))
}

fn run(checkpoint: Option<&Path>) -> Result<()> {
    let universe = swath::init()?;
    let world = universe.world();
    let mut parts = [0; 3];
    Grid::balance(world.size(), &mut parts)?;
    let grid = Grid::new(&parts, &[false; 3])?;
    let side = SIDE.max(parts[0]); // so that no block is empty

    let (cells, steps) = run_in_parallel(world, &grid, side, checkpoint)?;
    world.start_send(cells, 0, BLOCK_TAG)?.detach();
    if world.rank() == 0 {
        let mut cube = vec![f64::NAN; side.pow(3)];
        for rank in 0..world.size() {
            let place = Datatype::element().subarray([side; 3], part_of(&grid, side, rank)?)?;
            world.receive(&mut place.over(&mut cube, 1), rank, BLOCK_TAG)?;
        }
        assert!(cube == run_serially(side, steps), "the blocks differ from the serial run");
        println!("{steps} steps on {side}^3 cells in {parts:?} blocks match the serial run");
    }
    Ok(())
}

#[test]
fn it_matches_the_serial_run_on_any_number_of_ranks() {
    for (ranks, transport) in [(1, "auto"), (2, "auto"), (7, "auto"), (12, "auto"), (4, "ofi")] {
        let job = swath::testing::Ranks::new(ranks).env("SWATH_TRANSPORT", transport);
        job.launch(|| run(None).unwrap());
    }
}

#[test]
fn another_number_of_ranks_goes_on_from_the_checkpoint() {
    use swath::testing::Ranks;
    let path = std::env::current_exe().unwrap().with_extension("checkpoint");
    Ranks::new(1).launch(|| _ = std::fs::remove_file(&path));
    Ranks::new(8).launch(|| run(Some(&path)).unwrap());
    let output = Ranks::new(3).launch_outcome(|| run(Some(&path)).unwrap()).output;
    std::fs::remove_file(path).unwrap();
    assert!(output.starts_with("20 steps on 64^3 cells in [3, 1, 1] blocks match"), "{output}");
}

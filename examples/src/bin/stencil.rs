//! Heat spreads through a cube, which is split into a block for each rank.
//!
//! In each step, persistent requests move the faces of the blocks while the interiors are computed.
//! At the end, rank 0 collects the blocks and compares them with a serial run, bit for bit.
//!
//! ```text
//! swath run -n 8 target/release/stencil
//! ```

#![forbid(unsafe_code)]

use std::array::from_fn;
use std::ops::Range;

use swath::{Communicator, Datatype, Grid, Request, Result};

const SIDE: usize = 64;
const STEPS: usize = 10;
/// The faces use the tags below it.
const BLOCK_TAG: u32 = 6;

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

    fn compute(&mut self, area: Area) {
        let strides = self.strides();
        for cell in self.cells(area) {
            let around = strides.map(|stride| self.now[cell - stride] + self.now[cell + stride]);
            self.next[cell] = 0.4 * self.now[cell] + 0.1 * around.iter().sum::<f64>();
        }
    }

    fn advance(&mut self) {
        std::mem::swap(&mut self.now, &mut self.next);
    }
}

/// One side of a block: the layer that the neighbour needs, and the ghosts that it provides.
struct Face {
    edge: Area,
    ghosts: Area,
}

/// The six faces, and a send and a receive for each.
#[derive(Default)]
struct Halo {
    faces: Vec<Face>,
    sends: Vec<Request<Vec<f64>>>,
    receives: Vec<Request<Vec<f64>>>,
}

impl Halo {
    fn new(world: &Communicator, grid: &Grid, block: &Block) -> Result<Self> {
        let mut halo = Self::default();
        for (axis, last) in block.size.into_iter().enumerate() {
            // At a wall the neighbour is `None`: its requests complete at once and move nothing.
            let (below, above) = grid.shift(world.rank(), axis, 1)?;
            for (neighbour, edge, ghosts) in [(below, 1, 0), (above, last, last + 1)] {
                let (edge, ghosts) = (block.layer(axis, edge), block.layer(axis, ghosts));
                let room = vec![0.0; points(edge.clone()).count()];
                let tag = halo.faces.len() as u32;
                let opposite = tag ^ 1;
                halo.sends.push(world.persistent_send(room.clone(), neighbour, tag)?);
                halo.receives.push(world.persistent_receive(room, neighbour, opposite)?);
                halo.faces.push(Face { edge, ghosts });
            }
        }
        Ok(halo)
    }

    fn start(&mut self, block: &Block) -> Result<()> {
        swath::start_all(&mut self.receives)?;
        for (face, send) in self.faces.iter().zip(&mut self.sends) {
            let outgoing = send.buffer_mut().expect("the last step completed it");
            for (slot, value) in outgoing.iter_mut().zip(block.values(face.edge.clone())) {
                *slot = value;
            }
        }
        swath::start_all(&mut self.sends)
    }

    fn finish(&mut self, block: &mut Block) -> Result<()> {
        swath::wait_all(&mut self.receives)?;
        for (face, receive) in self.faces.iter().zip(&self.receives) {
            let incoming = receive.buffer().expect("it has completed");
            for (cell, &value) in block.cells(face.ghosts.clone()).zip(incoming) {
                block.now[cell] = value;
            }
        }
        swath::wait_all(&mut self.sends)
    }
}

/// The part of the cube that `rank` computes.
fn part_of(grid: &Grid, side: usize, rank: usize) -> Result<Area> {
    let (at, parts) = (grid.coordinates(rank)?, grid.dimensions());
    Ok(from_fn(|axis| side * at[axis] / parts[axis]..side * (at[axis] + 1) / parts[axis]))
}

fn run_in_parallel(world: &Communicator, grid: &Grid, side: usize) -> Result<Vec<f64>> {
    let mut block = Block::new(&part_of(grid, side, world.rank())?);
    let mut halo = Halo::new(world, grid, &block)?;
    for _ in 0..STEPS {
        halo.start(&block)?;
        block.compute(block.interior());
        halo.finish(&mut block)?;
        halo.faces.iter().for_each(|face| block.compute(face.edge.clone()));
        block.advance();
    }
    Ok(block.values(block.own()).collect())
}

fn run_serially(side: usize) -> Vec<f64> {
    let mut cube = Block::new(&from_fn(|_| 0..side));
    for _ in 0..STEPS {
        cube.compute(cube.own());
        cube.advance();
    }
    cube.values(cube.own()).collect()
}

fn main() -> Result<()> {
    let universe = swath::init()?;
    let world = universe.world();
    let mut parts = [0; 3];
    Grid::balance(world.size(), &mut parts)?;
    let grid = Grid::new(&parts, &[false; 3])?;
    let side = SIDE.max(parts[0]); // so that no block is empty

    let mut report = world.start_send(run_in_parallel(world, &grid, side)?, 0, BLOCK_TAG)?;
    if world.rank() == 0 {
        let mut cube = vec![f64::NAN; side.pow(3)];
        for rank in 0..world.size() {
            let place = Datatype::element().subarray([side; 3], part_of(&grid, side, rank)?)?;
            world.receive(&mut place.over(&mut cube, 1), rank, BLOCK_TAG)?;
        }
        assert!(cube == run_serially(side), "the blocks differ from the serial run");
        println!("{STEPS} steps on {side}^3 cells in {parts:?} blocks match the serial run");
    }
    report.wait().map(drop)
}

#[test]
fn it_matches_the_serial_run_on_any_number_of_ranks() {
    for (ranks, transport) in [(1, "auto"), (2, "auto"), (7, "auto"), (12, "auto"), (4, "ofi")] {
        let job = swath::testing::Ranks::new(ranks).env("SWATH_TRANSPORT", transport);
        job.launch(|| main().unwrap());
    }
}

use swath::{Halo, Result};

fn read_the_array_itself(halo: &Halo<f64>, cells: &mut [f64]) -> Result<f64> {
    halo.exchange_while(cells, |_| cells[0])
}

// The next exchange could make these cells ghosts.
fn keep_the_interior<'a>(halo: &Halo<f64>, cells: &'a mut [f64]) -> Result<&'a [f64]> {
    halo.exchange_while(cells, |interior| &interior[1..3])
}

fn main() {}

use swath::{Collective, Communicator, Datatype, Reduction, Result};

fn read_during_a_collective(world: &Communicator, mut sum: f64) -> Result<f64> {
    swath::scope(|scope| {
        std::mem::forget(scope.start(world, Collective::all_reduce(&mut sum, &Reduction::sum()))?);
        Ok(sum)
    })
}

fn free_a_view_before_the_scope_ends(world: &Communicator, part: &Datatype<u8>) -> Result<()> {
    swath::scope(|scope| {
        let mut data = vec![0; 4];
        scope.start_receive_into(world, part.over(&mut data, 1), 0, 0).map(drop)
    })
}

fn keep_across_a_start(world: &Communicator, data: &mut [u8]) -> Result<u8> {
    swath::scope(|scope| {
        let mut requests = [scope.start_receive_into(world, data, 0, 0)?];
        swath::wait_all(&mut requests)?;
        let received = requests[0].buffer().unwrap();
        swath::start_all(&mut requests)?;
        Ok(received[0])
    })
}

fn main() {}

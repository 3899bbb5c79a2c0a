use swath::{Communicator, Result};

fn read_after_forgetting(world: &Communicator, mut data: [u8; 4]) -> Result<u8> {
    swath::scope(|scope| {
        std::mem::forget(scope.start_receive(world, &mut data, 0, 0)?);
        Ok(data[0])
    })
}

fn write_while_sending(world: &Communicator, mut data: [u8; 4]) -> Result<()> {
    swath::scope(|scope| {
        scope.start_send(world, &data, 0, 0)?;
        data[0] = 1;
        Ok(())
    })
}

fn free_before_the_scope_ends(world: &Communicator) -> Result<()> {
    swath::scope(|scope| {
        let mut data = vec![0_u8; 4];
        scope.start_receive(world, &mut data, 0, 0).map(drop)
    })
}

fn outlive_the_scope(world: &Communicator, data: &mut [u8]) {
    let _request = swath::scope(|scope| scope.start_receive(world, data, 0, 0));
}

fn main() {}

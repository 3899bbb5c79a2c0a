use swath::{Communicator, Request, Result};

fn touch(world: &Communicator, mut data: Vec<u8>) -> Result<Request<Vec<u8>>> {
    let request = world.start_send(data, 0, 0)?;
    data[0] = 1;
    Ok(request)
}

fn keep_across_a_start(mut request: Request<Vec<u8>>) -> Result<()> {
    let elements = request.buffer_mut().unwrap();
    request.start()?;
    elements[0] = 1;
    Ok(())
}

fn main() {}

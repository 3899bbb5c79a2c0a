use swath::Communicator;

// A forgotten request would outlive the borrow, so a request owns no reference.
fn forget(world: &Communicator, data: &'static mut Vec<u8>) {
    std::mem::forget(world.start_receive(data, 0, 0));
}

fn main() {}

use swath::{Collective, Communicator, Element};

#[derive(Clone, Copy, Element)]
struct Point(f64, f64);

// The elements of these would move with the request.
impl swath::OwnedBuffer for Point {}

fn own_an_array(world: &Communicator) {
    let _ = world.start(Collective::broadcast([0_u8; 4], 0));
}

// Dropping the request would free the vector, which the scope is still receiving into.
fn give_a_vector_to_a_scope(world: &Communicator) {
    let _ = swath::scope(|scope| scope.start_receive_into(world, vec![0_u8], 0, 0).map(drop));
}

// A forgotten request would outlive the borrow.
fn own_a_borrowed_input(world: &Communicator, input: &'static [u8]) {
    let _ = world.start(Collective::all_gather((input, vec![0; 4])));
}

fn main() {}

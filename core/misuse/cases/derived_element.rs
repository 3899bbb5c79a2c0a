use swath::Element;

// A peer could send bytes that are no valid value of any of these.
#[derive(Clone, Copy, Element)]
struct Lettered {
    letter: char,
}

#[derive(Clone, Copy, Element)]
enum Colour {
    Red,
}

#[derive(Clone, Copy, Element)]
union Either {
    number: u8,
    flag: bool,
}

#[derive(Clone, Copy, Element)]
struct Wrapper<T>(T);

fn receive_a_reference(world: &swath::Communicator, into: &mut [Wrapper<&'static u8>]) {
    let _ = world.broadcast(into, 0);
}

fn main() {}

use swath::Completable;

// Each request would free its buffer when the other one finished.
fn swap<R: Completable>(first: &mut R, second: &mut R) {
    std::mem::swap(first.ticket_mut(Default::default()), second.ticket_mut(Default::default()));
}

fn main() {}
